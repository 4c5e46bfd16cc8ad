"""How release-0.2.0/ was made, by commit 3039acb. The tests never run it.

    cd /tmp && PYTHONPATH=CHECKOUT python make_release_0_2_0.py  # writes /tmp/release-0.2.0

Each folder has a finished run. The first three also have its growth to 30 neurons, stopped halfway.
"""

import contextlib
import os
from pathlib import Path
from unittest.mock import patch

import h5py
import numpy as np
import yaml

import elmmpi
from elmmpi.__main__ import main
from elmmpi.runs.checkpoints import Checkpointer
from elmmpi.settings.errors import Stopped
from elmmpi.solver import sums


def run(command, status=0):
    assert main(command.split()) == status


def write(name, **datasets):
    with h5py.File(name, "a") as file:
        file.update(datasets)


def configure(task, data, network, **more):
    output = {"model": "model.h5", "checkpoint_seconds": 0}
    Path("config.yaml").write_text(
        yaml.safe_dump({"task": task, "data": data, "network": network, **more, "output": output}, sort_keys=False)
    )


def stop_the_growth(x, is_time):
    def stopping(checkpointer, manifest, commit=Checkpointer.commit):
        commit(checkpointer, manifest)
        if (last := checkpointer.last_sums()) and is_time(checkpointer, last.job):
            raise Stopped

    write("a.h5", scores=elmmpi.fit("config.yaml").scores(x))
    with patch.object(Checkpointer, "commit", stopping):
        run("grow config.yaml --to 30", 75)


def three_classes(random, rows):
    x = random.integers(-99, 99, size=(rows, 2), dtype=np.int8)
    write("a.h5", X=x, y=(x[:, 0] > 0).astype(np.int8) + (x[:, 1] > 30))
    return x


def images(random):
    """A convolution, quantiles, a learnt layer and an enum, stopped in the stream. Beside them, a converted table."""
    rows = (f"{row};{random.lognormal():.2f};{['red', 'blue', 'green'][row % 3]};{row**2}\n" for row in range(12))
    Path("table.csv").write_text("id;size;colour;price\n" + "".join(rows))
    run("convert table.csv --y price --out table.h5")
    data, output = {"train": {"file": "table.h5"}, "scale": "quantile"}, {"model": "table-model.h5", "state": False}
    elmmpi.fit({"task": "regression", "data": data, "network": {"neurons": 5}, "output": output})

    x, y = random.integers(100, size=(150, 6, 5, 2), dtype=np.uint8), random.integers(3, size=150)
    x[:, :2, :2, 0] += (75 * y[:, None, None]).astype(np.uint8)
    write("a.h5", X=x, y=y.astype(h5py.enum_dtype({"dark": 0, "dim": 1, "bright": 2}, "i1")))
    data = {"train": {"file": "a.h5"}, "convolve": {"filters": 8, "pool": 3, "stride": 2}, "scale": "quantile"}
    configure("classification", data, {"neurons": 12, "init": "auto"}, layout={"chunk_rows": 16})
    stop_the_growth(x, lambda _, job: job.passes and job.passes[0].known)
    assert elmmpi.load("model.h5").record["training"]["designs"][0]["taught_up_to"]


def iterative(random):
    """Stopped in the middle of a pass."""

    def is_in_a_pass(_, job):
        descent = job.iteration.descent
        return descent and descent.last_step and descent.sweep and descent.sweep.left

    solver, layout = {"method": "iterative", "ridge": 1, "tolerance": 1e-12}, {"chunk_rows": 100, "sample_rows": 250}
    configure("classification", {"train": {"file": "a.h5"}}, {"neurons": 12}, solver=solver, layout=layout)
    stop_the_growth(three_classes(random, 600), is_in_a_pass)


def solve(random):
    """Stopped in the middle of the solve, with HᵀY beside the matrix, as many targets would have it."""
    data = {"train": {"file": "a.h5"}}
    configure("classification", data, {"neurons": 12}, solver={"ridge": 1}, layout={"tile_size": 4})
    with patch.object(sums, "_MOST_VALUES_IN_A_RECORD", 0):
        stop_the_growth(three_classes(random, 60), lambda saver, _: saver.factoring and saver.factoring.done > 12)


def judged(random):
    """Groups, novelty, a ridge for each target and a faded file, and a pruned model."""
    x = random.integers(-99, 99, size=(120, 2), dtype=np.int8)
    y = np.column_stack([x[:, 0] / 9, x[:, 1] + random.normal(0, 200, len(x))])
    for name, rows in (("a.h5", slice(60)), ("b.h5", slice(60, None))):
        write(name, X=x[rows], y=y[rows], who=np.arange(60, dtype=np.int8) % 12)
    network = [{"neurons": 3, "activation": "gaussian_l1"}, {"neurons": 9}]
    data = {"train": {"file": ["a.h5", "b.h5"], "group": "who"}}
    configure("regression", data, network, solver={"ridge_per_target": True})
    run("train config.yaml --set data.train.file=a.h5")
    run("update config.yaml --fade 0.5 --retune")
    run("prune config.yaml --to 5 --out pruned.h5")
    model, pruned = elmmpi.load("model.h5"), elmmpi.load("pruned.h5").scores(x)
    write("b.h5", novelty=model.novelty(x), intervals=model.predict_interval(x), ridges=model.ridges, pruned=pruned)


def learnt(random):
    """Neurons through rows, a constant column, and the targets of test rows in the record."""
    x = random.standard_normal((150, 4)).astype(np.float32) * [1, 1, 1, 0]
    y = np.sin(2 * x[:, 0]) + x[:, 0] * x[:, 1]
    write("a.h5", X=x[:100], y=y[:100])
    write("test.h5", X=x[100:], y=y[100:])
    configure("regression", {"train": {"file": "a.h5"}, "test": {"file": "test.h5"}}, {"neurons": 12, "init": "auto"})
    model = elmmpi.fit("config.yaml")
    assert model.record["training"]["designs"][0]["taught_up_to"]
    write("test.h5", scores=model.scores(x[100:]))


for make in (images, iterative, solve, judged, learnt):
    os.makedirs(folder := f"/tmp/release-0.2.0/{make.__name__}")
    with contextlib.chdir(folder):
        make(np.random.default_rng(0))
