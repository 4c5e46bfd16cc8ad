"""Each fault: exit 2, one message that names the cause, no streaming, and nothing on disk changed."""

import os
import shutil

import numpy as np
import pytest

from tests.support import classes

X, Y = classes(50, seed=1)


def with_value(values, index, value):
    changed = np.array(values, float)
    changed[index] = value
    return changed


def data(x=X, y=Y, keys=None, **more):
    return lambda work: (
        work.data("b.h5", x, y, **more),
        work.config(["a.h5", "b.h5"] if keys is None else "b.h5", **keys or {}),
    )


def config(**keys):
    return lambda work: work.config(**keys)


def second_name(make):
    return lambda work: (make(work.folder / "a.h5", work.folder / "b.h5"), work.config(["a.h5", "b.h5"]))


WEIGHTED = {"data__train__weight": "w"}
FAULTS = {
    "misspelt key": (config(solver__rigde=1), ["solver.rigde", "'ridge'"]),
    "missing file": (config(files="aa.h5"), ["aa.h5 does not exist", "holds a.h5"]),
    "empty glob": (config(files="z*.h5"), ["No file matches"]),
    "not HDF5": (config(files="config.yaml"), ["not an HDF5 file"]),
    "missing dataset": (config(data__train__x="x"), ["no dataset 'x'", "X (211, 5)", "y (211,)"]),
    "lengths": (data(y=Y[1:]), ["50 rows", "49"]),
    "no rows": (data(X[:0], Y[:0], {}), ["no rows"]),
    "widths": (data(X[:, :4]), ["b.h5", "4 columns", "5"]),
    "NaN": (data(with_value(X, (42, 3), np.nan)), ["b.h5: X[42, 3] is NaN", "data.missing: skip"]),
    "infinite label": (data(y=with_value(Y, 7, np.inf)), ["b.h5: y[7] is infinite"]),
    "NaN weight": (data(keys=WEIGHTED, w=with_value(Y, 9, np.nan)), ["w[9] is NaN"]),
    "negative weight": (data(keys=WEIGHTED, w=with_value(Y, 9, -1)), ["w[9] is -1"]),
    "zero weights": (data(keys=WEIGHTED, w=0 * Y), ["weight 0"]),
    "all skipped": (data(X * np.nan, keys={"data__missing": "skip"}), ["missing values"]),
    "NaN in the test rows": (
        lambda work: (work.data("b.h5", X * np.nan, Y), work.config(data__test="b.h5")),
        ["X[0, 0]"],
    ),
    "narrow test rows": (lambda work: (work.data("b.h5", X[:, :2], Y), work.config(data__test="b.h5")), ["2 columns"]),
    "continuous classes": (data(y=X[:, 0]), ["task: regression"]),
    "text and numbers": (data(y=Y.astype(str)), ["text labels", "numeric labels"]),
    "text targets": (data(y=Y.astype(str), keys={"task": "regression"}), ["holds text"]),
    "complex": (data(X * 1j), ["real numbers"]),
    "listed twice": (config(files=["a.h5", "a*.h5"]), ["listed twice"]),
    "linked twice": (second_name(os.symlink), ["listed twice"]),
    "copied": (second_name(shutil.copy), ["same rows"]),
    "output is input": (config(output__model="a.h5"), ["also an input"]),
    "output among the shards": (config(files="a*.h5", output__model="a-model.h5"), ["would match"]),
    "output is other data": (lambda work: (work.data("b.h5", X), work.config(output__model="b.h5")), ["no model"]),
    "no output folder": (config(output__model="nowhere/model.h5"), ["no folder"]),
    "output is a folder": (config(output__model="model.state", output__state=False), ["not a file"]),
    "state is a file": (config(output__state="a.h5"), ["not a folder"]),
    "scale of other width": (config(data__scale={"offset": [1, 2]}), ["2 values", "5 columns"]),
    "reordered copy": (lambda work: data(*(part[::-1] for part in work.rows["a.h5"]))(work), ["same rows"]),
    "unknown class weight": (config(solver__class_weight={3: 2}), ["names '3'", "1, 2, 4"]),
    "zero class weights": (config(solver__class_weight={1: 0, 2: 0}), ["at least two classes"]),
    "negative class weight": (config(solver__class_weight={1: -1}), ["class_weight.1"]),
    "class weights for targets": (config(task="regression", solver__class_weight="balanced"), ["is for task"]),
    "multilabel of other values": (config(task="multilabel"), ["takes 0 and 1"]),
    "no image shape": (config(network__init="patches"), ["needs network.image_shape"]),
    "wrong image shape": (config(network__init="patches", network__image_shape=[2, 3]), ["6 values", "has 5"]),
    "too large": (config(neurons=1_000_000, solver__form="primal"), ["Not enough memory", "ranks with", "neurons on"]),
}


def check(work, fault, ranks):
    work.train()
    make, phrases = FAULTS[fault]
    make(work)
    before = work.contents()
    assert "Stream" not in work.run("train", ranks=ranks).refused(*phrases).err
    assert work.contents() == before


@pytest.mark.parametrize("fault", FAULTS)
def test_on_one_rank(work, fault):
    check(work, fault, 1)


@pytest.mark.launches
@pytest.mark.parametrize("fault", ["misspelt key", "lengths", "NaN", "no output folder"])
def test_under_mpirun(work, fault):
    check(work, fault, 3)


def test_sums_that_overflow_give_no_model(work):
    work.data("a.h5", X * 1e200, Y)
    work.config(data__scale="none", network__activation="relu").run("train").refused("overflowed")
    assert not work.model.exists()
