"""LIBSVM's text format: a label, and then index:value for each input that is not 0."""

import re
from collections.abc import Collection, Iterator, Sequence
from functools import partial
from itertools import islice

import numpy as np
import pyarrow as pa

from elmmpi.base.errors import InputError
from elmmpi.base.text import decode
from elmmpi.data.convert.sheet import BATCH_BYTES, Batch, Kind, Sheet
from elmmpi.data.convert.streams import text_blocks
from elmmpi.data.recipe import require_few_columns

_ROW = re.compile(r"([^\s:]+)(?:\s+qid:\S+)?((?:\s+[0-9]+:[^\s:]+)*)")


def is_libsvm(start: bytes) -> bool:
    """The start may end anywhere in a line, so its last word is not judged."""
    lines = [line.partition("#")[0].strip() for line in decode(start).splitlines()]
    lines[-1:] = [re.sub(r"\s+\S*$", "", line) if line.count(":") > 1 else line for line in lines[-1:]]
    first = _ROW.fullmatch(next((line for line in lines if ":" in line), ""))
    return bool(first and re.fullmatch(r"[-+]?[0-9.]+(e[-+]?[0-9]+)?(,[0-9]+)*", first[1]))


def open_libsvm(paths: Sequence[str], expected: Collection[str], allows_others: bool) -> list[Sheet]:
    """The columns are named by their indices, and are the `expected` ones or else those of all the files."""
    known = [int(name) for name in expected if name.isdecimal()]
    low, high, has_decimals = min([1, *known]), max([1, *known]), False
    for path in paths:
        for line, label, pairs in _rows(path):
            least, most = int(pairs[:, 0].min(initial=low)), int(pairs[:, 0].max(initial=high))
            if not known:
                low, high = least, most
                require_few_columns(high, f"{path}, line {line}")
            elif (least, most) != (low, high) and not allows_others:
                raise InputError(
                    f"{path}, line {line} has an index outside those of training, which run from {low} to {high}: "
                    f"{least if least < low else most}. If both files count from the same number, --unseen commonest "
                    "takes such an input as 0, as it was in training, and --unseen skip leaves out its row."
                )
            has_decimals = has_decimals or "." in label
    names = (*map(str, range(low, high + 1)), "label")
    kinds: tuple[Kind, ...] = tuple("number" if has_decimals or name != "label" else "whole" for name in names)
    require_few_columns(high, paths[0])
    batches, targets = partial(_batches, low, len(names)), (len(names) - 1,)
    sheet = partial(Sheet, targets=targets, note="LIBSVM", is_table=False)
    return [sheet(path, names, kinds, partial(batches, path)) for path in paths]


def _rows(path: str) -> Iterator[tuple[int, str, np.ndarray]]:
    """Each line's number, its label, and (k, 2) indices and values."""
    lines = (line for block in text_blocks(path, BATCH_BYTES) for line in decode(block).split("\n")[:-1])
    for number, line in enumerate(lines, 1):
        if line := line.partition("#")[0].strip():
            try:
                if not (parts := _ROW.fullmatch(line)) or "," in parts[1]:
                    raise ValueError
                pairs = np.array(parts[2].replace(":", " ").split(), float).reshape(-1, 2)
                float(parts[1])
            except ValueError:
                raise InputError(
                    f"{path}, line {number} is not one number and then index:value pairs: {line[:60]}"
                ) from None
            yield number, parts[1], pairs


def _batches(low: int, width: int, path: str, numeric: Sequence[int], textual: Sequence[int]) -> Iterator[Batch]:
    rows = _rows(path)
    while batch := list(islice(rows, max(BATCH_BYTES // (8 * width + 512), 1))):
        values, unseen = np.zeros((len(batch), width)), np.zeros(len(batch), bool)
        for row, (_, label, pairs) in enumerate(batch):
            known = pairs[(low <= pairs[:, 0]) & (pairs[:, 0] < low + width - 1)]
            values[row, known[:, 0].astype(int) - low], values[row, -1] = known[:, 1], float(label)
            unseen[row] = len(known) < len(pairs)
        texts = {column: pa.array(values[:, column]).cast(pa.string()) for column in textual}
        yield Batch(values[:, numeric], texts, [f"line {number}" for number, _, _ in batch].__getitem__, unseen)
