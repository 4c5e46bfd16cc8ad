import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.datasets import load_digits

import elmmpi
from elmmpi.data.summaries import Moments, Sample
from elmmpi.model.neurons.designs import DataSummary
from elmmpi.model.neurons.groups import GroupSettings, draw, extended
from elmmpi.model.steps.input_steps import InputSteps
from elmmpi.model.steps.scaling import Scaling

KINDS = [
    {"init": "uniform"},
    {"init": "normal"},
    {"init": "pairs"},
    {"init": "patches", "activation": "relu"},
    {"activation": "gaussian"},
]


def material(shape=(2, 3), y=None):
    x = np.random.default_rng(0).random((300, int(np.prod(shape))))
    y, width = np.arange(300) % 3 if y is None else y(x), x.shape[1]
    scaling, sample = InputSteps((Scaling(np.zeros(width), np.ones(width)),)), Sample(np.zeros((300, 3)), x, y)
    return DataSummary(scaling, Moments.of(x, np.ones(300)), np.zeros(width, bool), sample, shape)


def drawn(source, count=200, **settings):
    return draw(extended([], [GroupSettings(neurons=count, **settings)])[0], 0, count, source).groups[0]


@given(st.integers(0, 200), st.integers(1, 200), st.sampled_from(KINDS))
def test_a_neuron_depends_only_on_its_index(start, count, kind):
    group = extended([], [GroupSettings(neurons=start + count, **kind)])[0]
    part, whole = draw(group, start, start + count, material()).groups[0], drawn(material(), 400, **kind)
    assert (part.weights == whole.weights[:, start : start + count]).all()
    assert (part.bias == whole.bias[start : start + count]).all()


def test_the_inits_have_their_distributions_and_groups_with_one_seed_differ():
    groups = extended([], [GroupSettings(neurons=4000, init=init) for init in ("uniform", "uniform", "normal")])
    first, second, normal = (draw(group, 0, 4000, material()).groups[0] for group in groups)
    assert not np.isin(first.bias, second.bias).any()
    assert abs(first.weights).max() <= 1 and abs(first.bias).max() <= 1
    found = first.weights.var(), first.bias.var(), normal.weights.var(), normal.bias.var()
    np.testing.assert_allclose(found, [1 / 3, 1 / 3, 1 / 6, 1], rtol=0.07)


@pytest.mark.parametrize("kind", KINDS[:4])
def test_the_gain_multiplies_the_weights(kind):
    np.testing.assert_allclose(drawn(material(), gain=3, **kind).weights, 3 * drawn(material(), **kind).weights)


def test_a_pair_neuron_runs_from_one_row_to_a_row_of_another_class():
    source = material(y=lambda x: np.arange(300) < 4)  # a rare class
    neurons = drawn(source, init="pairs")
    h = np.tanh(source.sample.x @ neurons.weights + neurons.bias)
    low, high = abs(h + 0.5).argmin(axis=0), abs(h - 0.5).argmin(axis=0)
    np.testing.assert_allclose([h[low, range(200)], h[high, range(200)]], [[-0.5] * 200, [0.5] * 200])
    assert (source.sample.y[low] != source.sample.y[high]).all()


@pytest.mark.parametrize(
    ("shape", "channels"), [((28, 28), None), ((9, 12, 3), 2), ((3, 9, 12), 0), ((40,), None), ((2, 2), None)]
)
def test_a_patch_is_a_centred_box_of_norm_two_over_all_channels(shape, channels):
    weights = drawn(material(shape), init="patches", image_shape=shape).weights.T
    np.testing.assert_allclose(
        [weights.sum(axis=1), np.linalg.norm(weights, axis=1)], [[0] * 200, [2] * 200], atol=0.03
    )
    for image in weights.reshape(-1, *shape):
        extent = np.ptp(np.argwhere(image), axis=0) + 1
        assert np.count_nonzero(image) == extent.prod() and (channels is None or extent[channels] == 3)
    assert min(shape) < 3 or np.mean(weights != 0) < 0.6 ** sum(size > 4 for size in shape)


def test_gaussians_sit_on_distinct_rows_and_their_widths_follow_the_distances():
    source = material()
    neurons = drawn(source, 300, activation="gaussian")
    assert sorted(map(tuple, neurons.weights.T)) == sorted(map(tuple, source.sample.x))
    assert 0.3 < np.median(1 / neurons.bias) / (2 * source.sample.x.var(axis=0).sum()) < 1


@pytest.mark.launches
def test_layers_from_the_data_are_the_same_on_any_ranks_and_through_growth_and_merging(work):
    digits, groups = load_digits(), [{"neurons": 70, **kind} for kind in KINDS[2:]]
    work.data("a.h5", digits.images, digits.target)
    work.config(network=groups, output__model="whole.h5").train(ranks=3)
    for index, group in enumerate(groups):
        work.config(network=group | {"neurons": 9}, output__model=f"{index}.h5").train()
    work.config(network=groups[0], output__model="0.h5").run("grow", ranks=2).ok()
    np.testing.assert_allclose(work.reference("0.h5").groups[0][1], work.reference("whole.h5").groups[0][1], atol=1e-13)
    work.config(network=groups[2]).run("merge", "0.h5", "1.h5", "2.h5").ok()
    work.run("grow", "--to", 150).ok()
    for model in ("whole.h5", "model.h5"):
        work.assert_exact(model=model)
    np.testing.assert_allclose(
        elmmpi.load(work.model).transform(digits.images), work.reference().hidden(digits.images), atol=1e-12
    )
