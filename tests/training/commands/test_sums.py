"""Sums that stand in for their rows."""

import json

import h5py
import numpy as np
import pytest

import elmmpi
from elmmpi import InputError, load
from elmmpi.model import blocks
from elmmpi.solvers.gram import RowAdder
from elmmpi.training.commands import sums as command
from tests.series import waves
from tests.support import classes, flip_a_bit, targets
from tests.tables import convert, shops

RANKS = [1, pytest.param(3, marks=pytest.mark.launches)]


def summed(work, *names, like="like.h5", more=(), **where):
    """s-NAME for each file of rows."""
    for name in names:
        words = ["--set", f"data.train.file={name}", "--out", f"s-{name}", *(["--like", like] if like else []), *more]
        ran = work.run("sums", *words, **where).ok()
    return ran


def pooled(work, files, *words, command="train", **where):
    return work.run(command, "--set", f"data.train.file={json.dumps(files)}", *words, **where)


@pytest.fixture
def sites(work):
    """Three with other classes, of which one has a single class and one is too small to hold out any rows."""
    x, y = classes(2400, labels=("ant", "bee", "cat", "dog"))
    for name, own in (("a.h5", y < "cat"), ("b.h5", y == "cat"), ("c.h5", (y == "dog") & (np.arange(2400) < 700))):
        work.data(name, x[own], y[own])
    work.config(neurons=37).train("--set", "output.model=like.h5")
    summed(work, "a.h5", "b.h5", "c.h5")
    return work


@pytest.mark.parametrize("ranks", RANKS)
def test_sums_alone_or_beside_rows_give_the_optimum_of_all_rows_in_any_order(sites, ranks):
    summed(sites, "b.h5", ranks=ranks, more=["--set", "layout.tile_size=8"])
    for files in (["s-a.h5", "s-b.h5", "s-c.h5"], ["s-c.h5", "b.h5", "s-a.h5"]):
        pooled(sites, files, "--set", "layout.tile_size=11", "--set", "network=", ranks=ranks).ok()
        sites.assert_exact("a.h5", "b.h5", "c.h5")
        figures = json.loads(pooled(sites, files, "--set", "network=", "--ranks", 2, "--json", command="plan").ok().out)
        assert (figures["neurons"], figures["outputs"], figures["rows"]) == (
            37,
            4,
            len(sites.joined("a.h5", "b.h5", "c.h5")[0]),
        )
    assert not list(sites.folder.glob("s-*.state")) and "with 0 held out" in sites.command("info", "s-c.h5").out


def test_the_file_is_as_the_manual_says(work, monkeypatch):
    monkeypatch.setattr(blocks, "SIDE", 7)
    weight = np.random.default_rng(0).uniform(0.5, 2, 1500)
    work.data("a.h5", *(rows := targets(1500)), w=weight)
    work.config(task="regression", data__train__weight="w").train("--set", "output.model=like.h5")
    summed(work, "a.h5")
    with h5py.File(work.folder / "s-a.h5") as file:
        sums = {name: file[f"sums/{name}"][...] for name in ("gram", "shift", "target_shift", "held_out/diagonal")}
        cross = file["sums/fitted/cross"][...] + file["sums/held_out/cross"][...]
        held = json.loads(file["sums/counts"][()])["held_out"]
    h, y = work.reference("like.h5").hidden(rows[0]) - sums["shift"], rows[1] - sums["target_shift"]
    gram = np.triu(sums["gram"]) + np.tril(sums["gram"], -1).T + np.diag(sums["held_out/diagonal"])
    np.testing.assert_allclose(gram, np.triu(h.T * weight @ h), atol=1e-9)
    np.testing.assert_allclose(cross, h.T * weight @ np.column_stack([np.ones(1500), y]), atol=1e-8)
    assert 100 <= held <= 200
    pooled(work, ["s-a.h5"], "--set", "layout.tile_size=5").ok()
    work.assert_exact(weight=weight)


def test_it_holds_no_row_no_group_and_no_path(work):
    x, y = targets(600)
    work.data("the clinic.h5", x, y, patient=np.array([f"Patient{row % 40}" for row in range(600)]))
    work.config(
        "the clinic.h5",
        network=[{"neurons": 9, "activation": "linear"}],
        task="regression",
        data__scale="none",
        data__train__group="patient",
    )
    work.run("sums", "--out", "s.h5").ok()
    raw = (work.folder / "s.h5").read_bytes()
    assert not any(word in raw for word in (b"Patient", b"clinic", str(work.folder).encode()))
    values = np.frombuffer(b"".join(raw[at : len(raw) - 8 + at][: (len(raw) - 8) // 8 * 8] for at in range(8)))
    pooled(work, ["s.h5"]).ok()
    assert not np.isin(np.hstack([x, y, load(work.model).transform(x)]), values).any()


def test_sites_far_apart_and_a_layer_that_needs_no_model(work):
    for at, name in enumerate(["a.h5", "b.h5"]):
        x, y = targets(300, seed=at)
        work.data(name, x + at, y + 1e6 * at)
    work.config(task="regression", data__scale="none")
    summed(work, "a.h5", "b.h5", like=None)
    pooled(work, ["s-a.h5", "s-b.h5"]).ok()
    work.assert_exact("a.h5", "b.h5")


@pytest.mark.parametrize("ranks", RANKS)
def test_update_adds_fades_and_forgets_a_site(sites, ranks):
    assert "only one class" in pooled(sites, ["s-b.h5"]).ok().err
    assert set(load(sites.model).predict(sites.rows["a.h5"][0])) == {"cat"}
    pooled(sites, ["s-a.h5", "c.h5"], "--fade", 0.5, command="update", ranks=ranks).ok()
    counts = [len(sites.rows[name][0]) for name in ("a.h5", "b.h5", "c.h5")]
    sites.assert_exact("a.h5", "b.h5", "c.h5", weight=np.repeat([1, 0.5, 1], counts))
    pooled(sites, ["c.h5"], "--forget", "s-b.h5", "--shrink-to", 30, command="update", ranks=ranks).ok()
    sites.assert_exact("a.h5", "c.h5")
    pooled(sites, ["c.h5"], "--forget", "s-a.h5", command="update").ok()
    pooled(sites, ["c.h5"], "--to", 41, command="grow").ok()
    assert load(sites.model).classes.tolist() == ["dog"]


def test_a_run_of_rows_takes_sums_that_were_made_like_it(sites):
    pooled(sites, ["s-b.h5"], "--set", "output.model=like.h5", command="update").ok()
    sites.assert_exact("a.h5", "b.h5", model="like.h5")
    pooled(sites, ["s-a.h5"], "--set", "output.model=like.h5", command="update").refused("s-a.h5 holds the same rows")


def test_a_continual_run_may_begin_with_one_class_and_then_chooses_its_ridge(sites):
    sites.config("b.h5", 60, network__init=None, solver={}).train()
    pooled(sites, ["a.h5", "b.h5"], command="update").ok()
    sites.assert_exact("a.h5", "b.h5")
    assert load(sites.model).record["tuning"]["ridge_curve"]


@pytest.mark.parametrize("ranks", RANKS)
@pytest.mark.parametrize("task", ["regression", "classification"])
def test_a_ridge_is_judged_by_the_squared_error_of_the_held_out_rows(work, ranks, task, monkeypatch):
    held, real = [], command._held_out
    monkeypatch.setattr(command, "_held_out", lambda *words: held.append(real(*words)) or held[-1])
    for at, name in enumerate(["a.h5", "b.h5", "c.h5"]):
        work.data(name, *(targets(500, seed=at) if task == "regression" else classes(500, seed=at, labels=(at, 5))))
    work.config(task=task, neurons=29).train("--set", "output.model=like.h5")
    summed(work, "a.h5", "b.h5")
    pooled(work, ["c.h5", "s-a.h5", "s-b.h5"], "--set", "solver.ridge=[0.1, 30]", ranks=ranks).ok()
    work.assert_exact("a.h5", "b.h5", "c.h5")

    tuning, is_held = load(work.model).record["tuning"], np.zeros(1500, bool)
    for origin, own in zip((0, 500, 1000), ([one for one in tuning["held_out"] if one[0] < 500], *held), strict=True):
        for start, stop in own:
            is_held[origin + start : origin + min(stop, 500)] = True
    (x, y), reference = work.joined("c.h5", "a.h5", "b.h5"), work.reference()
    for point in tuning["ridge_curve"]:
        reference.ridge = point["ridge"]
        weights = reference.direct(x[~is_held], y[~is_held])
        errors = reference.hidden(x[is_held]) @ weights[:-1] + weights[-1] - reference.targets(y[is_held])
        assert point["rmse"] == pytest.approx(np.sqrt(np.mean(errors**2)), rel=1e-7)
    assert tuning["rows"] == is_held.sum() and len(tuning["ridge_curve"]) == 2


def test_sites_that_hold_out_nothing_still_get_a_good_ridge_and_intervals_need_validation(work):
    names, (x, y) = [f"{at}.h5" for at in range(3)], targets(2000, seed=9)
    for at, name in enumerate(names):
        own = targets(110, seed=at)
        work.data(name, own[0], own[1] + np.random.default_rng(at).normal(0, [1, 10], (110, 2)))
    work.data("v.h5", x, y)
    work.config(names, 200, "regression", solver={}).train("--set", "output.model=like.h5")
    summed(work, *names)
    pooled(work, ["s-?.h5"]).ok()
    errors = [np.mean((load(path).predict(x) - y) ** 2 / [1, 100]) for path in (work.model, work.folder / "like.h5")]
    assert errors[0] < 1.15 * errors[1]
    with pytest.raises(InputError, match=r"Give data\.validation"):
        load(work.model).predict_interval(x)
    pooled(work, ["s-?.h5"], "--set", "data.validation=v.h5", "--retune", command="update").ok()
    lower, upper = load(work.model).predict_interval(x)
    assert 0.88 < ((lower <= y) & (y <= upper)).mean() < 0.92


@pytest.mark.parametrize("kind", ["table", "series", "gradients"])
def test_the_pooled_model_is_that_of_one_run_on_all_rows(work, kind):
    names, keys = ["a.h5", "b.h5", "c.h5"], {"network__init": None}
    for at, name in enumerate(names):
        if kind == "table":
            convert(work, shops(450, at), name[0], *(["--like", "a.h5"] if at else []))
        elif kind == "series":
            work.data(name, x := waves(700, seed=at) * [1, 50], x)
            keys |= {"data__window": {"past": 8, "future": 3, "shared": True}}
        else:
            x = np.random.default_rng(at).normal(size=(150, 2))
            work.data(name, x, np.sin(x).sum(axis=1), slopes=np.cos(x))
            keys |= {"data__train__gradient": "slopes"}
    work.config(names, 90, "regression", output__state=False, **keys).train("--set", "output.model=like.h5")
    summed(work, *names)
    x = work.rows["b.h5"][0]
    for files in (["s-a.h5", "s-b.h5", "s-c.h5"], ["a.h5", "s-c.h5", "s-b.h5"]):
        pooled(work, files, "--set", "output.state=true", "--set", "data.window=").ok()
        wanted = load(work.folder / "like.h5").predict(x)
        np.testing.assert_allclose(load(work.model).predict(x), wanted, rtol=1e-9, atol=1e-9)
    pooled(
        work, files, "--set", "output.state=true", "--set", "data.window=", "--to", 20, "--out", "p.h5", command="prune"
    ).ok()
    work.command("export", "p.h5", "--out", "p.onnx", "--precision", "double").ok()
    work.command("report", "model.h5", "--out", "report.html").ok()
    pooled(work, files, "--set", "solver.ridge=auto", "--set", "output.model=auto.h5").ok()


def test_sums_of_sums_and_the_function(sites):
    config = {"task": "classification", "data": {"train": [str(sites.folder / name) for name in ("s-a.h5", "b.h5")]}}
    elmmpi.sums(config, sites.folder / "region.h5")
    pooled(sites, ["region.h5", "s-c.h5"]).ok()
    sites.assert_exact("a.h5", "b.h5", "c.h5")
    for part in ("s-a.h5", "b.h5"):
        pooled(sites, ["region.h5", part]).refused("some of the same rows", "region.h5")


def test_series_keep_their_group_through_configs_that_do_not_name_it(work):
    for at, name in enumerate(["a.h5", "b.h5"]):
        work.data(name, x := waves(600, seed=at) + (unit := np.arange(600) // 100)[:, None], x, unit=unit)
    window = {"past": 8, "future": 3, "centre": True, "shared": False}
    full = {"data__window": window, "data__train__group": "unit", "data__train__y": "X"}
    work.config(["a.h5", "b.h5"], task="regression", **full).train("--set", "output.model=like.h5")
    assert "of 540 rows" in summed(work.config(task="regression"), "a.h5").out
    pooled(work, ["s-a.h5"]).ok()
    assert "for 6 rows" in work.command("predict", "model.h5", "b.h5", "--last", "--out", "p.csv").ok().out
    work.config(["s-a.h5", "b.h5"], task="regression", **full).run("update").ok()
    np.testing.assert_allclose(load(work.model).weights, load(work.folder / "like.h5").weights, atol=1e-9)


def test_no_part_has_a_lone_row_of_a_class_and_a_site_hears_of_other_units(work):
    x, y = classes(2000)
    y[::250] = 9
    work.data("b.h5", x * [1, 1, 1000, 1, 1], y)
    work.train("--set", "output.model=like.h5")
    assert "check their units: column 2." in summed(work, "b.h5").err
    with h5py.File(work.folder / "s-b.h5") as file:
        fitted, held = (file[f"sums/{part}/totals"][0, 1:] for part in ("fitted", "held_out"))
    assert (fitted[3], held[3]) == (8, 0) and (held[:3] > 5).all()


def test_a_shrunk_run_takes_a_new_site(sites):
    pooled(sites, ["s-a.h5"]).ok()
    pooled(sites, ["s-a.h5"], "--shrink-to", 20, command="update").ok()
    pooled(sites, ["s-b.h5"], command="update").ok()
    sites.assert_exact("a.h5", "b.h5")


def test_classes_keep_the_weights_of_the_model_that_lends_the_layer(work):
    work.data("b.h5", *classes(200, seed=1))
    work.config(solver__class_weight={1: 3}).train("--set", "output.model=like.h5")
    summed(work.config(), "a.h5", "b.h5")
    pooled(work, ["s-a.h5", "s-b.h5"]).ok()
    work.assert_exact("a.h5", "b.h5", weight=np.where(work.joined("a.h5", "b.h5")[1] == 1, 3, 1))
    pooled(work, ["s-a.h5"], "--set", "solver.class_weight={1: 5}").refused("differs from that of", "s-a.h5")
    work.data("c.h5", *classes(200, labels=(1, 7)))
    words = ["--set", "data.train=c.h5", "--set", "solver.class_weight=balanced", "--like", "like.h5", "--out", "s.h5"]
    work.run("sums", *words).refused("would weigh the class 7")


def other(work, x=None, y=None, **keys):
    """The sums of c.h5 in s-o.h5, after some change."""
    rows = work.rows["c.h5"]
    work.data("o.h5", rows[0] if x is None else x(rows[0]), rows[1] if y is None else y(rows[1]))
    work.config(["o.h5"] if x or y else "a.h5", **{"neurons": 37} | keys).train("--set", "output.model=other.h5")
    summed(work, "o.h5", like="other.h5")
    work.config(neurons=37)


def twice(work):
    work.run("sums", "--set", "data.train.file=a.h5", "--like", "like.h5", "--out", "s-o.h5").ok()


def damaged(where):
    def make(work):
        (work.folder / "s-o.h5").write_bytes((work.folder / "s-c.h5").read_bytes())
        if not where:
            (work.folder / "s-o.h5").write_bytes((work.folder / "s-c.h5").read_bytes()[:9000])
            return
        with h5py.File(work.folder / "s-o.h5") as file:
            place = file[where].id.get_offset() + 11
        flip_a_bit(work.folder / "s-o.h5", (place + 0.5) / (work.folder / "s-o.h5").stat().st_size)

    return make


def later(work):
    twice(work)
    with h5py.File(work.folder / "s-o.h5", "r+") as file:
        file.attrs["format_version"] = 2


BAD = {
    "another seed": (lambda work: other(work, network__seed=1), "another layer"),
    "another scale": (lambda work: other(work, data__scale="minmax"), "another layer"),
    "another activation": (lambda work: other(work, network__activation="relu"), "another layer"),
    "fewer neurons": (lambda work: other(work, neurons=36), "another layer"),
    "more neurons": (lambda work: other(work, neurons=38), "another layer"),
    "other columns": (lambda work: other(work, x=lambda x: x[:, :4]), "4 inputs"),
    "other labels": (lambda work: other(work, y=lambda y: np.arange(len(y)) % 2), "numeric labels"),
    "another task": (lambda work: other(work, y=lambda y: np.arange(len(y)), task="regression"), "the task regression"),
    "class weights": (lambda work: other(work, solver__class_weight={"ant": 1, "bee": 1, "dog": 2}), "the weight 2"),
    "the same rows": (twice, "holds the same rows"),
    "a later format": (later, "sums format 2"),
    "cut short": (damaged(None), "s-o.h5"),
    **{
        name: (damaged(name), "damaged")
        for name in ("sums/gram", "sums/held_out/cross", "sums/counts", "hidden/0/weights")
    },
}


@pytest.mark.parametrize("case", BAD)
def test_a_bad_file_is_named_and_changes_nothing(sites, case):
    make, phrase = BAD[case]
    make(sites)
    pooled(sites, ["s-a.h5"]).ok()
    before = sites.contents()
    for name in ("update", "train"):
        pooled(sites, ["s-a.h5", "s-o.h5"], command=name).refused("s-o.h5", phrase)
    assert sites.contents() == before


@pytest.mark.parametrize(
    ("command", "words"),
    [
        ("grow", ["--to", 50]),
        ("train", ["--set", "solver.method=iterative"]),
        ("update", ["--set", "solver.form=dual"]),
        ("merge", ["model.h5", "seed.h5", "--set", "output.model=merged.h5"]),
    ],
)
def test_what_needs_the_rows_says_so(sites, command, words):
    sites.config(neurons=37).train()
    sites.train("--set", "output.model=seed.h5", "--set", "network.seed=1")
    if command != "merge":
        pooled(sites, ["s-a.h5"]).ok()
    pooled(sites, ["s-a.h5"], *words, command=command).refused("needs the training rows", "s-a.h5")
    sites.command("predict", "like.h5", "s-a.h5", "--out", "p.csv").refused("holds sums and no rows")


@pytest.mark.parametrize(
    ("words", "phrase"),
    [
        (["--out", "s.h5"], "its scaling"),
        (["--out", "s.h5", "--set", "data.scale=none", "--set", "network.init=auto"], "its neurons"),
        (["--out", "s.h5", "--like", "like.h5", "--set", "data.train.file=few.h5"], "99 rows are too few"),
        (["--out", "s.h5", "--like", "like.h5", "--set", "data.train.file=wide.h5"], "wide.h5"),
        (["--out", "s.h5", "--like", "a.h5"], "not an elmmpi model"),
        (["--out", "s.h5", "--like", "like.h5", "--set", "solver.precision=mixed"], "cannot go with"),
        (["--out", "like.h5", "--like", "like.h5"], "like.h5"),
        (["--out", "few.h5", "--like", "like.h5"], "holds something else"),
    ],
)
def test_sums_refuses(work, words, phrase):
    work.data("few.h5", *classes(99))
    work.data("wide.h5", *classes(200, 6))
    work.train("--set", "output.model=like.h5")
    before = work.contents()
    work.run("sums", *words).refused(phrase)
    assert work.contents() == before


@pytest.mark.parametrize("chunks", [2, 19])
def test_a_stopped_command_leaves_no_file_and_goes_on(work, stop_after, chunks):
    work.data("a.h5", *classes(1000))
    work.config(layout__chunk_rows=50).train("--set", "output.model=like.h5")
    calls = stop_after(RowAdder, "add", chunks, "sums", "--like", "like.h5", "--out", "s.h5")
    assert not (work.folder / "s.h5").exists()
    assert "Resuming" in work.run("sums", "--like", "like.h5", "--out", "s.h5").ok().err and len(calls) <= 22 - chunks
    pooled(work, ["s.h5"], "--set", "solver.ridge=auto").ok()
    work.assert_exact()
