"""The rows of a text table, block by block and on several threads.

pyarrow parses a block that is plain. Any other is gone through cell by cell, which forgives more and knows the lines.
"""

import re
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing, suppress
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from elmmpi.base.errors import InputError
from elmmpi.base.text import decode
from elmmpi.base.wording import listing
from elmmpi.data.cells import GAPS, Notation, is_number
from elmmpi.data.convert.csv import Dialect
from elmmpi.data.convert.csv.lines import NO_BREAK_SPACES, Line, single_spaced, split
from elmmpi.data.convert.sheet import BATCH_BYTES, Batch, Sheet, column_label, place
from elmmpi.data.convert.streams import table_blocks
from elmmpi.parallel.resources import allowed_cores

_MOST_THREADS = 6
_QUOTE_BEHIND_NO_BREAK = re.compile(f'(?:{"|".join(NO_BREAK_SPACES)}) *"'.encode())
_EDGES = "For notes above or below the table, see --skip-lines and --footer."


def open_csv(dialect: Dialect) -> Sheet:
    def batches(numeric: Sequence[int], textual: Sequence[int]) -> Iterator[Batch]:
        parsed = read_batches(dialect, numeric, textual)
        return dialect.footer_check(parsed, len(numeric)) if dialect.footer_check else parsed

    sheet = Sheet(dialect.path, dialect.names, dialect.kinds, batches, dialect.notation, indexes=dialect.indexes)
    return replace(sheet, note=dialect.note, skipped_lines=dialect.skipped_lines)


def read_batches(
    dialect: Dialect, numeric: Sequence[int], textual: Sequence[int], is_wanted: Callable[[bytes], bool] = bool
) -> Iterator[Batch]:
    # pyarrow gives a column one type, so those that are wanted both as numbers and as text take a second parse.
    both = [column for column in textual if column in numeric]
    parsers = [_PlainParser(dialect, numeric, [column for column in textual if column not in both])]
    parsers += [_PlainParser(dialect, [], both)] if both else []

    def parse(block: bytes, line: int) -> Batch:
        def where(row: int) -> str:
            return f"line {_lines(dialect, block, line)[row].number}"

        with suppress(pa.ArrowInvalid, pa.ArrowKeyError):
            if len(plain := [found for parser in parsers if (found := parser.parse(block))]) == len(parsers):
                return Batch(plain[0][0], {at: texts for _, part in plain for at, texts in part.items()}, where)
        lines = _lines(dialect, block, line)
        numbers = _numbers(dialect, lines, numeric)
        return Batch(numbers, {at: pa.array(_cells(dialect, lines, at), pa.string()) for at in textual}, where)

    threads, coming, line = min(len(allowed_cores()), _MOST_THREADS), deque[Future[Batch]](), 1
    blocks = table_blocks(dialect.path, BATCH_BYTES, dialect.options)
    with closing(blocks), ThreadPoolExecutor(threads) as pool:
        for block in blocks:
            *above, block = block.split(b"\n", max(dialect.first_line - line, 0))
            if is_wanted(block):
                coming.append(pool.submit(parse, block, line + len(above)))
            line += len(above) + int(np.count_nonzero(np.frombuffer(block, np.uint8) == ord("\n")))
            if len(coming) > threads:
                yield coming.popleft().result()
        while coming:
            yield coming.popleft().result()


class _PlainParser:
    def __init__(self, dialect: Dialect, numeric: Sequence[int], textual: Sequence[int]) -> None:
        self._dialect, self._numeric, self._textual = dialect, numeric, textual
        types = {f"f{dialect.used[at]}": pa.bool_() if at in dialect.flags else pa.float64() for at in numeric}
        types |= {f"f{dialect.used[at]}": pa.string() for at in textual}
        types |= {f"f{at}": pa.null() for at in set(range(dialect.width)).difference(dialect.used)}
        self._options = pyarrow.csv.ConvertOptions(
            column_types=types, include_columns=list(types), null_values=GAPS, decimal_point=dialect.notation.decimal
        )

    def parse(self, block: bytes) -> tuple[np.ndarray, dict[int, pa.Array]] | None:
        """The numbers and the texts, unless pyarrow might read them otherwise."""
        dialect, count, textual = self._dialect, len(self._numeric), self._textual
        if not block.isascii():
            block = decode(block).encode()
            if _QUOTE_BEHIND_NO_BREAK.search(block):
                return None
        block = single_spaced(block) if dialect.separator == " " else block
        has_quotes = b'"' in block
        odd_quotes = b'="', f'{dialect.separator} "'.encode()
        if b"\0" in block or (has_quotes and (block.count(b'"') % 2 or any(odd in block for odd in odd_quotes))):
            return None
        names = [f"f{position}" for position in range(dialect.width)]
        table = pyarrow.csv.read_csv(
            pa.BufferReader(block),
            pyarrow.csv.ReadOptions(use_threads=False, block_size=len(block) + 1, column_names=names),
            pyarrow.csv.ParseOptions(delimiter=dialect.separator, newlines_in_values=has_quotes),
            self._options,
        )
        if not table.num_rows or (has_quotes and table.num_rows != block.count(b"\n")):  # a stray quote swallows lines
            return None
        (batch,) = table.combine_chunks().to_batches()
        texts = [pc.utf8_trim_whitespace(column) for column in batch.columns[count:][: len(textual)]]
        numbers = np.empty((len(batch), 0))
        if count:
            part = batch.select(range(count))
            part = part.cast(pa.schema([(name, pa.float64()) for name in part.schema.names])) if dialect.flags else part
            numbers = part.to_tensor(null_to_nan=True).to_numpy()
        elif dialect.repeated_header and any(
            pc.is_in(column, pa.array(dialect.repeated_header)).true_count for column in texts[:1]
        ):
            return None  # with no column of numbers, nothing else would show a repeated header
        # A line of separators alone is blank, and not a row of gaps.
        maybe_blank = np.flatnonzero(np.isnan(numbers[:, :1]).all(axis=1))
        blank = maybe_blank[np.isnan(numbers[maybe_blank]).all(axis=1)]
        for column in texts if len(blank) else ():
            blank = blank[pc.binary_length(column).to_numpy()[blank] == 0]
        return None if len(blank) else (numbers, dict(zip(textual, texts, strict=True)))


def _lines(dialect: Dialect, block: bytes, first: int) -> list[Line]:
    """Without comments, and without the header where files were joined end to end."""
    text, unused = decode(block), set(range(dialect.width)).difference(dialect.used)
    if "\0" in text:
        number = first + text.count("\n", 0, text.index("\0"))
        raise InputError(f"{dialect.path}, line {number} has a NUL byte, so part of it may be lost. Mend or remove it.")
    lines = list(split(text, dialect.separator, dialect.path, first))
    if any(line.is_multiline for line in lines) or text.count('"') % 2:
        lines = list(split(text, dialect.separator, dialect.path, first, strict=True))
    header = list(dialect.repeated_header)
    lines = [line for line in lines if line.cells != header and not line.is_comment(dialect.width)]
    for line in lines:
        if len(line.cells) < min(dialect.used[-1] + 1, dialect.width) or any(line.cells[dialect.width :]):
            raise InputError(
                f"{dialect.path}, line {line.number} does not have the {dialect.width} cells of the other rows, but "
                f"{len(line.cells)}. Mend it; a cell that holds the separator needs quotes. {_EDGES}"
            )
        if odd := [line.cells[at] for at in unused if at < len(line.cells) and line.cells[at]]:
            raise InputError(
                f"{dialect.path}, line {line.number} has '{odd[0][:60]}' in a column that has no name, and is empty "
                f"near the start. Name that column in a header, or remove the cell. {_EDGES}"
            )
    return lines


def _cells(dialect: Dialect, lines: list[Line], column: int) -> list[str]:
    at = dialect.used[column]
    return [line.cells[at] if at < len(line.cells) else "" for line in lines]


def _numbers(dialect: Dialect, lines: list[Line], columns: Sequence[int]) -> np.ndarray:
    numbers, faults = np.empty((len(lines), len(columns))), {}
    for position, column in enumerate(columns):
        cells = _cells(dialect, lines, column)
        values = {cell: dialect.notation.number(cell) for cell in set(cells)}
        if None in values.values():
            faults[column] = next(pair for pair in zip(lines, cells, strict=True) if values[pair[1]] is None)
        else:
            numbers[:, position] = [values[cell] for cell in cells]
    if not faults:
        return numbers
    (column, (line, cell)), *others = faults.items()
    error = not_a_number(place(dialect.path, f"line {line.number}", dialect.names, column), cell, dialect.notation)
    more = (f"{column_label(dialect.names, at)} has '{word[:30]}' in line {one.number}" for at, (one, word) in others)
    raise InputError(f"{error} Likewise, {listing(more, 50)}.") if others else error


def not_a_number(where: str, cell: str, notation: Notation) -> InputError:
    if is_number(cell):
        problem = f"the decimal mark is '{notation.decimal}'" if notation.is_certain else "the decimal mark is unknown"
        return InputError(f"{where} is '{cell}', but {problem}. Mend it, or give --decimal.")
    return InputError(
        f"{where} is '{cell[:60]}', in a column of numbers. Mend it. When the training data is converted, --text takes "
        f"such a column as categories or labels, and --drop leaves it out. {_EDGES}"
    )
