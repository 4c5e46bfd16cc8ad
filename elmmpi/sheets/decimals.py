"""Whether a text table writes its decimals with a point or with a comma."""

import re
from collections import Counter
from collections.abc import Collection, Mapping
from contextlib import closing
from itertools import chain

from elmmpi.settings.errors import InputError
from elmmpi.sheets.cells import Notation, decimal_marks, is_number
from elmmpi.sheets.parsing import Parser
from elmmpi.sheets.sheet import column_label
from elmmpi.sheets.top import Top


def find_notation(parser: Parser, start: Mapping[int, Collection[str]], usual: str | None) -> Notation:
    """From the `start` of each column of numbers or, where that leaves doubt, from as much of the file as it takes.

    `usual` is the mark of an earlier table.
    """
    separator = parser.separator
    # 1.250 may be a thousand where decimal commas are likely, or where its column also has 950.
    is_likely = separator == ";" or usual == ","
    wary = {at for at in start if is_likely or (separator != "," and any(map(str.isdigit, start[at])))}
    doubtful: dict[int, str] = {}
    trusted: dict[int, str] = {}
    with closing(parser.cells_with(list(start), ".,")) as later:
        for columns in chain([start], later):
            votes = Counter[str]()
            for at, cell in ((at, cell) for at, cells in columns.items() for cell in dict.fromkeys(cells)):
                if len(marks := decimal_marks(cell)) == 1:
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
        f"{parser.path}, {column_label(parser.names, at)}: {cell} could have decimals or thousands, and no other "
        "number tells which. Name the decimal mark, with --decimal . or --decimal ,"
    )


def require_no_bare_decimal_commas(path: str, top: Top, rows: list[list[str]], text: str) -> None:
    """They split each number in two, so the header comes out narrower than the rows and passes for a title."""
    line = top.header or next(reversed(top.skipped), None)
    if not line or not rows or '"' in text or re.search(r"\d ?, [-\d]", text) or line.is_marked:
        return
    filled = max(sum(map(bool, row)) for row in rows)
    could_be_split = not any("." in cell for row in rows for cell in row) and all(
        is_number(row[0]) and any(map(str.isdigit, row[1:])) for row in rows
    )
    if filled / 2 <= len(line.cells) < filled and could_be_split:
        raise InputError(
            f"{path}, line {line.number} has fewer cells than the rows. If their commas are also decimal marks, save "
            "it with semicolons. If they are not, give --decimal ."
        )
