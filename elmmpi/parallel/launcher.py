"""What started this process, and its requests to stop. It starts no MPI and imports nothing heavy."""

import os
import signal
import sys
from contextlib import suppress
from pathlib import Path

_SIZES = ("OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "MV2_COMM_WORLD_SIZE", "SLURM_STEP_NUM_TASKS")
_NOT_FROM_SRUN = ("OMPI_COMM_WORLD_SIZE", "MV2_COMM_WORLD_SIZE", "MPI_LOCALNRANKS")
_RANKS = ("OMPI_COMM_WORLD_RANK", "PMI_RANK", "MV2_COMM_WORLD_RANK", "PMIX_RANK", "PALS_RANKID")
_LAUNCHERS = ("mpirun", "mpiexec", "orterun", "prterun")
THREAD_VARIABLES = ("OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "BLIS_NUM_THREADS", "OMP_NUM_THREADS")
_ONE_THREAD_FOR_NOW = "01"  # spelt so that it can be told from a user's 1

_SIGNALS = (signal.SIGUSR1, signal.SIGTERM, signal.SIGINT)
_asked: list[bool] = []


def launched_size() -> int | None:
    """How many processes a launcher says it started: 1 if there is none, and None if it does not say."""
    if "SLURM_STEP_NUM_TASKS" in os.environ and not any(name in os.environ for name in _NOT_FROM_SRUN):
        if _runs_alone_under_slurm():
            return 1
        if not _pmi_is_live():
            return number_in("SLURM_STEP_NUM_TASKS") or 1
    for name in _SIZES:
        if os.environ.get(name, "").isdigit():
            return int(os.environ[name])
    return None if any(name in os.environ for name in _RANKS) else 1


def launched_rank() -> int:
    if launched_size() == 1:
        return 0
    numbers = (os.environ.get(name, "") for name in (*_RANKS, "SLURM_PROCID"))
    return next((int(number) for number in numbers if number.isdigit()), 0)


def keep_blas_from_spinning() -> None:
    """Call before NumPy is imported.

    Otherwise every rank starts a thread for each core of its host, and after each product OpenBLAS's threads spin on
    the cores that the activations need.
    """
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "18")  # 2¹⁸ cycles
    if launched_size() != 1 and not threads_set_by_user():
        os.environ["OPENBLAS_NUM_THREADS"] = _ONE_THREAD_FOR_NOW


def threads_set_by_user() -> int:
    """0 if no number is set."""
    names = (name for name in THREAD_VARIABLES if os.environ.get(name) != _ONE_THREAD_FOR_NOW)
    return next(filter(None, map(number_in, names)), 0)


def number_in(variable: str) -> int:
    text = os.environ.get(variable, "").split(",")[0].strip()
    return int(text) if text.isdigit() else 0


def shows_on_terminal() -> bool:
    """Whether standard error ends on a terminal, also where mpirun relays it through a pipe."""
    if sys.stderr.isatty():
        return True
    if not _link(os.getpid(), 2).startswith(("pipe:", "socket:")):
        return False
    launchers = [pid for name, pid in _ancestors() if name.startswith(_LAUNCHERS)]
    return bool(launchers) and _is_terminal(launchers[0], 2)


def _pmi_is_live() -> bool:
    """Whether a launcher stands behind PMI_SIZE. SLURM also hands on that of whatever submitted the job."""
    if "PMI_PORT" in os.environ or "PALS_RANKID" in os.environ:
        return True
    return "PMI_FD" in os.environ and _link(os.getpid(), number_in("PMI_FD")).startswith("socket:")


def _runs_alone_under_slurm() -> bool:
    """Two shells have the variables of a whole step, though what they start runs alone.

    They are that of `srun --pty`, and a batch script that was submitted from inside a step.
    """
    interactive, task = "SLURM_PTY_PORT" in os.environ, os.getpid()
    for name, pid in _ancestors():
        if name == "slurmstepd":
            # An srun typed into an interactive shell passes its variables on, but gives its tasks no terminal.
            return (interactive and _is_terminal(task, 0)) or (".batch]" in _title(pid) and not _pmi_is_live())
        task = pid
    return interactive


def _ancestors() -> list[tuple[str, int]]:
    import psutil

    with suppress(psutil.Error):
        return [(parent.name(), parent.pid) for parent in psutil.Process().parents()]
    return []


def _title(pid: int) -> str:
    with suppress(OSError):
        return Path(f"/proc/{pid}/cmdline").read_text(errors="replace")
    return ""


def _is_terminal(pid: int, descriptor: int) -> bool:
    return _link(pid, descriptor).startswith(("/dev/pts/", "/dev/tty"))


def _link(pid: int, descriptor: int) -> str:
    with suppress(OSError):
        return os.readlink(f"/proc/{pid}/fd/{descriptor}")
    return ""


def listen() -> None:
    """Turn SIGUSR1, SIGTERM and Ctrl-C into a flag. Launchers may deliver each more than once."""
    for number in _SIGNALS:
        signal.signal(number, lambda *_: _asked.append(True))


def ignore() -> None:
    """For the way out, on which Python would restore the default of dying."""
    for number in _SIGNALS:
        signal.signal(number, signal.SIG_IGN)


def stop_requested() -> bool:
    return bool(_asked)
