import json
import os
import socket
import sys

import pytest

import elmmpi
from elmmpi.parallel import launcher, resources
from elmmpi.parallel.team import Team
from tests.support import ROOT, launch, python

pytestmark = pytest.mark.usefixtures("all_cores")

NO_MPI = "import sys; sys.modules['mpi4py'] = None; from elmmpi.__main__ import main; sys.exit(main(sys.argv[1:]))"
SLURM_SHELL = {"SLURM_STEP_NUM_TASKS": "4", "PMI_SIZE": "4", "PMI_RANK": "0", "SLURM_PTY_PORT": "1234"}
ONE_TASK_STEP = {"SLURM_STEP_ID": "0", "SLURM_STEP_NUM_TASKS": "1"}
ALONE = {
    "plain": {},
    "batch script": {"SLURM_NTASKS": "8"},
    "srun --pty": SLURM_SHELL,
    "inherited PMI_SIZE": ONE_TASK_STEP | {"PMI_SIZE": "4", "PMI_RANK": "2", "PMI_FD": "0"},
}


@pytest.mark.parametrize("env", ALONE.values(), ids=ALONE)
def test_without_a_launcher_no_mpi_library_is_needed(work, env):
    for words in (["train", "config.yaml"], ["predict", "model.h5", "a.h5", "--out", "p.csv"]):
        launch(python(1, "-c", NO_MPI, *words), work.folder, env).ok()
    work.assert_exact()


def test_a_launcher_without_a_library_gets_a_message(work):
    launch(python(1, "-c", NO_MPI, "train", work.path), env={"PMI_SIZE": "2"}).refused("no MPI library")


@pytest.mark.launches
def test_separate_worlds_are_refused(work):
    ran = launch(python(1, "-m", "elmmpi.train", work.path), env={"SLURM_STEP_NUM_TASKS": "3"})
    ran.refused("started 3 processes", "world of its own")
    assert not work.model.exists()


@pytest.mark.launches
def test_mpirun_inside_a_step_of_one_task_keeps_its_ranks(work):
    launch(python(2, "-m", "elmmpi.train", work.path), env=ONE_TASK_STEP).ok()
    assert elmmpi.load(work.model).record["training"]["layout"]["ranks"] == 2


def test_in_a_step_pmi_size_counts_only_with_a_connection_to_its_launcher(monkeypatch):
    for name, value in {"SLURM_STEP_NUM_TASKS": "8", "PMI_SIZE": "1"}.items():
        monkeypatch.setenv(name, value)
    assert launcher.launched_size() == 8
    with socket.socket(socket.AF_UNIX) as connection:
        monkeypatch.setenv("PMI_FD", str(connection.fileno()))
        assert launcher.launched_size() == 1


@pytest.mark.parametrize(
    ("library", "plugin"),
    [
        ("Open MPI v4.1.4", "pmix"),
        ("MPICH configure: --with-pm=hydra", "pmi2"),
        ("MPICH configure: --without-pmix --with-pmix=no", "pmi2"),
        ("MPICH configure: --with-pm=no --with-pmi=pmix", "pmix"),
        ("MPICH configure: --with-pmix=/usr/lib/pmix", "pmix"),
        ("MPICH configure: --with-pmix\nMPICH CC: gcc", "pmix"),
        ("MPI VERSION : CRAY MPICH version 8.1", "cray_shasta"),
    ],
)
def test_the_job_script_gives_srun_the_plugin_of_the_library(tmp_path, library, plugin):
    script = f'python() {{ echo "{library}"; }}; scontrol() {{ :; }}; srun() {{ echo "$1"; }}; source "$0"'
    ran = launch(["bash", "-c", script, ROOT / "jobs/train.sbatch"], tmp_path, {"SLURM_JOB_ID": "7"})
    assert ran.ok().out == f"--mpi={plugin}\n"


@pytest.mark.launches
def test_a_bug_on_one_rank_ends_all_ranks(work):
    program = """
import sys
from mpi4py import MPI
from elmmpi import train
from elmmpi.linalg.backends import blas
if MPI.COMM_WORLD.rank == 1:
    blas.cholesky = lambda tile: 1 / 0
sys.exit(train.main(sys.argv[1:]))"""
    ran = launch(python(3, "-c", program, work.path))
    assert ran.status not in (0, 2, 75) and "rank 1 failed" in ran.err and "ZeroDivisionError" in ran.err
    assert not work.model.exists()


@pytest.mark.launches
def test_bad_arguments_are_reported_once(work):
    work.command("train", "--bogus", "config.yaml", ranks=3).refused("--bogus")


@pytest.mark.launches
def test_fit_works_on_any_communicator_and_raises_on_all_its_ranks(work):
    program = """
import elmmpi, yaml
from mpi4py import MPI
side = int(MPI.COMM_WORLD.rank > 0)
comm = MPI.COMM_WORLD.Split(side)
config = yaml.safe_load(open("config.yaml")) | {"output": {"model": f"{side}.h5"}}
assert elmmpi.fit(config, comm=comm).record["training"]["layout"]["ranks"] == comm.size
try:
    elmmpi.fit(config | {"task": "bogus"}, comm=comm)
except elmmpi.InputError:
    comm.Barrier()
else:
    comm.Abort(9)"""
    launch(python(3, "-c", program), work.folder).ok()
    work.assert_exact(model="0.h5")
    work.assert_exact(model="1.h5")


@pytest.mark.launches
def test_ranks_share_the_cores_when_no_thread_variable_is_set(work, monkeypatch):
    for name in launcher.THREAD_VARIABLES:
        monkeypatch.delenv(name, raising=False)
    work.train(ranks=8)
    program = "import elmmpi; print(elmmpi.load('model.h5').record['training']['layout']['threads'])"
    assert json.loads(launch([sys.executable, "-c", program], work.folder).out) <= max(1, os.cpu_count() // 8)
    work.assert_exact()


def test_a_thread_count_that_the_user_set_is_kept(monkeypatch):
    monkeypatch.setenv("OPENBLAS_NUM_THREADS", "5")
    assert resources.survey(Team()).threads == 5


def test_a_cgroup_limit_counts(monkeypatch):
    monkeypatch.setattr(resources, "_cgroup_values", lambda name, *_: ["max", "123456"] if name == "memory.max" else [])
    found = resources.survey(Team())
    assert (found.memory, found.memory_source) == (123456, "the cgroup's limit")


def test_an_inherited_memory_variable_does_not_shrink_the_job(monkeypatch):
    monkeypatch.setenv("SLURM_CPUS_ON_NODE", "4")
    for per_node, per_cpu, expected in ((1, 2, (8, "SLURM's --mem-per-cpu")), (9, 2, (9, "SLURM's --mem"))):
        monkeypatch.setenv("SLURM_MEM_PER_NODE", str(per_node))
        monkeypatch.setenv("SLURM_MEM_PER_CPU", str(per_cpu))
        found = resources.survey(Team())
        assert (found.memory / 2**20, found.memory_source) == expected


def test_hdf5_needs_no_extra(work):
    program = """
import sys
sys.modules.update(dict.fromkeys(["pyarrow", "matplotlib", "onnx", "onnxruntime", "sklearn", "pandas", "torch"]))
from elmmpi.__main__ import main
for command in sys.argv[1:]:
    assert main(command.split()) == 0, command"""
    training = ["plan", "train", "grow --to 30", "update --retune", "prune --to 5 --out small.h5"]
    using = ["info model.h5", "predict model.h5 a.h5 --out p.csv", "evaluate model.h5 a.h5"]
    launch(python(1, "-c", program, *(f"{words} config.yaml" for words in training), *using), work.folder).ok()
