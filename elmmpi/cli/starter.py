"""A config to start from, guessed from what a data file holds."""

import math
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import yaml

from elmmpi.base.errors import InputError
from elmmpi.base.settings import as_list
from elmmpi.cli.starter_series import guessed_series
from elmmpi.data.data_file import DataFile
from elmmpi.data.entries import DataEntry, open_entry
from elmmpi.data.hdf5 import anndata
from elmmpi.data.hdf5.decoding import of_dataset, value_count
from elmmpi.data.hdf5.opening import datasets, open_file
from elmmpi.data.hdf5.tables import open_table, tables
from elmmpi.data.marks import Marks
from elmmpi.parallel.team import Team

Entry = dict[str, Any]
_TARGET_WORDS = ("y", "label", "labels", "target", "targets", "class", "classes", "t")
_OTHER_PARTS = {"test": ("test",), "validation": ("validation", "valid", "val")}
_SAMPLED_ROWS, _SAMPLED_BYTES, _MOST_GUESSED_CLASSES = 2000, 2**24, 20
_LEAST_GUESSED_SIDE = 8


def starter_config(path: Path, file: h5py.File) -> str:
    """YAML that trains, with a comment on each guess."""
    guesses = chain(_in_anndata(file), _among_tables(file), _among_datasets(file))
    entry, data = next(_readable(path, guesses), (None, None))
    series = guessed_series(path, file, is_of_classes=bool(data and "y" in file and _task(data) == "classification"))
    if series and series.is_likely and series.entry:
        entry, task, remark = {"file": str(path), "x": "X", "y": "y"} | series.entry, "regression", "a series"
    elif entry is None or data is None:
        largest = max(_usable(file).items(), key=lambda item: item[1].size, default=("X", None))[0]
        entry, remark = {"file": str(path), "x": largest, "y_file": "FILE", "y": "DATASET"}, "say where the targets are"
        task = "classification  # or regression, multilabel"
    else:
        task, remark = f"{_task(data)}  # a guess: classification, regression or multilabel", "check x and y"
    entry |= {"group": group} if (group := Marks.of(file).group) and "X_recipe" in file else {}
    lines = [f"task: {task}", "data:", f"  train: {_flow(entry)}  # {remark}"]
    for part, words in _OTHER_PARTS.items():
        keys = ["table"] if "table" in entry else ["x", "y"] if isinstance(entry["x"], str) or series else []
        others = ({key: _sibling(entry[key], word) for key in keys} for word in words)
        if other := next((other for other in others if _are_there(other, file)), None):
            lines.append(f"  {part}: {_flow(entry | other)}")
    if series:
        start = "  " if series.is_likely else "  # if the rows are steps in time: "
        lines.append(f"{start}window: {_flow(series.window)}  # {series.remark}")
    lines += [f"# {hole}" for hole in data.holes] if data else []
    return "\n".join([*lines, f"network: {_network(data)}", f"output: {_flow({'model': f'{path.stem}-model.h5'})}"])


def _network(data: DataFile | None) -> str:
    keys = {"neurons": int(min(max(round(data.rows / 2, -2), 100), 2000)) if data else 1000}
    if data and len(data.row_shape) > 1:
        return _flow(keys | {"image_shape": list(data.row_shape)})
    side = math.isqrt(data.width) if data else 0
    is_square = data and side >= _LEAST_GUESSED_SIDE and side**2 == data.width
    return _flow(keys) + (f"  # if the rows are images, add image_shape: [{side}, {side}]" if is_square else "")


def _among_tables(file: h5py.File) -> Iterator[Entry]:
    frames = {}
    for name in tables(file):
        with suppress(InputError):
            frames[name] = open_table(file, name)
    by_size = sorted(frames, key=lambda name: ("test" in name, -frames[name].width * frames[name].stored[0].rows))
    for name in by_size:
        frame, names = frames[name], list(frames[name].names or ())
        yield from ({"x": name, "y": y} for y in frames if y != name and _looks_like_a_target(y))
        with suppress(InputError):
            y = max(reversed(names), key=_looks_like_a_target)
            meanings = {column: frame.named([column]).parts[0].decoding for column in names[:1000] if column != y}
            odd = {column for column, meaning in meanings.items() if meaning.is_text or meaning.problem}
            yield {"table": name, "y": y} | ({"x": [one for one in names if one not in {y, *odd}]} if odd else {})


def _in_anndata(file: h5py.File) -> Iterator[Entry]:
    has_categories = anndata.annotations(file) if anndata.is_anndata(file) else {}
    columns = sorted(has_categories, key=lambda name: (_looks_like_a_target(name), has_categories[name]), reverse=True)
    yield from ({"x": "X", "y": name} for name in columns)


def _among_datasets(file: h5py.File) -> Iterator[Entry]:
    """A large matrix with labels beside it, or else a dataset for each column."""
    found = _usable(file)
    sizes = {name: value_count(dataset) for name, dataset in found.items()}
    by_promise = sorted(found, key=lambda name: (not _looks_like_a_target(name), sizes[name]))
    matrices = [name for name in found if sizes[name] > max(found[name].shape)]
    for x in sorted(matrices, key=lambda name: ("test" in name, -sizes[name]))[:3]:
        beside = sorted(by_promise, key=lambda name: os.path.dirname(name) != os.path.dirname(x))
        yield from ({"x": x, "y": y} for y in beside[:20] if y != x and sizes[y] <= sizes[x])
    for y in by_promise[:1]:
        alike = [
            name for name in found if name != y and sizes[name] == sizes[y] and not of_dataset(found[name]).is_text
        ]
        yield from [{"x": alike if len(alike) > 1 else alike[0], "y": y}] if alike else []


def _usable(file: h5py.File) -> dict[str, h5py.Dataset]:
    def is_data(name: str, dataset: h5py.Dataset) -> bool:
        is_ours = name.endswith(("_names", "_recipe", "_kinds")) or "dropped/" in name or "_categories/" in name
        return bool(dataset.shape and dataset.size) and not (is_ours or of_dataset(dataset).problem)

    return {name: dataset for name, dataset in datasets(file).items() if is_data(name, dataset)}


def _readable(path: Path, guesses: Iterator[Entry]) -> Iterator[tuple[Entry, DataFile]]:
    """Those that can be opened, and last of all those that fit only with fewer rows than columns, transposed."""
    doubtful = []
    for guess in guesses:
        for more in ({}, {"transposed": False}):
            entry = {"file": str(path), **guess, **more}
            with suppress(InputError):
                data = open_entry(Team(), DataEntry(**entry), "classification")[0]
                if data.signature.column_info.transposed and data.rows < data.width:
                    doubtful.append((entry, data))
                else:
                    yield entry, data
    yield from doubtful


def _looks_like_a_target(name: str) -> bool:
    last = name.lower().removesuffix("/data").rpartition("/")[2]
    return re.sub(r"train|set|[-_ ]", "", last) in _TARGET_WORDS


def _task(data: DataFile) -> str:
    stored = data.y.stored
    count = min(data.rows, _SAMPLED_ROWS, max(_SAMPLED_BYTES // sum(one.row_bytes for one in stored), 1))
    if data.y.parts[0].decoding.is_text or data.y.parts[0].decoding.numbering or not count:
        return "classification"
    with open_file(data.y_path) as file:
        y = np.ma.filled(data.y.values({one: one.reader(file, count)(0, count) for one in stored}), 0)
    if data.y.width > 1:
        if not np.isin(y, (0, 1)).all():
            return "regression"
        return "classification" if (y.sum(axis=1) == 1).all() else "multilabel"
    distinct = np.unique(y[np.isfinite(y)])
    few = len(distinct) <= min(_MOST_GUESSED_CLASSES, math.ceil(count / 2))
    return "classification" if few and not (distinct % 1).any() else "regression"


def _are_there(keys: Entry, file: h5py.File) -> bool:
    return all(name in file for names in keys.values() for name in as_list(names))


def _sibling(name: Any, word: str) -> Any:
    if isinstance(name, list):
        return [_sibling(one, word) for one in name]
    return name.replace("train", word) if "train" in name else f"{word}/{name}"


def _flow(keys: Entry) -> str:
    return yaml.safe_dump(keys, default_flow_style=True, sort_keys=False, allow_unicode=True, width=math.inf).strip()
