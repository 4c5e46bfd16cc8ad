"""Which rows to hold out. It depends on the number of rows alone, so every layout takes the same ones."""

import numpy as np

from elmmpi.base import spans
from elmmpi.base.spans import Spans

_MOST_ROWS = 20_000
_MOST_SCORES, _LEAST_ROWS = 2**20, 1000
_SHORTEST_BLOCK, _LONGEST_BLOCK = 5, 100
_LEAST_LAST_ROWS = 50


def most_scored_rows(outputs: int) -> int:
    """The scores of these rows are held in memory."""
    return min(_MOST_ROWS, max(_MOST_SCORES // outputs, _LEAST_ROWS))


def block_length(rows: int, classes: int = 1) -> int:
    """Neighbouring rows are often near-copies, so they are left out together. But no block may swallow a class."""
    length = min(max(rows // 1000, min(_SHORTEST_BLOCK, rows // 50)), _LONGEST_BLOCK)
    return max(min(length, rows // (5 * classes)), 1)


def spread_blocks(among: Spans, count: int, classes: int = 1) -> Spans:
    """About `count` of these rows, as one short block from each stretch, since files are often sorted by class.

    A block's place in its stretch is random, or it could fall in step with a period in the data.
    """
    rows = spans.total(among)
    if count >= rows:
        return among
    length = block_length(rows, classes)
    blocks = max(count // length, 1)
    edges = np.arange(blocks + 1) * rows // blocks
    starts = edges[:-1] + np.random.Generator(np.random.PCG64(0)).integers(np.diff(edges) - length + 1)
    return spans.union(
        span for part in spans.portions(among, ((at, at + length) for at in starts.tolist())) for span in part
    )


def last_rows(among: Spans, most: int) -> Spans:
    """A tenth of these rows, or more of a short table."""
    rows = spans.total(among)
    return spans.portion(among, rows - min(max(rows // 10, min(rows // 3, _LEAST_LAST_ROWS)), most), rows)
