"""Exact Extreme Learning Machines, trained across MPI ranks.

The public names are those in `__all__`. Importing the package loads nothing heavy, and never starts MPI.
"""

import os
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from elmmpi.settings.errors import ElmError, InputError

if TYPE_CHECKING:
    from elmmpi.network.model import Model

__version__ = "0.1.0"
__all__ = ["ElmError", "InputError", "Model", "__version__", "fit", "load"]


def load(path: str | os.PathLike[str]) -> "Model":
    """Read a model file whole, and close it. Raises InputError if it is missing, damaged or of a newer format."""
    from elmmpi.network.model_file import read_model

    return read_model(os.fspath(path))


def fit(config: str | os.PathLike[str] | Mapping[str, Any], comm: Any = None, *, restart: bool = False) -> "Model":
    """Do what the `train` command does, and return the model on every rank.

    `config` is a YAML file or a dict of the same keys; that of rank 0 counts. `comm` is any mpi4py communicator,
    by default all ranks that the launcher started, and each of its ranks must make the call. Bad input raises
    InputError on all of them. Progress goes to the logger 'elmmpi'.
    """
    from elmmpi.parallel.world import open_team
    from elmmpi.settings.loading import load_config
    from elmmpi.workflows.train import train

    with open_team(comm) as team:
        result = train(team, team.on_root(lambda: load_config(config)), restart)
        with team.together():
            return load(result.path)


def __getattr__(name: str) -> Any:
    if name != "Model":
        raise AttributeError(f"module 'elmmpi' has no attribute '{name}'")
    from elmmpi.network.model import Model

    return Model
