"""What a person sees while a command runs. Only the root speaks, through the logger 'elmmpi'."""

import logging
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

from elmmpi.base.wording import duration, joined, printable
from elmmpi.parallel.launcher import shows_on_terminal

_log = logging.getLogger("elmmpi")
_FIRST_LINE_SECONDS, _MOST_LINE_SECONDS = 2.0, 60.0


class Console:
    def __init__(self, speaks: bool) -> None:
        self._speaks = speaks
        self._began = time.monotonic()
        self.timings: dict[str, float] = {}
        """This rank's seconds in each phase."""
        self.warnings: list[str] = []

    @property
    def elapsed(self) -> float:
        return time.monotonic() - self._began

    def note(self, message: str) -> None:
        if self._speaks:
            _log.info("%s", printable(message))

    def warn(self, message: str) -> None:
        if message in self.warnings:
            return
        self.warnings.append(message)
        if self._speaks:
            _log.warning("Warning: %s", printable(message))

    @contextmanager
    def phase(self, name: str) -> Iterator[None]:
        """Time a phase, less the phases inside it."""
        began, counted = time.monotonic(), sum(self.timings.values())
        self.timings.setdefault(name, 0.0)
        try:
            yield
        finally:
            self.timings[name] += time.monotonic() - began - (sum(self.timings.values()) - counted)

    @contextmanager
    def meter(
        self, label: str, total: int, unit: str = "", flops: float = 0, patience: float = 0
    ) -> Iterator[Callable[[int], None]]:
        """Gives a function to report how many units are done; `flops` are those of one unit.

        With `patience`, a log hears nothing for that many seconds, and a terminal keeps no trace.
        """
        if not (self._speaks and _log.isEnabledFor(logging.INFO) and total):
            yield lambda done: None
            return
        began, next_line = time.monotonic(), patience or _FIRST_LINE_SECONDS
        with _bar(label, total, stays=not patience) if shows_on_terminal() else nullcontext() as bar:

            def report(done: int) -> None:
                nonlocal next_line
                seconds = time.monotonic() - began
                if bar is not None:
                    bar.set_description_str(_speeds(done, total, seconds, unit, flops), refresh=False)
                    bar.update(done - bar.n)
                elif seconds >= next_line or (done == total and flops):
                    _log.info("%-8s %3d%%  %s", label, 100 * done // total, _speeds(done, total, seconds, unit, flops))
                    next_line = seconds + min(max(seconds / 2, _FIRST_LINE_SECONDS), _MOST_LINE_SECONDS)

            yield report


def _bar(label: str, total: int, stays: bool) -> Any:
    from tqdm import tqdm

    shape = f"{label:8} {{percentage:3.0f}}% |{{bar}}| {{desc}}"
    return tqdm(total=total, ncols=80, miniters=0, leave=stays, bar_format=shape)


def _speeds(done: int, total: int, seconds: float, unit: str, flops: float) -> str:
    rate = done / max(seconds, 1e-9)
    timing = done and (f"{duration((total - done) / rate)} left" if done < total else f"took {duration(seconds)}")
    return joined(", ", unit and f"{rate:,.0f} {unit}/s", flops and f"{rate * flops / 1e9:,.1f} GFLOP/s", timing)
