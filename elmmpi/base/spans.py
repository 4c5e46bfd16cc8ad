"""Sets of rows or neurons, as sorted lists of half-open (start, stop) spans."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator
from itertools import accumulate, pairwise
from operator import itemgetter

import numpy as np

Span = tuple[int, int]
Spans = list[Span]


def total(spans: Iterable[Span]) -> int:
    return sum(stop - start for start, stop in spans)


def union(spans: Iterable[Span]) -> Spans:
    """The same set, sorted, with no empty, touching or overlapping spans."""
    result: Spans = []
    for start, stop in sorted(span for span in spans if span[0] < span[1]):
        if result and start <= result[-1][1]:
            result[-1] = (result[-1][0], max(stop, result[-1][1]))
        else:
            result.append((start, stop))
    return result


def portion(spans: Spans, first: int, last: int) -> Spans:
    """The members from position `first` up to position `last`."""
    return portions(spans, [(first, last)])[0]


def portions(spans: Spans, places: Iterable[Span]) -> list[Spans]:
    """A `portion` for each pair of positions."""
    edges, found = [0, *accumulate(stop - start for start, stop in spans)], []
    for first, last in places:
        near = range(max(bisect_right(edges, first) - 1, 0), min(bisect_left(edges, last), len(spans)))
        cut = (
            (spans[at][0] + max(first - edges[at], 0), min(spans[at][1], spans[at][0] + last - edges[at]))
            for at in near
        )
        found.append([span for span in cut if span[0] < span[1]])
    return found


def split(spans: Spans, parts: int) -> list[Spans]:
    """Consecutive shares whose sizes differ by at most one."""
    count = total(spans)
    return portions(spans, pairwise(count * part // parts for part in range(parts + 1)))


def within(spans: Spans, start: int, stop: int) -> Spans:
    near = spans[bisect_right(spans, start, key=itemgetter(1)) : bisect_left(spans, stop, key=itemgetter(0))]
    return [(max(a, start), min(b, stop)) for a, b in near if max(a, start) < min(b, stop)]


def without(spans: Spans, removed: Spans) -> Spans:
    edges = [0, *(edge for span in union(removed) for edge in span), max((stop for _, stop in spans), default=0)]
    return [kept for gap in zip(edges[::2], edges[1::2], strict=True) for kept in within(spans, *gap)]


def pieces(spans: Iterable[Span], longest: int) -> Iterator[Span]:
    for start, stop in spans:
        for first in range(start, stop, longest):
            yield first, min(first + longest, stop)


def shared(first: Spans, second: Spans) -> Spans:
    return [span for start, stop in second for span in within(first, start, stop)]


def of_members(members: Iterable[int]) -> Spans:
    return union((member, member + 1) for member in members)


def holds(spans: Spans, members: np.ndarray) -> np.ndarray:
    """A flag for each of the members."""
    return np.searchsorted(np.ravel(spans), members, side="right") % 2 == 1


def members_at(spans: Spans, first: int, last: int) -> np.ndarray:
    """Those of a `portion`."""
    edges = np.array(portion(spans, first, last), np.int64).reshape(-1, 2)
    lengths = edges[:, 1] - edges[:, 0]
    return np.repeat(edges[:, 1] - lengths.cumsum(), lengths) + np.arange(lengths.sum())
