"""A refusal destroys nothing, a failure says what it has changed, and a command may be run twice."""

import errno
import os
import shutil
from pathlib import Path

import numpy as np
import pytest

import elmmpi
from elmmpi.data.convert.converted_file import ConvertedFile
from elmmpi.data.data_file import DataFile
from elmmpi.parallel import launcher
from elmmpi.solvers.gram import RowAdder
from tests.support import Workspace, classes, launch, python


@pytest.mark.parametrize("words", [["grow", "--to", 30], ["update"], ["train", "--set", "data.test=absent.h5"]])
def test_a_state_that_lacks_its_manifest_keeps_its_bundles(work, words):
    work.train()
    manifest = (work.state / "manifest.json").rename(work.folder / "kept.json")
    before = work.contents()
    work.run(*words).refused("absent.h5" if words[0] == "train" else "manifest.json is missing")
    assert work.contents() == before
    manifest.rename(work.state / "manifest.json")
    work.run("grow", "--to", 30).ok()
    work.assert_exact()


def test_a_restart_that_is_refused_keeps_the_checkpoint(work, stop_at):
    work.config(output__checkpoint_seconds=0, layout__chunk_rows=16)
    stop_at(2)
    assert work.run("train").status == 75
    launcher._asked.clear()
    work.data("bad.h5", np.full((3, 5), np.nan), [1, 2, 4])
    before = work.contents()
    work.run("train", "--restart", "--set", "data.train.file=bad.h5").refused("NaN")
    assert work.contents() == before and "Resuming" in work.train().err


def test_a_model_replaces_no_file_of_another_kind(work):
    before = work.contents()
    work.run("train", "--set", "output.model=config.yaml").refused("holds something else")
    assert work.contents() == before


def test_a_disk_that_fills_at_the_very_end_does_not_call_the_model_untouched(work, monkeypatch):
    work.train()
    old, replace = work.model.read_bytes(), os.replace

    def replacing(source, target):
        if Path(target).name == "manifest.json" and work.model.read_bytes() != old:
            raise OSError(errno.ENOSPC, "No space left on device")
        replace(source, target)

    with monkeypatch.context() as patch:
        patch.setattr(os, "replace", replacing)
        ran = work.run("grow", "--to", 30).refused("new model", "is written", "disk is full", status=1)
    assert "untouched" not in ran.err and elmmpi.load(work.model).neurons == 30
    work.run("grow", "--to", 30).ok()
    work.run("grow", "--to", 33).ok()
    work.assert_exact()


@pytest.mark.parametrize("move", [shutil.move, shutil.copytree])
def test_update_works_again_after_the_folder_has_moved_and_its_files_are_purged(work, tmp_path_factory, move):
    work.train()
    rows, names = work.rows, ["a.h5"]
    for seed in (1, 2):
        work = Workspace(Path(move(work.folder, tmp_path_factory.mktemp("moved") / "run")))
        work.rows = rows
        (work.folder / names[-1]).unlink()
        names.append(work.data(f"new-{seed}.h5", *classes(40, seed=seed)).name)
        work.config(names).run("update").ok()
        assert "nothing to do" in work.run("update").ok().out
    work.assert_exact(*names)


def test_purged_files_are_recognised_without_holding_each_against_all(work, monkeypatch):
    names = [work.data(f"part-{index:02}.h5", *classes(6, seed=index)).name for index in range(40)]
    work.config([*names[:20], *(f"{name[:-1]}?" for name in names[20:])]).train()
    for name in names:
        (work.folder / name).unlink()
    calls, match = [], Path.match
    monkeypatch.setattr(Path, "match", lambda *given: calls.append(1) or match(*given))
    assert "nothing to do" in work.run("update").ok().out
    assert 20 <= len(calls) <= len(names)


@pytest.mark.parametrize("labels", [[f"{'long' * 200}-{index}" for index in range(200)], ["two\nlines", "one"]])
def test_predict_replaces_its_own_csv_whatever_its_header(work, labels):
    x = classes(2 * len(labels))[0]
    work.data("a.h5", x, np.array(labels * 2))
    work.train()
    for count in (5, 3):
        work.data("b.h5", x[:count])
        work.command("predict", "model.h5", "b.h5", "--out", "p.csv").ok()


def rewritten_while_read(monkeypatch, path, skipped=0):
    """Changes the file whenever its rows are read, but for the first few times."""
    opened, open_shard = [], DataFile.open

    def opening(shard):
        if os.path.basename(shard.path) == path.name or shard.path.endswith(".partial"):
            opened.append(shard)
            if len(opened) > skipped:
                os.utime(path, ns=(len(opened), len(opened)))
        return open_shard(shard)

    monkeypatch.setattr(DataFile, "open", opening)


@pytest.mark.parametrize("name", ["b.h5", "b.csv"])
@pytest.mark.parametrize("words", [["predict", "--out", "p.h5"], ["predict", "--out", "p.csv"], ["evaluate", "--y"]])
def test_a_model_is_not_applied_to_a_file_that_is_being_written(work, monkeypatch, name, words):
    work.train()
    x, y = classes(50, seed=1)
    work.data("b.h5", x, y)
    np.savetxt(work.folder / "b.csv", np.column_stack([x, y]), delimiter=",")
    rewritten_while_read(monkeypatch, work.folder / name)
    target = {"b.h5": ["--y", "y"], "b.csv": ["--y", "5"]}[name]
    command = [words[0], "model.h5", name, *(words[1:] if words[0] == "predict" else []), *target]
    assert not work.command(*command).refused(name, "while it was read").out
    assert not list(work.folder.glob("*p.*"))


def test_a_table_that_is_being_written_is_not_converted(work, monkeypatch):
    np.savetxt(path := work.folder / "b.csv", classes(50)[0], delimiter=",")
    append = ConvertedFile.append
    monkeypatch.setattr(ConvertedFile, "append", lambda *given: (os.utime(path, ns=(1, 1)), append(*given)))
    work.command("convert", "b.csv", "--out", "b.h5").refused("b.csv", "while it was read")
    assert not list(work.folder.glob("*b.h5*"))


@pytest.mark.parametrize("part", ["validation", "test"])
def test_rows_that_are_written_while_they_judge_give_no_figures(work, monkeypatch, part):
    rewritten_while_read(monkeypatch, work.data("b.h5", *classes(50, seed=1)), skipped=1 + (part == "validation"))
    work.config(solver={"ridge": [0.1, 1]}, **{f"data__{part}": "b.h5"}).run("train").refused(
        "b.h5", "while it was read"
    )
    assert not work.model.exists() if part == "validation" else "test" not in elmmpi.load(work.model).record["metrics"]


OTHER_INODES = """
import os, sys
from elmmpi.__main__ import main
from elmmpi.parallel.launcher import launched_rank

class Status:
    def __init__(self, status):
        self.status = status
    def __getattr__(self, name):
        return getattr(self.status, name) + (name == "st_ino")

stat = os.stat
if launched_rank():
    os.stat = lambda path, **more: Status(stat(path)) if str(path).endswith(".h5") else stat(path, **more)
sys.exit(main(sys.argv[1:]))"""


@pytest.mark.launches
def test_hosts_may_number_inodes_differently(work):
    work.data("b.h5", *classes(50, seed=1))
    ran = launch(python(2, "-c", OTHER_INODES, "train", work.config("?.h5").path)).ok()
    assert "touched" not in ran.err
    work.assert_exact("a.h5", "b.h5")


def test_test_rows_that_are_replaced_during_the_stream_are_opened_again(work, monkeypatch):
    (x, y), names, add = work.rows["a.h5"], np.array([*"abcde"]), RowAdder.add
    for name in ("a.h5", "b.h5"):
        work.data(name, x, y, X_names=names)
    monkeypatch.setattr(
        RowAdder, "add", lambda *given: (add(*given), work.data("b.h5", x[:, ::-1], y, X_names=names[::-1]))
    )
    model = elmmpi.fit(work.config(data__test="b.h5").path)
    assert model.record["metrics"]["test"]["error"] == pytest.approx(np.mean(model.predict(x) != y))
