"""Tables as they come: one encoding for the commands, DataFrames and ONNX, under an exact solve."""

import json
from collections import Counter

import h5py
import numpy as np
import onnxruntime
import pandas as pd
import pyarrow as pa
import pytest
from sklearn.linear_model import Ridge

import elmmpi
from elmmpi.data.categories import folds_of
from elmmpi.estimators import ELMClassifier, ELMRegressor
from elmmpi.training.state.folder import StateFolder
from tests.support import Workspace, code, targets
from tests.tables import convert, shops

RANKS = [1, pytest.param(3, marks=pytest.mark.launches)]


@pytest.fixture
def sales(tmp_path):
    convert(work := Workspace(tmp_path), shops(701), "a")
    return work.config(task="regression", neurons=41)


def assert_optimum(work, *names, state=None):
    """Each row is encoded by the table of its fold."""
    folder = StateFolder(work.folder / (state or "model.state"))
    folds = folder.snapshot(folder.manifest().finished.sums).job.run.encoding.steps.columns.folds
    reference, (x, y) = work.reference(), work.joined(*names)
    h = np.empty((len(x), len(reference.weights)))
    for fold, table in enumerate(folds):
        reference.steps[0][1]["table"] = table
        h[folds_of(x) == fold] = reference.hidden(x[folds_of(x) == fold])
    np.testing.assert_allclose(reference.weights[:, 0], Ridge(reference.ridge).fit(h, y).coef_, atol=1e-8)
    return folds


def test_the_encoding_is_what_pandas_finds(sales):
    assert "Filling" in sales.train().err
    table, step = shops(701), elmmpi.load(sales.model).steps.columns
    z, size = step.apply(sales.rows["a.h5"][0], None), table["size"]

    def has(values):
        return np.isclose(z, np.asarray(values, float)[:, None]).all(axis=0).any()

    assert has(size.fillna(size.quantile(0.5, "lower"))) and has(size.isna()) and has(table.wait.dt.seconds)
    assert (
        has(table.day.dt.weekday) and has(table.day.dt.hour) and has(table.colour.isna()) and has(table.colour == "red")
    )
    assert max(np.corrcoef(z.T, table.day.dt.dayofyear)[-1, :-1]) > 0.97
    counts = Counter(table.shop)
    assert set(step.categories()[1]) == {word for word in counts if counts[word] >= 3} != set(counts)
    rare = (word.encode() for word in counts if counts[word] < 3)
    assert not any(word in sales.model.read_bytes() for word in (*rare, b"order-"))


def parts_of_three(counts):
    """Folds in order, until each part has 3 rows."""
    parts = [[]]
    for fold in range(5):
        parts[-1].append(fold)
        parts += [[]] if counts[parts[-1]].sum() >= 3 else []
    return [*parts[:-2], parts[-2] + parts[-1]] if parts[1:] else parts


def test_a_mean_comes_from_the_other_folds_and_from_no_row_that_judges(sales):
    model = elmmpi.fit(sales.path)
    folds, (x, y), teaches = assert_optimum(sales), sales.rows["a.h5"], np.ones(701, bool)
    for start, stop in model.record["training"]["files"][0]["spared"]:
        teaches[start:stop] = False
    codes = model.steps.columns.codes[:30]
    for fold, table in enumerate([*folds, model.steps.columns.table]):
        rows = (x[:, 1] == codes[:, None]) & teaches
        for own in rows if fold < len(folds) else ():
            left_out = next(part for part in parts_of_three(np.bincount(folds_of(x)[own], minlength=5)) if fold in part)
            own &= ~np.isin(folds_of(x), left_out)
        sums, count, found = rows @ (y - y[teaches].mean()) / y[teaches].std(), rows.sum(axis=1), table[:30, 1]
        smoothing = np.median(sums[count > 0] / found[count > 0] - count[count > 0])
        np.testing.assert_allclose(found, sums / (count + smoothing), atol=2e-3)
    assert 0.7 < teaches.mean() < 0.8 and not model.steps.columns.folds.size


def test_categories_that_mean_nothing_claim_nothing():
    rng = np.random.default_rng(0)
    x, y = (
        pd.DataFrame(rng.integers(600, size=(4000, 3))).astype("category").add_prefix("c"),
        rng.integers(2, size=4000),
    )
    elm = ELMClassifier(100).fit(x[:3000], y[:3000])
    assert elm.model_.record["tuning"]["size_curve"][-1]["error"] > 0.42
    assert elm.predict_proba(x[3000:]).max(axis=1).mean() < 0.58


@pytest.mark.launches
@pytest.mark.parametrize("init", ["normal", None])
def test_ranks_and_files_that_were_converted_apart_change_nothing(sales, init):
    alone, table = elmmpi.fit(sales.config(task="regression", neurons=70, network__init=init).path), shops(701)
    convert(sales, table[500:], "b1"), convert(sales, table[:500], "b2")
    sales.train("--set", "data.train.file=b?.h5", ranks=3)
    np.testing.assert_allclose(elmmpi.load(sales.model).scores(table), alone.scores(table), atol=1e-8)


@pytest.mark.parametrize("keys", [{}, {"solver__form": "dual"}, {"solver__method": "iterative"}], ids=str)
@pytest.mark.parametrize("ranks", RANKS)
def test_it_grows_takes_new_categories_and_forgets(sales, keys, ranks):
    sales.config(task="regression", neurons=41, **keys).train(ranks=ranks)
    convert(sales, shops(90, 1, count=150), "b", "--like", "model.h5")
    sales.run("grow", "--to", 50, ranks=ranks).ok()
    assert "far outside" not in sales.run("update", "--set", "data.train.file=?.h5", ranks=ranks).ok().err
    assert_optimum(sales, "a.h5", "b.h5")
    sales.run("update", "--forget", "a.h5", "--set", "data.train.file=b.h5").ok()
    assert_optimum(sales, "b.h5")


@pytest.mark.parametrize("has_states", [True, False])
def test_seeds_merge(sales, has_states):
    for seed in (1, 2):
        sales.train("--set", f"network.seed={seed}", "--set", f"output={{model: m{seed}.h5, state: {has_states}}}")
    sales.run("merge", "m1.h5", "m2.h5").ok()
    assert_optimum(sales)


def test_a_column_with_no_value_at_first_is_learnt_later(work):
    (x, y), names = targets(300, inputs=2, outputs=2), ["p", "q"]
    table = pd.DataFrame(x, columns=names).assign(y=y[:, 1], colour="red")
    convert(work, table[:100].assign(q=np.nan), "a")
    convert(work, table[100:].assign(colour="blue"), "b")
    work.config(task="regression").train()
    assert "from here on: q" in work.run("update", "--set", "data.train.file=?.h5").ok().err
    work.assert_exact("a.h5", "b.h5")


def as_fed(table, session):
    def cells(column, kind):
        if "string" in kind:
            return column.fillna("").to_numpy(object)
        column = column - pd.Timestamp(0) if column.dtype.kind == "M" else column
        return (column.dt.total_seconds() if column.dtype.kind == "m" else column).to_numpy(
            "f8" if "double" in kind else "f4"
        )

    return {one.name: cells(table[one.name], one.type)[:, None] for one in session.get_inputs()}


@pytest.mark.parametrize("precision", ["single", "double"])
def test_every_way_to_predict_gives_the_same_scores(sales, precision):
    model, new = (
        elmmpi.fit(sales.config(task="regression", neurons=150, network__init=None, solver={}).path),
        shops(200, 1, 140),
    )
    new.loc[:5, ["day", "wait", "shop"]] = None
    convert(sales, new, "new", "--like", "a.h5")
    expected = sales.reference().scores(sales.rows["new.h5"][0])
    new.to_csv(sales.folder / "new.csv", index=False)
    for source in ("new.csv", "new.parquet", "new.h5"):
        said = sales.command("predict", "model.h5", source, "--out", "p.h5").ok().err
        with h5py.File(sales.folder / "p.h5") as file:
            np.testing.assert_allclose(file["scores"], expected, atol=1e-10)
        assert "pooled: shop" in said and "filled: colour" in said
    zoned = new.assign(day=new.day.dt.tz_localize("UTC").dt.tz_convert("Asia/Tokyo"), shop=new.shop.astype("category"))
    tables = new, zoned.iloc[:, ::-1], new.convert_dtypes(), pd.read_csv(sales.folder / "new.csv"), pa.table(new)
    for table in (*tables, new.drop(columns="y").to_numpy(), sales.rows["new.h5"][0]):
        np.testing.assert_allclose(model.scores(table), expected, atol=1e-10)
    sales.command("export", "model.h5", "--precision", precision, "--out", "model.onnx").ok()
    session = onnxruntime.InferenceSession(sales.folder / "model.onnx")
    assert [one.name for one in session.get_inputs()] == ["size", "shop", "colour", "day", "wait"]
    found = session.run(["scores"], as_fed(new, session))[0]
    np.testing.assert_allclose(found, expected, atol=1e-10 if precision == "double" else 1e-4)


@pytest.mark.filterwarnings("ignore:Left out")
@pytest.mark.parametrize("make", [lambda table: table, pa.table])
def test_an_estimator_fits_a_table_as_the_commands_do(sales, make):
    table, new = shops(701), shops(90, 1, 140)
    x, later = make(table.drop(columns="y")), make(new.drop(columns="y"))
    with pytest.warns(UserWarning, match="identifiers or free text: id"):
        elm = ELMRegressor(41, init="normal", ridge=0.1, calibrate=False).fit(x, table.y)
    np.testing.assert_allclose(elm.predict(later), elmmpi.fit(sales.path).predict(new), atol=1e-9)
    convert(sales, new, "b", "--like", "a.h5")
    sales.run("update", "--set", "data.train.file=?.h5").ok()
    elm.partial_fit(later, new.y).save(sales.folder / "saved.h5")
    found = (
        json.loads(sales.command("evaluate", name, "b.parquet", "--json").ok().out) for name in ("saved.h5", "model.h5")
    )
    assert next(found)["rmse"] == pytest.approx(next(found)["rmse"], rel=1e-9)


@pytest.mark.parametrize("options", [["--text", "zone"], ["--text", "zone", "--fill", 0]])
def test_what_pandas_makes_of_a_csv_scores_as_the_csv_does(work, options):
    rows = (
        f"{['007', '1.50', '3', ''][k % 4]},{['clay', 'NA', 'sand'][k % 3]},{k % 5 or '?'},{k / 2}\n" for k in range(90)
    )
    (work.folder / "t.csv").write_text("zone,soil,depth,y\n" + "".join(rows))
    work.command("convert", "t.csv", "--y", "y", *options, "--out", "t.h5").ok()
    model = elmmpi.fit(work.config("t.h5", task="regression").path)
    with h5py.File(work.folder / "t.h5") as file:
        np.testing.assert_allclose(
            model.scores(pd.read_csv(work.folder / "t.csv")), model.scores(file["X"]), atol=1e-12
        )


def test_a_given_fill_is_exported_with_the_one_input_of_a_table_of_numbers(work):
    x, y = targets(90, outputs=1)
    convert(
        work, pd.DataFrame(x := np.where(x > 1, np.nan, x).astype("f4")).add_prefix("x").assign(y=y), "a", "--fill", 3
    )
    model = elmmpi.fit(work.config(task="regression").path)
    work.command("export", "model.h5", "--out", "model.onnx").ok()
    found = onnxruntime.InferenceSession(work.folder / "model.onnx").run(["scores"], {"X": x})[0]
    np.testing.assert_allclose(found, model.scores(np.nan_to_num(x, nan=3)), atol=1e-4)


def test_plain_arrays_are_filled_only_on_request_and_targets_never(work):
    x, y = targets(90, outputs=1)
    work.data("a.h5", x := np.where(x > 1, np.nan, x), y)
    work.config(task="regression").run("train").refused("is NaN", "data.missing: fill")
    with pytest.raises(ValueError, match="NaN"):
        ELMRegressor(9).fit(x, y)
    model = elmmpi.fit(work.config(task="regression", data__missing="fill").path)
    work.assert_exact()
    elm = ELMRegressor(23, init="normal", ridge=0.1, missing="fill").fit(x, y)
    np.testing.assert_allclose(elm.predict(x), model.scores(x), atol=1e-9)
    work.run("grow", "--to", 30, "--set", "data.missing=skip").refused("data.missing was fill")
    work.data("a.h5", x, np.where(y == y.max(), np.nan, y))
    work.run("train").refused("y[", "is NaN")


def test_columns_of_another_kind_are_refused(sales):
    model = elmmpi.fit(sales.path)
    convert(sales, shops(50, 1).assign(colour=1.5), "b")
    sales.run("update", "--set", "data.train.file=?.h5").refused("colour has the kind 'number'", "--like")
    for name, values in (("size", pd.Timedelta(1, "s")), ("day", 1.5), ("day", "1/2/2024"), ("size", "big")):
        with pytest.raises(elmmpi.InputError, match=f"'{name}'"):
            model.scores(shops(3).assign(**{name: values}))
    assert code("red") in model.steps.columns.codes


@pytest.mark.parametrize("has_a_size", [False, True])
def test_a_category_is_learnt_where_its_rows_have_the_same_inputs(has_a_size):
    rng = np.random.default_rng(0)
    shop = rng.integers(100, size=4000)
    x, y = pd.DataFrame({"shop": shop}, dtype="category"), rng.normal(size=100)[shop] + rng.normal(0, 0.3, 4000)
    x = x.assign(size=rng.normal(size=100)[shop]) if has_a_size else x
    elm = ELMRegressor(40, init="normal").fit(x[:3000], y[:3000])
    assert np.std(elm.predict(x[3000:]) - y[3000:]) < 0.35


def test_an_arrow_table_keeps_its_gaps_and_loses_its_index():
    frame = pd.DataFrame({"a": pd.Categorical(["u", "v", None] * 30), "b": np.arange(90.0) % 7}, np.arange(90) ** 2)
    y = frame.a.isna() + frame.b
    one, other = (ELMRegressor(9, init="normal").fit(table, y) for table in (frame, pa.Table.from_pandas(frame)))
    assert other.model_.recipe.input_names == ["a", "b"]
    for elm in (one, other):
        np.testing.assert_allclose(elm.model_.predict(pa.Table.from_pandas(frame)), one.predict(frame), atol=1e-9)


def test_bins_are_categories_and_a_gap_of_any_type_is_a_gap(sales):
    x = pd.DataFrame({"bin": pd.cut(y := np.arange(90.0), 3)})
    np.testing.assert_allclose(ELMRegressor(9).fit(x, y).predict(x[::30]), [14.5, 44.5, 74.5], atol=3)
    model, row = elmmpi.fit(sales.path), shops(1)
    assert model.scores(row.assign(wait=pd.NaT)) == model.scores(row.assign(wait=np.nan))
