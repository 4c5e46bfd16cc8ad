"""How release-0.3.0/ was made. The tests never run it.

    cd /tmp && PYTHONPATH=CHECKOUT python make_release_0_3_0.py  # writes /tmp/release-0.3.0

Each folder has a finished run, and in results.h5 what its model gave for the rows of a.h5.
"""

import contextlib
import os
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import yaml

import elmmpi
from elmmpi.__main__ import main


def run(command):
    assert main(command.split()) == 0


def write(name, **datasets):
    with h5py.File(name, "w") as file:
        file.update(datasets)


def configure(task, data, network, **more):
    tree = {"task": task, "data": data, "network": network, **more, "output": {"model": "model.h5"}}
    Path("config.yaml").write_text(yaml.safe_dump(tree, sort_keys=False))


def table(random):
    """A converted table with gaps, dates and many categories, and rules."""
    shop, size = random.integers(12, size=200), np.where(random.random(200) < 0.1, np.nan, random.integers(9, size=200))
    day = pd.Timestamp("2025-01-01") + pd.to_timedelta(random.integers(99, size=200), "D")
    sold = np.where(shop + np.nan_to_num(size) + random.normal(size=200) > 9, "yes", "no")
    pd.DataFrame({"shop": [f"s{one}" for one in shop], "size": size, "day": day, "sold": sold}).to_csv(
        "a.csv", index=False
    )
    run("convert a.csv --y sold --out a.h5")
    configure("classification", {"train": "a.h5"}, [{"neurons": 6, "activation": "rule"}, {"neurons": 8}])


def forecast(random):
    """Two growing channels in different units that share linear neurons."""
    steps = np.arange(400)[:, None]
    x = np.exp(steps / 300) * (3 + np.sin(steps / 2) + random.normal(0, 0.1, (400, 2))) * [1, 100]
    write("a.h5", X=x.astype(np.float32))
    window = {"past": 5, "future": 2, "shared": True, "centre": True}
    configure("regression", {"train": {"file": "a.h5", "y": "X"}, "window": window}, {"neurons": 12})


def recordings(random):
    """Dilated filters, in the dual form."""
    x = random.integers(-99, 99, size=(20, 2, 24), dtype=np.int8)
    write("a.h5", X=x, y=x[:, 0].std(axis=1))
    configure("regression", {"train": "a.h5", "convolve": {"filters": 16}}, {"neurons": 30, "init": "normal"})


def gradients(random):
    x = random.normal(size=(60, 2))
    write("a.h5", X=x, y=np.sin(x).sum(axis=1), slopes=np.cos(x))
    configure("regression", {"train": {"file": "a.h5", "gradient": "slopes"}}, {"neurons": 12})


def sums(random):
    """One site with held-out rows, and one with a single class."""
    x = random.integers(-99, 99, size=(560, 2), dtype=np.int8)
    write("a.h5", X=x[:450], y=(x[:450, 0] > 0).astype(np.int8))
    write("b.h5", X=x[450:], y=np.full(110, 2, np.int8))
    configure("classification", {"train": "sums-?.h5", "scale": {"scale": 50}}, {"neurons": 9, "init": "normal"})
    for name in "ab":
        run(f"sums config.yaml --set data.train={name}.h5 --out sums-{name}.h5")


for make in (table, forecast, recordings, gradients, sums):
    os.makedirs(folder := f"/tmp/release-0.3.0/{make.__name__}")
    with contextlib.chdir(folder):
        make(np.random.default_rng(0))
        model = elmmpi.fit("config.yaml")
        with h5py.File("a.h5") as file:
            x = file["X"][...]
        more = {"bounds": model.predict_interval(x)} if model.task == "regression" else {}
        write(
            "results.h5", scores=model.scores(x)[-20:], **{name: np.array(one)[:, -20:] for name, one in more.items()}
        )
