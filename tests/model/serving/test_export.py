import json
import tracemalloc
from typing import get_args

import h5py
import numpy as np
import onnx
import onnxruntime
import pandas as pd
import pytest

import elmmpi
from elmmpi.model import checked
from elmmpi.model.activations import ActivationName
from elmmpi.model.serving import export, graph
from tests.support import classes, images, targets

PRECISIONS = [("single", 1e-4), ("double", 1e-9)]


def served(work, x, *words):
    """What onnxruntime gives, by name, and its session."""
    work.command("export", work.model, "--out", "m.onnx", *words).ok()
    session = onnxruntime.InferenceSession(work.folder / "m.onnx")
    (given,) = session.get_inputs()
    x = x.reshape(len(x), given.shape[1]).astype({"tensor(float)": "f4", "tensor(double)": "f8"}[given.type])
    return dict(zip((one.name for one in session.get_outputs()), session.run(None, {"X": x}), strict=True)), session


@pytest.mark.parametrize(("precision", "tolerance"), PRECISIONS)
@pytest.mark.parametrize(
    ("shape", "data"),
    [
        ((5,), {}),
        ((5,), {"scale": "quantile"}),
        ((40, 3), {"convolve": {"filters": 13, "size": 4, "stride": 7}}),
        ((10, 13, 3), {"convolve": {"filters": 12, "size": 4, "pool": 5, "stride": 3}}),
        ((2, 7, 6), {"convolve": {"filters": 3}, "scale": "quantile"}),
        ((5, 6, 7), {"convolve": {"filters": 2}}),
    ],
    ids=["plain", "quantiles", "signal", "channels last", "both steps", "volume"],
)
def test_every_activation_and_input_step(work, shape, data, precision, tolerance):
    random = np.random.default_rng(0)
    x = random.lognormal(size=(150, *shape))
    x[..., 0], x[..., 1] = 3, x[..., 1] > 1  # constant, and tied
    work.data("a.h5", x[:120], random.normal(size=(120, 2)))
    network = [{"neurons": 4, "activation": name} for name in get_args(ActivationName)]
    work.config(task="regression", network=network, solver__ridge=1, data={"train": "a.h5", **data}).train()
    found = served(work, x, "--precision", precision)[0]
    np.testing.assert_allclose(found["scores"], work.reference().scores(x), atol=tolerance)
    assert list(found) == ["scores", "prediction"] and (found["prediction"] == found["scores"]).all()
    assert {node.domain for node in onnx.load(work.folder / "m.onnx").graph.node} == {""}


@pytest.mark.parametrize(("precision", "tolerance"), PRECISIONS)
@pytest.mark.parametrize("labels", [(1, 2, 2**60), ("=é", "007", "a b"), (-1.0, 3.0), (False, True), None], ids=str)
def test_labels_are_as_they_were_written(work, labels, precision, tolerance):
    x, y = classes(211, labels=labels) if labels else (work.rows["a.h5"][0], work.rows["a.h5"][0][:, :3] > 0)
    work.data("a.h5", x, y)
    work.config(task="classification" if labels else "multilabel", solver__calibrate=True).train()
    found, model = served(work, x, "--precision", precision)[0], elmmpi.load(work.model)
    assert found["prediction"].tolist() == model.predict(x).tolist()
    assert type(found["prediction"].ravel().tolist()[0]) is type(labels[0] if labels else 0)
    np.testing.assert_allclose(found["probabilities"], model.predict_proba(x), atol=10 * tolerance)


@pytest.mark.parametrize("scale", ["standard", "quantile"])
@pytest.mark.parametrize(("offset", "kind"), [(0, "tensor(float)"), (1e9, "tensor(double)")])
def test_scaling_stays_in_float64_where_it_must_and_names_are_carried(work, offset, kind, scale):
    x, y = targets(211, outputs=1)
    x[:, 0] += offset
    pd.DataFrame(x, columns=["tïme", *"abcd"]).assign(y=y).to_hdf(work.folder / "a.h5", key="rows", mode="w")
    work.config(task="regression", data__train__table="rows", data__scale=scale).train()
    found, session = served(work, x)
    assert (session.get_inputs()[0].type, found["scores"].dtype, found["prediction"].shape) == (kind, "f4", (211,))
    np.testing.assert_allclose(found["scores"], work.reference().scores(x), atol=1e-4)
    assert json.loads(session.get_modelmeta().custom_metadata_map["input_names"]) == ["tïme", *"abcd"]


@pytest.mark.parametrize("has_moments", [True, False])
def test_unscaled_columns_far_from_zero_keep_their_digits(work, has_moments):
    x, y = targets(211)
    work.data("a.h5", x := 48.1 + 0.01 * x, y)
    work.config(task="regression", data__scale="none", network__activation="gaussian").train()
    if not has_moments:
        with h5py.File(work.model, "r+") as file:
            del file["input/moments"]
    np.testing.assert_allclose(served(work, x)[0]["scores"], work.reference().scores(x), atol=1e-4)


def test_terms_that_cancel_are_summed_in_float64(work):
    """Each neuron's output is about 48 ± 0.01, which only a check on rows in the inputs' range can see."""
    x, y = targets(211)
    work.data("a.h5", x := 48.1 + 0.01 * x, y)
    work.config(task="regression", data__scale="none", network__activation="relu").train()
    assert "summed in float64" in work.command("export", work.model, "--out", "m.onnx").ok().out
    scores = served(work, x)[0]["scores"]
    assert scores.dtype == "f4" and (abs(scores - work.reference().scores(x)) < 1e-4 * y.std(axis=0)).all()


def test_a_loss_of_digits_that_remains_gets_a_warning(work):
    x, y = targets(211)
    work.data("a.h5", x, y / y.std(axis=0) + 5000)
    work.config(task="regression").train()
    assert "loses more digits" in work.command("export", work.model, "--out", "m.onnx").ok().err


def test_a_large_model_keeps_its_arrays_beside_the_graph(work, monkeypatch):
    work.config(neurons=150).train()
    monkeypatch.setattr(export, "_MOST_BYTES_INSIDE", 1000)
    monkeypatch.setattr(graph, "_LEAST_BYTES_OUTSIDE", 100)
    monkeypatch.setattr(checked, "_PIECE_VALUES", 200)
    x = work.rows["a.h5"][0]
    for precision, tolerance in PRECISIONS:
        found = served(work, x, "--precision", precision)[0]
        np.testing.assert_allclose(found["scores"], work.reference().scores(x), atol=tolerance)
    assert (work.folder / "m.onnx").stat().st_size < 8 * 150 * 5 < (work.folder / "m.onnx.data").stat().st_size


def test_a_file_that_fails_its_check_is_not_put_in_place(work):
    x, y = targets(211)
    work.data("a.h5", x, y + 1e8)
    work.config(task="regression").train()
    served(work, x, "--precision", "double")
    before = work.contents()
    work.command("export", work.model, "--out", "m.onnx").refused("nothing was written", "--precision double")
    for out, phrase in (("a.h5", "something else"), ("model.h5", "also an input")):
        work.command("export", work.model, "--out", out).refused(phrase)
    work.command("export", "a.h5", "--out", "m.onnx").refused("not an elmmpi model")
    assert work.contents() == before and not list(work.folder.glob(".*partial"))


@pytest.mark.parametrize("precision", ["single", "double"])
@pytest.mark.parametrize(
    ("task", "labels", "none"),
    [
        ("classification", ("a", "b"), ""),
        ("classification", (1, 2), -(2**63)),
        ("classification", (False, True), None),
        ("multilabel", (0, 1), -128),
        ("regression", (0.0, 1.0), np.nan),
    ],
)
def test_a_row_that_predict_refuses_gets_no_answer(work, task, labels, none, precision):
    x, y = classes(211, labels=labels)
    work.data("a.h5", x, y)
    work.config(task=task, data__scale="quantile").train()
    rows = x[:4].copy()
    rows[[0, 1, 2], [4, 0, 2]] = np.nan, np.inf, -np.inf
    if none is None:
        with pytest.raises(Exception, match="out of data bounds"):
            served(work, rows, "--precision", precision)
        return
    found = served(work, rows, "--precision", precision)[0]
    assert np.isnan(found["scores"][:3]).all() and np.isnan(found.get("probabilities", found["scores"])[:3]).all()
    np.testing.assert_equal(found["prediction"][:3].ravel().tolist(), [none] * 3)
    np.testing.assert_allclose(found["scores"][3:], work.reference().scores(rows[3:]), atol=1e-4)


def test_a_convolution_has_no_product_that_older_runtimes_would_fuse_and_takes_no_rows(work):
    work.data("a.h5", *images(40))
    work.config(data__convolve=True).train()
    assert served(work, np.zeros((0, 42)), "--precision", "double")[0]["scores"].shape == (0, 2)
    nodes = onnx.load(work.folder / "m.onnx").graph.node
    turned = {node.output[0] for node in nodes if node.op_type == "Transpose"}
    assert not [node for node in nodes if node.op_type == "MatMul" and turned & set(node.input)]


def test_distances_are_checked_a_few_rows_at_a_time(work):
    work.data("a.h5", *classes(50, inputs=400))
    work.config(neurons=300, network__activation="gaussian_l1").train()
    tracemalloc.start()
    work.command("export", work.model, "--out", "m.onnx").ok()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 4 * 200 * 400 * 300 * 2 / 3
