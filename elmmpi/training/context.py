"""Who a rank is during one command."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from elmmpi.linalg.backends import blas
from elmmpi.linalg.backends.cpu import Backend
from elmmpi.linalg.backends.devices import open_backend
from elmmpi.model.kernels.choice import require_usable_setting
from elmmpi.parallel.console import Console
from elmmpi.parallel.resources import Resources, blas_threads, link_rate, survey
from elmmpi.parallel.team import Team
from elmmpi.training.config.schema import Config
from elmmpi.training.planning.machine import USUAL_CORE_FLOPS, Gpu, Machine


@dataclass(frozen=True)
class Context:
    team: Team
    config: Config
    console: Console
    resources: Resources
    backend: Backend
    machine: Machine
    """The same on all ranks. Its link is measured, and the rest is that of a usual one."""

    @property
    def model_path(self) -> Path:
        return Path(self.config.output.model)


@contextmanager
def open_context(team: Team, config: Config) -> Iterator[Context]:
    """Collective."""
    blas.load()
    with team.together():
        require_usable_setting()
    console, resources = Console(team.is_root), survey(team)
    threads, device = resources.threads, config.layout.device
    with blas_threads(threads), ThreadPoolExecutor(threads, "elmmpi-activation") as pool:
        cpu = Backend(np.float32 if config.solver.is_mixed else np.float64, pool.map if threads > 1 else map, threads)
        with open_backend(team, device, threads, cpu) as backend:
            machine = Machine(USUAL_CORE_FLOPS * threads, resources.hosts, threads=threads)
            if device == "gpu":
                machine = replace(
                    machine, gpu=Gpu(team.reduce(backend.memory, min), f"the free part of the {backend.name}")
                )
            link_bytes = (resources.hosts > 1 and link_rate(team)) or machine.link_bytes
            machine = team.broadcast(replace(machine, link_bytes=link_bytes))
            yield Context(team, config, console, resources, backend, machine)
