import json
import os

import pytest
from threadpoolctl import threadpool_info

from elmmpi.parallel import launcher, resources
from tests.support import launch, python

pytestmark = pytest.mark.usefixtures("all_cores")


def test_workers_use_one_thread_each_also_in_openmp_and_the_callers_limits_come_back():
    program = """
import json, threading, sklearn
from threadpoolctl import threadpool_info, threadpool_limits
from elmmpi.parallel.resources import single_threaded_workers
def limits(barrier=threading.Barrier(1)):
    barrier.wait(60)
    return sorted({(pool["user_api"], pool["num_threads"]) for pool in threadpool_info()})
threadpool_limits(2)
with single_threaded_workers(3) as pool:
    inside = list(pool.map(limits, [threading.Barrier(3)] * 3))
print(json.dumps([inside, limits()]))"""
    inside, after = json.loads(launch(python(1, "-c", program), env={"OMP_NUM_THREADS": "3"}).ok().out)
    assert inside == [[["blas", 1], ["openmp", 1]]] * 3
    assert after == [["blas", 2], ["openmp", 2]]


@pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="needs two CPUs")
def test_omp_proc_bind_takes_no_cores_from_a_rank_or_from_its_threads():
    program = """
import json, os, sklearn
from concurrent.futures import ThreadPoolExecutor
from elmmpi.parallel import resources
def cpus():
    return sorted(os.sched_getaffinity(0))
found = {"before": cpus(), "allowed": sorted(resources.allowed_cores())}
with resources.blas_threads(2), ThreadPoolExecutor(1) as pool:
    found["training"] = pool.submit(cpus).result()
with resources.single_threaded_workers(2) as pool:
    found["predicting"] = pool.submit(cpus).result()
print(json.dumps(found | {"after": cpus()}))"""
    found = json.loads(launch(python(1, "-c", program), env={"OMP_PROC_BIND": "true"}).ok().out)
    assert found["allowed"] == found["training"] == found["predicting"] == sorted(os.sched_getaffinity(0))
    assert found["before"] == found["after"] and len(found["after"]) == 1


@pytest.fixture
def host(tmp_path, monkeypatch):
    """Writes the files of a made-up host, on which CPUs n and n + 16 share a core."""

    def write(name, text):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")

    for cpu in range(32):
        write(f"sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings_list", f"{cpu % 16},{cpu % 16 + 16}")
    for name in (*launcher.THREAD_VARIABLES, "SLURM_CPUS_PER_TASK"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr(resources, "_ROOT", tmp_path)
    return write


FOUR_CORES = {0, 1, 2, 3, 16, 17, 18, 19}


@pytest.mark.parametrize(
    ("ranks", "env", "threads"),
    [
        ([set(range(32))], {}, 16),
        ([set(range(32))] * 4, {}, 4),
        ([FOUR_CORES], {}, 4),
        ([set(range(8))], {}, 8),
        ([set(range(8)), set(range(16, 24))], {}, 4),
        ([set(range(32))], {"SLURM_CPUS_PER_TASK": "3"}, 3),
        ([FOUR_CORES], {"SLURM_CPUS_PER_TASK": "8", "OMP_NUM_THREADS": "8"}, 4),
        ([FOUR_CORES], {"SLURM_CPUS_PER_TASK": "4", "OMP_NUM_THREADS": "4"}, 4),
        ([FOUR_CORES], {"SLURM_CPUS_PER_TASK": "8", "OMP_NUM_THREADS": "6"}, 6),
    ],
)
def test_a_rank_gets_a_thread_for_each_physical_core_of_its_share(host, monkeypatch, ranks, env, threads):
    for name, value in env.items():
        monkeypatch.setenv(name, value)
    assert resources.thread_count(ranks[0], ranks) == threads


@pytest.mark.parametrize("controllers", ["", "cpu", "cpu,cpuacct"])
def test_the_quota_of_a_cgroup_or_of_its_parent_counts_in_both_versions(host, controllers):
    host("proc/self/cgroup", f"3:cpuset:/\n1:{controllers}:/pod/job")
    for group, quota in (("pod", 300_000), ("pod/job", None)):
        if controllers:
            host(f"sys/fs/cgroup/{controllers}/{group}/cpu.cfs_quota_us", quota or -1)
            host(f"sys/fs/cgroup/{controllers}/{group}/cpu.cfs_period_us", 50_000)
        else:
            host(f"sys/fs/cgroup/{group}/cpu.max", f"{quota or 'max'} 50000")
    assert resources.thread_count(set(range(16)), [set(range(16))] * 2) == 3


def test_no_rank_has_more_threads_than_openblas_can_start(host, monkeypatch):
    if not any(pool.get("threading_layer") == "pthreads" for pool in threadpool_info()):
        pytest.skip("needs the OpenBLAS of the wheels")
    program = """
import numpy, threadpoolctl
threadpoolctl.threadpool_limits(1000)
print(min(pool["num_threads"] for pool in threadpoolctl.threadpool_info()))"""
    most, cpus = int(launch(python(1, "-c", program)).ok().out), set(range(1000))
    assert resources.thread_count(cpus, [cpus]) == most < 900
    monkeypatch.setenv("OMP_NUM_THREADS", "900")
    assert resources.thread_count(cpus, [cpus]) == most
