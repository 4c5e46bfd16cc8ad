"""Judging on whole groups, or on the last rows."""

import h5py
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.linear_model import Ridge
from sklearn.model_selection import LeaveOneGroupOut, cross_val_predict

import elmmpi
from elmmpi.base import spans
from elmmpi.data import table
from elmmpi.data.entries import DataEntry, open_entry
from elmmpi.data.groups import keys_of
from elmmpi.estimators import ELMClassifier, ELMRegressor
from elmmpi.parallel.team import Team
from elmmpi.training.teaching import values as teaching
from elmmpi.training.tuning import grouping
from tests.support import Workspace, held_out, subjects

GROUPED = {"task": "regression", "solver": {}, "data__train__group": "who"}


def assert_judged_on(work, held, *names, tolerance=1e-6):
    """That the residuals are those of scikit-learn's fit to the other rows."""
    model, (x, y) = elmmpi.load(work.model), work.joined(*names)
    h = work.reference().hidden(x)
    errors = abs(Ridge(model.ridge).fit(h[~held], y[~held]).predict(h[held]) - y[held])
    np.testing.assert_allclose(model.calibration.residuals[:, 0], np.sort(errors), atol=tolerance)


@pytest.mark.parametrize("ranks", [1, pytest.param(3, marks=pytest.mark.launches)])
@pytest.mark.parametrize("way", ["solver.form=primal", "solver.form=dual", "solver.method=iterative"])
def test_whole_groups_judge_though_they_are_spread_over_files(work, way, ranks):
    x, y, who = subjects(47, 35)
    work.data("a.h5", x[:900], y[:900], who=who[:900].astype(float))
    work.data("b.h5", x[900:], y[900:], who=who[900:].astype(str))
    work.config("?.h5", 41, layout__sample_rows=700, **GROUPED).train("--set", way, ranks=ranks)
    held = held_out(elmmpi.load(work.model), len(x))
    assert len(set(who[held])) == 11 and not set(who[held]) & set(who[~held])
    assert_judged_on(work, held, "a.h5", "b.h5", tolerance=0.05 if "iterative" in way else 1e-6)
    work.assert_exact("a.h5", "b.h5", tolerance=1e-8)
    assert "whole groups by who" in work.command("info", work.model).ok().out


@pytest.mark.parametrize("ranks", [1, pytest.param(2, marks=pytest.mark.launches)])
def test_a_short_table_leaves_out_one_group_at_a_time(work, ranks):
    x, y, who = subjects(13, 9)
    work.data("a.h5", x, y, who=who)
    work.config(**GROUPED).train(ranks=ranks)
    model = elmmpi.load(work.model)
    scores = cross_val_predict(Ridge(model.ridge), work.reference().hidden(x), y, groups=who, cv=LeaveOneGroupOut())
    np.testing.assert_allclose(model.calibration.residuals[:, 0], np.sort(abs(scores - y)), atol=1e-8)


def test_intervals_cover_new_subjects_only_with_groups():
    (x, y, who), (new_x, new_y, _) = subjects(200, 20), subjects(2000, 1, seed=1)
    covered = []
    for groups in (None, who):
        lower, upper = ELMRegressor(600).fit(x, y, groups=groups).predict_interval(new_x)
        covered.append(np.mean((lower <= new_y) & (new_y <= upper)))
    assert 0.84 < covered[1] < 0.96 and abs(covered[0] - 0.9) > 0.06, covered
    classifier = ELMClassifier(30).fit(x, y > 0, groups=who.astype(str))
    assert classifier.model_.record["tuning"]["kept_apart"].startswith("whole groups")
    with pytest.raises(ValueError, match="one value for each"):
        classifier.fit(x, y > 0, groups=who[1:])
    with pytest.raises(ValueError, match=r"groups\[0\] is missing"):
        classifier.fit(x, y > 0, groups=[None, *who[1:]])


@pytest.mark.parametrize(("rows", "count"), [(2003, 200), (211, 50), (20, 6)])
@pytest.mark.parametrize("form", ["primal", "dual"])
def test_the_last_rows_judge(work, rows, count, form):
    work.data("a.h5", *subjects(rows, 1)[:2])
    work.config(task="regression", solver={"form": form}, data__hold_out="last").train()
    assert elmmpi.load(work.model).record["tuning"]["held_out"] == [[rows - count, rows]]
    assert_judged_on(work, np.arange(rows) >= rows - count)
    work.assert_exact()


@pytest.mark.parametrize("keys", [{"data__train__group": "who"}, {"data__hold_out": "last"}])
def test_the_pilots_learn_from_no_row_that_judges(work, monkeypatch, keys):
    x, y, who = subjects(40, 40)
    work.data("a.h5", x, y, who=who)
    to_fit, seen = teaching._to_fit, []
    monkeypatch.setattr(
        teaching, "_to_fit", lambda data, sample: seen.append(sample.x[to_fit(data, sample)]) or to_fit(data, sample)
    )
    monkeypatch.setattr("elmmpi.model.neurons.pilot_search._MOST_NEURONS", 30)
    work.config(task="regression", solver={}, network__init="auto", **keys).train()
    fitted, model = np.isin(x[:, 0], seen[0][:, 0]), elmmpi.load(work.model)
    held = held_out(model, len(x))
    assert (
        0.6 < fitted[~held].mean() < 0.7 and not (fitted & held).any() and model.record["tuning"]["rows"] == held.sum()
    )
    assert not set(who[fitted]) & set(who[~fitted]) if "data__train__group" in keys else fitted[:950].all()


def test_a_trained_network_is_tuned_again_on_groups(work):
    x, y, who = subjects(47, 35)
    work.data("a.h5", x, y, who=who)
    work.config(task="regression", solver={}).train()
    work.config(**GROUPED).run("update", "--retune").ok()
    assert_judged_on(work, held_out(elmmpi.load(work.model), len(x)))
    assert "already done" in work.run("update", "--retune").ok().out
    work.assert_exact()


def test_a_column_of_groups_is_no_input(work):
    x, y, who = subjects(12, 9)
    frame = pd.DataFrame(x, columns=list("abcdef")).assign(y=y, who=who)
    frame.to_hdf(work.folder / "a.h5", key="rows", mode="w")
    work.config(data__train__table="rows", **GROUPED).train()
    assert elmmpi.load(work.model).input_names == tuple("abcdef")
    work.command("evaluate", work.model, "a.h5").ok()

    frame.to_csv(work.folder / "rows.csv", index=False)
    work.command("convert", "rows.csv", "--y", "y", "--out", "b.h5").ok()
    work.config("b.h5", **GROUPED).run("train").refused("also among the inputs", "--group who")


@pytest.mark.parametrize(
    ("who", "words", "phrase"),
    [
        (np.arange(60) % 2, [], "only 2 groups by who"),
        (np.where(np.arange(60) == 7, np.nan, np.arange(60)), [], "who[7] is missing"),
        (np.zeros((60, 2)), [], "one group"),
        (np.arange(59), [], "has 59"),
        (None, [], "no dataset 'who'"),
        (np.arange(60), ["--set", "data.hold_out=last"], "Remove one"),
    ],
)
def test_bad_groups_are_refused(work, who, words, phrase):
    work.data("a.h5", *subjects(60, 1)[:2], who=who)
    work.config(**GROUPED).run("train", *words).refused(phrase)


def test_few_groups_get_a_warning_and_too_many_stretches_a_refusal(work, monkeypatch):
    x, y, who = subjects(5, 400)
    work.data("a.h5", x, y, who=who)
    assert "Only 1 group by who can judge" in work.config(**GROUPED).train().err
    monkeypatch.setattr(grouping, "_MOST_STRETCHES", 100)
    work.run("train").refused("Sort the rows by who")


def test_a_group_with_most_of_the_rows_never_judges(work):
    x, y, _ = subjects(1700, 1)
    small = np.arange(1700) % 40
    large = keys_of(list(range(40))).argmin()
    work.data("a.h5", x, y, who=(who := np.where(np.arange(1700) < 200, small, large)))
    work.config(**GROUPED).train()
    held = held_out(elmmpi.load(work.model), len(x))
    assert large not in who[held] and not set(who[held]) & set(who[~held])
    assert_judged_on(work, held, "a.h5")


def test_faded_rows_do_not_judge_and_a_run_says_when_older_ones_must(work):
    work.config("?.h5", task="regression", solver={})
    for day, name in enumerate(("a.h5", "b.h5")):
        work.data(name, *subjects(300, 1, seed=day)[:2])
        work.run("update", "--fade", 0.5, "--retune").ok() if day else work.train()
    assert elmmpi.load(work.model).record["tuning"]["rows"] == 300
    (work.folder / "b.h5").unlink()
    assert "b.h5 is not at hand" in work.run("update", "--retune", "--set", "data.hold_out=last").ok().err


def test_convert_keeps_groups_whole_or_takes_the_last_rows(work):
    x, y, who = subjects(50, 6)
    frame = pd.DataFrame(x).add_prefix("x").assign(y=y, who=[f"s {one}" for one in who])
    frame.to_csv(work.folder / "rows.csv", index=False)
    convert = "convert", "rows.csv", "--y", "y", "--test-fraction", 0.2, "--out", "b.h5"
    work.command(*convert, "--group", -1).ok()
    with h5py.File(work.folder / "b.h5") as file:
        train, test = (set(file[f"{part}dropped/who"][...]) for part in ("", "test/"))
        assert (len(train), len(test), file["X"].shape) == (40, 10, (240, 6)) and not train & test
    work.path.write_text(work.command("info", "b.h5").ok().out)
    assert "whole groups by who" in work.train("--set", "network={neurons: 9}").out
    assert "Add `group: who`" in work.train("--set", "data.train.group=null", "--set", "output.model=m.h5").err
    for like in ("b.h5", next(path for path in work.folder.glob("*model.h5"))):
        work.command("convert", "rows.csv", "--like", like, "--test-fraction", 0.2, "--out", "c.h5").ok()
        with h5py.File(work.folder / "c.h5") as file:
            assert set(file["test/dropped/who"][...]) == test and not test & set(file["dropped/who"][...])

    work.command(*convert, "--drop", "who", "--test-last").ok()
    with h5py.File(work.folder / "b.h5") as file:
        np.testing.assert_allclose(file["test/y"], y[240:])
    work.command(*convert, "--group", "who", "--test-last").ok()
    with h5py.File(work.folder / "b.h5") as file:
        np.testing.assert_allclose(file["test/y"], frame.groupby("who").y.tail(1))


@pytest.fixture(scope="module")
def numbered_files(tmp_path_factory):
    work, numbers = Workspace(tmp_path_factory.mktemp("numbered")), np.arange(200.0)
    paths = [str(work.data(f"{at}.h5", part[:, None], part)) for at, part in enumerate(np.split(numbers, [70, 73]))]
    return open_entry(Team(), DataEntry(file=paths), "regression")


@given(st.sets(st.integers(0, 199)), st.integers(1, 90), st.integers(1, 50))
def test_scattered_rows_are_gathered_in_order(numbered_files, wanted, gap, block_rows):
    rows = table.Table(numbered_files)
    rows.block_rows, rows.row_values = block_rows, table._GAP_VALUES // gap
    found = [one for part in rows.gathered(spans.union((at, at + 1) for at in wanted)) for one in part.y[:, 0]]
    assert found == sorted(wanted)
