"""A table with every kind of column."""

import h5py
import numpy as np
import pandas as pd


def shops(rows, seed=0, count=120):
    rng = np.random.default_rng(seed)
    shop, day = (
        (count * rng.random(rows) ** 2).astype(int),
        pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(9000, size=rows), "h"),
    )
    table = pd.DataFrame(
        {
            "id": [f"order-{seed}-{row}" for row in range(rows)],
            "size": np.where(rng.random(rows) < 0.2, np.nan, rng.standard_normal(rows).astype("f4").round(2)),
            "shop": [f"shop-{one}-x" for one in shop],
            "colour": rng.choice(np.array(["red", "blue", None]), rows),
            "day": day,
            "wait": pd.to_timedelta(rng.integers(600, size=rows), "s"),
        }
    ).astype({"size": float})
    effects = np.random.default_rng(0).standard_normal(count)[shop] + 2 * (day.weekday > 4) + table["size"].fillna(2)
    return table.assign(y=effects + table.colour.isna() + 0.1 * rng.standard_normal(rows))


def convert(work, table, name, *options):
    table.to_parquet(work.folder / f"{name}.parquet", index=False)
    (work.folder / f"{name}.h5").unlink(missing_ok=True)
    work.command("convert", f"{name}.parquet", "--y", "y", *options, "--out", f"{name}.h5").ok()
    with h5py.File(work.folder / f"{name}.h5") as file:
        work.rows[f"{name}.h5"] = file["X"][...], file["y"][...]
