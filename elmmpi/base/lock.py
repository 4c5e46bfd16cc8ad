"""One job at a time for each output.

flock alone will not do: many parallel file systems refuse it, or honour it only within one host. So the lock file
names its holder, who also rewrites it every few seconds. A holder that has died is found out at once on its own
host and by its own requeue, and after a short watch from anywhere else.
"""

import errno
import fcntl
import json
import os
import secrets
import socket
import threading
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

from elmmpi.base.errors import ElmError, InputError
from elmmpi.base.wording import joined
from elmmpi.base.writing import writing

BEAT_SECONDS = 2.0
WATCH_SECONDS = 15.0


class Lock:
    def __init__(self, output: Path) -> None:
        self._output = Path(os.path.realpath(output))
        self._path = self._output.with_name(f".{self._output.name}.lock")
        self._released = threading.Event()
        self._heart = threading.Thread(target=self._beat, daemon=True)
        self._me: dict[str, Any] = {
            "host": socket.gethostname(),
            "pid": os.getpid(),
            "job": os.environ.get("SLURM_JOB_ID"),
            "restarts": os.environ.get("SLURM_RESTART_COUNT", "0"),
            "token": secrets.token_hex(8),
        }

    def __enter__(self) -> "Lock":
        with writing(self._path):
            flocked = self._open()
            try:
                if (holder := self._holder()) and self._is_alive(holder, flocked):
                    raise self._refusal(holder)
                os.ftruncate(self._descriptor, 0)
                self._sign()
            except BaseException:
                os.close(self._descriptor)
                raise
        self._heart.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._released.set()
        self._heart.join()
        if self._is_mine():
            self._path.unlink(missing_ok=True)
        os.close(self._descriptor)

    def confirm(self) -> None:
        """Call before each commit. A job that was frozen for long may have been taken for dead."""
        if not self._is_mine():
            raise ElmError(f"This job's lock {self._path} is gone: another job may have taken over, so this one ends.")

    def _open(self) -> bool:
        """Open the lock file, and say whether flock works here."""
        while True:
            self._descriptor = os.open(self._path, os.O_RDWR | os.O_CREAT, 0o666)
            try:
                fcntl.flock(self._descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except OSError as error:
                if error.errno not in (errno.EAGAIN, errno.EACCES):
                    return False
                if (holder := self._holder()) and holder["host"] != self._me["host"]:
                    return False  # a server may keep the lock of a host that has died
                os.close(self._descriptor)
                raise self._refusal(holder) from None
            if self._is_in_place():
                return True
            os.close(self._descriptor)  # its last holder has just deleted it

    def _is_alive(self, holder: dict[str, Any], flocked: bool) -> bool:
        me = self._me
        requeued = me["job"] and holder["job"] == me["job"] and holder["restarts"] != me["restarts"]
        if requeued or (flocked and holder["host"] == me["host"]):
            return False
        deadline = time.monotonic() + WATCH_SECONDS
        while time.monotonic() < deadline:
            time.sleep(BEAT_SECONDS / 4)
            if self._holder() != holder:
                return True
        return False

    def _holder(self) -> dict[str, Any] | None:
        with suppress(OSError, ValueError):
            holder = json.loads(self._read())
            return holder if isinstance(holder, dict) and holder.keys() >= self._me.keys() else None
        return None

    def _read(self) -> bytes:
        try:
            return self._path.read_bytes()  # only a fresh open makes NFS look for other hosts' writes
        except PermissionError:
            # On SMB, a file under flock can be read only through the descriptor that holds the lock.
            return os.pread(self._descriptor, 4096, 0) if self._is_in_place() else b""

    def _is_in_place(self) -> bool:
        """Whether the file that this job has open still has the lock's name."""
        with suppress(FileNotFoundError):
            return os.path.samestat(os.fstat(self._descriptor), self._path.stat())
        return False

    def _is_mine(self) -> bool:
        return (self._holder() or {}).get("token") == self._me["token"]

    def _sign(self) -> None:
        os.pwrite(self._descriptor, json.dumps(self._me | {"time": f"{time.time():020.3f}"}).ljust(400).encode(), 0)

    def _beat(self) -> None:
        while not self._released.wait(BEAT_SECONDS):
            with suppress(OSError):
                if self._is_mine():
                    self._sign()
                    os.fsync(self._descriptor)  # or other hosts would not see it

    def _refusal(self, holder: dict[str, Any] | None) -> InputError:
        who = f" ({_named(holder)})" if holder else ""
        return InputError(f"Another job{who} is writing {self._output}. Wait for it, or give this one its own output.")


def _named(holder: dict[str, Any]) -> str:
    return joined(", ", holder["job"] and f"SLURM job {holder['job']}", f"process {holder['pid']} on {holder['host']}")
