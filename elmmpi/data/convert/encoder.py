"""From a sheet's batches to rows of numbers."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from elmmpi.base.errors import InputError
from elmmpi.base.wording import listing, suggestion
from elmmpi.data import cells
from elmmpi.data.convert.csv.reading import not_a_number
from elmmpi.data.convert.options import Policy
from elmmpi.data.convert.roles import ColumnPlaces
from elmmpi.data.convert.settling import HOW_TO_SPELL
from elmmpi.data.convert.sheet import NUMBERS, TIMES, Batch, Sheet, place
from elmmpi.data.kinds import Vocabulary, codes_of, plain_word
from elmmpi.data.labels import LONGEST_LABEL, too_long
from elmmpi.data.recipe import Column, Recipe

_PIECE_VALUES = 2**21
_SUGGESTED_WORDS = 1000


class LabelsAreText(Exception):
    """A target that seemed to be numbers has one that must keep its spelling."""


@dataclass(frozen=True)
class EncodedRows:
    x: np.ndarray
    y: np.ndarray | pa.Array | None
    carried: dict[str, pa.Array]
    skipped: np.ndarray


@dataclass(frozen=True)
class Encoder:
    sheet: Sheet
    recipe: Recipe
    places: ColumnPlaces
    policy: Policy
    is_learning: bool
    """Whether the recipe is new, so that no category is unseen."""
    vocabularies: dict[str, Vocabulary]
    """They count the words of these columns, among the inputs or those that are carried."""

    def pieces(self) -> Iterator[EncodedRows]:
        sheet, recipe, places = self.sheet, self.recipe, self.places
        if recipe.text_labels and len(places.targets) > 1:
            raise InputError(f"{sheet.path}: a target that holds text must be the only one.")
        # A lone target is read as text unless it has decimals, so that 01 and 1 stay apart and 2**60 stays exact.
        is_lone = len(places.targets) == 1 and (
            recipe.text_labels or sheet.kinds[places.targets[0]] not in ("number", "duration")
        )
        inputs = dict(zip(places.inputs, recipe.of("input"), strict=True))
        texts = {at: column for at, column in inputs.items() if self._is_read_as_text(at, column)}
        numeric = [at for at in inputs if at not in texts] + ([] if is_lone else places.targets)
        textual = list(dict.fromkeys((*texts, *(places.targets if is_lone else ()), *places.carried.values())))
        step = max(1, _PIECE_VALUES // (len(recipe.input_names) + 1))
        for batch in sheet.batches(numeric, textual):
            skipped = np.zeros(len(batch.numbers), bool) | (self.policy.unseen == "skip" and batch.unseen)
            x = self._inputs(batch, texts, skipped)
            y = self._target(batch, places.targets[0], skipped) if is_lone else self._targets(batch, skipped)
            for name in self.vocabularies.keys() & places.carried.keys():
                words, which = _words(batch.texts[places.carried[name]])
                self.vocabularies[name].add(words, codes_of(words), np.bincount(which, minlength=len(words)))
            for rows in (slice(first, first + step) for first in range(0, len(x), step)):
                carried = {name: batch.texts[at][rows] for name, at in places.carried.items()}
                yield EncodedRows(recipe.raw_rows(x[rows]), y[rows] if places.targets else None, carried, skipped[rows])

    def _is_read_as_text(self, at: int, column: Column) -> bool:
        if (declared := TIMES.get(self.sheet.kinds[at])) is None:
            return column.is_text
        if declared != column.kind and not (column.kind == "category" or column.is_one_hot):
            raise InputError(
                f"{self.sheet.path}: the column {column.name} holds {declared}s, but had {column.kind}s before."
            )
        return declared != column.kind

    def _inputs(self, batch: Batch, texts: dict[int, Column], skipped: np.ndarray) -> np.ndarray:
        """(k, input columns)"""
        places = self.places.inputs
        x = numbers = batch.numbers[:, : len(places) - len(texts)]
        if texts:
            x, is_text = np.empty((len(numbers), len(places))), np.isin(places, list(texts))
            x[:, ~is_text] = numbers
            x[:, is_text] = np.column_stack([self._values(batch, *pair, skipped) for pair in texts.items()])
        x = self.recipe.filled(x)
        if x.dtype.kind == "f" and not (self.recipe.takes_gaps and self.policy.missing in ("auto", "fill")):
            self._note_gaps(batch, np.isnan(x), places, skipped)
        return x

    def _values(self, batch: Batch, at: int, column: Column, skipped: np.ndarray) -> np.ndarray:
        words, which = _words(batch.texts[at])

        def where(word: int) -> str:
            return self._place(batch, (which == word).argmax(), at)

        values, unseen = (
            column.values(words, where, f"Mend it. {HOW_TO_SPELL}, when training's table is converted."),
            self.policy.unseen,
        )
        if column.name in self.vocabularies:
            self.vocabularies[column.name].add(words, values, np.bincount(which, minlength=len(words)))
        if self.is_learning or not (column.is_one_hot or (column.kind == "category" and unseen != "auto")):
            return values[which]
        is_unseen = ~np.isnan(values) & ~np.isin(values, column.known)
        if is_unseen.any() and unseen in ("auto", "error"):
            word, known = words[is_unseen.argmax()], column.categories[:_SUGGESTED_WORDS]
            raise InputError(
                f"{where(int(is_unseen.argmax()))} is '{word}', which training never saw, or too seldom. It knows "
                f"{listing(column.categories)}.{suggestion(word, known)} With --unseen skip such a row is "
                "left out, and with --unseen commonest it gets training's commonest category."
            )
        skipped |= is_unseen[which] & (unseen == "skip")
        commonest = column.commonest if column.is_one_hot else next(iter(column.known), np.nan)
        return np.where(is_unseen, commonest, values)[which]

    def _targets(self, batch: Batch, skipped: np.ndarray) -> np.ndarray:
        targets = self.places.targets
        y = batch.numbers[:, batch.numbers.shape[1] - len(targets) :]
        self._note_gaps(batch, ~np.isfinite(y), targets, skipped)
        return y[:, 0] if len(targets) == 1 else y

    def _target(self, batch: Batch, at: int, skipped: np.ndarray) -> np.ndarray | pa.Array:
        texts = batch.texts[at]
        if self.recipe.text_labels:
            # NA is a label among words, but not among TRUE and FALSE or 01 and 02.
            are_words = self.sheet.kinds[at] not in NUMBERS or any(one.is_text for one in self.recipe.of("target"))
            is_gap = pc.is_in(texts, pa.array([""] if are_words else cells.GAPS)).to_numpy(zero_copy_only=False)
            self._note_gaps(batch, is_gap[:, None], [at], skipped)
            if (is_long := (pc.utf8_length(texts).to_numpy() > LONGEST_LABEL) & ~skipped).any():
                raise too_long(texts[int(is_long.argmax())].as_py(), self._place(batch, is_long.argmax(), at))
            return self._as_spelt_before(pc.if_else(pa.array(is_gap), "", texts))
        if _are_whole(texts):
            return pc.ascii_ltrim(texts, "+").cast(pa.int64()).to_numpy()
        if self.is_learning and _has_codes(texts):
            raise LabelsAreText
        words, which = _words(texts)
        numbers = [self.sheet.notation.number(word.strip()) for word in words]
        if None in numbers:
            row = int((which == numbers.index(None)).argmax())
            raise not_a_number(self._place(batch, row, at), words[which[row]], self.sheet.notation)
        values = np.array(numbers, float)[which]
        self._note_gaps(batch, ~np.isfinite(values)[:, None], [at], skipped)
        if _are_whole(whole := pc.if_else(pa.array(skipped), "0", texts)):
            return pc.ascii_ltrim(whole, "+").cast(pa.int64()).to_numpy()
        return values

    def _as_spelt_before(self, labels: pa.Array) -> pa.Array:
        """Where they were True and False, which other writers give as TRUE or as 1."""
        if not (known := {plain_word(word): word for one in self.recipe.of("target") for word in one.categories}):
            return labels
        words, which = _words(labels)
        return pa.array([known.get(plain_word(word), word) for word in words], pa.string()).take(which)

    def _note_gaps(self, batch: Batch, flags: np.ndarray, columns: list[int], skipped: np.ndarray) -> None:
        """Flag the rows to skip, from (k, columns) flags of the cells that have no value.

        In a table, a row with no target teaches nothing, and is left out unless `error` is asked for.
        """
        are_targets = columns == self.places.targets and self.recipe.takes_gaps and self.policy.missing != "error"
        if flags.any() and not (self.policy.missing == "skip" or are_targets):
            row, position = np.argwhere(flags)[0]
            at = columns[position]
            raise InputError(
                f"{self._place(batch, row, at)} is empty, or has no finite value. --missing skip leaves such rows out"
                + ("." if at in self.places.targets else ", and --fill NUMBER puts that number there.")
            )
        if not (are_targets and self.policy.series):
            skipped |= flags.any(axis=1)

    def _place(self, batch: Batch, row: int | np.integer, column: int) -> str:
        return place(self.sheet.path, batch.line(int(row)), self.sheet.names, column)


def _words(texts: pa.Array) -> tuple[list[str], np.ndarray]:
    """The distinct cells, and each row's place among them."""
    coded = texts.dictionary_encode()
    return coded.dictionary.to_numpy(False).tolist(), coded.indices.to_numpy()


def _are_whole(texts: pa.Array) -> bool:
    return pc.all(pc.match_substring_regex(texts.unique(), f"^{cells.WHOLE}$"), min_count=0).as_py()


def _has_codes(texts: pa.Array) -> bool:
    return not _are_whole(texts) and any(map(cells.is_code, _words(texts)[0]))
