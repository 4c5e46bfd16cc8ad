"""What the groups of neurons learn from a sample of the rows: their designs and their rules. Collective."""

from dataclasses import replace

import numpy as np

from elmmpi.base.errors import InputError
from elmmpi.data.summaries import Sample
from elmmpi.data.table import Rows
from elmmpi.linalg.backends.cpu import PLAIN
from elmmpi.model.activations import RULE, rescaled_rules
from elmmpi.model.feed import TargetView
from elmmpi.model.neurons.boosting import boosted_rules
from elmmpi.model.neurons.designs import Design
from elmmpi.model.neurons.groups import Group, lacks_a_design
from elmmpi.model.neurons.pilot import PilotRows
from elmmpi.parallel.resources import blas_threads
from elmmpi.solvers.job import Run
from elmmpi.training.context import Context
from elmmpi.training.teaching.derivatives import learnt_from_derivatives
from elmmpi.training.teaching.values import MOST_OUTPUTS, Choices, learnt_from_values, sample_z

_RULES_FOR_ALL = 2000
"""Where all neurons are rules, so many are boosted."""


def taught(context: Context, run: Run, sample: Sample, choices: Choices | None = None) -> Run:
    """With all that its neurons are drawn from, out of those sampled rows that it has not spared.

    The first group with `init: auto` takes one of the `choices`, if there are any.
    """
    kept, sample = sample.start.without(run.untaught), sample.without(run.untaught)
    for index, group in enumerate(run.groups):
        if not lacks_a_design(group):
            continue
        alike = (
            one.learnt for one in run.groups if one.learnt and not lacks_a_design(one) and _kind(one) == _kind(group)
        )
        design = next(alike, None)
        with context.console.phase("pilots"), blas_threads(1):
            if group.learnt:
                design = context.team.broadcast(_without_rows(context, run, group.learnt, sample))
            elif group.settings.activation == RULE:
                height = 1.0 if group.settings.gain == "auto" else group.settings.gain
                design = Design(RULE, "auto", rule_share=1.0, rule_height=height)
            elif not design and run.encoding.balance:
                run, design = learnt_from_derivatives(context, run, group.settings, sample)
            elif not design:
                choices, own = None, choices or {"usual": (run.encoding.steps, run.scale)}
                run, design = learnt_from_values(context, run, group.settings, sample, own)
        run = replace(
            run,
            groups=(*run.groups[:index], replace(group, learnt=replace(design, rules=None)), *run.groups[index + 1 :]),
        )
    with blas_threads(1):
        return replace(run, groups=tuple(_with_rules(context, run, one, sample) for one in run.groups), sample=kept)


def _without_rows(context: Context, run: Run, design: Design, sample: Sample) -> Design:
    z = sample_z(context.team, run.encoding.steps, sample.start)
    rows = PilotRows(run.summary, z, z[:, :0], np.ones(len(z)), False, 0, len(z))
    metric = replace(design.metric, moments=rows.moments) if design.metric else rows.even_metric()
    return replace(design, init="metric", metric=metric)


def _kind(group: Group) -> tuple[object, ...]:
    return group.settings.activation, group.settings.gain, group.settings.image_shape


def _with_rules(context: Context, run: Run, group: Group, sample: Sample) -> Group:
    """The trees see the values before the scaling, whose last digits depend on the ranks."""
    design, steps = group.design, run.encoding.steps
    if not design.rule_share or design.rules is not None:
        return group

    def boosted() -> np.ndarray:
        weight = run.encoding.weights(Rows(sample.x, sample.y, sample.total_weights))
        rows, weight, x = sample[weight > 0], weight[weight > 0], sample.x[weight > 0]
        for step in steps.earlier:
            x = step.apply(x, PLAIN)
        y = TargetView.of(run.encoding, rows, weight, MOST_OUTPUTS).few(rows.y)
        count, seed = round(design.rule_share * _RULES_FOR_ALL), int(group.random().integers(2**31))
        rules = boosted_rules(x.astype(float), y, weight, count, seed)
        if not rules.size and design.activation == RULE:
            raise InputError("No rules were found: they need some dozens of rows, whose targets follow their inputs.")
        return rescaled_rules(rules, steps.scaling.offset, steps.scaling.scale)

    with context.console.phase("pilots"):
        return replace(group, learnt=replace(design, rules=context.team.on_root(boosted)))
