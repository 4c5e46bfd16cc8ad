"""The figures and notes below a table's rows."""

import numpy as np
import pandas as pd
import pytest

from tests.data.convert.drinks import EXPECTED, TEXT


@pytest.mark.parametrize(
    "footer",
    [
        [("Total", "count")],
        [("", "sum")],
        [("all", "mean")],
        [("Average", "whole mean")],
        [("Count", "count"), ("SD", "std"), ("Mean", "mean")],
        [("Total 2024", "sums and a ratio")],
        [("Median", "median")],
        [("Std. dev.", "std")],
        [("SEM", "sem")],
        [("Weighted average", "other mean")],
        [("Source: census", "nothing")],
        [("Variance", "var"), ("N", "count")],
        [("Everything", "sums and a ratio")],
        [("Min", "min"), ("Max", "max"), ("ThreadMap", "std")],
    ],
    ids=str,
)
def test_a_footer_that_looks_like_rows_is_told_by_its_numbers(desk, small_blocks, footer):
    table = pd.DataFrame(np.random.default_rng(0).normal(50, 9, (40, 3)).round(2), columns=list("abc"))
    figures = table.agg(["count", "sum", "mean", "min", "max", "std", "var", "median", "sem"]).round(2)
    figures.loc["whole mean"] = table.mean().round()
    figures.loc["other mean"], figures.loc["nothing"] = figures.loc["mean"] + 0.7, np.nan
    figures.loc["sums and a ratio"] = figures.loc["sum"] * [1, 0.001, 1]
    below = figures.loc[[figure for _, figure in footer]].set_axis([label for label, _ in footer])
    desk.write(pd.concat([table, below]).to_csv(index_label="id") + "\n,,,\n")
    desk.convert("--drop", "id", "--y", "c").refused("line 42 seems to hold sums", f"--footer {len(footer)} or")
    desk.convert("--drop", "id", "--y", "c", "--footer", len(footer)).ok()
    assert np.array_equal(desk.read("X"), table[["a", "b"]])
    desk.convert("--drop", "id", "--footer", 0, "--fill", 0).ok()
    assert len(desk.read("X")) == 40 + len(footer)


def test_ordinary_last_rows_are_not_taken_for_a_footer(desk):
    rng = np.random.default_rng(0)
    design = np.vstack([np.indices((2, 2, 2)).reshape(3, -1).T * 2 - 1, np.zeros((3, 3))])
    tables = [design, np.arange(30).reshape(10, 3), np.ones((9, 3)), 2 ** np.arange(12)[:, None]]
    tables.append(design[:9] * [50, 500, 30] + [150, 1500, 50])
    for shape in [(6, 2), (30, 3), (200, 40)]:
        tables += [rng.poisson(0.2, shape), rng.lognormal(0, 3, shape).round(), rng.normal(size=shape).round(1)]
    for table in tables:
        words = ["Good"] * (len(table) - 1) + ["Good" if np.ptp(table) <= 2 or len(table) in (9, 10, 12) else "Average"]
        desk.write(pd.DataFrame(table).add_prefix("x").assign(y=words).to_csv(index=False)).convert("--y", "y").ok()
        assert np.array_equal(desk.read("X"), table)


def test_a_footer_of_words_is_left_out_on_request(desk, small_blocks):
    desk.write(TEXT + "\nSource: the till\n" + "and so on, " * 20).convert("--y", -1).refused("line 27", "--footer")
    desk.convert("--y", -1, "--footer", 2).ok()
    np.testing.assert_array_equal(desk.read("X"), EXPECTED)


@pytest.mark.parametrize("name", ["SD", "N", "Median", "SE", "mean"])
def test_a_last_row_may_have_the_name_of_a_figure(desk, name):
    desk.write(f"state,a,b\nAL,1,20\nAK,4,35\nAZ,2,21\nCA,3,29\n{name},9,11\n").convert("--drop", 0).ok()
    assert desk.read("X")[-1].tolist() == [9, 11]
