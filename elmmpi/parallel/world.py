"""Starting MPI, and ending all ranks together."""

import math
import sys
import time
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from elmmpi.base.errors import ElmError, InputError, explanation
from elmmpi.parallel.launcher import launched_size
from elmmpi.parallel.team import Team

_PATIENCE_SECONDS = 60


@contextmanager
def open_team(comm: Any = None) -> Iterator[Team]:
    """The ranks of a communicator, by default those that the launcher started. No rank outlives another's crash."""
    comm = world() if comm is None else comm
    if comm is None or comm.size == 1:
        yield Team()
        return
    # Copies keep our messages apart from the caller's, and the farewell apart from both.
    (work, first), (farewell, second) = comm.Idup(), comm.Idup()
    _completes(first, second, seconds=math.inf)
    team = Team(work)
    ending: ElmError | None = None
    try:
        yield team
    except ElmError as error:
        ending = error
        if not _completes(farewell.Ibarrier(), seconds=_PATIENCE_SECONDS):
            _abort(comm, error)
    except BaseException as error:
        _abort(comm, error)
    team.settle()
    work.Free()
    farewell.Free()
    if ending:
        raise ending


def world() -> Any:
    """COMM_WORLD, or None for a plain `python`, which then needs no MPI library."""
    launched = launched_size()
    if launched == 1:
        return None
    try:
        import mpi4py

        mpi4py.rc.thread_level = "funneled"
        from mpi4py import MPI
    except (ImportError, RuntimeError) as error:
        raise InputError(
            f"Started by an MPI launcher, but no MPI library can be loaded ({str(error).splitlines()[0]}). "
            "Load the cluster's MPI module, or install this package's extra 'mpich'."
        ) from None
    if MPI.COMM_WORLD.size == 1 and launched:
        raise InputError(
            f"The launcher started {launched} processes, but each is an MPI world of its own: the launcher does not "
            f"match the library ({MPI.get_vendor()[0]}). Use that library's mpirun, or srun with --mpi=pmix for "
            "Open MPI and for an MPICH built with PMIx, and --mpi=pmi2 for any other MPICH."
        )
    return MPI.COMM_WORLD


def _completes(*requests: Any, seconds: float) -> bool:
    deadline = time.monotonic() + seconds
    while not all(request.Test() for request in requests):
        if time.monotonic() > deadline:
            return False
        time.sleep(0.002)
    return True


def _abort(comm: Any, error: BaseException) -> None:
    if message := explanation(error):
        print(f"elmmpi: error: rank {comm.rank}: {message}", file=sys.stderr, flush=True)
    else:
        print(
            f"elmmpi: rank {comm.rank} failed, so all ranks end:\n{traceback.format_exc()}", file=sys.stderr, flush=True
        )
    time.sleep(0.2)  # a launcher that hears of the abort first drops the message
    comm.Abort(1)
