"""Choosing a rank's back end. PyTorch is imported only for a device that needs it."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Literal

from elmmpi.base.errors import needing_extra
from elmmpi.linalg.backends.cpu import Backend
from elmmpi.parallel.team import Team

Device = Literal["cpu", "gpu", "torch-cpu"]


@contextmanager
def open_backend(team: Team, device: str, threads: int, cpu: Backend) -> Iterator[Backend]:
    """That of a `Device`, in the precision of `cpu`. Collective."""
    if device == "cpu":
        yield cpu
        return
    with team.together(), needing_extra("gpu"):
        from elmmpi.linalg.backends import cuda, tensors
    with cuda.keeping_the_current_gpu(), tensors.exact_products(threads):
        backend = tensors.Tensors()
        if device == "gpu":
            with team.together():
                visible = cuda.visible_gpus()
            chosen = chosen_gpus(team.collect([visible]))
            own = chosen[team.rank - team.root]
            with team.together():
                backend = cuda.Cuda(visible.index(own), sharers=chosen.count(own))
        yield backend.in_precision(cpu.dtype)


def chosen_gpus(visible: Sequence[Sequence[str]]) -> list[str]:
    """In turn, each rank takes the first of the GPUs that it sees and that the fewest ranks have taken."""
    users, chosen = Counter[str](), []
    for gpus in visible:
        chosen.append(min(gpus, key=users.__getitem__))
        users[chosen[-1]] += 1
    return chosen
