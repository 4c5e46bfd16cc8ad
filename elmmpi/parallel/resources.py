"""The cores, the memory and the network that each rank really has."""

import ctypes
import math
import os
import re
import resource
import socket
import sys
import time
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import lru_cache
from itertools import product
from pathlib import Path

import numpy as np
import psutil
from threadpoolctl import ThreadpoolController

from elmmpi.parallel.launcher import number_in, threads_set_by_user
from elmmpi.parallel.team import Team

_ROOT = Path("/")
_PINNING = {"OMP_PROC_BIND", "OMP_PLACES", "GOMP_CPU_AFFINITY", "KMP_AFFINITY"}

_SIZES = (1, 2**20, 2**22)  # the first two open the connection


@dataclass(frozen=True)
class Resources:
    threads: int
    """Of this rank."""
    hosts: int
    memory: int
    """Bytes for the rank that has least."""
    memory_source: str


def survey(team: Team) -> Resources:
    """Share each host's cores and memory among its ranks. Collective."""
    host, cpus = socket.gethostname(), allowed_cores()
    everyone = team.collect([(host, cpus, psutil.Process().memory_info().rss)])
    neighbours = [(their_cpus, held) for their_host, their_cpus, held in everyone if their_host == host]
    limits = _memory_limits(len(neighbours), sum(held for _, held in neighbours))
    memory, source = team.reduce(min(limits), min)
    threads = thread_count(cpus, [their_cpus for their_cpus, _ in neighbours])
    return Resources(threads, len({name for name, *_ in everyone}), int(memory), source)


def thread_count(cpus: set[int], ranks_here: list[set[int]]) -> int:
    """The threads of a rank that may run on `cpus`. `ranks_here` has the CPUs of this host's ranks, itself included."""
    core_of = {cpu: _core_of(cpu) for cpu in cpus.union(*ranks_here)}  # hyperthreads add nothing to BLAS
    cores = {core_of[cpu] for cpu in cpus}
    wanted, granted = threads_set_by_user(), number_in("SLURM_CPUS_PER_TASK")
    if not wanted:
        users = Counter(core for theirs in ranks_here for core in {core_of[cpu] for cpu in theirs})
        share = min(sum(1 / users[core] for core in cores), _cpu_quota() / len(ranks_here), granted or math.inf)
        wanted = max(1, int(share + 1e-6))
    elif wanted == granted:
        wanted = min(wanted, len(cores))  # job scripts copy SLURM's number, which may count hyperthreads
    return min([wanted, *_blas_capacities()])


@contextmanager
def blas_threads(threads: int) -> Iterator[None]:
    """Limit every BLAS that is loaded by now: NumPy and SciPy each bring their own.

    Threads that start meanwhile may run on all the cores of this rank.
    """
    with _unpinned(), _libraries().limit(limits=threads, user_api="blas"):
        yield


@contextmanager
def single_threaded_workers(threads: int) -> Iterator[ThreadPoolExecutor]:
    """A pool of that many threads, in each of which BLAS starts no further ones."""
    libraries, cpus = _libraries(), allowed_cores()

    def prepare_worker() -> None:
        # OpenMP and MKL keep a limit for each thread, and a new thread does not inherit it.
        libraries.limit(limits=1)
        _run_on(cpus)

    with libraries.limit(limits=1), ThreadPoolExecutor(threads, "elmmpi-worker", prepare_worker) as pool:
        yield pool


def blas_thread_count() -> int:
    """That BLAS may use at the moment."""
    return min((pool["num_threads"] for pool in _libraries().select(user_api="blas").info()), default=1)


def blas_kernel() -> str:
    kinds = (f"{pool['internal_api']} {pool.get('architecture') or ''}".strip() for pool in _libraries().info())
    return next(kinds, "unknown BLAS")


def _libraries() -> ThreadpoolController:
    """The search for them takes longer than a small fit, and only an import can change what it finds."""
    return _libraries_with(len(sys.modules))


@lru_cache(1)
def _libraries_with(modules: int) -> ThreadpoolController:
    return ThreadpoolController()


def peak_memory() -> int:
    """The most bytes that this process has held."""
    with suppress(OSError, IndexError):
        return 1024 * int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0])
    return psutil.Process().memory_info().rss


def allowed_cores() -> set[int]:
    """The CPUs that this process was given. Under OMP_PROC_BIND, OpenMP pins the thread to just the first of them."""
    return _affinity().union(*_openmp_places()) if os.environ.keys() & _PINNING else _affinity()


def _affinity() -> set[int]:
    return os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else set(range(os.cpu_count() or 1))


def _run_on(cpus: set[int]) -> None:
    if cpus != _affinity():
        os.sched_setaffinity(0, cpus)


@contextmanager
def _unpinned() -> Iterator[None]:
    """A new thread inherits the CPUs of the one that starts it."""
    cpus, before = allowed_cores(), _affinity()
    _run_on(cpus)
    try:
        yield
    finally:
        _run_on(before)


def _openmp_places() -> Iterator[list[int]]:
    for runtime in _libraries().select(user_api="openmp").lib_controllers:
        library = runtime.dynlib
        if hasattr(library, "omp_get_num_places") and library.omp_get_proc_bind():
            for place in range(library.omp_get_num_places()):
                cpus = (ctypes.c_int * library.omp_get_place_num_procs(place))()
                library.omp_get_place_proc_ids(place, cpus)
                yield list(cpus)


def _core_of(cpu: int) -> str:
    with suppress(OSError):
        return (_ROOT / f"sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings_list").read_text()
    return str(cpu)


def _blas_capacities() -> Iterator[int]:
    """OpenBLAS is built for a number of threads, 64 in the wheels. It starts no more, and has buffers for no more."""
    for blas in _libraries().select(internal_api="openblas").lib_controllers:
        for prefix, suffix in product(("", "scipy_"), ("", "64_", "_64")):
            if describe := getattr(blas.dynlib, f"{prefix}openblas_get_config{suffix}", None):
                describe.restype = ctypes.c_char_p
                yield from map(int, re.findall(rb"MAX_THREADS=(\d+)", describe()))


def _memory_limits(ranks_here: int, held_here: int) -> Iterator[tuple[float, str]]:
    """Every bound on the bytes of one rank on this host, with its name."""
    yield (psutil.virtual_memory().available + held_here) / ranks_here, "the host's free memory"
    for text in _cgroup_values("memory.max", "memory", "memory.limit_in_bytes"):
        if text.isdigit():
            yield int(text) / ranks_here, "the cgroup's limit"
    if (addresses := resource.getrlimit(resource.RLIMIT_AS)[0]) != resource.RLIM_INFINITY:
        own = psutil.Process().memory_info()
        yield addresses - (own.vms - own.rss), "ulimit -v"
    cpus = max(number_in("SLURM_CPUS_ON_NODE") / ranks_here, number_in("SLURM_CPUS_PER_TASK"), 1)
    # A job has only one of the two. If both are set, the other is that of the job that submitted it.
    megabytes, name = max(
        (number_in("SLURM_MEM_PER_NODE") / ranks_here, "SLURM's --mem"),
        (number_in("SLURM_MEM_PER_CPU") * cpus, "SLURM's --mem-per-cpu"),
    )
    if megabytes:
        yield megabytes * 2**20, name


def _cpu_quota() -> float:
    quotas = (text.split()[0] for text in _cgroup_values("cpu.max", "cpu", "cpu.cfs_quota_us"))
    periods = (text.split()[-1] for text in _cgroup_values("cpu.max", "cpu", "cpu.cfs_period_us"))
    limits = zip(quotas, periods, strict=False)
    return min((int(quota) / int(period) for quota, period in limits if quota.isdigit()), default=math.inf)


def _cgroup_values(name: str, old_controller: str, old_name: str) -> Iterator[str]:
    """A setting of this process's cgroup and of each cgroup above it, in version 2 or version 1."""
    with suppress(OSError):
        for line in (_ROOT / "proc/self/cgroup").read_text().splitlines():
            _, controllers, group = line.split(":", 2)
            if not controllers or old_controller in controllers.split(","):
                for level in (Path(group), *Path(group).parents):
                    file = _ROOT / f"sys/fs/cgroup/{controllers}/{level}" / (old_name if controllers else name)
                    if file.is_file():
                        yield file.read_text().strip()


def link_rate(team: Team) -> float | None:
    """Bytes a second from the root to a rank on another host, if there is one. Collective."""
    hosts = team.collect([socket.gethostname()])
    far = next((rank for rank, host in zip(team.ranks, hosts, strict=True) if host != hosts[0]), None)
    if far is None:
        return None
    rate = 0.0
    for size in _SIZES if team.rank in (team.root, far) else ():
        message, began = np.zeros(size, np.uint8), time.perf_counter()
        if team.is_root:
            team.wait(*team.start_sending(message, far))
            team.receive_array(message[:1], far)
        else:
            team.wait(*team.start_sending(team.receive_array(message, team.root)[:1], team.root))
        rate = size / (time.perf_counter() - began)
    return team.broadcast(rate)
