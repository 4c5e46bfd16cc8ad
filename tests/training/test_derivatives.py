"""Rows with gradients and operators, against a NumPy solve of their explicit lines."""

import h5py
import numpy as np
import pandas as pd
import pytest
from scipy.interpolate import CubicHermiteSpline

import elmmpi
from elmmpi.estimators import ELMRegressor
from elmmpi.solvers.gram import RowAdder
from tests.support import Workspace

LAUNCHES = pytest.mark.launches
UNITS, OFFSETS = np.array([1.0, 30.0, 0.02]), np.array([0.0, 100.0, 1.0])
ENTRY = {"file": "?.h5", "weight": "w", "gradient": "dy", "operator": {"value": "A", "first": "B", "second": "C"}}
DERIVATIVES = {
    "tanh": (np.tanh, lambda a: np.cosh(a) ** -2, lambda a: -2 * np.sinh(a) / np.cosh(a) ** 3),
    "cos": (np.cos, lambda a: -np.sin(a), lambda a: -np.cos(a)),
    "sigmoid": (
        lambda a: (1 + np.tanh(a / 2)) / 2,
        lambda a: np.cosh(a / 2) ** -2 / 4,
        lambda a: -np.sinh(a / 2) / np.cosh(a / 2) ** 3 / 4,
    ),
    "radbas": (lambda a: np.exp(-a * a), lambda a: -2 * a * np.exp(-a * a), lambda a: (4 * a * a - 2) * np.exp(-a * a)),
}


def surrogate(count, seed=0):
    """Rows in awkward units, their two targets, and the gradients."""
    u, v, w = np.random.default_rng(seed).uniform(-1, 1, (3, count))
    y = np.column_stack([np.sin(2 * u) + v * w + v + 5, np.exp(u - w)])
    slopes = np.array([[2 * np.cos(2 * u), w + 1, v], [y[:, 1], 0 * u, -y[:, 1]]]).transpose(2, 0, 1)
    return np.column_stack([u, v, w]) * UNITS + OFFSETS, y, slopes / UNITS


class Mixed(Workspace):
    """Files of each kind of row."""

    def write(self, name, kind, count):
        random, (x, y, slopes) = np.random.default_rng(count), surrogate(count, count)
        more = {
            "values": {},
            "gradients": {"dy": slopes},
            "diagonal": {"A": random.normal(size=count), "C": random.normal(size=(count, 3)) * UNITS**2},
            "full": {"B": random.normal(size=(count, 3)), "C": random.normal(size=(count, 3, 3))},
        }[kind] | {"w": random.uniform(0, 2, count)}
        self.parts[name] = x, y, more
        self.data(name, x, y, **more)

    def setup(self, neurons=37, **keys):
        keys = {"data__train": ENTRY, "solver__gradient_weight": 0.3} | keys
        return self.config(task="regression", neurons=neurons, **keys)

    def assert_optimum(self, names="abcd", intercept=True):
        model, lines, sides = elmmpi.load(self.model), [], []
        scaling, units = model.steps.scaling, self.units
        gamma = model.record["training"]["gradient_weight"]
        weights = np.hstack([group.weights for group in model.hidden.groups]) / scaling.scale[:, None]
        for x, y, more in (self.parts[f"{name}.h5"] for name in names):
            z, root = (x - scaling.offset) / scaling.scale, np.sqrt(more["w"])[:, None]
            g, slope, curvature = (
                np.hstack(
                    [DERIVATIVES[one.activation][order](z @ one.weights + one.bias) for one in model.hidden.groups]
                )
                for order in range(3)
            )
            a = more.get("A", np.full(len(x), 1.0 * ("C" not in more)))[:, None]
            b, c = more.get("B", 0 * x), more.get("C", 0 * x)
            c = c[:, :, None] * np.eye(3) if c.ndim == 2 else (c + c.transpose(0, 2, 1)) / 2
            line = a * g + (b @ weights) * slope + np.einsum("ikl,km,lm->im", c, weights, weights) * curvature
            length = np.linalg.norm(np.hstack([a, b / units, (c / np.outer(units, units)).reshape(-1, 9)]), axis=1)
            lines.append(np.hstack([line, a * intercept]) * root / length[:, None])
            sides.append(y * root / length[:, None])
            for k in range(3) if "dy" in more else ():
                lines.append(np.hstack([slope * weights[k], 0 * a]) * units[k] * root * np.sqrt(gamma))
                sides.append(more["dy"][:, :, k] * units[k] * root * np.sqrt(gamma))
        ridge = np.sqrt(model.ridge) * np.eye(model.neurons, model.neurons + 1)
        expected = np.linalg.lstsq(np.vstack([*lines, ridge]), np.vstack([*sides, np.zeros((model.neurons, 2))]))[0]
        found = np.vstack([model.weights, model.bias])
        np.testing.assert_allclose(found, expected, rtol=0, atol=(1e-9 if model.ridge else 1e-7) * abs(expected).max())


@pytest.fixture
def work(tmp_path):
    return Mixed(tmp_path)


@pytest.fixture
def mixed(work):
    work.parts = {}
    for name, kind, count in zip("abcd", ("gradients", "values", "diagonal", "full"), (61, 17, 43, 29), strict=True):
        work.write(f"{name}.h5", kind, count)
    x, weight = (
        np.concatenate(part) for part in zip(*((x, more["w"]) for x, _, more in work.parts.values()), strict=True)
    )
    work.units = np.sqrt(np.average((x - np.average(x, 0, weight)) ** 2, 0, weight))
    return work


@pytest.mark.parametrize(
    "ranks, keys",
    [
        (1, {"network": [{"neurons": 9, "activation": name, "seed": at} for at, name in enumerate(DERIVATIVES)]}),
        (1, {"neurons": 400, "data__scale": "minmax", "solver__intercept": False}),
        (1, {"neurons": 70, "solver__ridge": 0, "network__gain": 0.3}),
        (1, {"solver__ridge": "auto", "solver__gradient_weight": "auto", "network__init": None}),
        pytest.param(3, {"layout__tile_size": 7, "layout__chunk_rows": 20}, marks=LAUNCHES),
        pytest.param(4, {"layout__row_shards": 2, "layout__recompute": True, "layout__tile_size": 7}, marks=LAUNCHES),
        pytest.param(5, {"neurons": 70, "solver__ridge": 0, "network__gain": 0.3}, marks=LAUNCHES),
    ],
    ids=str,
)
def test_the_weights_are_those_of_the_explicit_lines(mixed, ranks, keys):
    mixed.setup(**keys).train(ranks=ranks)
    mixed.assert_optimum(intercept=keys.get("solver__intercept", True))


@pytest.mark.parametrize("ranks", [1, pytest.param(3, marks=LAUNCHES)])
def test_it_resumes_grows_updates_forgets_and_merges(mixed, stop_after, ranks):
    mixed.setup(layout__chunk_rows=20, solver__gradient_weight="auto")
    stop_after(RowAdder, "add", 3, "train")
    mixed.train(ranks=ranks)
    mixed.assert_optimum()
    mixed.run("grow", "--to", 50, ranks=ranks).ok()
    mixed.assert_optimum()
    mixed.write("e.h5", "gradients" if ranks == 1 else "values", 31)
    mixed.run("update", ranks=ranks).ok()
    mixed.assert_optimum("abcde")
    mixed.run("update", "--forget", "e.h5", ranks=ranks).ok()
    mixed.assert_optimum()
    (mixed.folder / "e.h5").unlink()
    mixed.train("--set", "network.seed=5", "--set", "output.model=other.h5", "--set", "solver.gradient_weight=2")
    mixed.run("merge", "model.h5", "other.h5", "--set", "output.model=merged.h5", ranks=ranks).ok()
    (mixed.folder / "merged.h5").replace(mixed.model)
    assert elmmpi.load(mixed.model).neurons == 87
    mixed.assert_optimum()


@pytest.mark.parametrize(
    "change, phrases",
    [
        ({"dy": np.ones((61, 3))}, ("dy", "(61, 3)", "(61, 2, 3)")),
        ({"dy": np.full((61, 2, 3), np.nan)}, ("dy[0", "NaN")),
        ({"C": np.ones((61, 2))}, ("operator.second", "(61, 3) or (61, 3, 3)")),
        ({"A": np.zeros(61)}, ("all coefficients",)),
        ({"A": np.ones(61), "dy": np.ones((61, 2, 3))}, ("a file of its own",)),
    ],
)
def test_a_bad_file_is_refused_before_any_work(mixed, change, phrases):
    mixed.data("e.h5", *surrogate(61, 9)[:2], w=np.ones(61), **change)
    mixed.setup().run("train").refused("e.h5", *phrases)
    assert not mixed.model.exists()


def test_what_cannot_combine_is_named_in_one_message(mixed):
    keys = {"network__activation": "relu", "solver__method": "iterative", "data__scale": "quantile"}
    mixed.setup(**keys).run("train").refused("second derivatives", "relu", "iterative", "quantile")
    mixed.setup(data__train=ENTRY | {"gradient": "dY"}).run("train").refused("dY")


@pytest.mark.parametrize(
    "spoil, phrase",
    [
        (lambda slopes: slopes, None),
        (lambda slopes: slopes * np.random.default_rng(0).normal(1, 0.3, slopes.shape), None),
        (lambda slopes: -slopes, "are about -"),
        (lambda slopes: slopes * [1, 1000, 1], "times along input 1"),
        (lambda slopes: slopes[..., [2, 1, 0]], "times along input 0"),
    ],
    ids=["right", "noisy", "sign", "unit", "order"],
)
def test_gradients_that_disagree_with_the_values_are_named(work, spoil, phrase):
    x, y, slopes = surrogate(80)
    work.data("a.h5", x, y, dy=spoil(slopes))
    said = work.config(task="regression", data__train__gradient="dy").train().err
    assert phrase in said if phrase else "disagree" not in said


def test_gradients_make_a_far_better_surrogate_of_few_rows():
    (x, y, slopes), (new, truth, _) = surrogate(40), surrogate(300, 1)
    plain, taught = ELMRegressor(300).fit(x, y), ELMRegressor(300).fit(x, y, gradient=slopes)
    assert 10 * np.std(taught.predict(new) - truth) < np.std(plain.predict(new) - truth)
    assert taught.gradient(new).shape == (300, 2, 3)


@LAUNCHES
def test_the_ranks_change_neither_the_layer_nor_the_weight(mixed):
    alone = elmmpi.fit(mixed.setup(solver__gradient_weight="auto", network__init=None).path)
    mixed.train("--restart", ranks=3)
    np.testing.assert_allclose(elmmpi.load(mixed.model).weights, alone.weights, atol=1e-8)


@pytest.mark.parametrize("metres", [1, 1e-3])
def test_an_equation_with_one_row_for_each_condition_needs_no_weights(work, metres):
    """u″ = −u, with u(0) = 0 and u′(3) = cos 3."""
    x = np.linspace(0, 3, 300)[:, None]
    work.data("a.h5", x * metres, np.zeros(300), A=np.ones(300), C=np.full((300, 1), metres**2))
    work.data("b.h5", x[[0, -1]] * metres, np.array([0, np.cos(3) / metres]), A=[1, 0], B=[[0], [1]])
    keys = {"data__train__operator": ENTRY["operator"], "network__init": None, "solver": {}}
    model = elmmpi.fit(work.config("?.h5", 100, "regression", **keys).path)
    np.testing.assert_allclose(model.predict(x * metres), np.sin(x[:, 0]), atol=1e-8)
    with pytest.raises(elmmpi.InputError, match="residuals do not tell"):
        model.predict_interval(x)


@pytest.mark.parametrize("count, speed", [(500, 3), (4000, 3), (2000, 8)])
def test_a_homogeneous_equation_is_not_solved_by_zero(work, count, speed):
    t = np.linspace(0, 10, count)[:, None]
    work.data("a.h5", t, np.zeros(count), A=np.full(count, speed**2), C=np.ones(count))
    work.data("b.h5", t[[0, 0]], np.array([1, 0]), A=[1, 0], B=[0, 1])
    work.config("?.h5", 200, "regression", data__train__operator=ENTRY["operator"], network__init=None, solver={})
    assert "2 with value and first in b.h5" in work.train().err
    np.testing.assert_allclose(elmmpi.load(work.model).predict(t), np.cos(speed * t[:, 0]), atol=1e-6)
    assert "met only to" in work.train("--restart", "--set", "network.neurons=3").err


def test_one_row_with_its_gradient_is_a_model():
    assert ELMRegressor(20).fit([[1.0, 2.0]], [3.0], gradient=[[1, 1]]).predict([[1.0, 2.0]]) == pytest.approx(3)


@pytest.mark.parametrize("count", [20, 30])
def test_a_few_exact_rows_beat_a_spline(count):
    t, new = np.linspace(0, 6, count)[:, None], np.linspace(0, 6, 200)[:, None]
    elm = ELMRegressor(200).fit(t, np.sin(3 * t[:, 0]), gradient=3 * np.cos(3 * t))
    spline = CubicHermiteSpline(t[:, 0], np.sin(3 * t[:, 0]), 3 * np.cos(3 * t[:, 0]))
    assert np.std(elm.predict(new) - np.sin(3 * new[:, 0])) < np.std(spline(new[:, 0]) - np.sin(3 * new[:, 0]))


@pytest.mark.parametrize("scale", ["standard", "minmax", "shared", "robust"])
def test_the_gradient_is_that_of_central_differences(work, scale):
    x, y, _ = surrogate(90)
    x[5, 1] = np.nan
    work.data("a.h5", x, y)
    network = [{"neurons": 7, "activation": name} for name in (*DERIVATIVES, "linear", "relu", "gaussian")]
    model = elmmpi.fit(work.config(task="regression", network=network, data__scale=scale, data__missing="fill").path)
    x, steps = x[6:20], 1e-5 * np.diag(UNITS)
    expected = np.stack([(model.predict(x + step) - model.predict(x - step)) / 2e-5 for step in steps], axis=2)
    np.testing.assert_allclose(model.gradient(x) * UNITS, expected, atol=1e-7)


@pytest.mark.parametrize("ranks", [1, pytest.param(3, marks=LAUNCHES)])
@pytest.mark.parametrize("outputs", [1, 2])
def test_predict_writes_the_gradient(work, outputs, ranks):
    x, y, _ = surrogate(50)
    work.data("a.h5", x, y[:, :outputs])
    expected = elmmpi.fit(work.config(task="regression", solver__calibrate=True).path).gradient(x)
    for out in ("p.h5", "p.csv", "p.csv"):
        work.command("predict", "model.h5", "a.h5", "--gradient", "--out", out, ranks=ranks).ok()
    with h5py.File(work.folder / "p.h5") as file:
        np.testing.assert_allclose(file["gradient"][:], expected, atol=1e-12)
    table = pd.read_csv(work.folder / "p.csv").filter(like="gradient")
    np.testing.assert_allclose(table, expected.reshape(50, -1), atol=1e-12)
    assert expected.shape[1:] == (2, 3)[-outputs:] and table.columns[-1] == ("gradient_2", "gradient_1_2")[outputs - 1]


@pytest.mark.parametrize("keys", [{"network__activation": "rule"}, {"data__scale": "quantile"}], ids=str)
def test_a_rough_model_names_the_config_of_a_smooth_one(work, keys):
    work.data("a.h5", *surrogate(300)[:2])
    work.config(task="regression", **keys).train()
    work.command("predict", "model.h5", "a.h5", "--gradient", "--out", "p.h5").refused("activation: tanh", "scale")
