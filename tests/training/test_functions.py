"""elmmpi.grow, elmmpi.update and elmmpi.merge."""

import sys

import numpy as np
import pytest

import elmmpi
from tests.support import classes, launch, python

PROGRAM = """
import elmmpi, yaml
from mpi4py import MPI

world = MPI.COMM_WORLD
half = world.Split(world.rank % 2)
if world.rank % 2:
    config = yaml.safe_load(open("config.yaml"))
    for seed, name in enumerate(["first.h5", "second.h5"]):
        config["network"]["seed"], config["output"]["model"], config["data"]["train"]["file"] = seed, name, "a.h5"
        elmmpi.fit(config, half)
        assert elmmpi.grow(config, 31, half).neurons == 31
        config["data"]["train"]["file"] = "?.h5"
        assert elmmpi.update(config, shrink_to=29, fade=0.5, comm=half).neurons == 29
    config["output"]["model"] = "both.h5"
    assert elmmpi.merge(config, ["first.h5", "second.h5"], half).neurons == 58
assert world.allreduce(1) == 4
"""


@pytest.mark.launches
def test_on_half_of_the_ranks_they_equal_the_commands(work):
    work.data("b.h5", *classes(90, seed=1))
    launch(python(4, "-c", PROGRAM), work.folder).ok()
    both = "--set", "data.train.file=?.h5"
    for seed in (0, 1):
        own = "--set", f"network.seed={seed}", "--set", f"output.model=m{seed}.h5"
        work.train(*own)
        work.run("grow", "--to", 31, *own).ok()
        work.run("update", "--shrink-to", 29, "--fade", 0.5, *own, *both).ok()
    work.run("merge", "m0.h5", "m1.h5", *both).ok()
    np.testing.assert_allclose(work.reference("both.h5").weights, work.reference().weights, atol=1e-10)
    work.assert_exact("a.h5", "b.h5", model="both.h5", weight=np.repeat([0.5, 1], [211, 90]))


@pytest.mark.parametrize(
    "imports",
    [
        "import elmmpi; elmmpi.grow; import elmmpi.grow",
        "import elmmpi.grow",
        "from elmmpi.grow import main; import elmmpi",
    ],
)
def test_a_function_and_its_commands_module_work_in_any_order(work, imports):
    work.train()
    program = f"""{imports}
from elmmpi import grow
assert grow("config.yaml", 25).neurons == 25 and elmmpi.grow("config.yaml", to=26).neurons == 26
assert elmmpi.grow.main(["config.yaml", "--to", "27"]) == 0"""
    launch([sys.executable, "-W", "error", "-c", program], work.folder).ok()
    assert elmmpi.load(work.model).neurons == 27


def test_one_path_is_forgotten_and_bad_arguments_are_refused(work):
    other = work.data("b.h5", *classes(90, seed=1))
    work.train("--set", "data.train.file=?.h5")
    model = elmmpi.update(work.path, forget=other, shrink_to=np.int64(20))
    work.assert_exact()
    for call in (
        lambda: elmmpi.grow(work.path, 30.5),
        lambda: elmmpi.update(work.path, shrink_to=0),
        lambda: elmmpi.update(work.path, fade=0),
        lambda: elmmpi.merge(work.path, [model, model]),
        lambda: elmmpi.merge(work.path, work.model),
    ):
        with pytest.raises(elmmpi.InputError):
            call()
