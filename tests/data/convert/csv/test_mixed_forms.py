"""Random tables, saved in random combinations of the forms that test_text.py takes one by one."""

import numpy as np
import pandas as pd
import pytest

WORDS = (["red", "green", "blé"], ["New York", "Oslo"], ["a", "b", "c"])
TITLES = (
    [],
    ["Measurements"],
    ["Results of the second run at the mill", ""],
    ["# by me, in May", "#"],
    ["Rate: 50", ""],
)


def random_table(rng):
    rows, kinds = (
        rng.choice([12, 40, 150]),
        rng.permutation([rng.integers(3), *rng.integers(4, size=rng.integers(1, 6))]),
    )
    makers = (
        lambda: rng.normal(0, 10 ** rng.uniform(0, 3), rows).round(rng.choice([1, 2, 5])),
        lambda: rng.integers(-3, 10 ** rng.integers(1, 6), rows),
        lambda: rng.lognormal(-9, 2, rows).astype("f2").astype(float),
        lambda: rng.choice(WORDS[rng.integers(3)], rows),
    )
    return pd.DataFrame({f"col{chr(97 + at)}": makers[kind]() for at, kind in enumerate(kinds)})


def saved(table, rng):
    separator, has_header = rng.choice(list(",;\t| ")), rng.random() < 0.7
    text = table.to_csv(
        sep=separator,
        decimal=rng.choice([".", ","]),
        header=has_header,
        index=bool(has_header and separator != " " and rng.random() < 0.2),
        quoting=int(rng.random() < 0.2),
    )
    if '"' not in text:
        text = text.replace(separator, rng.choice(["{}", "{} ", " {} "]).format(separator))
    lines = [*TITLES[rng.integers(len(TITLES))], *text.splitlines()]
    if separator != " " and rng.random() < 0.2:
        lines = [line + separator for line in lines]
    lines.insert(rng.integers(len(lines)), "")
    ending = str(rng.choice(["\n", "\r\n", "\r"]))
    return (ending.join(lines) + ending * int(rng.integers(3))).encode(
        rng.choice(["utf-8", "utf-8-sig", "cp1252", "utf-16"])
    )


@pytest.mark.parametrize("first_seed", [0, 40])
def test_a_table_comes_back_however_it_was_saved(desk, first_seed):
    for seed in range(first_seed, first_seed + 40):
        table = random_table(rng := np.random.default_rng(seed))
        desk.write(saved(table, rng)).convert().ok()
        expected = np.hstack([pd.get_dummies(table[[name]]).to_numpy(float) for name in table])
        np.testing.assert_array_equal(desk.read("X"), expected, err_msg=f"seed {seed}")
