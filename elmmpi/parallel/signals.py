"""Requests to stop. This module imports nothing heavy, so that a command can listen from its first moment."""

import signal

_SIGNALS = (signal.SIGUSR1, signal.SIGTERM, signal.SIGINT)
_asked: list[bool] = []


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
