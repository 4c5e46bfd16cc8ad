"""Subtractions cost the sums digits, which must be won back or stated."""

import numpy as np
import pytest

import elmmpi
from tests.support import Workspace, targets

RAW = {"task": "regression", "data__scale": "none", "network__activation": "relu"}


def write(work, name, seed, factor=1.0):
    x, y = targets(300, seed=seed, outputs=1)
    work.data(name, factor * x, y)


@pytest.mark.parametrize(
    "between",
    [
        [["update"], ["update"]],
        [["grow", "--to", 25], ["grow", "--to", 27]],
        [["update", "--shrink-to", 21], ["update", "--shrink-to", 19]],
    ],
    ids=["nothing", "grow", "shrink"],
)
def test_digits_that_are_lost_step_by_step_add_up(work, between):
    """Each file has 10,000 times the squares of the one before, which one subtraction alone can bear."""
    files = [f"{step}.h5" for step in range(4)]
    for step, name in enumerate(files):
        write(work, name, step, 100.0**step)
    work.config(files, **RAW).train()
    for words in [*between, ["update"]]:
        leaving = files.pop()
        work.config(files, **RAW).run("update", "--forget", leaving).ok()
        work.run(*words).ok()
    work.assert_exact("0.h5")


def test_a_merge_inherits_what_its_networks_have_lost(work):
    for step, name in enumerate(["0.h5", "1.h5", "2.h5"]):
        write(work, name, step, 200.0**step)
    for seed in (1, 2):
        own = ["--set", f"network.seed={seed}", "--set", f"output.model=m{seed}.h5"]
        work.config("[012].h5", **RAW).train(*own)
        work.config("[01].h5", **RAW).run("update", *own, "--forget", "2.h5").ok()
    work.run("merge", "m1.h5", "m2.h5").ok()
    work.config("0.h5", **RAW).run("update", "--forget", "1.h5").ok()
    work.assert_exact("0.h5")


def forget_in_mixed_precision(work, factor, purged=(), lean=False):
    """The run of the subtraction, the scores' true error, and the stated one."""
    keys = RAW | {"neurons": 100, "solver": {"precision": "mixed", "ridge": 1.0, "calibrate": False}}
    keys["layout__lean"] = lean
    for seed, name in enumerate(["a.h5", "b.h5", "wild.h5"]):
        write(work, name, seed, factor if name == "wild.h5" else 1)
    work.config("a.h5", **keys).train()
    work.config(["?.h5", "wild.h5"], **keys).run("update").ok()
    for name in purged:
        (work.folder / name).unlink()
    ran = work.config("?.h5", **keys).run("update", "--forget", "wild.h5").ok()
    reference, (x, y) = work.reference(), work.joined("a.h5", "b.h5")
    direct = reference.direct(x, y)
    expected = reference.hidden(x) @ direct[:-1] + direct[-1]
    error = np.sqrt(np.mean((reference.scores(x) - expected) ** 2)) / expected.std()
    return ran, error, elmmpi.load(work.model).record["metrics"]["train"]["rounding_error"]


@pytest.mark.parametrize("factor", [1, 3, 20, 200])
def test_mixed_precision_streams_again_before_it_loses_much(work, factor):
    ran, error, stated = forget_in_mixed_precision(work, factor)
    assert error < 1e-4 and error / 4 < stated < 15 * error
    assert ("streamed again" in ran.err) == (factor >= 20)


@pytest.mark.parametrize("factor", [20, 200])
def test_without_the_files_mixed_precision_states_what_it_has_lost(work, factor):
    ran, error, stated = forget_in_mixed_precision(work, factor, purged=["a.h5"])
    assert error / 4 < stated < 15 * error and ("Warning" in ran.err) == (stated > 1e-3)


def test_a_lean_run_states_the_same_rounding_error_after_a_subtraction(tmp_path_factory):
    usual, lean = (
        forget_in_mixed_precision(Workspace(tmp_path_factory.mktemp("run")), 3, lean=lean)[2] for lean in (False, True)
    )
    assert 0 < usual < 1e-3 and lean == pytest.approx(usual, rel=0.05)


def test_without_the_files_a_ruinous_subtraction_is_refused(work):
    write(work, "a.h5", 0)
    write(work, "b.h5", 1, 1e6)
    work.config("?.h5", **RAW).train()
    before = work.model.read_bytes()
    (work.folder / "a.h5").unlink()
    work.run("update", "--forget", "b.h5").refused("too many digits", "a.h5")
    assert work.model.read_bytes() == before


def test_wild_targets_raise_no_false_alarm_in_mixed_precision(work):
    x, y = targets(300, seed=1, outputs=1)
    write(work, "a.h5", 0)
    keys = {"task": "regression", "solver": {"precision": "mixed", "ridge": 0.1, "calibrate": False}}
    work.config("?.h5", **keys).train()
    work.data("b.h5", x, 50 + 100 * (y - 50))
    work.run("update").ok()
    (work.folder / "a.h5").unlink()
    assert "mixed precision:" not in work.run("update", "--forget", "b.h5").ok().err
    work.assert_exact(tolerance=1e-3)
