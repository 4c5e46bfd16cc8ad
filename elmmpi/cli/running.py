"""Running a command: one message and an exit status for every ending that is not a bug.

Nothing heavy is imported until the signals are caught, because a scheduler's signal may come at any moment.
"""

import atexit
import gc
import logging
import os
import signal
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from elmmpi.base.errors import ElmError, Stopped, WriteFailure, explanation
from elmmpi.base.wording import printable
from elmmpi.parallel.launcher import ignore, keep_blas_from_spinning, launched_rank, listen

if TYPE_CHECKING:
    from elmmpi.parallel.team import Team
    from elmmpi.training.flow import Result


def run_together(work: Callable[["Team"], str]) -> int:
    """Run on all ranks that the launcher started. The root prints the text that `work` returns."""
    listen()
    gc.set_threshold(50_000)  # imports make many objects and no garbage
    atexit.register(gc.freeze)  # nor is there a need to collect them on the way out
    keep_blas_from_spinning()
    from elmmpi.parallel.world import open_team

    team = None
    try:
        with _logging_to_stderr(), open_team() as team:
            text = work(team)
        if team.is_root:
            _print_result(text)
    except (ElmError, MemoryError, OSError) as error:
        speaks = team.is_root if team else launched_rank() == 0
        if not (team or speaks):
            wait_for_the_speaker()
        return _report(error) if speaks else _status(error)
    finally:
        ignore()
    return 0


def run_alone(work: Callable[[], str]) -> int:
    """Run without MPI."""
    try:
        with _logging_to_stderr():
            _print_result(work())
    except (ElmError, MemoryError, OSError) as error:
        return _report(error)
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    return 0


def summary(result: "Result") -> str:
    from elmmpi.base.wording import render
    from elmmpi.cli.info import describe_results

    last = f"{result.path}, {result.outline.neurons:,} neurons"
    if not result.changed:
        last += ", is already done; nothing to do"
    return render([*describe_results(result.outline), ("Model", last)])


def wait_for_the_speaker() -> None:
    """Without MPI there is no barrier, and a launcher kills all ranks as soon as one fails."""
    time.sleep(2)


def _print_result(text: str) -> None:
    try:
        print(printable(text, kept="\n\t"), flush=True)
    except OSError as error:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or Python would fail again on its way out
        if not isinstance(error, BrokenPipeError):  # as behind `| head`
            raise WriteFailure(f"The work is done, but standard output cannot be written: {error.strerror}.") from None


def _report(error: Exception) -> int:
    if (message := explanation(error)) is None:
        raise error
    print(message if isinstance(error, Stopped) else f"elmmpi: error: {message}", file=sys.stderr, flush=True)
    return _status(error)


def _status(error: Exception) -> int:
    return error.exit_status if isinstance(error, ElmError) else 1


@contextmanager
def _logging_to_stderr() -> Iterator[None]:
    if reconfigure := getattr(sys.stdout, "reconfigure", None):
        reconfigure(errors="backslashreplace")  # a batch job's locale may know nothing but ASCII
    logger, handler = logging.getLogger("elmmpi"), logging.StreamHandler()
    level = logger.level
    logger.addHandler(handler)
    logger.setLevel(logging.INFO)
    try:
        yield
    finally:
        logger.removeHandler(handler)
        logger.setLevel(level)
