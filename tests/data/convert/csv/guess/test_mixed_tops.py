"""Random tables below titles, headers and units: each is read right, or gets a question with a right answer."""

import re

import numpy as np
import pandas as pd
import pytest

NAMES = ("size", "colour", "age", "x", "weight", "label", "T", "speed")
UNITS = ("mm", "kg", "°C", "m/s", "[1]", "%", "", "furlongs")
PROSE = ("Sales", "report", "north", "draft", "May", "final", "copy", "mill")


def random_table(rng):
    rows = rng.choice([15, 60, 200])
    makers = (
        lambda: rng.normal(0, 10 ** rng.uniform(0, 3), rows).round(2),
        lambda: rng.integers(0, 10 ** rng.integers(1, 5), rows),
        lambda: np.arange(rows) * rng.choice([1, 5, 0.5]),
        lambda: rng.choice(["red", "green", "blue"], rows),
        lambda: rng.choice(list("MFI"), rows),
        lambda: ["".join(rng.choice(list("aeiklmnost"), 6)).title() for _ in range(rows)],
    )
    kinds = rng.integers(len(makers), size=rng.integers(2, 7))
    return pd.DataFrame({name: makers[kind]() for name, kind in zip(rng.permutation(NAMES), kinds, strict=False)})


def saved(table, rng):
    """The text, and whether it has a header."""
    separator, has_header, width = rng.choice(list(",;\t ")), rng.random() < 0.7, table.shape[1]
    words = list(rng.permutation(PROSE)[:width])
    titles = [[], ["Measurements"], ["# a note", ""], [f"Rate:{separator}50"]]
    if separator != " ":
        titles += [["Measurements" + separator * (width - 1)]]
    if has_header:  # without one, these would be as good a header as any
        titles += [[join.join(words), *gap] for join in (separator, f"{separator} ") for gap in ([], [""])]
        titles += [["# " + separator.join(words)], [f"Operator{separator}Bob", f"Gain{separator}high", ""]]
    lines = [*titles[rng.integers(len(titles))]]
    if has_header:
        lines.append(separator.join(table))
        units = ["" if table[name].dtype.kind not in "if" else rng.choice(UNITS) for name in table]
        lines += [separator.join(units)] if rng.random() < 0.3 and (separator != " " or all(units)) else []
    return "".join(f"{line}\n" for line in lines) + table.to_csv(sep=separator, header=False, index=False), has_header


def outcomes(desk, table, has_header, options=(), ran=None):
    """Whether it is read right, for each way of answering its questions."""
    ran = ran or desk.convert(*options)
    if ran.status:
        assert options or " could be " in ran.err, ran.err
        answers = re.findall(r"--(?:no-)?header|--(?:units|skip-lines) \d+", ran.err)
        new = [answer.split() for answer in answers if answer not in " ".join(options)]
        return [is_right for answer in new for is_right in outcomes(desk, table, has_header, (*options, *answer))]
    names = [name for name in table if table[name].dtype.kind in "if" or table[name].nunique() <= 20]
    parts = [pd.get_dummies(table[[name]]) for name in names]
    if not np.array_equal(desk.read("X"), np.hstack(parts).astype(float)) or has_header == ("no header" in ran.out):
        return [False]
    return [not has_header or desk.read("X_names").tolist() == names]


@pytest.mark.parametrize("first_seed", [0, 50])
def test_a_table_comes_back_whatever_stands_above_it(desk, first_seed):
    questions = 0
    for seed in range(first_seed, first_seed + 50):
        text, has_header = saved(table := random_table(rng := np.random.default_rng(seed)), rng)
        unanswered = desk.write(text).convert()
        found = outcomes(desk, table, has_header, ran=unanswered)
        assert any(found), f"seed {seed}"
        questions += unanswered.status != 0
    assert questions <= 10
