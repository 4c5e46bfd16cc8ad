"""A model's scores, from a file that may be larger than the memory."""

import math
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path

import numpy as np

from elmmpi.backend.cpu import PLAIN, Array, Backend
from elmmpi.backend.devices import open_backend
from elmmpi.backend.sweeper import ThreadMap
from elmmpi.hdf5.opening import open_file
from elmmpi.network.layer import Layer
from elmmpi.network.model import ModelOutline
from elmmpi.network.model_file import outline_of, read_blocks, verify_arrays
from elmmpi.network.novelty import split_off_novelty
from elmmpi.parallel.team import Team

_MOST_VALUES_TO_KEEP = 2**24


class Scorer:
    """The `blocks` of neurons, each with its output weights, lie on the back end."""

    def __init__(
        self, model: ModelOutline, backend: Backend, blocks: Callable[[], Iterable[tuple[Layer, Array]]]
    ) -> None:
        self.model, self._backend, self.blocks = model, backend, blocks

    def outputs(
        self, parts: list[np.ndarray], thread_map: ThreadMap, probed: slice | None
    ) -> tuple[np.ndarray, np.ndarray]:
        """The (k, c) scores of raw rows in some parts, and their (k,) novelty.

        If only some rows are to be `probed`, the others cost nothing more, and their novelty is NaN.
        """
        model, backend, count = self.model, self._backend, self.model.outputs
        bias = model.bias if model.novelty_bias is None else np.hstack([model.bias, model.novelty_bias])
        width = count if probed else len(bias)
        thread_map = thread_map if math.isinf(backend.memory) else map  # a GPU has room for one part at a time
        zs = list(thread_map(lambda x: model.steps.apply(x, backend=backend), parts))
        which = np.arange(sum(map(len, zs)))[probed if probed and model.has_novelty else slice(0)]
        few, zs = backend.put(_rows_among(zs, which)), list(map(backend.put, zs))
        result, along = np.tile(bias[:width], (sum(map(len, parts)), 1)), np.tile(bias[count:], (len(which), 1))
        for layer, weights in self.blocks():
            terms = thread_map(partial(layer.combined, weights=weights[:, :width], backend=backend), zs)
            result += np.vstack(list(map(backend.get, terms)))
            if len(which):
                along += backend.get(layer.combined(few, weights[:, count:], backend))
        if width > count:
            return split_off_novelty(result)
        novelty = np.full(len(result), np.nan)
        novelty[which] = split_off_novelty(along)[1]
        return result, novelty


def _rows_among(parts: list[np.ndarray], rows: np.ndarray) -> np.ndarray:
    starts = np.cumsum([0, *map(len, parts)])
    return np.vstack(
        [part[rows[(at <= rows) & (rows < at + len(part))] - at] for part, at in zip(parts, starts, strict=False)]
    )


@contextmanager
def open_scorer(team: Team, path: Path, device: str) -> Iterator[Scorer]:
    """A small model stays in memory. A large one is read again, a block at a time, for each call. Collective."""

    def blocks() -> Iterator[tuple[Layer, Array]]:
        return ((layer.on(backend), backend.put(weights)) for layer, weights in read_blocks(file))

    with open_backend(team, device, 1, PLAIN) as backend, ExitStack() as stack:
        with team.together():
            model = outline_of(file := stack.enter_context(open_file(path)))
            if team.is_root:
                verify_arrays(path)
            most = max(_MOST_VALUES_TO_KEEP, backend.memory / 16 if device == "gpu" else 0)
            kept = list(blocks()) if model.neurons * (model.steps.width + model.outputs) <= most else None
        yield Scorer(model, backend, lambda: kept or blocks())
