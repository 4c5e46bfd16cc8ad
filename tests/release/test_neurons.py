"""A stored network grows by drawing on from its seeds, and knows its groups in a config by their text."""

import json

import numpy as np
import pytest

from tests.release.stored import Sample, read_state


@pytest.mark.parametrize("name", ["images", "targets", "sampled"])
def test_a_seed_draws_the_neurons_that_it_did_in_the_release(tmp_path, name):
    """The images have every init with every activation. Of each neuron, its bias and a sum of its weights are kept."""
    sample = Sample(f"neurons/{name}", tmp_path)
    validation = f"data.validation={json.dumps(sample.settings['data']['train'])}"  # so that no row is spared
    sample.train("--set", "output.state=false", "--set", validation, "--set", "solver.calibrate=false")
    released = np.load(sample.folder / "neurons.npy")
    for settings, group, expected in zip(sample.settings["network"], sample.reference().groups, released, strict=True):
        _, weights, bias = group
        drawn = np.cos(np.arange(len(weights))) @ weights, bias
        for found, wanted in zip(drawn, expected, strict=True):
            np.testing.assert_allclose(found, wanted, rtol=0, atol=1e-12 * abs(wanted).max(), err_msg=str(settings))


def test_the_state_declares_each_kind_of_group_in_the_words_of_the_release(work):
    kinds = {
        "tanh (normal, seed 0)": {},
        "sigmoid (uniform, seed 12345)": {"activation": "sigmoid", "init": "uniform", "seed": 12345},
        "relu (pairs, seed 0, gain 2.0)": {"activation": "relu", "init": "pairs", "gain": 2},
        "radbas (normal, seed 0, gain 1e-05)": {"activation": "radbas", "gain": 1e-5},
        "cos (patches, seed 1, gain 0.123456789, 1×5)": {
            "activation": "cos",
            "init": "patches",
            "seed": 1,
            "gain": 0.123456789,
            "image_shape": [1, 5],
        },
        "linear (patches, seed 0, 5)": {"activation": "linear", "init": "patches", "image_shape": 5},
        "gaussian (seed 0, gain 0.5)": {"activation": "gaussian", "init": "uniform", "gain": 0.5},
    }
    work.config(network=[{"neurons": 2} | group for group in kinds.values()]).train()
    assert read_state(work.state)["finished.sums"]["record"]["run"]["declared"] == list(kinds)
