"""From a sheet's batches to rows of numbers."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import islice

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from elmmpi.base.errors import InputError
from elmmpi.base.wording import listing, suggestion
from elmmpi.data.convert import cells
from elmmpi.data.convert.csv.reading import not_a_number
from elmmpi.data.convert.options import Policy
from elmmpi.data.convert.roles import ColumnPlaces
from elmmpi.data.convert.sheet import NUMBERS, Batch, Sheet, place
from elmmpi.data.labels import LONGEST_LABEL, too_long
from elmmpi.data.signature import MOST_CATEGORIES, Column, Recipe, as_category, require_few_columns

_PIECE_VALUES = 2**21


class RecipeOutgrown(Exception):
    """The rows hold categories or labels that the recipe has not learnt yet."""


@dataclass(frozen=True)
class EncodedRows:
    x: np.ndarray
    y: np.ndarray | pa.Array | None
    carried: dict[str, pa.Array]
    skipped: np.ndarray


class Encoder:
    def __init__(self, sheet: Sheet, recipe: Recipe, places: ColumnPlaces, policy: Policy, is_learning: bool) -> None:
        """While it `is_learning`, the recipe is new, and may still grow."""
        self._is_learning = is_learning
        self._sheet, self._recipe, self._places, self._policy = sheet, recipe, places, policy
        self._inputs = list(zip(places.inputs, recipe.of("input"), strict=True))
        if recipe.text_labels and len(places.targets) > 1:
            raise InputError(f"{sheet.path}: a target that holds text must be the only one.")
        # A lone target is read as text unless it has decimals, so that 01 and 1 stay apart and 2**60 stays exact.
        is_lone = len(places.targets) == 1 and (recipe.text_labels or sheet.kinds[places.targets[0]] != "number")
        self._lone_target = places.targets[0] if is_lone else None
        self._texts = {at: column for at, column in self._inputs if column.is_text}
        self.counts = {column.name: np.zeros(len(column.categories), int) for column in self._texts.values()}
        """The rows of each category so far."""

    def pieces(self) -> Iterator[EncodedRows]:
        places, lone = self._places, [] if self._lone_target is None else [self._lone_target]
        numeric = [at for at in places.inputs if at not in self._texts] + ([] if lone else places.targets)
        textual = list(dict.fromkeys((*self._texts, *lone, *places.carried.values())))
        for batch in self._sheet.batches(numeric, textual):
            yield from self._encoded(batch, numeric)

    def learned(self, most_batches: int | None = None) -> Recipe:
        """The recipe with the categories that the rows have, and with text labels if any is a code such as 01."""
        seen = {at: set(column.categories) for at, column in self._texts.items()}
        has_labels = self._recipe.text_labels
        lone = [] if self._lone_target is None or has_labels else [self._lone_target]
        for batch in islice(self._sheet.batches([], [*seen, *lone]), most_batches) if seen or lone else ():
            for at, words in seen.items():
                words.update(word for word in _words(batch.texts[at])[0] if word or self._recipe.fill is not None)
                if len(words) > MOST_CATEGORIES:
                    raise InputError(
                        f"{self._sheet.path}: the column {self._sheet.name(at)} has more than {MOST_CATEGORIES:,} "
                        "categories, which is the limit. If it holds ids or free text, leave it out with --drop."
                    )
            has_labels = has_labels or any(_has_codes(batch.texts[at]) for at in lone)
        learnt = {column: tuple(sorted(seen[at])) for at, column in self._texts.items()}
        columns = tuple(replace(column, categories=learnt.get(column, ())) for column in self._recipe.columns)
        recipe = replace(self._recipe, columns=columns, text_labels=has_labels)
        require_few_columns(len(recipe.input_names), self._sheet.path)
        return recipe

    def _encoded(self, batch: Batch, numeric: list[int]) -> Iterator[EncodedRows]:
        numbers, count = batch.numbers, len(self._inputs) - len(self._texts)
        skipped = np.zeros(len(numbers), bool) | (self._policy.unseen == "skip" and batch.unseen)
        if numbers.dtype.kind == "f" and not np.isfinite(numbers).all():
            if self._recipe.fill is not None:
                is_input = np.arange(len(numeric)) < count
                numbers = np.where(is_input & ~np.isfinite(numbers), self._recipe.fill, numbers)
            skipped |= self._gaps(batch, ~np.isfinite(numbers), numeric)
        codes = {at: self._codes(batch, at, column, skipped) for at, column in self._texts.items()}
        for at, column in self._texts.items():
            self.counts[column.name] += np.bincount(codes[at][~skipped], minlength=len(column.categories))
        if self._lone_target is not None:
            y = self._target(batch, self._lone_target, skipped)
        else:
            y = numbers[:, count:].squeeze(1) if len(numeric) == count + 1 else numbers[:, count:]
        step = max(1, _PIECE_VALUES // (count + sum(len(column.categories) for column in self._texts.values()) + 1))
        for rows in (slice(first, first + step) for first in range(0, len(numbers), step)):
            x = self._one_hot(numbers[rows, :count], {at: codes[at][rows] for at in codes})
            carried = {name: batch.texts[at][rows] for name, at in self._places.carried.items()}
            yield EncodedRows(x, y[rows] if self._places.targets else None, carried, skipped[rows])

    def _one_hot(self, numbers: np.ndarray, codes: dict[int, np.ndarray]) -> np.ndarray:
        if not codes:
            return numbers
        widths = [len(column.categories) if column.is_text else 1 for _, column in self._inputs]
        starts = dict(zip(self._places.inputs, np.cumsum([0, *widths]).tolist(), strict=False))
        x = np.zeros((len(numbers), sum(widths)))
        x[:, [start for at, start in starts.items() if at not in codes]] = numbers
        for at, column_codes in codes.items():
            if self._texts[at].categories:  # otherwise all its rows are skipped
                x[np.arange(len(x)), starts[at] + column_codes] = 1
        return x

    def _codes(self, batch: Batch, at: int, column: Column, skipped: np.ndarray) -> np.ndarray:
        """Each row's category. There always is one: no training row lacks it, so the scores would be wild."""
        words, which = _words(batch.texts[at])
        position = {category: code for code, category in enumerate(column.categories)}
        if not self._is_learning:  # a recipe of 0.1 has the quotes of a cell that followed a no-break space
            position = {category.strip('"'): code for category, code in position.items()} | position
        codes = np.array([position.get(word, -1) for word in words], int)[which]
        is_empty, fills = np.array([not word for word in words], bool)[which], self._recipe.fill is not None
        if not fills:
            skipped |= self._gaps(batch, is_empty[:, None], [at])
        if self._is_learning and ((codes < 0) & (fills | ~is_empty)).any():
            raise RecipeOutgrown
        unseen = (codes < 0) & ~is_empty
        if self._policy.unseen == "error" and unseen.any():
            word = words[which[unseen.argmax()]]
            raise InputError(
                f"{self._place(batch, unseen.argmax(), at)} is '{word}', which training never saw. It knows "
                f"{listing(column.categories)}.{suggestion(word, column.categories)} With --unseen skip such a row is "
                "left out, and with --unseen commonest it gets training's commonest category."
            )
        skipped |= unseen & (self._policy.unseen == "skip")
        return np.where(codes < 0, column.commonest, codes)

    def _target(self, batch: Batch, at: int, skipped: np.ndarray) -> np.ndarray | pa.Array:
        texts = batch.texts[at]
        if self._recipe.text_labels:
            # NA is a label among words, but not among TRUE and FALSE or 01 and 02.
            are_words = self._sheet.kinds[at] not in NUMBERS or any(one.is_text for one in self._recipe.of("target"))
            is_gap = pc.is_in(texts, pa.array([""] if are_words else cells.GAPS)).to_numpy(zero_copy_only=False)
            skipped |= self._gaps(batch, is_gap[:, None], [at])
            if (is_long := (pc.utf8_length(texts).to_numpy() > LONGEST_LABEL) & ~skipped).any():
                raise too_long(texts[int(is_long.argmax())].as_py(), self._place(batch, is_long.argmax(), at))
            return texts
        if _are_whole(texts):
            return pc.ascii_ltrim(texts, "+").cast(pa.int64()).to_numpy()
        if self._is_learning and _has_codes(texts):
            raise RecipeOutgrown
        words, which = _words(texts)
        numbers = [self._sheet.notation.number(word) for word in words]
        if None in numbers:
            row = int((which == numbers.index(None)).argmax())
            raise not_a_number(self._place(batch, row, at), words[which[row]], self._sheet.notation)
        values = np.array(numbers, float)[which]
        skipped |= (gaps := self._gaps(batch, ~np.isfinite(values)[:, None], [at]))
        if _are_whole(whole := pc.if_else(pa.array(gaps), "0", texts)):
            return pc.ascii_ltrim(whole, "+").cast(pa.int64()).to_numpy()
        return values

    def _gaps(self, batch: Batch, flags: np.ndarray, columns: list[int]) -> np.ndarray:
        """(k,) flags of the rows to skip, from (k, columns) flags of the cells that have no value."""
        if flags.any() and not self._policy.skip_missing:
            row, position = np.argwhere(flags)[0]
            at = columns[position]
            raise InputError(
                f"{self._place(batch, row, at)} is empty, or has no finite value. --missing skip leaves such rows out"
                + ("." if at in self._places.targets else ", and --fill NUMBER puts that number there.")
            )
        return np.asarray(flags.any(axis=1))

    def _place(self, batch: Batch, row: int | np.integer, column: int) -> str:
        return place(self._sheet.path, batch.line(int(row)), self._sheet.names, column)


def _words(texts: pa.Array) -> tuple[list[str], np.ndarray]:
    """The distinct cells, and each row's place among them."""
    coded = texts.dictionary_encode()
    return [as_category(word) for word in coded.dictionary.to_pylist()], coded.indices.to_numpy()


def _are_whole(texts: pa.Array) -> bool:
    return pc.all(pc.match_substring_regex(texts.unique(), f"^{cells.WHOLE}$"), min_count=0).as_py()


def _has_codes(texts: pa.Array) -> bool:
    return not _are_whole(texts) and any(map(cells.is_code, _words(texts)[0]))
