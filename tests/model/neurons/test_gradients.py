import numpy as np
import pytest

from elmmpi.data.summaries import Moments, Sample
from elmmpi.model.neurons.designs import DataSummary, Design
from elmmpi.model.neurons.pilot import Gradients, PilotRows, PilotSums, correlated, widened
from elmmpi.model.steps.scaling import fixed_scaling


def problem_of(x, y, neurons=150):
    (rows, inputs), y = x.shape, y.reshape(len(x), -1)
    sample = Sample(np.ones((rows, 3), np.uint64), x, y)
    steps, weight = fixed_scaling("none", inputs), np.ones(rows)
    summary = DataSummary(steps, Moments.of(x, weight), np.zeros(inputs, bool), sample, (inputs,))
    return PilotRows(summary, x.astype(np.float32), y.astype(np.float32), weight, False, neurons, rows * 2 // 3)


def design_on(problem, columns):
    return Design("tanh", "metric", metric=problem.metric(columns, np.empty((len(columns), 0))))


def test_they_are_the_pilots_finite_differences_and_its_steps_on_columns_of_two_values():
    x = np.random.default_rng(0).standard_normal((300, 4))
    x[:, 3] = x[:, 3] > 0
    problem = problem_of(x, np.column_stack([np.sin(x[:, 0] + x[:, 1]), x[:, 2] * x[:, 3]]), 40)
    design = design_on(problem, np.ones(4))
    weights = PilotSums(problem, problem.drawn(design)).outcome().weights
    found, neurons, x = Gradients.of(problem, design, weights), problem.drawn(design).groups[0], x[:200]

    def scores(rows):
        return np.tanh(rows @ neurons.weights + neurons.bias) @ weights / abs(weights).max()

    slopes = np.array([(scores(x + step) - scores(x - step)) / 2e-5 for step in 1e-5 * np.eye(4)[:3]])
    flipped = np.column_stack([x[:, :3], 1 - x[:, 3]])
    matrix = found.vectors * found.values @ found.vectors.T
    assert matrix[:3, :3] == pytest.approx(np.einsum("inc,jnc->ij", slopes, slopes) / 200, abs=0.01 * matrix.max())
    assert found.diagonal[3] == pytest.approx(np.square(scores(flipped) - scores(x)).sum() / 200, rel=1e-3)


def test_one_column_stands_out_among_ten_times_as_many_as_rows():
    x = np.random.default_rng(1).standard_normal((300, 3000))
    variances = correlated(problem_of(x, x[:, 1234])).variances
    assert variances[1234] > variances.sum() / 2


def test_a_column_that_a_pilot_cannot_see_comes_back():
    x = np.random.default_rng(2).standard_normal((1500, 12))
    problem = problem_of(x, np.sin(x[:, 0]) + 0.1 * x[:, 0] * x[:, 9])
    design = design_on(problem, np.eye(12)[0])
    variances = widened(problem, design, PilotSums(problem, problem.drawn(design)).outcome().weights).variances
    assert list(np.argsort(-variances)[:2]) == [0, 9]
    assert variances[9] > 10 * np.delete(variances, [0, 9]).max()
