"""The last pilot: whether rules should stand beside the neurons that the search has chosen."""

from dataclasses import replace

import numpy as np

from elmmpi.model.activations import RULE, Layer, Neurons
from elmmpi.model.neurons.boosting import boosted_rules
from elmmpi.model.neurons.designs import Design
from elmmpi.model.neurons.pilot import Outcome, PilotRows, PilotSums, guessed

LEAST_ROWS, NEURONS = 300, 1000
_SHARES = (0.75, 0.25, 0.0)
_SPREAD = 0.7
"""Of a rule's outputs, against another neuron's. The ridge then holds rules back more, which have seen the targets."""
_MARGIN = 1.0


def with_rules(problem: PilotRows, design: Design, outcome: Outcome) -> tuple[Design, Outcome]:
    """Networks of one size are compared, and a smaller share of rules must do clearly better.

    That is fair, since the search has suited the other neurons to the very rows that judge.
    """
    fitted, size = problem.fitted, min(NEURONS, problem.fitted_rows)
    x, y, weight = problem.z[fitted], problem.tree_targets[fitted], problem.weight[fitted]
    if not (count := (rules := boosted_rules(x, y, weight, round(_SHARES[0] * size), 0)).shape[1]):
        return design, outcome
    sums = PilotSums(problem, Layer((*problem.drawn(design, size).groups, Neurons(RULE, rules, np.ones(count)))))
    others, own = (part.mean(dtype=float) for part in np.split(sums.gram.diagonal(), [size]))
    height = float(f"{_SPREAD * np.sqrt(others / own) if own else 1:.2g}")
    best, chosen = None, 0.0
    for share in _SHARES:
        taken = min(round(share * size), count)
        factors = np.concatenate([np.arange(size) < size - taken, height * (np.arange(count) < taken)])
        tried = sums.outcome(factors, best or outcome)
        if tried and (best is None or tried.beats(best, _MARGIN)):
            best, chosen = tried, share
    if not (best and chosen and best.beats(guessed(problem), _MARGIN)):
        return design, outcome
    return replace(design, rule_share=chosen, rule_height=height), best
