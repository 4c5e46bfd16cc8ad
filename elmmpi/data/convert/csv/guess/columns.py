"""What the columns of a text table hold: numbers, dates or words, and decimals with a point or with a comma."""

import re
from collections import Counter
from collections.abc import Collection, Generator, Mapping, Sequence
from contextlib import closing
from itertools import chain

import pyarrow.compute as pc

from elmmpi.base.errors import InputError
from elmmpi.data.cells import COMMA, GAPS, POINT, WHOLE, Notation, is_code, is_date, is_number
from elmmpi.data.convert.csv import Dialect
from elmmpi.data.convert.csv.reading import read_batches
from elmmpi.data.convert.sheet import Kind, column_label

_DECIMALS = r"-?[0-9]+([.,][0-9]+)+"
_AMOUNT = re.compile(
    rf"\D{{1,4}} {_DECIMALS}|{_DECIMALS}(-| \D{{1,6}})|[0-9]{{1,2}}(,[0-9]{{2}})+,[0-9]{{3}}(\.[0-9]+)?"
)
_FEW_AMOUNTS, _MANY_CATEGORIES = 10, 30
_CELLS_OF_A_BLOCK = 2000


def kind_of(column: Sequence[str]) -> Kind:
    filled = {cell for cell in column if cell not in GAPS}
    if filled and not holds_numbers(column):
        if 2 * sum(map(is_date, filled)) > len(filled):
            return "date"
        # Amounts such as 2.5 kg are then refused as numbers, and do not become a category each.
        return "number" if _holds_amounts(column) else "text"
    is_whole = all(re.fullmatch(WHOLE, cell) or is_code(cell) for cell in filter(is_number, filled))
    return "whole" if is_whole else "number"


def is_word(cell: str) -> bool:
    return cell not in GAPS and not is_number(cell)


def holds_numbers(cells: Sequence[str]) -> bool:
    """Whether words among these would be faults, and not categories."""
    distinct = set(cells) - set(GAPS)
    numbers = set(filter(is_number, distinct))
    words = distinct - numbers
    if sum("." in cell for cell in numbers) > 1:
        return True
    return len(numbers) > len(words) or sum(cell in numbers for cell in cells) > sum(cell in words for cell in cells)


def _holds_amounts(cells: Sequence[str]) -> bool:
    """Numbers that are not read: with a unit, with their minus last, or grouped as in India.

    Categories such as iOS 15.2 or 1.6 TDI look alike, but they recur, and do not all end in one word.
    """
    distinct = set(cells) - set(GAPS)
    amounts = list(filter(_AMOUNT.fullmatch, distinct))
    have_one_unit = len({amount.partition(" ")[2] for amount in amounts}) == 1
    are_many = len(distinct) > min(len(cells) / 2, _MANY_CATEGORIES)
    return 2 * len(amounts) > max(len(distinct), _FEW_AMOUNTS) and (have_one_unit or are_many)


def first_values(dialect: Dialect, start: Mapping[int, list[str]]) -> dict[int, list[str]]:
    """The file is read on for columns that have only gaps at its `start`, and so do not show their kind there."""
    empty = [at for at, cells in start.items() if set(cells) <= set(GAPS)]
    found: dict[int, list[str]] = {}
    with closing(_later_cells(dialect, empty)) as blocks:
        while len(found) < len(empty) and (block := next(blocks, None)):
            found = {at: cells for at, cells in block.items() if set(cells) - set(GAPS)} | found
    return found


def find_notation(dialect: Dialect, start: Mapping[int, Collection[str]], usual: str | None) -> Notation:
    """From the `start` of each column of numbers or, where that leaves doubt, from as much of the file as it takes.

    `usual` is the mark of an earlier table.
    """
    separator = dialect.separator
    # 1.250 may be a thousand where decimal commas are likely, or where its column also has 950.
    is_likely = separator == ";" or usual == ","
    wary = {at for at in start if is_likely or (separator != "," and any(map(str.isdigit, start[at])))}
    doubtful: dict[int, str] = {}
    trusted: dict[int, str] = {}
    with closing(_later_cells(dialect, list(start), ".,")) as later:
        for columns in chain([start], later):
            votes = Counter[str]()
            for at, cell in ((at, cell) for at, cells in columns.items() for cell in dict.fromkeys(cells)):
                if len(marks := _decimal_marks(cell)) == 1:
                    votes.update(marks)
                elif marks:
                    (doubtful if "," in cell or at in wary else trusted).setdefault(at, cell)
            mark = "," if votes[","] > votes["."] else "."
            if mark == separator and trusted:  # a quoted "1,2" may be a list, and must not make 1.234 a thousand
                doubtful = trusted
                break
            if votes:
                return Notation(mark, True)
            if not doubtful and (trusted or separator == ","):
                break
    if not doubtful:
        return Notation()
    if usual and all(usual in cell for cell in doubtful.values()):
        return Notation(usual, True)
    at, cell = next(iter(doubtful.items()))
    raise InputError(
        f"{dialect.path}, {column_label(dialect.names, at)}: {cell} could have decimals or thousands, and no other "
        "number tells which. Name the decimal mark, with --decimal . or --decimal ,"
    )


def _decimal_marks(cell: str) -> list[str]:
    """Those with which a cell that has a point or a comma is a number. 1,234 is one with both."""
    has_mark = ("." in cell or "," in cell) and cell not in GAPS
    return [notation.decimal for notation in (POINT, COMMA) if has_mark and notation.number(cell) is not None]


def _later_cells(dialect: Dialect, columns: list[int], marks: str = "") -> Generator[dict[int, list[str]], None, None]:
    """Block by block, some of each column's cells: those that have one of the `marks`, if any are given."""
    most, pattern = _CELLS_OF_A_BLOCK // max(len(columns), 1) + len(GAPS), f"[{marks}]" if marks else "."

    def is_wanted(block: bytes) -> bool:
        return any(mark.encode() in block for mark in marks) if marks else bool(block)

    for batch in read_batches(dialect, [], columns, is_wanted) if columns else ():
        cells = {at: texts.unique() for at, texts in batch.texts.items()}
        yield {at: one.filter(pc.match_substring_regex(one, pattern))[:most].to_pylist() for at, one in cells.items()}
