"""The pilots for rows with derivatives: a design, the weight of gradients, and a check of them. Collective."""

from dataclasses import replace

import numpy as np

from elmmpi.base.wording import listing
from elmmpi.data.derivatives import are_rare, terms_of
from elmmpi.data.summaries import Sample, spaced
from elmmpi.data.table import Rows
from elmmpi.model.neurons.designs import Design
from elmmpi.model.neurons.groups import GroupSettings, draw, lacks_a_design
from elmmpi.model.neurons.slope_pilot import FOLDS, MOST_ROWS, NEURONS, SlopePilot, SlopeRows, SlopeSearch
from elmmpi.model.record import Pilots, describe_pilots
from elmmpi.model.slopes import Balance
from elmmpi.parallel.resources import blas_threads
from elmmpi.solvers.job import Run
from elmmpi.training.context import Context
from elmmpi.training.teaching.values import plain_design, rounded, rounded_sizes

_MOST_TARGETS_WITH_SLOPES = 8


def learnt_from_derivatives(context: Context, run: Run, settings: GroupSettings, sample: Sample) -> tuple[Run, Design]:
    if (rows := _slope_rows(run, sample)) is None:
        return run, plain_design(context, settings)

    def search() -> tuple[Design, Pilots]:
        assert run.encoding.balance
        best = (pilots := SlopeSearch(rows, settings, run.encoding.balance.gradient_weight)).best()
        shares = pilots.directions(best).diagonal * rows.plain.variances
        return best.design, Pilots(
            count=len(pilots.losses),
            rows=len(rows.chunk),
            choice=f"{best.design}, scale {run.scale}",
            loss=best.outcome.loss,
            usual_loss=pilots.losses[0],
            importance=(shares / shares.sum()).tolist() if shares.any() else None,
        )

    design, record = context.team.on_root(search)
    context.console.note(f"Pilots   {describe_pilots(record, run.column_info.inputs)}")
    return replace(run, pilots=dict(record)), design


def check_gradients(context: Context, run: Run, sample: Sample) -> None:
    """Warn if they plainly disagree with the values."""
    if not (context.config.data.train.gradient and (rows := _slope_rows(run, sample))):
        return
    with context.console.phase("pilots"), blas_threads(1):
        found = context.team.on_root(lambda: SlopePilot.of(rows, rows.design()).disagreements())
    inputs, outputs = run.column_info.inputs, run.column_info.outputs
    named = []
    for target, column, factor in found:
        whose = f" for {outputs[target] if outputs else f'target {target}'}" if run.encoding.outputs > 1 else ""
        named.append(f"{factor:.2g} times along {inputs[column] if inputs else f'input {column}'}{whose}")
    if named:
        context.console.warn(
            f"The gradients disagree with the values. Of the slope that those show, they are about "
            f"{listing(named, 4)}. Check their sign, their units and the order of their columns."
        )


def with_gradient_weight(context: Context, run: Run, sample: Sample) -> Run:
    """The best for the first group's neurons or, until those have a design, for plain ones."""
    config, balance, group = context.config, run.encoding.balance, run.groups[0]
    is_open = config.data.train.gradient and config.solver.gradient_weight == "auto"
    if not (balance and is_open and (rows := _slope_rows(run, sample.without(run.untaught)))):
        return run

    def best() -> float:
        if lacks_a_design(group):
            return SlopePilot.of(rows, rows.design()).best_gradient_weight()
        return SlopePilot(rows, draw(group, 0, min(group.size, NEURONS), rows.summary)).best_gradient_weight()

    with context.console.phase("pilots"), blas_threads(1):
        balance = replace(balance, gradient_weight=context.team.on_root(best))
    return replace(run, encoding=replace(run.encoding, balance=balance))


def _slope_rows(run: Run, sample: Sample) -> SlopeRows | None:
    """Some rows of each kind, weighted for all. None if too few can judge."""
    if run.encoding.balance is None or sample.derivatives is None:
        return None
    balance = Balance(rounded_sizes(run.encoding.balance.units))
    encoding = replace(run.encoding, steps=rounded(run.encoding.steps), balance=balance)
    terms, weight = terms_of(sample.derivatives, *sample.x.shape), sample.total_weights.astype(float)
    kinds = terms + 8 * sample.derivatives[:, 0]
    for own in (np.flatnonzero(kinds == kind) for kind in np.unique(kinds)):
        most = MOST_ROWS // len(np.unique(kinds))
        weight[own[:most]], weight[own[most:]] = weight[own[:most]] * max(len(own) / most, 1), 0
    taken = (weight > 0) & (terms > 0)
    sample, y = sample[taken], np.zeros((taken.sum(), encoding.outputs))
    y[:, spaced(encoding.outputs, sample.y.shape[1])] = sample.y
    keys = sample.hashes[:, 0] if sample.groups is None or len(np.unique(sample.groups)) < FOLDS else sample.groups
    folds = np.where(are_rare(terms[taken], 2 * FOLDS), -1, np.unique(keys, return_inverse=True)[1] % FOLDS)
    if len(np.unique(sample.hashes[folds >= 0, 0])) < 2 * FOLDS:
        return None
    chunk = encoding.encode(Rows(sample.x, y, weight[taken], sample.derivatives))
    targets = spaced(encoding.outputs, sample.y.shape[1])[spaced(sample.y.shape[1], _MOST_TARGETS_WITH_SLOPES)]
    return SlopeRows(encoding, replace(run, encoding=encoding).summary, chunk, folds, targets)
