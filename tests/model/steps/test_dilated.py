"""The convolution of recordings."""

import numpy as np
import onnxruntime
import pytest

from elmmpi import load
from elmmpi.model.steps.dilated import looks_like_signals


def recordings(rows, channels=3, length=48, seed=0, pace=(0.7, 1.4), noise=0.7):
    """The class is the frequency in the first channel."""
    rng = np.random.default_rng(seed)
    y, x = rng.integers(2, size=rows), rng.normal(0, noise, (rows, channels, length))
    x[:, 0] += np.sin(np.arange(length) * np.take(pace, y)[:, None] + rng.uniform(0, 6.3, (rows, 1)))
    return x, y


@pytest.mark.parametrize("ranks", [1, pytest.param(3, marks=pytest.mark.launches)])
def test_a_run_is_exact_and_its_graph_agrees(work, ranks):
    x, y = recordings(97)
    work.data("a.h5", x := x.swapaxes(1, 2), y)
    work.config(data__convolve={"filters": 37}).train(ranks=ranks)
    work.assert_exact()
    work.command("export", "model.h5", "--out", "model.onnx", "--precision", "double").ok()
    found = onnxruntime.InferenceSession(work.folder / "model.onnx").run(["scores"], {"X": x.reshape(97, -1)})[0]
    np.testing.assert_allclose(found, work.reference().scores(x), atol=1e-9)


@pytest.mark.parametrize("change", ["baselines", "units", "a dead channel"])
def test_baselines_and_units_do_no_harm(work, change):
    x, y = recordings(400, channels=6, length=40)
    if change == "baselines":
        x += 1000 * np.random.default_rng(1).normal(size=(400, 6, 1))
    else:
        x *= np.array([1e-3, 1, 1, 1e3, 1e3, 1e3 if change == "units" else 0])[:, None]
    work.data("a.h5", x[:200], y[:200])
    work.config(neurons=300, data__convolve=True, solver={}).train()
    assert (load(work.model).predict(x[200:]) == y[200:]).mean() > 0.9


def test_the_level_of_a_channel_is_still_seen(work):
    x, y = recordings(400, pace=(1, 1))
    x[:, 1] += y[:, None]
    work.data("a.h5", x[:200], y[:200])
    work.config(neurons=300, data__convolve=True, solver={}).train()
    assert (load(work.model).predict(x[200:]) == y[200:]).mean() > 0.9


@pytest.mark.parametrize("rows", [40, 150])
def test_flat_rows_that_run_smoothly_are_tried_as_recordings(work, rows):
    x, y = recordings(rows + 200, 1, 100, pace=(0.15, 0.2), noise=0.1)
    x[y == 1] = recordings(rows + 200, 1, 100, 1, (0.15, 0.2), 0.14)[0][y == 1]
    x[y == 0] = recordings(rows + 200, 1, 100, 2, (0.15, 0.2), 0.07)[0][y == 0]
    work.data("a.h5", x[:rows, 0], y[:rows])
    work.config(neurons=300, network__init=None, solver={}).train()
    assert (load(work.model).predict(x[rows:, 0]) == y[rows:]).mean() > 0.95


def test_tables_and_square_images_do_not_look_like_signals():
    noise = np.random.default_rng(0).normal(size=(200, 16, 16))
    assert looks_like_signals(noise.reshape(200, -1).cumsum(axis=1))
    assert not looks_like_signals(noise.reshape(200, -1))
    assert not looks_like_signals(noise.cumsum(axis=1).cumsum(axis=2).reshape(200, -1))
