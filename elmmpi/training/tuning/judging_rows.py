"""Which rows will judge a run's trial networks. All of it is collective.

No row judges if it, or a copy of it, has shaped the layer or is fitted.
"""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np

from elmmpi.base import paths, spans
from elmmpi.base.spans import Spans
from elmmpi.base.wording import counted
from elmmpi.data.copies import Copies
from elmmpi.data.derivatives import are_rare
from elmmpi.data.holdout import last_rows, most_scored_rows, spread_blocks
from elmmpi.data.summaries import Content
from elmmpi.data.table import Table
from elmmpi.solvers.job import Run, Search, rows_of
from elmmpi.training.context import Context
from elmmpi.training.files.job_table import table_at_hand
from elmmpi.training.files.scanning import FoundFiles
from elmmpi.training.planning.layout import MOST_ROWS_TO_CROSS_VALIDATE
from elmmpi.training.planning.sizing import holds_out, problem_of
from elmmpi.training.state.sources import Source
from elmmpi.training.tuning.grouping import NoJudges, SeriesGrouping, grouping_of

_MOST_VALUES_TO_CROSS_VALIDATE = 2**24
_HELD_SHARE, _SPARED_SHARE_OF_A_SHORT_TABLE = 0.1, 0.25
_ROWS_TO_RECALIBRATE, _LEAST_NEWEST_ROWS = 3000, 200
_TRIED_OF_A_CLASS, _LEAST_OF_A_KIND = 16, 8
_LEAST_UNTAUGHT_ROWS = 50
_HARMLESS_COPIES = 0.05
"""The share of the judging rows that may have been fitted, which lowers a coverage of 90% by a point or two."""


def validation_stamp(context: Context) -> str | None:
    if (entry := context.config.data.validation) is None:
        return None
    files = (path for pattern in entry.patterns for path in paths.matches(pattern))
    return context.team.on_root(lambda: f"{paths.stamp(files)} {entry.columns()}")


class Judging:
    """The choice among those rows of a run that are at hand."""

    def __init__(self, context: Context, run: Run, found: FoundFiles, sources: Sequence[Source] = ()) -> None:
        self._context, self._run, self._found, self._data = context, run, found, context.config.data
        self._is_grouped = bool(self._data.train.group or run.encoding.window)
        self.table, self.rows = table_at_hand(context, run, found, () if self._is_grouped else sources)
        self._copies = Copies(context.team, self.table, self.rows)
        freshest = max(file.fade for file in run.files)
        self._newest_files = {file.digest for file in run.files if file.fade == freshest}
        self._newest = rows_of(run.files, self._newest_files)
        self._most = most_scored_rows(run.encoding.outputs)
        self._grouping = grouping_of(context, run.files, found.by_digest)
        self._few_series = (
            series if isinstance(series := self._grouping, SeriesGrouping) and not series.has_enough else None
        )
        """If they are too few to hold out whole ones."""

    @property
    def is_representative(self) -> bool:
        """Whether the rows at hand stand for those that are to be predicted."""
        if self._data.hold_out == "last" or self._few_series:
            return bool(self.rows) and self.rows[-1][1] == self._run.rows
        wanted = [(0, self._run.rows)] if self._data.train.group else self._newest
        return not spans.without(wanted, self.rows)

    def first_search(self, validation: Table | None) -> Search | None:
        config = self._context.config
        hold_out = holds_out(config, problem_of(config, self._run).size)
        return self.search(config.solver.ridge_is_open, hold_out, validation)

    def search(
        self, choose: bool, hold_out: bool, validation: Table | None, may_cross_validate: bool = True
    ) -> Search | None:
        """With `choose` the config's ridges are tried, and otherwise only the run's. None if nothing is to judge.

        Training rows are used only with `hold_out`.
        """
        context, solver = self._context, self._context.config.solver
        if self._run.encoding.has_one_class:
            return None
        search = Search("validation", [], solver.listed_ridges if choose else (self._run.ridge,))
        if validation:
            if not choose and solver.calibrate is False:
                return None
            assert self._data.validation
            search = replace(
                search, validation=validation_stamp(context), calibrates=not self._data.validation.operator
            )
            if judging := self._unseen(validation):
                return replace(search, judging=judging)
        elif not hold_out:
            return None
        if self._run.summed_files:
            return (
                replace(search, source="summed", rows=self.held_beside_sums(), calibrates=False, judging=None)
                if choose
                else None
            )
        if not self.rows:
            raise NoJudges(
                "Tuning needs some training rows to hold out, but no file is at hand. List one, or give "
                "data.validation."
            )
        self._warn_of_unlike_rows()
        files = (file for at, file in enumerate(self._run.files) if spans.within(self._eligible, *self.table.span(at)))
        keys = sum((file.content for file in files), Content()).least_keys
        self._require_no_copies_in_gone_files(np.array(keys, np.uint64), self._copies, "training")
        search = replace(search, kept_apart=self._kept_apart, calibrates=not self._data.train.operator)
        if self._is_short and may_cross_validate and not (self._run.encoding.balance and self._run.kept_rows > 1):
            groups = self._grouping.numbered() if self._data.train.group else None
            search = replace(search, source="cross-validation", rows=self.rows, groups=groups, judging=self._eligible)
        else:
            is_renewal = not choose and self._run.tuning is not None
            held = self._held_out(self._share, min(self._most, _ROWS_TO_RECALIBRATE) if is_renewal else self._most)
            untaught = spans.total(spans.shared(held, self._run.untaught))
            are_enough = untaught >= min(_LEAST_UNTAUGHT_ROWS, spans.total(held) / 2)  # or the error would be chance
            judging = self._judging_among(held) if are_enough else []
            search = replace(search, source="held-out", rows=held, judging=judging)
        if not search.judging:
            raise NoJudges(
                "No row can judge, or too few, because those that would have also shaped the hidden layer. Give "
                "data.validation with other rows, or train afresh."
            )
        return search

    def held_beside_sums(self, least: int = 0) -> Spans:
        """Those that the sums at hand keep apart, and a tenth of the other rows, or about the `least`."""
        files = ((at, file) for at, file in enumerate(self._run.files) if file.digest in self._found.by_digest)
        held = [(self.table.edges[at + 1] - (file.held_out or 0), self.table.edges[at + 1]) for at, file in files]
        if self._eligible:
            share = max(
                _HELD_SHARE, least / sum(file.content.kept for file in self._run.files if file.held_out is None)
            )
            with suppress(NoJudges):
                held += spans.shared(self._held_out(share, max(self._most, least)), self._eligible)
        return spans.union(held)

    def with_spared_rows(self) -> Run:
        """The run with the rows marked that will judge, before its layer learns from the others."""
        spared: Spans = []
        if not self._data.validation and self._eligible:
            share = self._share
            is_free = self._is_short and not (self._data.kept_apart or self._data.train.operator)
            by_value = self._copies.by_value(self._eligible, int(share * self._run.kept_rows)) if is_free else []
            spared = self._with_every_class(by_value) if by_value else self._held_out(share, self._most)
        spared, files = spans.shared(spared, self._run.untaught), []
        for file, origin in zip(self._run.files, self.table.edges, strict=False):
            own = spans.within(spared, origin, origin + file.rows)
            files.append(replace(file, spared=[(start - origin, stop - origin) for start, stop in own]))
        return replace(self._run, files=tuple(files), spared_sum=f"{int(self._copies.keyed(spared).keys.sum()):016x}")

    @property
    def _kept_apart(self) -> str | None:
        if self._run.encoding.window:
            return "the last steps" if self._few_series else "whole series"
        return self._data.kept_apart

    @property
    def _is_short(self) -> bool:
        """Whether a tenth of the rows would be too few, so that each is left out in turn."""
        if self._run.encoding.window:
            return False
        most = min(MOST_ROWS_TO_CROSS_VALIDATE, _MOST_VALUES_TO_CROSS_VALIDATE // self._run.encoding.steps.width)
        is_ordered = self._data.hold_out == "last" and last_rows(self.rows, self._most)
        return self._run.kept_rows <= most and spans.total(self.rows) == self._run.rows and not is_ordered

    @property
    def _share(self) -> float:
        return _SPARED_SHARE_OF_A_SHORT_TABLE if self._is_short else _HELD_SHARE

    @property
    def _classes(self) -> int:
        """No block of held-out rows may swallow one. Any row of an equation may be the only one for its boundary."""
        return self._run.rows if self._data.train.operator else self._run.encoding.class_count

    @property
    def _eligible(self) -> Spans:
        """Where rows have faded, only the newest are like those to come."""
        untaught = spans.shared(self.rows, self._run.untaught)
        return untaught if self._data.hold_out == "last" else spans.shared(untaught, self._newest) or untaught

    def _held_out(self, share: float, most: int) -> Spans:
        if self._few_series:
            return self._few_series.last_steps()[0]
        apart = last_rows(self.rows, self._most) if self._data.hold_out == "last" else []
        if not apart and self._is_grouped:
            apart = self._with_every_class(self._groups(share, most))
        if apart and (held := self._with_copies_if_most(apart)):
            return held
        newest = spans.total(self._newest)
        if spans.shared(self.rows, self._newest) and newest < self._run.rows:
            share, stood_for = max(share, min(_LEAST_NEWEST_ROWS / newest, 1 / 3)), newest
        else:
            stood_for = self._run.rows
        share = min(share, most / stood_for)
        held = self._copies.held_together(self._blocks(share, stood_for), self._eligible, share)
        return held if apart else self._with_every_class(held)

    def _groups(self, share: float, most: int) -> Spans:
        """They are chosen among the newest rows, and leave the older files too."""
        newest = self._newest_files & self._found.by_digest.keys()
        at_hand = {digest: self._found.by_digest[digest] for digest in newest or self._found.by_digest}
        among = grouping_of(self._context, self._run.files, at_hand)
        held = among.held_out(min(int(share * spans.total(among.rows)), most))
        return held if among.rows == self.rows else self._grouping.with_whole_groups(held)

    def _with_copies_if_most(self, held: Spans) -> Spans:
        """Too few rows would be left to judge, so their copies are held out too.

        None if those fill the table. It then repeats itself, so its order and its groups keep nothing apart.
        """
        judging = spread_blocks(held, self._most)
        if 4 * spans.total(self._without_copies(judging, held)) >= spans.total(judging):
            return held
        with_copies = self._copies.with_copies(held)
        return with_copies if 3 * spans.total(with_copies) < 2 * spans.total(self.rows) else []

    def _without_copies(self, judging: Spans, held: Spans) -> Spans:
        probe = self._copies.keyed(judging)
        copied = probe.places[self._copies.elsewhere(probe, apart=held)]
        return spans.without(judging, spans.of_members(copied.tolist()))

    def _blocks(self, share: float, stood_for: int) -> Spans:
        """The same share of the files that have taught, among their spared rows, as of the others."""
        run, eligible = self._run, self._eligible
        taught = rows_of(run.files, {file.digest for file in run.files if file.spared is not None})
        count, fresh = max(int(share * stood_for), 1), spans.without(eligible, taught)
        spared = spans.without(eligible, fresh)
        of_fresh = count if not spared else int(share * spans.total(fresh))
        if spans.total(spared) > 1.5 * (count - of_fresh):
            spared = spread_blocks(spared, count - of_fresh, self._classes)
        return spans.union(spared + (spread_blocks(fresh, of_fresh, self._classes) if fresh else []))

    def _with_every_class(self, held: Spans) -> Spans:
        """On both sides, wherever a class has two groups, or two rows that are no copies. Rare conditions stay in."""
        if self._data.train.operator:
            probe = self._copies.keyed(held)
            return spans.without(
                held, spans.of_members(probe.places[are_rare(probe.labels, _LEAST_OF_A_KIND)].tolist())
            )
        if self._run.encoding.classes is None:
            return held
        totals = dict(sum((file.content for file in self._run.files), Content()).labels)
        probe = self._copies.keyed(spread_blocks(held, 2 * self._most))
        labels, which = np.unique(probe.labels, return_inverse=True)
        weights = dict(zip(labels.tolist(), np.bincount(which, probe.weight).tolist(), strict=True))
        lacking = [label for label in totals if label not in weights]
        swallowed = [label for label in weights if weights[label] >= (1 - 1e-9) * totals[label]]
        if not lacking and not swallowed:
            return held
        tried = self._copies.some_of_each([*lacking, *swallowed], self._eligible, _TRIED_OF_A_CLASS)
        places = np.unique(np.concatenate(list(tried.values())))
        if self._is_grouped:
            keys, with_its_like = self._grouping.keys_at(places), self._grouping.with_whole_groups
        else:
            keys, with_its_like = self._copies.keyed(spans.of_members(places.tolist())).keys, self._copies.with_copies
        chosen: dict[object, int] = {}
        has_taught = self._run.untaught != [(0, self._run.rows)]  # then a class that was spared has other rows too
        for label, own in tried.items():
            own_keys = keys[np.searchsorted(places, own)]
            if len(np.unique(own_keys)) >= (1 if has_taught and label in lacking else 2):
                chosen[label] = int(own[own_keys.argmin() if label in lacking else own_keys.argmax()])
        added, removed = (
            with_its_like(spans.of_members(chosen[label] for label in part if label in chosen))
            for part in (lacking, swallowed)
        )
        return spans.without(spans.union(held + added), removed) or held

    def _judging_among(self, held: Spans) -> Spans:
        """Of too many rows, some from all over them."""
        if self._few_series:
            return spread_blocks(spans.shared(self._few_series.last_steps()[1], self._eligible), self._most)
        judging = spread_blocks(spans.shared(held, self._eligible), self._most)
        return self._without_copies(judging, held) if self._kept_apart else judging  # or they were held together

    def _unseen(self, validation: Table) -> Spans:
        """The validation rows that are no copies of training rows, or none if most are."""
        judging = spread_blocks([(0, validation.rows)], self._most)
        copies = Copies(self._context.team, validation, judging)
        probe = copies.keyed(judging)
        self._require_no_copies_in_gone_files(probe.keys, copies, "validation")
        if not len(copied := probe.places[self._copies.elsewhere(probe, apart=[])]):
            return judging
        are_most = 2 * len(copied) > len(probe.places)
        self._context.console.warn(
            f"{counted(len(copied), 'validation row')} of {len(probe.places):,} also occur in the training data, so "
            f"{'held-out training rows' if are_most else 'only the others'} judge. The Validation line counts all."
        )
        return [] if are_most else spans.without(judging, spans.of_members(copied.tolist()))

    def _require_no_copies_in_gone_files(self, keys: np.ndarray, copies: Copies, kind: str) -> None:
        """The state knows a few of their rows. That shows an overlap, but not which rows are in it."""
        freshest = max(file.fade for file in self._run.files)
        for at, file in enumerate(self._run.files):
            is_gone = not spans.within(self.rows, *self.table.span(at))
            if is_gone and copies.recur_in(keys, file.content, _HARMLESS_COPIES * freshest / file.fade):
                raise NoJudges(
                    f"Some of the {kind} rows at hand were also fitted as rows of {file.path}, which is gone, so they "
                    "cannot judge. Put that file back, or give data.validation with other rows."
                )

    def _warn_of_unlike_rows(self) -> None:
        data, warn = self._data, self._context.console.warn
        if data.train.group and not self.is_representative:
            warn("Some files are not at hand, so any rows that they have of the judging groups stay in.")
        elif data.hold_out == "last" and not self.is_representative:
            warn(f"{self._run.files[-1].path} is not at hand, so older rows judge, and not the last.")
        elif (
            (data.window or not data.kept_apart)
            and not data.train.group
            and (
                group := max(
                    (one.marks.group for one in self._found.by_digest.values() if not one.group.parts), default=""
                )
            )
        ):
            harm = "windows cross from one series to the next"
            harm = harm if data.window else "the ridge may be too small and the model too sure"
            warn(
                f"The data was converted with --group, but the config names no group, so {harm}. Add "
                f"`group: {group}` to data.train."
            )
