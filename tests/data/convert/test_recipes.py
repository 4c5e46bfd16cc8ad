"""From a table to a model, and from later tables to the same columns."""

import csv
import json
import shutil

import h5py
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import elmmpi
from elmmpi.data.convert.converted_file import Split
from tests.support import ROOT, classes, code

X, Y = classes(80, inputs=3, labels=("=1+1", "01", "1"))
COLOURS = np.array(["red", "blue"] * 39 + ["red", "green"])
TABLE = pd.DataFrame({"id": [f"{row:03}" for row in range(80)], "a": X[:, 0], "colour": COLOURS, "y": Y, "b": X[:, 1]})
RAW = np.column_stack([X[:, 0], list(map(code, COLOURS)), X[:, 1]])


def save(desk, table, name="new.csv", **options):
    table.to_csv(desk.folder / name, index=False, **options)


def predicted(desk, *words):
    desk.command("predict", "model.h5", *words, "--out", "p.csv").ok()
    header, *rows = csv.reader((desk.folder / "p.csv").open())
    return dict(zip(header, zip(*rows, strict=True), strict=True))


def scores(columns):
    return np.array([[cell or "nan" for cell in columns[name]] for name in columns if "score" in name], float).T


@pytest.fixture
def trained(desk, small_blocks):
    save(desk, TABLE, "t.csv")
    desk.convert("--y", "y", "--drop", "id").ok()
    desk.config("t.h5").train()
    return desk


def test_a_column_keeps_its_name_and_the_model_is_the_optimum(trained):
    assert trained.reference().distance(RAW, Y) < 1e-9
    assert elmmpi.load(trained.model).input_names == ("a", "colour", "b")


def test_later_tables_get_the_same_columns(trained):
    expected, later = trained.reference().scores(RAW[:3]), TABLE[:3].iloc[:, ::-1].rename(columns={"a": "A "})
    save(trained, later, sep=";", decimal=",")
    trained.convert("--like", "t.h5", source="new.csv", out="u.h5").ok()
    assert np.array_equal(trained.raw("u.h5"), RAW[:3]) and (trained.read("y", "u.h5") == Y[:3]).all()
    save(trained, later.drop(columns="y")[:1], "one.csv")
    save(trained, TABLE[:3].drop(columns="y"), "bare.csv", header=False)
    for source, key in (("new.csv", "id"), ("u.h5", "id"), ("one.csv", "id"), ("bare.csv", "0")):
        columns = predicted(trained, source, "--keep", key)
        assert columns[key] == ("'000", "'001", "'002")[: len(columns[key])]
        np.testing.assert_allclose(scores(columns), expected[: len(columns[key])], atol=1e-12)
    np.testing.assert_allclose(elmmpi.load(trained.model).scores(TABLE[:3].iloc[:, ::-1]), expected, atol=1e-12)

    error = np.mean(trained.reference().classes[trained.reference().scores(RAW).argmax(axis=1)] != Y)
    assert json.loads(trained.command("evaluate", "model.h5", "t.csv", "--json").ok().out)["error"] == error
    assert set(predicted(trained, "t.csv")["prediction"]) == {"'=1+1", "'01", "1"}
    trained.command("evaluate", "model.h5", "one.csv").refused("no target")
    trained.command("evaluate", "model.h5", "t.csv", "--y", "a").refused("a is an input")


def test_a_first_row_with_gaps_keeps_its_place_and_a_users_csv_is_not_replaced(trained):
    trained.write("007,NA,red,\n008,0.5,blue,1\n", "new.csv")
    columns = predicted(trained, "new.csv", "--keep", 0, "--missing", "skip", "--verbatim")
    assert columns["0"] == ("007", "008") and np.isnan(scores(columns)[:, 0]).tolist() == [True, False]
    for header in ("prediction_date,x", "id,truth,prediction"):
        trained.write(f"{header}\r\n", "p.csv")
        trained.command("predict", "model.h5", "t.csv", "--out", "p.csv").refused("no predictions")


def test_a_table_without_a_header_is_refused_where_it_could_lack_either_the_id_or_the_target(desk):
    desk.write("id,a,b,y\n1,2,3,0\n2,5,4,1\n").convert("--y", "y", "--drop", "id").ok()
    desk.write("20,30,1\n50,60,0\n", "u.csv").convert("--like", "t.h5", source="u.csv", out="u.h5").refused("--y")
    desk.convert("--like", "t.h5", "--y", -1, source="u.csv", out="u.h5").ok()
    assert desk.read("X", "u.h5").tolist() == [[20, 30], [50, 60]]


def test_an_unseen_category_is_pooled_refused_skipped_or_taken_for_the_commonest(trained):
    save(trained, TABLE[:3].assign(colour=["red", "Blue", "red"]))
    said = trained.command("predict", "model.h5", "new.csv", "--out", "p.csv").ok().err
    assert "1 cell with a new or rare category, pooled: colour (1)" in said
    rare = trained.reference().scores(np.where(np.arange(9).reshape(3, 3) == 4, code("green"), RAW[:3]))
    np.testing.assert_allclose(scores(predicted(trained, "new.csv")), rare, atol=1e-12)
    words = "line 3, column 2 (colour) is 'Blue'", "Did you mean 'blue'?", "--unseen"
    trained.command("predict", "model.h5", "new.csv", "--unseen", "error", "--out", "p.csv").refused(*words)
    trained.convert("--like", "t.h5", "--unseen", "error", source="new.csv", out="u.h5").refused(*words)
    assert np.isnan(scores(predicted(trained, "new.csv", "--unseen", "skip"))[:, 0]).tolist() == [False, True, False]
    red = trained.reference().scores(RAW[:3] * [1, 0, 1] + [0, code("red"), 0])
    np.testing.assert_allclose(scores(predicted(trained, "new.csv", "--unseen", "commonest")), red, atol=1e-12)


def test_a_model_without_names_takes_a_table_by_position_but_does_not_guess(work):
    work.train()
    x, y = work.rows["a.h5"]
    np.savetxt(work.folder / "new.csv", np.column_stack([y, x]), delimiter=",")
    for words in ([], ["--keep", 0]):
        ran = work.command("predict", "model.h5", "new.csv", *words, "--out", "p.csv")
        ran.ok() if words else ran.refused("6 columns", "5 inputs")
    np.testing.assert_allclose(scores(predicted(work, "new.csv", "--drop", 0)), work.reference().scores(x), atol=1e-12)
    assert "on 211 rows" in work.command("evaluate", "model.h5", "new.csv", "--y", 0).ok().out


def test_several_files_and_a_split_keep_rows_together(desk, small_blocks):
    save(desk, TABLE[:30], "t1.csv")
    save(desk, TABLE[30:].iloc[:, ::-1], "t2.csv")
    found = []
    for seed in (1, 1, 2):
        desk.convert("--y", 3, "--drop", 0, "--test-fraction", 0.25, "--seed", seed, source="t?.csv").ok()
        train, test = (desk.read(f"{part}dropped/id").astype(int) for part in ("", "test/"))
        assert len(test) == 20 and sorted([*train, *test]) == list(range(80))
        assert np.array_equal(desk.raw(name="test/X"), RAW[test]) and (desk.read("y") == Y[train]).all()
        found.append(test.tolist())
    assert found[0] == found[1] != found[2]


@given(st.floats(0.01, 0.99), st.integers(0, 2**63), st.integers(0, 500))
def test_a_split_has_its_share_however_the_rows_arrive(fraction, seed, cut):
    split = Split(fraction, seed)
    flags = split.test_rows(0, 500)
    assert abs(flags.sum() - 500 * fraction) <= 1.01
    assert (np.concatenate([split.test_rows(0, cut), split.test_rows(cut, 500 - cut)]) == flags).all()


@pytest.mark.parametrize(
    ("text", "words", "phrase"),
    [
        ("a,y\n" + "".join(f"w{row},1\n" for row in range(1001)), ["--y", "y"], "no input besides a"),
        ("a,y\n" + "".join(f"1,w{row}\n" for row in range(20_001)), ["--y", "y"], "more than 20,000 different labels"),
        ("1 300000:1\n", [], "the limit is 200,000"),
        ("a,y\n1,2\n", ["--y", "z"], "no column 'z'"),
        ("a,y\n1,2\n", ["--y", "y", "--out", "t.csv"], "also an input"),
        ("a,y\n1,2\n", ["--y", "y", "--out", "a.h5"], "no converted data"),
    ],
    ids=["categories", "classes", "columns", "name", "input", "data"],
)
def test_limits_and_slips_are_refused_and_cost_nothing(desk, text, words, phrase):
    desk.write(text).data("a.h5", X)
    before = desk.contents()
    desk.convert(*words).refused(phrase)
    assert desk.contents() == before


@pytest.mark.parametrize("remark", ["", "# goes cell by cell\n"])
def test_a_kept_column_that_is_an_input_too_comes_as_it_is_written(desk, remark):
    codes = [f"00{row % 9}.50" for row in range(80)]
    save(desk, TABLE.assign(a=codes), "t.csv")
    desk.convert("--y", "y", "--drop", "id").ok()
    desk.config("t.h5").train()
    desk.write((desk.folder / "t.csv").read_text() + remark, "new.csv")
    columns = predicted(desk, "new.csv", "--keep", "a", "--verbatim")
    assert list(columns["a"]) == codes
    expected = desk.reference().scores(np.column_stack([np.array(codes, float), RAW[:, 1:]]))
    np.testing.assert_allclose(np.array(columns["score_01"], float), expected[:, 0], atol=1e-12)


def test_a_kept_input_of_parquet_keeps_every_digit(desk):
    ids = 2**60 + 1 + 2**20 * np.arange(80)
    TABLE.assign(id=ids).to_parquet(desk.folder / "t.parquet")
    desk.convert("--y", "y", source="t.parquet").ok()
    desk.config("t.h5").train()
    assert predicted(desk, "t.parquet", "--keep", "id", "--verbatim")["id"] == tuple(map(str, ids))


def test_a_label_past_the_limit_is_refused_with_its_line(desk):
    save(desk, TABLE.assign(y=["long" * 300 if row == 50 else "short" for row in range(80)]), "t.csv")
    desk.convert("--y", "y", "--drop", "id").refused("line 52", "1,200 characters")


@pytest.fixture
def older(desk):
    """With a table that release 0.2.0 converted, and its model."""
    for name in ("table.csv", "table.h5", "table-model.h5"):
        shutil.copy(ROOT / "tests/samples/release-0.2.0/images" / name, desk.folder / name.replace("table-", ""))
    return desk


def test_a_one_hot_table_of_an_earlier_release_trains_and_takes_later_tables(older):
    older.write("id;size;colour\n1;2.5;red\n2;0.5;green\n").convert("--like", "table.h5").ok()
    assert older.raw().tolist() == [[1, 2.5, 0, 0, 1], [2, 0.5, 0, 1, 0]]
    later = pd.read_csv(older.folder / "t.csv", sep=";")
    for _ in ("its own model", "a new one"):
        expected = older.reference().scores(older.raw())[:, 0]
        np.testing.assert_allclose(np.array(predicted(older, "t.csv")["prediction"], float), expected, atol=1e-12)
        np.testing.assert_allclose(elmmpi.load(older.model).predict(later), expected, atol=1e-12)
        older.config("table.h5", task="regression").train()
    older.write("id;size;colour\n1;2.5;pink\n").convert("--like", "table.h5").refused("'pink'", "--unseen")
    older.convert("--like", "table.h5", "--unseen", "commonest").ok()
    assert older.raw().tolist() == [[1, 2.5, 1, 0, 0]]
    older.write("id;size;colour\n1;;red\n").convert("--like", "table.h5").refused("(size) is empty")
    with pytest.raises(ValueError, match="is 'pink'"):
        elmmpi.load(older.model).predict(later.assign(colour="pink"))


def test_a_category_that_an_older_recipe_has_in_quotes_is_still_known(older):
    with h5py.File(older.folder / "table.h5", "r+") as file:
        file["X_recipe"] = np.bytes_(file.pop("X_recipe")[()].replace(b'"red"', rb'"\"red\""'))
    older.write("id;size;colour\n1;2.5;red\n").convert("--like", "table.h5").ok()
    assert older.raw().tolist() == [[1, 2.5, 0, 0, 1]]
