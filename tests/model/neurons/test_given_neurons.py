import numpy as np
import pytest

RANDOM = np.random.default_rng(0)
WEIGHTS, BIAS = RANDOM.standard_normal((5, 30)), RANDOM.uniform(0.1, 1, 30)


@pytest.mark.parametrize("ranks", [1, pytest.param(3, marks=pytest.mark.launches)])
@pytest.mark.parametrize(("activation", "order"), [("tanh", None), ("gaussian_l1", 1), ("gaussian_linf", np.inf)])
def test_a_network_has_the_neurons_of_a_file_and_grows_into_the_rest(work, activation, order, ranks):
    work.data("layer.h5", None, W=WEIGHTS, bias=BIAS)
    network = {"neurons": 19, "activation": activation, "init": {"file": "layer.h5", "weights": "W"}}
    work.config(network=network, data__scale="none").train(ranks=ranks)
    work.run("grow", "--to", 31).refused("at least 31")
    work.run("grow", "--to", 30, ranks=ranks).ok()
    x = work.rows["a.h5"][0]
    distances = np.linalg.norm(x[:, :, None] - WEIGHTS, order, axis=1)
    h = np.exp(-BIAS * distances**2) if order else np.tanh(x @ WEIGHTS + BIAS)
    np.testing.assert_allclose(work.reference().hidden(x), h, atol=1e-14)
    work.assert_exact()
    (work.folder / "layer.h5").unlink()
    work.run("update", "--set", "solver.ridge=2").ok()
    work.assert_exact()


@pytest.mark.parametrize(
    ("weights", "bias", "keys", "phrase"),
    [
        (WEIGHTS.T, BIAS, {}, "(5, k)"),
        (WEIGHTS, None, {}, "no dataset 'bias'"),
        (WEIGHTS, np.where(np.arange(30) == 9, np.nan, BIAS), {}, "NaN"),
        (WEIGHTS, -BIAS, {"activation": "gaussian"}, "above 0"),
        (WEIGHTS, BIAS, {"gain": 2}, "gain"),
    ],
)
def test_a_file_that_does_not_fit_is_refused(work, weights, bias, keys, phrase):
    work.data("layer.h5", None, weights=weights, bias=bias)
    work.config(network={"neurons": 19, "init": {"file": "layer.h5"}, **keys}).run("train").refused(phrase)


@pytest.mark.parametrize("ranks", [1, pytest.param(3, marks=pytest.mark.launches)])
def test_growth_refuses_a_file_whose_first_neurons_have_changed(work, ranks):
    work.data("layer.h5", None, weights=WEIGHTS, bias=BIAS)
    work.config(network={"neurons": 19, "init": {"file": "layer.h5"}}).train()
    work.data("layer.h5", None, weights=WEIGHTS, bias=np.where(np.arange(30) == 18, 2, BIAS))
    work.run("grow", "--to", 30, ranks=ranks).refused("layer.h5 has changed")
