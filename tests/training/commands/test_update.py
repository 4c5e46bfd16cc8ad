import shutil

import numpy as np
import pytest

from elmmpi.data.data_file import DataFile
from tests.support import classes, targets


@pytest.fixture
def opened(monkeypatch):
    """The names of the files whose rows are read."""
    names, open_shard = set(), DataFile.open
    monkeypatch.setattr(
        DataFile, "open", lambda shard: (names.add(shard.path.rpartition("/")[2]), open_shard(shard))[1]
    )
    return names


@pytest.mark.parametrize("neurons", [23, 230, 400], ids=["primal", "crossing", "dual"])
def test_only_new_files_are_read_and_they_may_bring_a_class(work, opened, neurons):
    work.config("?.h5", neurons).train()
    old = work.reference()
    work.data("b.h5", *classes(60, seed=1, labels=(1, 3, 4)))
    opened.clear()
    work.run("update").ok()
    new = work.reference()
    assert opened == {"b.h5"} and new.classes.tolist() == [1, 2, 3, 4]
    assert (new.offset == old.offset).all() and (new.groups[0][1] == old.groups[0][1]).all()
    work.assert_exact("a.h5", "b.h5")
    before = work.contents()
    assert "nothing to do" in work.run("update").ok().out and work.contents() == before


@pytest.mark.parametrize("neurons", [23, 230, 400])
def test_a_purged_file_stays_in_the_sums(work, neurons):
    work.config(neurons=neurons).train()
    (work.folder / "a.h5").unlink()
    work.data("b.h5", *classes(60, seed=1))
    assert "still in the sums" in work.config("b.h5", neurons).run("update").ok().err
    work.assert_exact("a.h5", "b.h5")


@pytest.mark.parametrize("neurons", [23, 400])
def test_another_ridge_or_fewer_neurons_read_no_file(work, opened, neurons):
    work.config(neurons=neurons).train()
    opened.clear()
    for words in (["--set", "solver.ridge=7"], ["--shrink-to", 11], ["--shrink-to", 11]):
        work.run("update", *words).ok()
        work.assert_exact()
    assert not opened and len(work.reference().weights) == 11
    work.run("update", "--shrink-to", 12).refused("grow --to 12")


@pytest.mark.parametrize("neurons", [23, 400])
def test_forgetting_takes_the_rows_and_their_class_away_once(work, neurons):
    work.data("b.h5", *classes(60, seed=1, labels=(1, 3)))
    work.config("?.h5", neurons).train()
    for _ in range(2):
        assert "still lists" in work.run("update", "--forget", "b.h5").ok().err
        work.assert_exact("a.h5")
        assert work.reference().classes.tolist() == [1, 2, 4]
    work.config("a.h5", neurons).run("update", "--forget", "a.h5").refused("No training rows would be left")


def test_forgetting_huge_values_stays_exact(work):
    work.data("a.h5", *targets(200))
    work.config("?.h5", task="regression", network__activation="relu").train()
    work.data("b.h5", *(1e9 * values for values in targets(20, seed=1)))
    assert "far outside the stored scaling" in work.run("update").ok().err
    work.run("update", "--forget", "b.h5").ok()
    work.assert_exact("a.h5")


def test_ordinary_new_rows_get_no_warning(work):
    work.config("?.h5").train()
    work.data("b.h5", *classes(600, seed=1))
    assert "Warning" not in work.run("update").ok().err


def test_a_corrected_file_replaces_its_earlier_version(work):
    work.data("b.h5", *classes(60, seed=1))
    work.config("?.h5").train()
    shutil.move(work.folder / "b.h5", work.folder / "b.old")
    work.data("b.h5", *classes(60, seed=2))
    work.run("update").refused("b.h5 has changed")
    work.run("update", "--forget", "b.old").ok()
    work.assert_exact("a.h5", "b.h5")


@pytest.mark.parametrize(
    ("make", "words", "message"),
    [
        (lambda work: shutil.copy(work.folder / "a.h5", work.folder / "b.h5"), [], "same rows"),
        (lambda work: work.data("a.h5", *classes(300)), [], "a.h5 has changed"),
        (lambda work: work.data("b.h5", *classes(9, inputs=4)), [], "4 columns"),
        (lambda work: work.data("other.h5", *classes(9)), ["--forget", "other.h5"], "not in this run"),
        (lambda work: None, ["--forget", "nothing.h5"], "does not exist"),
    ],
)
def test_refusals_change_nothing(work, make, words, message):
    work.config("?.h5").train()
    make(work)
    before = work.contents()
    work.run("update", *words).refused(message)
    assert work.contents() == before


def test_a_change_is_noticed_after_the_whole_folder_has_moved(work, tmp_path_factory):
    work.train()
    moved = type(work)(shutil.copytree(work.folder, tmp_path_factory.mktemp("moved") / "run"))
    assert "nothing to do" in moved.run("update").ok().out
    moved.data("a.h5", *classes(211, seed=9))
    moved.run("update").refused("has changed")


@pytest.mark.parametrize("neurons", [23, 400])
def test_forgetting_a_fill_value_from_the_first_run_stays_exact(work, neurons):
    x, y = targets(20, seed=1)
    y[7] = 9.97e36
    work.data("a.h5", *targets(200))
    work.data("b.h5", x, y)
    work.config("?.h5", neurons, task="regression").train()
    work.run("update", "--forget", "b.h5").ok()
    work.assert_exact("a.h5")


def test_new_files_may_begin_to_skip_missing_values(work):
    work.train()
    x, y = classes(30, seed=1)
    work.data("b.h5", [*x, x[0] * float("nan")], [*y, 1])
    work.rows["b.h5"] = x, y
    work.config("?.h5", data__missing="skip").run("update").ok()
    work.assert_exact("a.h5", "b.h5")


@pytest.mark.parametrize("ranks", [1, pytest.param(3, marks=pytest.mark.launches)])
@pytest.mark.parametrize(
    "keys",
    [
        {},
        {"data__scale": "quantile"},
        {"data__scale": "minmax", "network__init": "auto"},
        {"solver__form": "dual"},
        {"solver__method": "iterative"},
    ],
    ids=str,
)
def test_a_column_that_was_constant_is_learnt_once_it_varies(work, opened, keys, ranks):
    def rows(seed, share):
        x = np.random.default_rng(seed).standard_normal((300, 4))
        x[:, 2], x[:, 3] = 5, 1000 + 0.01 * (np.arange(300) < share * 300)
        return x, x[:, 0] + 500 * (x[:, 3] - 1000)

    work.data("a.h5", *rows(0, 0))
    work.config("?.h5", 40, "regression", **keys).train()
    work.data("b.h5", *rows(1, 0.5))
    opened.clear()
    assert "learnt from here on: column 3." in work.run("update", ranks=ranks).ok().err
    assert "a.h5" not in opened or "solver__method" in keys
    for _ in range(2):
        work.assert_exact("a.h5", "b.h5", tolerance=1e-8)
        (x, y), reference = rows(2, 0.5), work.reference()
        assert np.std(reference.scores(x)[:, 0] - y) < 0.2 * y.std()
        assert reference.groups[0][1][3].all() and not reference.groups[0][1][2].any()
        work.run("grow", "--to", 55, ranks=ranks).ok()


def test_train_does_not_replace_sums_whose_files_are_gone(work):
    work.config("?.h5").train()
    (work.folder / "a.h5").rename(work.folder / "b.h5")
    work.train()
    work.data("c.h5", *classes(60, seed=1))
    (work.folder / "b.h5").unlink()
    before = work.contents()
    work.run("train").refused("files that are gone", "b.h5", "update", "--restart")
    assert work.contents() == before
    work.train("--restart")
    work.assert_exact("c.h5")
