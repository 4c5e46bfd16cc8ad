"""The pass that sums the rows and the targets of each category. Its memory grows only with the categories."""

from collections.abc import Callable, Generator, Iterable, Sequence
from contextlib import closing
from dataclasses import dataclass

import numpy as np

from elmmpi.base import spans
from elmmpi.base.errors import ElmError
from elmmpi.base.spans import Spans
from elmmpi.data.data_file import DataFile
from elmmpi.data.kinds import GAP_CODE, LEAST_ROWS, codes_of
from elmmpi.data.summaries import KeyedSums, hash_numbers
from elmmpi.data.table import Block, Table
from elmmpi.parallel.pacing import paced
from elmmpi.parallel.team import Team

FOLDS = 5


@dataclass(frozen=True)
class Categories:
    """Those of one column that have enough rows, in the order of their codes."""

    codes: np.ndarray
    words: list[str]
    sums: np.ndarray
    """(k, FOLDS, 3 + t): the rows, their weight, and the weighted sums of ‖y‖² and of y."""
    total: np.ndarray
    """(FOLDS, 3 + t): the same of all rows."""


def folds_of(x: np.ndarray) -> np.ndarray:
    """By a row's content, so that its copies, the ranks and the files do not matter."""
    return (hash_numbers(np.nan_to_num(x)) % np.uint64(FOLDS)).astype(int)


def count_categories(
    team: Team, table: Table, spared: Spans, columns: Sequence[int], targets: Callable[[np.ndarray], np.ndarray]
) -> dict[int, Categories]:
    """The `spared` rows count only as rows, with no weight. Only the root gets the result. Collective."""
    share = spans.split([(0, table.rows)], team.size)[team.rank - team.root]
    sums: dict[int, KeyedSums] = {}

    def add(block: Block) -> None:
        counts, first = block.rows.weight > 0, table.edges[block.file] + block.start
        rows, teaches = block.rows[counts], ~spans.holds(spared, first + np.flatnonzero(counts))
        assert rows.y is not None
        y, folds = targets(rows.y), folds_of(rows.x).astype(np.uint64)
        values = np.column_stack([np.ones((len(y), 2)), np.square(y).sum(axis=1), y])
        values[:, 1:] *= (rows.weight * teaches)[:, None]
        for column in columns:
            codes = np.nan_to_num(rows.x[:, column], nan=GAP_CODE).astype(np.uint64)
            new = KeyedSums.of(codes * np.uint64(FOLDS) + folds, values)
            sums[column] = sums[column] + new if column in sums else new

    def steps() -> Generator[None, None, None]:
        with closing(table.blocks(share)) as blocks:
            for _ in range(team.reduce(sum(map(len, table.pieces(share).values())), max)):
                try:
                    if not team.has_failed and (block := next(blocks, None)) and block.rows.weight.any():
                        add(block)
                except ElmError as error:
                    team.defer_error(error)
                yield

    for _ in paced(team, steps()):
        pass
    found, files = {}, [file for file in table.files if isinstance(file, DataFile)]
    for column in columns:
        whole = team.reduce(sums.pop(column, None), lambda a, b: a + b if a and b else a or b)
        with team.together():
            if team.is_root:
                assert whole
                found[column] = _frequent(whole, (words for file in files for words in file.words(column)))
    return found


def _frequent(sums: KeyedSums, vocabulary: Iterable[list[str]]) -> Categories:
    keys, values = sums.summed()
    (codes, which), folds = (
        np.unique(keys // np.uint64(FOLDS), return_inverse=True),
        (keys % np.uint64(FOLDS)).astype(int),
    )
    is_kept = np.bincount(which, values[:, 0]) >= LEAST_ROWS
    total, kept = np.zeros((FOLDS, values.shape[1])), np.zeros((is_kept.sum(), FOLDS, values.shape[1]))
    np.add.at(total, folds, values)
    kept[(is_kept.cumsum() - 1)[which[is_kept[which]]], folds[is_kept[which]]] = values[is_kept[which]]
    codes = codes[is_kept].astype(float)
    return Categories(codes, _words_of(codes, vocabulary), kept, total)


def _words_of(codes: np.ndarray, vocabulary: Iterable[list[str]]) -> list[str]:
    """The first spelling of each."""
    found, is_lacking = np.full(len(codes), "", object), codes != GAP_CODE
    for words in vocabulary if is_lacking.any() else ():
        own = codes_of(words)
        places = np.searchsorted(codes, own).clip(max=len(codes) - 1)
        new = np.flatnonzero((codes[places] == own) & is_lacking[places])[::-1]
        found[places[new]], is_lacking[places[new]] = np.array(words, object)[new], False
        if not is_lacking.any():
            break
    return found.tolist()
