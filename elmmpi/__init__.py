"""Exact Extreme Learning Machines, trained across MPI ranks.

The public names are those in `__all__`. Importing the package loads nothing heavy, and never starts MPI.
"""

import os
import sys
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any

from elmmpi.base.errors import ElmError, InputError

if TYPE_CHECKING:
    from elmmpi.model.model import Model
    from elmmpi.parallel.team import Team
    from elmmpi.training.config.schema import Config
    from elmmpi.training.flow import Result

__version__ = "0.3.0"
__all__ = ["ElmError", "InputError", "Model", "__version__", "fit", "grow", "load", "merge", "sums", "update"]
_Path = str | os.PathLike[str]
_Config = _Path | Mapping[str, Any]


def load(path: _Path) -> "Model":
    """Read a model file whole, and close it. Raises InputError if it is missing, damaged or of a newer format."""
    from elmmpi.model.model_file import read_model

    return read_model(os.fspath(path))


def fit(config: _Config, comm: Any = None, *, restart: bool = False) -> "Model":
    """Do what the `train` command does, and return the model on every rank.

    `config` is a YAML file or a dict of the same keys; that of rank 0 counts. `comm` is any mpi4py communicator,
    by default all ranks that the launcher started, and each of its ranks must make the call. Bad input raises
    InputError on all of them. Progress goes to the logger 'elmmpi'.
    """
    from elmmpi.training.flow import train

    return _run(config, comm, lambda team, loaded: train(team, loaded, restart))


def grow(config: _Config, to: int | None = None, comm: Any = None) -> "Model":
    """Do what the `grow` command does. The rest is as for `fit`, and all ranks must give the same arguments."""
    from elmmpi.training.commands.grow import grow

    size = _count(to, "to")
    return _run(config, comm, lambda team, loaded: grow(team, loaded, size))


def update(
    config: _Config,
    forget: _Path | Iterable[_Path] = (),
    shrink_to: int | None = None,
    retune: bool = False,
    fade: float | None = None,
    comm: Any = None,
) -> "Model":
    """Do what the `update` command does. The rest is as for `grow`."""
    from elmmpi.training.commands.update import update

    files, size, factor = _paths(forget), _count(shrink_to, "shrink_to"), None if fade is None else float(fade)
    return _run(config, comm, lambda team, loaded: update(team, loaded, files, size, retune=bool(retune), fade=factor))


def merge(config: _Config, models: Iterable[_Path], comm: Any = None) -> "Model":
    """Do what the `merge` command does, for the paths of two or more models. The rest is as for `grow`."""
    from elmmpi.training.commands.merge import merge

    files = list(map(Path, _paths(models)))
    return _run(config, comm, lambda team, loaded: merge(team, loaded, files))


def sums(config: _Config, out: _Path, like: _Path | None = None, comm: Any = None) -> None:
    """Do what the `sums` command does. The config and the ranks are as for `fit`."""
    from elmmpi.parallel.world import open_team
    from elmmpi.training.commands.sums import sums
    from elmmpi.training.config.loading import load_config

    with open_team(comm) as team:
        loaded = team.on_root(lambda: load_config(config, has_output=False))
        sums(team, loaded, Path(*_paths([out])), None if like is None else Path(*_paths([like])))


def _run(config: _Config, comm: Any, workflow: Callable[["Team", "Config"], "Result"]) -> "Model":
    from elmmpi.parallel.world import open_team
    from elmmpi.training.config.loading import load_config

    with open_team(comm) as team:
        result = workflow(team, team.on_root(lambda: load_config(config)))
        with team.together():
            return load(result.path)


def _count(neurons: Any, name: str) -> int | None:
    if neurons is not None and not (hasattr(neurons, "__index__") and neurons > 0):
        raise InputError(f"{name} is {neurons!r}, but must be a whole number above 0.")
    return neurons and int(neurons)


def _paths(given: Any) -> list[str]:
    paths = list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]
    if odd := [path for path in paths if not isinstance(path, str | os.PathLike)]:
        raise InputError(f"{odd[0]!r} is not the path of a file.")
    return list(map(os.fspath, paths))


def __getattr__(name: str) -> Any:
    if name != "Model":
        raise AttributeError(f"module 'elmmpi' has no attribute '{name}'")
    from elmmpi.model.model import Model

    return Model


class _Package(ModuleType):
    """Importing the module of a command would put it in the place of the function with the same name."""

    def __setattr__(self, name: str, value: Any) -> None:
        if name in __all__ and isinstance(value, ModuleType):
            getattr(self, name).main = value.main
        else:
            super().__setattr__(name, value)


sys.modules[__name__].__class__ = _Package
