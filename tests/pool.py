"""Ranks under a real mpirun that stay for all tests, since starting Python would take longer than most commands.

Run as a module, this is one of them. Each waits on its own connection, so an idle rank costs nothing.
"""

import atexit
import contextlib
import os
import sys
import tempfile
from multiprocessing.connection import Client, Listener, wait

from tests import support

SIZE = 8


class Pool:
    def __init__(self):
        self._process = None
        atexit.register(self.close)

    def call(self, ranks, folder, function, *arguments):
        """What a module's function returns on each of the first ranks, which see only each other as the world."""
        if self._process is None:
            self._start()
        try:
            for connection in self._connections[:ranks]:
                connection.send((ranks, str(folder), function, arguments))
            results = []
            for connection in self._connections[:ranks]:
                if not wait([connection], support.TIMEOUT):
                    raise TimeoutError
                results.append(connection.recv())
            return results
        except (EOFError, OSError) as error:
            self._log.seek(0)
            said = self._log.read()
            self.close()
            raise AssertionError(f"The ranks have crashed or hang ({error!r}): {said}") from None

    def close(self):
        if process := self._process:
            self._process = None
            support.kill(process)

    def _start(self):
        self._log = tempfile.TemporaryFile("w+")  # noqa: SIM115
        with Listener(backlog=SIZE) as listener:
            words = support.python(SIZE, "-m", "tests.pool", listener.address)
            self._process = support.start(words, support.ROOT, stdout=self._log, stderr=self._log)
            listener._listener._socket.settimeout(support.TIMEOUT)
            connections = [listener.accept() for _ in range(SIZE)]
        self._connections = sorted(connections, key=lambda connection: connection.recv())


def serve(address):
    from elmmpi.parallel import world

    everyone = world.world()
    teams = {size: everyone.Split(everyone.rank >= size) for size in range(2, SIZE + 1)}
    with Client(address) as connection, contextlib.suppress(EOFError):
        connection.send(everyone.rank)
        while True:
            ranks, folder, function, arguments = connection.recv()
            os.chdir(folder)
            world.world = lambda ranks=ranks: teams[ranks]
            connection.send(function(*arguments))


if __name__ == "__main__":
    serve(sys.argv[1])
