"""What the cost model needs to know about a cluster, and the sizes that suit its processors or its GPUs."""

import math
from dataclasses import dataclass

from elmmpi.linalg.tiles.schedule import PANEL_BUDGET

USUAL_CORE_FLOPS = 40e9
_STAGING_BYTES = 5e9
"""A second, from one GPU through the host's memory to another."""

MIB = 2**20


@dataclass(frozen=True)
class Gpu:
    memory: float = math.inf
    """The bytes that one rank may use."""
    memory_source: str = ""
    flops: float = 20e12


@dataclass(frozen=True)
class Machine:
    flops: float = USUAL_CORE_FLOPS
    """A second, of dgemm on one rank's cores."""
    hosts: int = 1
    link_bytes: float = 10e9 / 8
    """A second, into one host."""
    read_seconds: float = 0.0
    """To read and check one row, on one rank."""
    write_bytes: float = 500e6
    """A second, from one host to the disk."""
    threads: int = 1
    storage_bytes: float = 10e9
    """A second, between the shared file system and all hosts together."""
    latency: float = 50e-6
    """The seconds that a message costs whatever its size, in the network and in Python at both ends."""
    gpu: Gpu | None = None
    """Of each rank."""

    @property
    def rate(self) -> float:
        """The flops a second of one rank's products."""
        return self.gpu.flops if self.gpu else self.flops

    @property
    def gpu_memory(self) -> float:
        return self.gpu.memory if self.gpu else math.inf

    @property
    def disk_bytes(self) -> float:
        """A second, when all hosts write."""
        return min(self.hosts * self.write_bytes, self.storage_bytes)

    def link_seconds(self, ranks: int) -> float:
        """For a rank to receive one byte from any other, while all the others do so too."""
        on_the_link = ranks / self.hosts * ranks * (1 - 1 / self.hosts) / max(ranks - 1, 1) / self.link_bytes
        return on_the_link + bool(self.gpu) / _STAGING_BYTES


@dataclass(frozen=True)
class Sizes:
    widest_tile: int
    narrowest_tile: int
    narrowest_block: int
    deepest_chunk: int
    chunk_flops: float
    """A second or two, so that a request to stop is soon heard."""
    panel_bytes: int
    solve_bytes: int
    """Of other ranks' tiles."""
    copy_bytes: int
    """The most sums of which a rank keeps a copy."""
    program_bytes: int
    """Python with its libraries and MPI loaded, and the buffers that products touch."""


def sizes_for(device: str) -> Sizes:
    if device == "cpu":
        return Sizes(1024, 448, 768, 2048, 1e11, PANEL_BUDGET, 256 * MIB, 1024 * MIB, 105 * MIB)
    program_bytes = (2048 if device == "gpu" else 300) * MIB
    return Sizes(4096, 1024, 2048, 8192, 2e13, 2048 * MIB, 4096 * MIB, 16384 * MIB, program_bytes)
