"""A stated error is that of new rows, and intervals cover what they say or are withheld."""

import numpy as np
import pytest
from sklearn.metrics import log_loss

import elmmpi
from elmmpi.estimators import ELMClassifier, ELMRegressor
from tests.support import held_out

RANKS = [1, pytest.param(3, marks=pytest.mark.launches)]


def rows(count, seed, noise=0.3):
    random = np.random.default_rng(seed)
    x = random.standard_normal((count, 4))
    return x, np.sin(x[:, 0]) + x[:, 1] * x[:, 2] + noise * random.standard_normal(count)


def coverage(model, x, y, weight=None):
    lower, upper = model.predict_interval(x, 0.9)
    return np.average((lower <= y) & (y <= upper), weights=weight)


@pytest.fixture
def regression(work):
    work.data("a.h5", *rows(6000, 0))
    return work.config("?.h5", 100, "regression", solver={})


@pytest.mark.parametrize(
    ("words", "noises"),
    [("grow --to 180", [0.3]), ("update --shrink-to 12", [0.3]), ("update", [0.3, 2]), ("update --fade 0.5", [2])],
)
def test_intervals_are_renewed_after_a_change(regression, words, noises):
    regression.train()
    if 2 in noises:
        regression.data("b.h5", *rows(6000, 1, noise=2))
    regression.run(*words.split()).ok()
    model = elmmpi.load(regression.model)
    assert 0.86 < np.mean([coverage(model, *rows(5000, 9, noise)) for noise in noises]) < 0.94


def test_intervals_are_withheld_while_earlier_files_are_gone(regression):
    regression.train()
    regression.data("b.h5", *rows(3000, 1, noise=2))
    (regression.folder / "a.h5").unlink()
    assert "no intervals" in regression.run("update").ok().err
    regression.command("predict", "model.h5", "b.h5", "--interval", 0.9, "--out", "p.h5").refused("update --retune")
    regression.run("update", "--retune").ok()
    assert 0.86 < coverage(elmmpi.load(regression.model), *rows(5000, 9, noise=2)) < 0.94


def test_a_network_of_twice_the_size_gets_its_own_ridge(regression):
    regression.data("a.h5", *rows(400, 0, noise=1))
    first = elmmpi.fit(regression.config(neurons=20, task="regression", solver={}).path).ridge
    assert elmmpi.grow(regression.path, 30).ridge == first
    grown = elmmpi.grow(regression.path, 45).ridge
    assert first != grown == elmmpi.fit(regression.config(neurons=45, task="regression", solver={}).path).ridge


def test_intervals_follow_the_weights_of_rows():
    def weighted(count, seed):
        x, y = rows(count, seed, noise=0.05)
        is_heavy = np.arange(count) % 7 == 0
        return x, y + is_heavy * np.random.default_rng(seed).standard_normal(count), np.where(is_heavy, 50.0, 1)

    assert 0.86 < coverage(ELMRegressor(100).fit(*weighted(20_000, 0)), *weighted(10_000, 1)) < 0.94


def test_intervals_cover_after_few_rows_without_noise():
    shares = [coverage(ELMRegressor(100).fit(*rows(60, seed, 0)), *rows(1000, 99, 0)) for seed in range(16)]
    assert 0.87 < np.mean(shares) < 0.95


@pytest.mark.parametrize("ranks", RANKS)
def test_copies_are_held_out_together_and_in_their_share(regression, ranks):
    x, y = rows(2000, 0)
    which = np.random.default_rng(0).permutation(np.repeat(np.arange(2000), np.where(np.arange(2000) < 1000, 8, 1)))
    regression.data("a.h5", x[which], y[which])
    regression.train(ranks=ranks)
    held = held_out(elmmpi.load(regression.model), len(which))
    assert not set(which[held]) & set(which[~held])
    assert 0.07 < held[which < 1000].mean() < 0.13 and 0.07 < held[which >= 1000].mean() < 0.13


@pytest.mark.parametrize("count", [600, 4000])
def test_rows_that_recur_by_chance_are_no_copies(count):
    random = np.random.default_rng(0)
    category = random.integers(30, size=count)
    y = (category % 2) ^ (random.random(count) < 0.1)
    stated = (
        ELMClassifier(100, init="normal")
        .fit(np.eye(30)[category], y)
        .model_.record["tuning"]["size_curve"][-1]["error"]
    )
    assert 0.06 < stated < 0.14


def test_the_last_rows_judge_only_if_they_are_no_copies(regression):
    x, y = rows(1900, 0)
    regression.data("a.h5", np.vstack([x, x[:100]]), np.append(y, y[:100]))
    regression.train("--set", "data.hold_out=last")
    assert elmmpi.load(regression.model).record["tuning"]["rows"] == 100


@pytest.mark.parametrize(("copies", "source", "judging"), [(40, "validation", 160), (150, "held-out", 600)])
def test_validation_rows_that_were_fitted_do_not_judge(regression, copies, source, judging):
    pairs = zip(regression.rows["a.h5"], rows(200 - copies, 5), strict=True)
    regression.data("check.h5", *(np.concatenate([old[:copies], new]) for old, new in pairs))
    assert f"{copies} validation rows of 200" in regression.train("--set", "data.validation=check.h5").err
    tuning = elmmpi.load(regression.model).record["tuning"]
    assert (tuning["source"], tuning["rows"]) == (source, judging)


@pytest.mark.parametrize("init", ["pairs", "auto"])
def test_a_layer_that_learns_from_random_labels_claims_nothing(init):
    random = np.random.default_rng(0)
    x, y = random.standard_normal((1200, 500)), random.integers(2, size=1200)
    elm = ELMClassifier(400, init=init).fit(x[:200], y[:200])
    assert elm.model_.record["tuning"]["size_curve"][-1]["error"] > 0.35
    assert elm.predict_proba(x[200:]).max(axis=1).mean() < 0.65


def test_networks_of_differently_split_files_still_know_the_rows_that_may_judge(work):
    x, y = rows(2000, 0)
    for name, part in (("a.h5", slice(None)), ("b.h5", slice(700)), ("c.h5", slice(700, None))):
        work.data(name, x[part], y[part])
    for seed, files in enumerate(["a.h5", ["b.h5", "c.h5"]]):
        keys = {"network__init": "pairs", "network__seed": seed, "output__model": f"part{seed}.h5"}
        first = elmmpi.fit(work.config(files, task="regression", solver={}, **keys).path)
    work.run("merge", "part0.h5", "part1.h5", "--set", "output.model=model.h5").ok()
    assert elmmpi.load(work.model).record["tuning"]["held_out"] == first.record["tuning"]["held_out"]


@pytest.mark.parametrize("ranks", RANKS)
@pytest.mark.parametrize("group", [None, "who"])
def test_a_rare_class_is_on_both_sides(work, group, ranks):
    x, who = rows(2000, 0)[0], np.arange(2000) // 50
    y = (
        np.where(who < 30, 0, (who - 30) // 2 + 1)
        if group
        else np.where(np.arange(2000) < 1980, 0, np.arange(2000) % 10 + 1)
    )
    work.data("a.h5", x, y, who=who)
    work.config(solver={}, data__train__group=group).train(ranks=ranks)
    held = held_out(elmmpi.load(work.model), 2000)
    assert set(y[held]) == set(y[~held]) == set(y)


def test_new_patients_of_a_rare_illness_beat_the_base_rate():
    random = np.random.default_rng(2)

    def patients(count, visits):
        is_ill, who = random.permutation(np.arange(count) < count // 10), np.repeat(np.arange(count), visits)
        x = 0.7 * (random.standard_normal((count, 5))[who] + random.standard_normal((len(who), 5)))
        return x + 2.5 * np.outer(is_ill[who], np.eye(5)[0]), is_ill[who], who

    (x, y, who), (new, truth, _) = patients(40, 50), patients(800, 3)
    found = ELMClassifier(100).fit(x, y, groups=who).predict_proba(new)
    assert log_loss(truth, found) < log_loss(truth, np.full(len(truth), 0.1))


@pytest.mark.parametrize(("columns", "levels"), [(6, 4), (12, 2)])
def test_copies_of_rows_with_few_values_are_not_taken_for_chance(columns, levels):
    random = np.random.default_rng(0)
    x, y = random.integers(levels, size=(500, columns)), random.integers(2, size=500)
    model = ELMClassifier(600).fit(np.tile(x, (4, 1)), np.tile(y, 4)).model_
    assert model.record["tuning"]["size_curve"][-1]["error"] > 0.35


@pytest.mark.parametrize("key", ["data.hold_out=last", "data.train.group=who", "data.hold_out=spread"])
def test_intervals_cover_where_every_row_has_a_copy_that_went_through_float32(regression, key):
    x, y = rows(1000, 0)
    twice = (np.concatenate([part, part.astype(np.float32)]) for part in (x, y))
    regression.data("a.h5", *twice, who=np.arange(2000) // 10)
    regression.train("--set", key, "--set", "network.neurons=800")
    assert 0.85 < coverage(elmmpi.load(regression.model), *rows(5000, 9)) < 0.96


def test_after_fading_the_groups_of_the_newest_file_judge(regression):
    regression.data("a.h5", *rows(6000, 0), who=np.arange(6000) // 5)
    regression.config("?.h5", 100, "regression", solver={}, data__train__group="who").train()
    regression.data("b.h5", *rows(2400, 1, noise=2), who=np.arange(2400) // 200 + 5000)
    regression.run("update", "--fade", 0.5).ok()
    model = elmmpi.load(regression.model)
    assert held_out(model, 8400)[6000:].sum() == 600 and 0.86 < coverage(model, *rows(5000, 9, noise=2)) < 0.94


def test_a_handful_of_last_rows_that_have_not_taught_state_no_error(regression):
    regression.data("a.h5", *rows(300, 0))
    regression.config(task="regression", solver={}, network__init="pairs").train()
    regression.run("update", "--retune", "--set", "data.hold_out=last").refused("too few", "train afresh")


@pytest.mark.parametrize("overlap", [0, 1000])
def test_rows_that_a_deleted_file_also_had_do_not_judge(regression, overlap):
    x, y = rows(4000, 0)
    regression.data("a.h5", x[:2000], y[:2000])
    regression.config("?.h5", 1000, "regression", solver={}).train()
    regression.data("b.h5", x[2000 - overlap :], y[2000 - overlap :])
    (regression.folder / "a.h5").rename(regression.folder / "away")
    said = regression.run("update", "--fade", 0.9).ok().err
    assert ("no intervals" in said) == bool(overlap)
    if overlap:
        regression.run("update", "--retune").refused("a.h5, which is gone", "Put that file back")
        regression.data("check.h5", x[:300], y[:300])
        regression.run("update", "--retune", "--set", "data.validation=check.h5").refused("validation rows")
        (regression.folder / "away").rename(regression.folder / "a.h5")
        regression.run("update", "--retune").ok()
    assert 0.85 < coverage(elmmpi.load(regression.model), *rows(5000, 9)) < 0.95


def test_rows_that_recur_by_chance_in_a_deleted_file_still_judge(work):
    random = np.random.default_rng(0)
    for name in ("a.h5", "b.h5"):
        category = random.integers(30, size=2000)
        work.data(name, np.eye(30)[category], (category % 2) ^ (random.random(2000) < 0.1))
    work.config(neurons=100, solver={}).train()
    (work.folder / "a.h5").unlink()
    work.config("b.h5", neurons=100, solver={}).run("update", "--fade", 0.9).ok()
    assert elmmpi.load(work.model).calibration.status == "fresh"


@pytest.mark.parametrize("key", ["data.hold_out=last", "data.train.group=who"])
def test_intervals_cover_after_a_table_that_repeats_itself(regression, key):
    x, y = rows(1000, 0)
    regression.data("a.h5", np.tile(x, (12, 1)), np.tile(y, 12), who=np.arange(12_000) // 1000)
    regression.train("--set", key, "--set", "network.neurons=600")
    assert 0.85 < coverage(elmmpi.load(regression.model), *rows(5000, 9)) < 0.96


def test_a_batch_that_was_fitted_before_gives_no_intervals():
    elm = ELMRegressor(40, calibrate=True).partial_fit(*rows(1000, 0)).partial_fit(*rows(1000, 0))
    with pytest.raises(elmmpi.InputError, match="fitted before"):
        elm.predict_interval(rows(5, 1)[0])
    assert 0.85 < coverage(elm.partial_fit(*rows(3000, 1)), *rows(5000, 9)) < 0.95


def test_the_judging_groups_of_a_learnt_layer_hold_a_rare_class(work):
    who = np.arange(2000) // 50
    for first in (0, 10, 20):
        work.data("a.h5", rows(2000, 0)[0], y := (first <= who) & (who < first + 2), who=who)
        work.config(solver={}, network__init="auto", data__train__group="who").train()
        held = held_out(elmmpi.load(work.model), 2000)
        assert set(y[held]) == set(y[~held]) == {False, True}
