"""The window of a first run: what each column is for, and what the config leaves open. It reads a sample of windows."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice, product
from typing import Any

import numpy as np

from elmmpi.base import spans
from elmmpi.base.errors import InputError
from elmmpi.base.wording import listing
from elmmpi.data.data_file import DataFile, require_complete
from elmmpi.data.hdf5.columns import Frame
from elmmpi.data.recipe import MOST_COLUMNS, match_names
from elmmpi.data.series.window import SHAPES, Window, WindowSettings
from elmmpi.data.series.windowed_file import WindowedFile, windowed
from elmmpi.data.summaries import uniform_hash
from elmmpi.data.table import concatenated
from elmmpi.model.neurons.designs import among_the_first_third
from elmmpi.model.neurons.window_pilot import best_window
from elmmpi.model.neurons.window_sample import SampledWindows
from elmmpi.parallel.resources import blas_threads
from elmmpi.parallel.team import Team
from elmmpi.training.config.schema import Config

_MOST_FLAGS = 24
_MOST_WINDOW_VALUES = 2**22
_SAMPLED_WINDOWS, _SAMPLED_VALUES, _WINDOWS_OF_A_READ = 6000, 2**23, 16
_ALIKE = 4.0
"""Channels whose spreads and origins differ by less are in one unit."""
_ENOUGH_SERIES, _ENOUGH_TO_FORECAST = 5, 20
PARTS_OF_A_SERIES = 30


def has_enough_series(files: Sequence[WindowedFile], config: Config) -> bool:
    """To judge by whole ones. A forecast has a good alternative in the last steps."""
    keys = [file.series.keys[np.less(*file.usable)] for file in files]
    enough = _ENOUGH_TO_FORECAST if files and files[0].window.future else _ENOUGH_SERIES
    return config.data.hold_out != "last" and bool(keys) and len(np.unique(np.concatenate(keys))) >= enough


def as_the_config_asks(
    team: Team, config: Config, files: list[DataFile], given: Window | None = None
) -> list[DataFile]:
    """The files themselves, or read as windows. Collective."""
    first, settings = files[0], config.data.window
    is_a_slip = not settings.future if settings else not first.x.table and any(one.taken for one in first.y.parts)
    if is_a_slip and (both := set(first.x.sources) & set(first.y.sources)):
        at = next(at for at, source in enumerate(first.x.sources) if source in both)
        raise InputError(
            f"{first.x.place(at)} holds both an input and a target, so the network would be given its answer. "
            "That is only for a forecast, with data.window.future."
        )
    if settings is None:
        return files
    require_complete(files)
    plain = given or replace(team.on_root(lambda: _plain_window(settings, first)), group=config.data.train.group)
    if not plain.reads_y:
        files = [replace(file, task=None, y=Frame()) for file in files]
    found = windowed(team, files, plain, labelled=True, skips=config.data.missing == "skip")
    with blas_threads(1):
        window = given or team.on_root(lambda: _chosen(config, settings, plain, found))
    return [replace(file, window=window) for file in found]


def _plain_window(settings: WindowSettings, file: DataFile) -> Window:
    """Dates and categories are no channels. Nor is a number that is the time, unless it tells the age of a group."""
    kinds = file.x.kinds or ("number",) * file.width
    time = kinds.index("date") if "date" in kinds else None
    if settings.time:
        time = _column_named(settings.time, file)
        if kinds[time] == "category":
            raise InputError(
                f"{file.path}: the time '{settings.time}' holds text. Give convert its format with --date."
            )
    is_age = bool(file.group.parts) and not settings.future
    channels = [at for at, kind in enumerate(kinds) if kind in ("number", "duration") and (at != time or is_age)]
    if not channels:
        raise InputError(
            f"{file.path}: {file.x.title} has no column of numbers whose past a window could hold. To forecast y from "
            "its own past, list it under x too, as in x: [X, y]."
        )
    if settings.past * file.width > _MOST_WINDOW_VALUES or settings.future * file.y_width > MOST_COLUMNS:
        raise InputError(
            f"data.window is too long for {file.path}. The limits are {_MOST_WINDOW_VALUES:,} values of the past and "
            f"{MOST_COLUMNS:,} of the future."
        )
    categories = (
        (at, tuple(filter(None, islice((word for some in file.words(at) for word in some), _MOST_FLAGS))))
        for at, kind in enumerate(kinds)
        if kind == "category"
    )
    dates = tuple(at for at, kind in enumerate(kinds) if kind == "date")
    window = Window(settings.past, settings.future, file.width, tuple(channels), (), time, dates, tuple(categories))
    if not settings.future:
        return window
    places = {source: at for at, source in enumerate(file.x.sources)}
    if not places.keys() >= set(file.y.sources):
        return replace(window, targets=(-1,) * file.y_width)
    targets = tuple(channels.index(places[source]) for source in file.y.sources if places[source] in channels)
    if not targets:
        raise InputError(f"{file.y_path}: {file.y.title} has no column of numbers to forecast.")
    return replace(window, targets=targets, reads_y=False)


def _column_named(name: str, file: DataFile) -> int:
    """An input by its name, or by that of its dataset."""
    found = [at for at, (_, path, _) in enumerate(file.x.sources) if path.strip("/") == name.strip("/")]
    found = found if len(found) == 1 else list(match_names([name], file.x.names or ()).values())
    if not found:
        raise InputError(
            f"{file.path}: {file.x.title} has no column '{name}', which is to be the time. It must be among the "
            f"inputs, as with x: [{name}, X]." + (f" Their names: {listing(file.x.names, 20)}." if file.x.names else "")
        )
    return found[0]


def _chosen(config: Config, settings: WindowSettings, window: Window, files: Sequence[WindowedFile]) -> Window:
    sample = _sampled(files, has_enough_series(files, config))
    now = sample.steps[:, -1, list(window.channels)]
    window = replace(window, usual=_medians(now))
    if window.future:
        assert sample.y is not None
        targets = window.targets if not window.reads_y else tuple(_twin(own, now) for own in sample.y[:, 0].T)
        window = replace(window, targets=targets, origins=_medians(sample.y[:, 0]))
        sample = sample.of_a_forecast(window)
        window = replace(window, powers=sample.powers)
    candidates = list(_candidates(config, settings, window, sample))
    if not (narrow := [one for one in candidates if one.width <= MOST_COLUMNS]):
        raise InputError(
            f"A window would have {min(one.width for one in candidates):,} values, and the limit is {MOST_COLUMNS:,}. "
            "Shorten data.window.past, or set data.window.view: shapes."
        )
    return best_window(narrow, sample, files[0].takes_gaps)


def _candidates(config: Config, settings: WindowSettings, window: Window, sample: SampledWindows) -> Iterator[Window]:
    """With the plainest first. A layer that the config names sees the steps as they are, but for a forecast's level."""
    can_share = sorted(window.targets) == list(range(len(window.channels)))
    if settings.shared is True and not can_share:
        raise InputError(
            "data.window.shared forecasts each channel from its own past, so it needs a future, and y must be x."
        )
    if settings.view == "shapes" and window.past < len(SHAPES):
        raise InputError(f"data.window.view: shapes needs a past of at least {len(SHAPES)} steps.")

    def options(setting: bool | str, is_open: object) -> tuple[bool, ...]:
        return (setting,) if isinstance(setting, bool) else (False, True) if is_open else (False,)

    view = "auto" if settings.view == "auto" else settings.view == "shapes"
    for shared, centre, shapes in product(
        options(settings.shared, can_share and len(window.targets) > 1),
        options(settings.centre, window.past > 1 and (config.has_pilots or max(window.targets, default=-1) >= 0)),
        options(view, config.has_pilots and window.past > len(SHAPES)),
    ):
        found = replace(window, shared=shared, centre=centre, shapes=shapes)
        yield replace(found, units=_units(found, sample)) if shared and not config.data.scale_is_given else found


def _units(window: Window, sample: SampledWindows) -> tuple[float, ...]:
    spreads = sample.spreads
    are_apart = not window.centre and np.ptp(window.origins) > _ALIKE * spreads.min()
    return tuple(float(f"{one:.3g}") for one in spreads) if are_apart or spreads.max() > _ALIKE * spreads.min() else ()


def _twin(target: np.ndarray, channels: np.ndarray) -> int:
    """The channel that has the same values, even if one of the two has been through float32."""
    with np.errstate(over="ignore"):
        own, others = target.astype(np.float32)[:, None], channels.astype(np.float32)
    is_same = ((own == others) | np.isnan(own) | np.isnan(others)).all(axis=0) & (own == others).any(axis=0)
    return int(is_same.argmax()) if is_same.any() else -1


def _medians(values: np.ndarray) -> tuple[float, ...]:
    return tuple(float(np.median(own)) if len(own := column[np.isfinite(column)]) else 0.0 for column in values.T)


def _sampled(files: Sequence[WindowedFile], by_series: bool) -> SampledWindows:
    """One from each stretch of those that can be trained on, at a random place that is in step with no period."""
    window, usable = (
        files[0].window,
        [spans.union(zip(*(one.tolist() for one in file.usable), strict=True)) for file in files],
    )
    edges = np.cumsum([0, *map(spans.total, usable)])
    if not (total := int(edges[-1])):
        longest = max(int(np.diff(file.series.edges).max()) for file in files)
        raise InputError(
            f"{listing((file.path for file in files), 3)}: the longest series has {longest:,} steps, but data.window "
            f"needs {window.past + window.future:,}. Shorten its past or its future."
        )
    count = min(total, _SAMPLED_WINDOWS, max(_SAMPLED_VALUES // window.values, 2))
    bounds = np.array([total * at // count for at in range(count + 1)])
    chosen = bounds[:-1] + (uniform_hash(bounds[:-1], 0) * np.diff(bounds)).astype(int)
    parts, by_files, keys = list[tuple[Any, ...]](), [], []
    for file, own, origin, end in zip(files, usable, edges, edges[1:], strict=False):
        wanted = (chosen[(origin <= chosen) & (chosen < end)] - origin).tolist()
        if not wanted:
            continue
        places = np.array([part[0][0] for part in spans.portions(own, ((at, at + 1) for at in wanted))])
        rows, (starts, stops) = file.series.rows_at(places), file.usable
        which = file.series.locate(rows)[1]
        by_files.append((stops[which] - 1 - places) / (stops - starts)[which])
        keys.append(file.series.keys[which])
        reads = np.flatnonzero(np.diff(places // (_WINDOWS_OF_A_READ * (window.past + window.future)))) + 1
        with file.stretches() as stretches:
            parts += map(stretches, np.split(rows, reads))
    steps, y, weight = map(concatenated, zip(*parts, strict=True))
    ranks, ages = np.unique(np.concatenate(keys), return_inverse=True)[1], np.concatenate(by_files)
    numbers = ranks if by_series else (PARTS_OF_A_SERIES * ages).astype(int)
    weight = np.where(np.ma.getmaskarray(y).reshape(len(y), -1).any(axis=1), 0, np.asarray(weight))
    return SampledWindows(
        np.asarray(steps),
        np.asarray(y),
        weight,
        np.where(among_the_first_third(numbers), numbers, -1),
        total,
        4 * ranks + (4 * ages).astype(int),
    )
