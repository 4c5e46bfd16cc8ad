"""Checkpoints, and the protection of expensive runs."""

import itertools
import os
import shutil

import pytest

from elmmpi.data import table
from elmmpi.linalg.backends import blas
from elmmpi.parallel import launcher
from elmmpi.solvers.gram import RowAdder
from elmmpi.training.state import history
from tests.support import classes, flip_a_bit

OFTEN = {"output__checkpoint_seconds": 0, "layout__chunk_rows": 16}


@pytest.fixture
def expensive(monkeypatch):
    monkeypatch.setattr(history, "EXPENSIVE_SECONDS", 0.0)


@pytest.fixture
def interrupt(work, stop_at):
    def run(checkpoints, *words):
        stop_at(checkpoints)
        ran = work.run(*words)
        launcher._asked.clear()
        assert ran.status == 75 and "Stopped on request" in ran.err, ran.err

    return run


@pytest.mark.parametrize("ranks", [1, pytest.param(3, marks=pytest.mark.launches)])
@pytest.mark.parametrize("command", ["train", "dual", "grow", "update", "merge"])
def test_the_same_command_goes_on_from_its_checkpoint(work, interrupt, command, ranks):
    work.config("?.h5", 400 if command == "dual" else 23, **OFTEN)
    words, files = (
        {"dual": ["train"], "grow": ["grow", "--to", 40], "merge": ["merge", "m1.h5", "m2.h5"]}.get(command, [command]),
        ["a.h5"],
    )
    if command in ("grow", "update"):
        work.train()
    if command == "update":
        files.append(work.data("b.h5", *classes(150, seed=1)).name)
    for seed in (1, 2) if command == "merge" else ():
        work.train("--set", f"network.seed={seed}", "--set", f"output.model=m{seed}.h5")
    before = work.model.exists() and work.model.read_bytes()
    interrupt(2, *words)
    assert (work.model.exists() and work.model.read_bytes()) == before
    assert "left to stream" in work.command("info", "model.state").ok().out
    work.data("c.h5", *classes(30, seed=2))
    ran = work.run(*words, ranks=ranks).ok()
    assert "Resuming" in ran.err and "left for `update`" in ran.err and "c.h5" in ran.err
    work.assert_exact(*files)
    assert len(list(work.state.iterdir())) == 3


def test_a_scan_is_resumed(work, interrupt, monkeypatch):
    monkeypatch.setattr(table, "_BLOCK_VALUES", 70)
    work.config("?.h5", **OFTEN)
    interrupt(3, "train")
    assert "in the scan" in work.command("info", "model.state").ok().out
    work.data("b.h5", *classes(30, seed=2))
    assert "b.h5" in work.train().err
    work.assert_exact()
    assert work.reference().offset == pytest.approx(work.rows["a.h5"][0].mean(axis=0), abs=1e-14)


def test_a_crash_in_the_solve_does_not_stream_again(work, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(blas, "cholesky", lambda tile: 1 / 0)
        work.run("train")
    monkeypatch.setattr(RowAdder, "add", None)
    work.train()
    work.assert_exact()


def test_a_stop_is_heard_in_the_solve(work, interrupt):
    work.config(layout__tile_size=3)
    interrupt(1, "train")
    assert "0 rows left" in work.command("info", "model.state").ok().out


def test_data_may_move_between_two_jobs(work, interrupt):
    work.config(**OFTEN)
    interrupt(2, "train")
    shutil.move(work.folder / "a.h5", work.folder / "moved.h5")
    assert "Resuming" in work.config("moved.h5", **OFTEN).train().err
    work.assert_exact()


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda work: flip_a_bit(next(work.state.glob("sums-*/rank-0.bin"))), "checksum"),
        (lambda work: os.truncate(next(work.state.glob("sums-*/rank-0.bin")), 100), "truncated"),
        (lambda work: flip_a_bit(work.state / "manifest.json"), "damaged"),
        (lambda work: work.data("a.h5", *classes(211, seed=4)), "has changed"),
    ],
)
def test_a_checkpoint_that_cannot_be_trusted_is_refused_until_restart(work, interrupt, damage, message):
    work.config(**OFTEN)
    interrupt(2, "train")
    damage(work)
    work.run("train").refused(message, "--restart")
    work.train("--restart")
    work.assert_exact()


@pytest.mark.parametrize(
    ("act", "message"),
    [(os.remove, "vanished"), (lambda path: flip_a_bit(path, 0.6), "changed"), (os.utime, "keeps being written")],
)
def test_data_that_changes_during_the_stream_gives_no_model(work, monkeypatch, act, message):
    add = RowAdder.add
    monkeypatch.setattr(RowAdder, "add", lambda *given: (add(*given), act(work.folder / "a.h5")))
    work.run("train").refused("a.h5", message)
    assert not work.model.exists()


@pytest.mark.parametrize("seconds", [0, 600])
def test_rows_read_while_a_file_was_changed_and_put_back_do_not_count(work, monkeypatch, seconds):
    add, calls = RowAdder.add, itertools.count()

    def adding(adder, chunk):
        if next(calls) == 5:
            chunk.z[:] = 7
            os.utime(work.folder / "a.h5")
        add(adder, chunk)

    monkeypatch.setattr(RowAdder, "add", adding)
    assert "streamed again" in work.config(layout__chunk_rows=16, output__checkpoint_seconds=seconds).train().err
    work.assert_exact()


def test_a_restart_outlives_a_kill_before_the_first_checkpoint(work, monkeypatch, expensive):
    work.train()
    work.config(neurons=9)
    assert "be refused without --restart" in work.run("plan").ok().err
    with monkeypatch.context() as patch, pytest.raises(TypeError):
        patch.setattr(RowAdder, "add", None)
        work.run("train", "--restart")
    work.train()
    assert len(work.reference().weights) == 9


def test_a_cheap_run_gives_way_to_another_config(work, interrupt):
    work.config(**OFTEN)
    interrupt(2, "train")
    assert "network.neurons was 23 and is now 9" in work.train("--set", "network.neurons=9").err
    work.train()
    assert len(work.reference().weights) == 23


def test_an_expensive_unfinished_run_is_protected(work, interrupt, expensive):
    work.config(**OFTEN)
    interrupt(2, "train")
    before = work.contents()
    work.run("train", "--set", "network.seed=1").refused("network.seed was 0 and is now 1", "--restart")
    work.run("grow", "--to", 50).refused("unfinished")
    assert work.contents() == before


@pytest.mark.parametrize("state", [True, False])
def test_an_expensive_finished_run_is_done_or_protected(work, expensive, state):
    work.data("b.h5", *classes(50, seed=1))
    work.config(output__state=state).train()
    before = work.contents()
    assert "already done" in work.train("--set", "layout.chunk_rows=5").out
    work.run("train", "--set", "solver.ridge=2").refused("solver.ridge was 0.1 and is now 2")
    work.run("train", "--set", "data.train.file=b.h5").refused("data.train.file")
    assert work.contents() == before
    work.train("--set", "solver.ridge=2", "--restart")
    assert work.reference().ridge == 2


def test_train_does_not_undo_an_expensive_growth(work, expensive):
    work.train()
    work.run("grow", "--to", 30).ok()
    assert "30 neurons, is already done" in work.train().out


def test_without_a_state_a_stop_promises_no_checkpoint(work, stop_at):
    launcher._asked.append(True)
    work.config(output__state=False, **OFTEN).run("train").refused("no checkpoint", status=1)
    assert sorted(path.name for path in work.folder.iterdir()) == ["a.h5", "config.yaml"]
