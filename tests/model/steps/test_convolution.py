from itertools import product

import numpy as np
import pytest
from scipy import ndimage

import elmmpi
from elmmpi.linalg.backends.cpu import PLAIN, Backend
from elmmpi.model.steps.convolution import Convolution
from elmmpi.model.steps.geometry import Convolve, Geometry
from tests.support import images, launch, python

COUNTING = """
import sys
from elmmpi.__main__ import main
from elmmpi.model.steps.convolution import Convolution

apply = Convolution.apply

def counting(step, x, backend):
    with open(sys.argv[1], "a") as file:
        file.write(f"{len(x)}\\n")
    return apply(step, x, backend)

Convolution.apply = counting
sys.exit(main(["train", "config.yaml", "--restart"]))
"""


def convolved(x, shape, axes, filters, bias, pool, stride):
    """The root mean square of each filter's positive responses, in windows that stand in the middle of the image."""
    images = x.reshape(len(x), *shape).transpose(0, *np.add(axes, 1)).astype(float)
    windows = []
    for side, length, step in zip(images.shape[2:], pool, stride, strict=True):
        count = (side - length) // step + 1
        margin = (side - length - (count - 1) * step) // 2
        windows.append([slice(margin + at * step, margin + at * step + length) for at in range(count)])
    columns = []
    for channels, offset in zip(filters, bias, strict=True):
        response = offset + sum(
            ndimage.correlate(images[:, at], kernel[None], mode="nearest") for at, kernel in enumerate(channels)
        )
        for window in product(*windows):
            columns.append(np.sqrt((response[:, *window].clip(0) ** 2).reshape(len(x), -1).mean(axis=1)))
    return np.column_stack(columns)


@pytest.mark.parametrize("backend", [PLAIN, Backend()], ids=["numpy", "blas"])
@pytest.mark.parametrize(
    ("shape", "channels", "settings"),
    [
        ((37,), 1, {"stride": 1}),
        ((41, 3), 3, {"size": 4, "pool": 5, "stride": 3}),
        ((6, 50), 6, {"stride": 2}),
        ((9, 7), 1, {}),
        ((9, 7, 1), 1, {"size": 1, "filters": 1}),
        ((9, 7, 3), 3, {"size": 2, "pool": 3, "stride": 4}),
        ((3, 9, 7), 3, {"size": 9, "pool": 9}),
        ((5, 6, 7), 1, {"filters": 2}),
        ((5, 6, 7, 2), 2, {"filters": 9, "pool": 4}),
    ],
)
def test_rows_are_convolved_and_pooled_as_scipy_does_it(monkeypatch, backend, shape, channels, settings):
    monkeypatch.setattr(Backend, "piece_values", 4000)
    rng, geometry = np.random.default_rng(0), Geometry.of(Convolve(**{"filters": 5} | settings), shape)
    x = rng.integers(256, size=(23, np.prod(shape)), dtype=np.uint8)
    step = Convolution.fitted(geometry, x)
    assert step.is_sound and step.filters.shape[1] == channels
    assert step.apply(x[:0], backend).shape == (0, geometry.width) == (0, step.width)
    filters, bias = rng.standard_normal(step.filters.shape), 50 * rng.standard_normal(step.bias.shape)
    arrays = vars(step) | {"filters": filters, "bias": bias}
    np.testing.assert_allclose(Convolution(**arrays).apply(x, backend), convolved(x, **arrays), atol=1e-9)


def test_channels_are_found_first_or_last_and_in_flat_rows(work):
    (x, y), scores = images(60, (7, 6, 3)), []
    for rows, shape in ((x, None), (x.transpose(0, 3, 1, 2), None), (x.reshape(60, -1), [7, 6, 3])):
        work.data("a.h5", rows, y)
        work.config(data__convolve={"filters": 5}, network__image_shape=shape).train("--restart")
        assert elmmpi.load(work.model).steps.earlier[0].filters.shape[:2] == (5, 3)
        scores.append(work.reference().scores(rows))
    np.testing.assert_allclose(scores[2], scores[0], atol=1e-9)


def test_a_pattern_is_found_wherever_it_lies(work):
    work.data("a.h5", *images(200, (12, 11)))
    x, y = images(500, (12, 11), seed=1)
    plain, with_filters = (
        np.mean(elmmpi.fit(work.config(neurons=60, data__convolve=wanted).path).predict(x) != y)
        for wanted in (False, True)
    )
    assert with_filters < plain / 3


@pytest.mark.parametrize("fill", [0, 255])
def test_blank_images_train_to_the_mean(work, fill):
    work.data("a.h5", np.full((20, 7, 6), fill, np.uint8), np.arange(20.0))
    model = elmmpi.fit(work.config(task="regression", data__convolve=True).path)
    np.testing.assert_allclose(model.predict(images(3)[0]), 9.5)


@pytest.mark.parametrize(
    ("shape", "keys", "message"),
    [
        ((42,), {}, "data.convolve needs network.image_shape"),
        ((42,), {"network__image_shape": [7, 7]}, "has 49 values, but a row has 42"),
        ((3, 2), {}, "a side of at least 4"),
        ((5, 5, 5, 5), {}, "signals, images or volumes"),
        ((7, 6), {"data__convolve": {"size": 8}}, "data.convolve.size is 8"),
        ((7, 6), {"data__convolve": {"pool": 8}}, "data.convolve.pool is 8"),
        ((7, 6), {"data__convolve": {"filters": 0}}, "filters"),
        ((7, 6), {"data__scale": "none"}, "Remove scale"),
        ((7, 6), {"network__init": "patches"}, "after a convolution"),
        ((42,), {"network": [{"neurons": 3, "image_shape": one} for one in ([7, 6], [6, 7])]}, "several"),
    ],
)
def test_rows_and_settings_that_do_not_suit_are_refused(work, shape, keys, message):
    work.data("a.h5", *images(9, shape))
    work.config(**{"data__convolve": True} | keys)
    for command in ("train", "plan"):
        work.run(command).refused(message)
    assert not work.model.exists()


def test_a_run_cannot_gain_patches_or_change_its_convolution(work):
    work.data("a.h5", *images(50))
    work.config(data__convolve=True).train()
    work.run("grow", "--to", 30, "--set", "data.convolve=false").refused("data.convolve")
    groups = [{"neurons": 23}, {"neurons": 5, "init": "patches"}]
    work.config(data__convolve=True, network=groups).run("grow").refused("after a convolution")


def test_a_merge_takes_only_the_convolution_that_its_networks_have(work):
    work.data("a.h5", *images(50))
    for seed, filters in ((1, 32), (2, 32), (3, 5)):
        work.config(data__convolve={"filters": filters}, network__seed=seed, output__model=f"{seed}.h5").train()
    work.config().run("merge", "1.h5", "2.h5").refused("data.convolve")
    work.config(data__convolve=True).run("merge", "1.h5", "3.h5").refused("data.convolve")
    work.run("merge", "1.h5", "2.h5").ok()
    work.assert_exact()


@pytest.mark.launches
def test_a_row_is_convolved_once_a_pass_and_not_once_a_rank(work):
    """Fitting the steps takes the sample, which here is all rows. Each rank also centres its neurons on a few."""
    work.data("a.h5", *images(3001))
    work.config(data__convolve={"filters": 2}, layout={"row_shards": 1, "chunk_rows": 500})
    launch(python(3, "-c", COUNTING, "counts.txt"), work.folder).ok()
    assert 2 * 3001 <= np.loadtxt(work.folder / "counts.txt").sum() <= 2 * 3001 + 3 * 256
    work.assert_exact()
