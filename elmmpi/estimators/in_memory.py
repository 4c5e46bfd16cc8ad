"""The commands on arrays. Each call lays the rows and the run out in a temporary folder, and takes the run back in."""

import tempfile
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from itertools import chain
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import xxhash
from numpy.typing import ArrayLike

from elmmpi.base import spans
from elmmpi.base.errors import InputError
from elmmpi.base.hdf5_output import writing_hdf5
from elmmpi.base.spans import Spans
from elmmpi.base.writing import writing
from elmmpi.data.derivatives import PARTS
from elmmpi.data.frames import is_gap
from elmmpi.data.hdf5.datasets import column_path, describe_columns
from elmmpi.data.hdf5.decoding import NAMES
from elmmpi.data.matching import whole
from elmmpi.data.recipe import Recipe
from elmmpi.data.signature import ColumnInfo
from elmmpi.model.model import Model
from elmmpi.model.model_file import read_model
from elmmpi.parallel.team import Team
from elmmpi.training.commands.grow import grow
from elmmpi.training.commands.update import update
from elmmpi.training.config.loading import load_config
from elmmpi.training.config.schema import Config
from elmmpi.training.flow import train
from elmmpi.training.planning.sizing import holds_out

_MODEL, _GROUPS = "model.h5", "the groups"
Settings = Mapping[str, Any]
"""A config without its files."""


@dataclass(frozen=True)
class Arrays:
    x: Any
    """(n, d), dense or in SciPy's CSR."""
    y: np.ndarray
    weight: np.ndarray
    columns: ColumnInfo
    y_names: tuple[str, ...] = ()
    groups: np.ndarray | None = None
    """As text."""
    recipe: Recipe | None = None
    words: Mapping[int, list[str]] = field(default_factory=dict)
    """If x was a table: how it was made, and its categories by column."""
    derivatives: Mapping[str, np.ndarray] = field(default_factory=dict)
    """By their part."""

    def with_derivatives(self, gradient: ArrayLike | None, operator: Mapping[str, ArrayLike] | None) -> "Arrays":
        if operator is not None and not (isinstance(operator, Mapping) and set(operator) <= set(PARTS[1:])):
            raise InputError("operator must be a dict of arrays, with some of the keys value, first and second.")
        given = {"gradient": gradient, **(operator or {})}
        return replace(self, derivatives={part: np.array(one, float) for part, one in given.items() if one is not None})

    def grouped(self, groups: ArrayLike | None) -> "Arrays":
        if groups is None:
            return self
        cells = np.asarray(whole(groups, "groups"), object)
        if cells.shape[:1] != self.weight.shape or cells.ndim > 2:
            raise InputError(
                f"groups has the shape {cells.shape}, but must hold one value for each of {len(self.y)} rows."
            )
        names = []
        for row, cell in enumerate(cells.tolist()):
            parts = cell if isinstance(cell, list | tuple) else [cell]
            if any(map(is_gap, parts)):
                raise InputError(f"groups[{row}] is missing, but each row needs a group.")
            names.append(str(parts[0] if len(parts) == 1 else list(map(str, parts))))
        return replace(self, groups=np.char.encode(names))

    def __add__(self, other: "Arrays") -> "Arrays":
        if self.derivatives.keys() != other.derivatives.keys():
            raise InputError("Each batch must have the same derivatives as the first.")
        derivatives = {part: np.concatenate([own, other.derivatives[part]]) for part, own in self.derivatives.items()}
        x = np.vstack([one.dense(0, len(one.y)) for one in (self, other)])
        y, weight = np.concatenate([self.y, other.y]), np.concatenate([self.weight, other.weight])
        words = {at: own + other.words.get(at, []) for at, own in self.words.items()}
        return replace(self, x=x, y=y, weight=weight, words=words, derivatives=derivatives)

    def copy(self) -> "Arrays":
        """The caller may fill the same buffers again."""
        return replace(self, x=self.x.copy(), y=self.y.copy(), weight=self.weight.copy())

    def digest(self) -> str:
        form = self.x.shape, self.x.dtype, self.columns, self.y.shape, self.y.dtype, self.y_names, *self.derivatives
        digest = xxhash.xxh3_128(repr(form).encode())
        for values in chain(
            (self.y, self.weight, *self.derivatives.values()),
            () if self.groups is None else [self.groups],
            (self.dense(*span) for span in self.pieces()),
        ):
            digest.update(np.ascontiguousarray(values).view(np.uint8).data)
        return digest.hexdigest()

    def pieces(self) -> Spans:
        return list(spans.pieces([(0, len(self.y))], max(1, 2**20 // self.x.shape[1])))

    def dense(self, start: int, stop: int) -> np.ndarray:
        rows = self.x[start:stop]
        return rows if isinstance(rows, np.ndarray) else rows.toarray()


@dataclass(frozen=True)
class HeldRun:
    """A finished run: its model, and the bytes of its files by their paths."""

    model: Model
    files: dict[str, bytes]
    batches: int

    @property
    def model_file(self) -> bytes:
        return self.files[_MODEL]


def trained(settings: Settings, arrays: Arrays) -> HeldRun:
    return _carried_out(train, settings, arrays, 0, {})


def with_rows(run: HeldRun, settings: Settings, arrays: Arrays) -> HeldRun:
    return _carried_out(update, settings, arrays, run.batches, run.files)


def resized(run: HeldRun, settings: Settings, arrays: Arrays) -> HeldRun:
    """As if trained afresh on the run's own rows, with another number of neurons or another ridge."""

    def resize(team: Team, config: Config) -> None:
        neurons = config.network[0].neurons
        if neurons > run.model.neurons:
            grow(team, config, neurons)
        update(team, config, shrink_to=neurons, retune=holds_out(config, min(neurons, len(arrays.y))))

    return _carried_out(resize, settings, arrays, 0, run.files)


def _carried_out(
    command: Callable[[Team, Config], object], settings: Settings, arrays: Arrays, batch: int, files: dict[str, bytes]
) -> HeldRun:
    with tempfile.TemporaryDirectory(prefix="elmmpi-") as name:
        folder, rows = Path(name), Path(name, f"rows-{batch}.h5")
        entry = {
            "file": rows,
            "weight": "weight",
            "transposed": False,
            "group": None if arrays.groups is None else _GROUPS,
            "gradient": "gradient" if "gradient" in arrays.derivatives else None,
            "operator": {part: part for part in arrays.derivatives if part != "gradient"} or None,
        }
        data = settings["data"] | {"train": entry}
        config = load_config({**settings, "data": data, "output": {"model": folder / _MODEL}})
        with writing(folder):
            for path, content in files.items():
                (folder / path).parent.mkdir(parents=True, exist_ok=True)
                (folder / path).write_bytes(content)
            _write_rows(rows, arrays, batch)
        command(Team(), config)
        rows.unlink()
        files = {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}
        return HeldRun(read_model(folder / _MODEL), files, batch + 1)


def _write_rows(path: Path, arrays: Arrays, batch: int) -> None:
    """A run takes no file twice, but a batch may well repeat. So each later one ends in its own row of weight 0."""
    count, spare = len(arrays.y), int(batch > 0)
    with writing_hdf5(path) as (file, _):
        x = file.create_dataset("X", (count + spare, arrays.x.shape[1]), float if spare else _stored_type(arrays))
        for axis in (
            arrays.columns.axes.get("x0", ())
            if not arrays.recipe or not any(one.is_text for one in arrays.recipe.columns)
            else ()
        ):
            x.dims[1].attach_scale(file.create_dataset(column_path("axes", axis.name or "."), data=axis.coordinate))
        for start, stop in arrays.pieces():
            x[start:stop] = arrays.dense(start, stop)
        x[count:] = batch
        y = np.concatenate([arrays.y, arrays.y[:spare]])
        file["y"] = np.char.encode(y) if y.dtype.kind == "U" else y
        file["weight"] = np.concatenate([arrays.weight, np.zeros(spare)])
        for part, values in arrays.derivatives.items():
            file[part] = np.concatenate([values, values[:spare]]) if values.ndim else values
        if arrays.groups is not None:
            file[_GROUPS] = arrays.groups
        if arrays.recipe:
            describe_columns(file, "X", arrays.recipe, arrays.words)
        for dataset, names in (("X", None if arrays.recipe else arrays.columns.inputs), ("y", arrays.y_names)):
            if names:
                file[NAMES.format(dataset)] = np.array(names, h5py.string_dtype())


def _stored_type(arrays: Arrays) -> np.dtype:
    """An enum's words go into the model."""
    words = arrays.columns.numbering.get("x0")
    is_whole = words and len(arrays.columns.numbering) == 1 and arrays.x.dtype.kind in "iu"
    return h5py.enum_dtype(words, arrays.x.dtype.str) if is_whole else arrays.x.dtype
