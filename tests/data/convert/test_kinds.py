"""Gaps, dates, identifiers and Parquet's own ways: each column becomes one raw value a row."""

import datetime as dt
from collections import Counter

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from elmmpi.data import kinds
from tests.support import code

DAY = 86400
ROWS = np.arange(60)


def parquet(desk, table, name="t.parquet", **options):
    (desk.folder / name).parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.table(table), desk.folder / name, **options)


def test_gaps_stay_gaps_and_a_row_with_no_target_is_counted(desk):
    said = desk.write("a,b,y\n1,u,1\nNA,,2\ninf,v,3\n4,u,\n").convert("--y", "y").ok().out
    np.testing.assert_array_equal(desk.raw(), [[1, code("u")], [np.nan, np.nan], [np.nan, code("v")]])
    assert "3 cells" in said and "1 row with no target" in said and desk.read("y").tolist() == [1, 2, 3]


def test_a_plain_array_refuses_a_nan_unless_it_is_to_be_filled(desk):
    np.save(desk.folder / "x.npy", np.array([[1, 2], [np.nan, 3]]))
    desk.convert(source="x.npy").refused("row 1")
    assert "1 cell" in desk.convert("--missing", "fill", source="x.npy").ok().out


@pytest.mark.parametrize(
    ("cells", "kind", "seconds"),
    [
        (["1970-01-02", "", "1969-12-31"], "date", [DAY, np.nan, -DAY]),
        (["1970-01-02 01:00:00.5", "NaT", "1970-01-02T03:00+02:00"], "date", [DAY + 3600.5, np.nan, DAY + 3600]),
        (["19700102T000000", "NA", "1970-01-01T00:01Z"], "date", [DAY, np.nan, 60]),
        (["269 days", "-1 days +23:59:00", "1 day, 0:00:01"], "duration", [269 * DAY, -60, DAY + 1]),
        (["8:59", "10:01", ""], "duration", [32340, 36060, np.nan]),
        (["PT1H30M", "", "P2D"], "duration", [5400, np.nan, 2 * DAY]),
        (["01:30", "26:00:01", "1 days 00:00:00.25"], "duration", [5400, DAY + 7201, DAY + 0.25]),
    ],
)
@pytest.mark.parametrize("source", ["t.csv", "t.parquet"])
def test_iso_text_becomes_seconds(desk, cells, kind, seconds, source):
    table = pd.DataFrame({"when": cells, "y": [0.5, 1.5, 2.5]})
    table.to_csv(desk.folder / "t.csv", index=False), parquet(desk, table)
    desk.convert("--y", "y", source=source).ok()
    np.testing.assert_array_equal(desk.raw()[:, 0], seconds)
    assert desk.read("X_kinds").tolist() == [kind]


@given(st.datetimes(dt.datetime(1700, 1, 1), dt.datetime(2200, 1, 1)))
def test_a_date_has_the_same_seconds_as_text_and_typed(moment):
    typed = kinds.seconds_of(np.array([moment], "M8[us]"))[0]
    assert kinds.seconds_in(moment.isoformat(), "date") == pytest.approx(typed, rel=0, abs=2e-6)


def test_typed_times_become_seconds_whatever_their_unit_and_zone(desk):
    times = {
        "day": pa.array([1, None], pa.date32()),
        "stamp": pa.array([1500, None], pa.timestamp("ms", "Asia/Tokyo")),
        "far": pa.array([dt.datetime(9999, 1, 1), None]),
        "wait": pa.array([2_500_000_000, None], pa.duration("ns")),
        "clock": pa.array([dt.time(1, 0, 1), None]),
        "y": pa.array([3, 4], pa.duration("s")),
    }
    parquet(desk, times, use_deprecated_int96_timestamps=True)
    desk.convert("--y", "y", source="t.parquet").ok()
    np.testing.assert_array_equal(desk.raw(), [[DAY, 1.5, 253370764800, 2.5, 3601], [np.nan] * 5])
    assert desk.read("y").tolist() == [3, 4]


def test_one_message_names_all_columns_at_fault_and_later_tables_keep_a_format(desk):
    desk.write("a,b,c,d,y\n" + "".join(f"1/{k}/1970,{k}.1.1970,{k}.5 kg,{k}.5 m,1\n" for k in range(1, 20)))
    desk.convert("--y", "y").refused("a (1/1/1970), b (1.1.1970)", "--date COLUMN=", "(c) is '1.5 kg'", "(d) has")
    options = "--date", "a=%m/%d/%Y", "--date", "b=%d.%m.%Y", "--drop", "c", "--drop", "d"
    desk.convert("--y", "y", *options).ok()
    desk.write("a,b\n1/3/1970,1970-01-04\n", "u.csv").convert("--like", "t.h5", source="u.csv", out="u.h5").ok()
    assert desk.raw("u.h5").tolist() == [[2 * DAY, 3 * DAY]] and desk.raw()[1].tolist() == [DAY, DAY]
    desk.write("a,b\n31/1/1970,\n", "u.csv").convert("--like", "t.h5", source="u.csv", out="u.h5").refused("line 2")
    desk.convert("--like", "t.h5", "--date", "a=%d/%m/%Y", source="u.csv", out="u.h5").ok()
    desk.convert("--date", "a=day").refused("format")
    parquet(
        desk, {"a": [[1], [1, 2]], "b": [{"c": 1}] * 2, "d": ["1/2/2020"] * 2, "e": ["May 3, 2020"] * 2, "f": [1, 2]}
    )
    desk.convert(source="t.parquet").refused("lengths: a, b.", "d (1/2/2020), e (May 3, 2020)")


def test_identifiers_are_left_out_by_all_rows_and_not_by_the_first(desk, small_blocks):
    rows = np.arange(120)
    table = pd.DataFrame({"id": [f"p{row}" for row in rows], "shop": [f"s{row % 30}" for row in rows], "y": rows / 2})
    table = table.assign(note=["none" if row < 9 else f"remark {row}" for row in rows])
    table.to_csv(desk.folder / "t.csv", index=False)
    assert "Left out id, note:" in desk.convert("--y", "y").ok().out
    assert desk.raw()[:, 0].tolist() == list(map(code, table.shop)) and (desk.read("dropped/id") == table.id).all()
    assert "Left out note:" in desk.convert("--y", "y", "--text", "id").ok().out
    parquet(desk, table, row_group_size=7)
    assert "Left out id, note:" in desk.convert("--y", "y", source="t.parquet").ok().out


def test_categories_past_the_limit_are_left_out_or_refused(desk, monkeypatch):
    monkeypatch.setattr(kinds, "MOST_CATEGORIES", 10)
    desk.write("shop,a,y\n" + "".join(f"s{row % 11},1.5,2\n" for row in ROWS))
    assert "Left out shop" in desk.convert("--y", "y").ok().out
    desk.convert("--y", "y", "--text", "shop").refused("the limit")


def test_a_folder_is_one_table_with_the_columns_of_its_partitions(desk):
    for at, folder in enumerate(["year=2020/site=a%2Fb", "year=2021/site=__HIVE_DEFAULT_PARTITION__"]):
        parquet(desk, {"a": [at + 0.5], "y": [1]}, f"run=7/parts/{folder}/part-0.parquet")
    for name in ("_SUCCESS", ".part-0.crc"):
        desk.write("", f"run=7/parts/{name}")
    for source in ("run=7/parts", "run=7/parts/*/*/*.parquet"):
        desk.convert("--y", "y", source=source).ok()
        np.testing.assert_array_equal(desk.raw(), [[0.5, 2020, code("a/b")], [1.5, 2021, np.nan]])
    desk.convert("--like", "t.h5", source="run=7/parts/year=2020", out="u.h5").ok()
    assert desk.raw("u.h5").tolist() == [[0.5, 2020, code("a/b")]]
    desk.write("a,y\n", "run=7/parts/notes.csv").convert(source="run=7/parts").refused("notes.csv is not Parquet")


def test_vectors_are_spread_over_columns_also_as_spark_writes_them(desk):
    sparse, dense = {"type": 0, "size": 3, "indices": [2], "values": [7.0]}, {"type": 1, "values": [1.0, 2, 3]}
    spark = pa.array([sparse, dense, None, sparse | {"indices": [], "values": []}])
    parquet(desk, {"list": [None, [1, 2], [3, None], [5, 6]], "ml": spark, "y": [[0.5, 1]] * 4}, row_group_size=3)
    desk.convert("--y", "y", source="t.parquet").ok()
    expected = [[np.nan, np.nan, 0, 0, 7], [1, 2, 1, 2, 3], [3, np.nan, np.nan, np.nan, np.nan], [5, 6, 0, 0, 0]]
    np.testing.assert_array_equal(desk.raw(), expected)
    assert desk.read("X_names")[-1] == "ml[2]" and desk.read("y").shape == (4, 2)
    desk.convert("--drop", "ml", "--drop", "y", source="t.parquet").ok()
    assert desk.raw().shape == (4, 2)
    parquet(desk, {"list": [[1, 2]] * 1500 + [[1]]})
    desk.convert(source="t.parquet").refused("1 values in row 1500")


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_a_column_that_is_empty_in_the_first_file_has_the_kind_of_its_first_values(desk, suffix):
    for name, words, days in (("t1", [None, None], [np.nan, np.nan]), ("t2", ["u", "v"], ["1970-01-02", None])):
        table = pd.DataFrame({"word": words, "day": days, "y": [0.5, 1.5]})
        getattr(table, f"to_{suffix}")(desk.folder / f"{name}.{suffix}", index=False)
    desk.convert("--y", "y", source=f"t?.{suffix}").ok()
    np.testing.assert_array_equal(desk.raw()[1:], [[np.nan, np.nan], [code("u"), DAY], [code("v"), np.nan]])


def test_a_category_has_one_code_however_a_program_has_spelt_it(desk):
    zones = pd.DataFrame({"zone": pd.Categorical([7, 10, None]), "flag": pd.Categorical([True, False, True])})
    zones.to_parquet(desk.folder / "t.parquet")
    desk.convert(source="t.parquet").ok()
    desk.write("zone,flag\n7.0,TRUE\n10.0,false\n,1\n").convert("--like", "t.h5", out="u.h5").ok()
    for name in ("t.h5", "u.h5"):
        np.testing.assert_array_equal(
            desk.raw(name), [[code("7"), code("1")], [code("10"), code("0")], [np.nan, code("1")]]
        )


def test_labels_that_are_true_and_false_are_the_same_in_every_format(desk):
    desk.write("a,y\n1.5,TRUE\n2.5,FALSE\n").convert("--y", "y").ok()
    parquet(desk, {"a": [1.5, 2.5], "y": [False, True]})
    desk.convert("--like", "t.h5", source="t.parquet", out="u.h5").ok()
    assert desk.read("y", "u.h5").tolist() == ["FALSE", "TRUE"]


@given(st.lists(st.lists(st.text("a7.0 \n\té", max_size=4) | st.sampled_from(["True", "false"])), max_size=4))
def test_a_vocabulary_counts_each_plain_word_however_the_cells_arrive(batches):
    vocabulary, counts = kinds.Vocabulary(), Counter(kinds.plain_word(word) for words in batches for word in words)
    for words in batches:
        plain = map(kinds.plain_word, words)
        np.testing.assert_array_equal(codes := kinds.codes_of(words), [code(one) if one else np.nan for one in plain])
        vocabulary.add(words, codes, np.ones(len(words), int))
    del counts[""]
    assert [counts[kinds.plain_word(word)] for word in vocabulary.words] == sorted(counts.values(), reverse=True)
