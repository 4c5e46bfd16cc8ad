"""Turning tables into one HDF5 file, in bounded memory."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import h5py
import numpy as np

from elmmpi.base import paths
from elmmpi.base.errors import InputError
from elmmpi.base.hdf5_output import writing_hdf5
from elmmpi.base.wording import Lines, counted, joined, listing
from elmmpi.base.writing import replacing, require_output
from elmmpi.data.cells import is_flag
from elmmpi.data.convert.converted_file import ConvertedFile, Split, is_converted
from elmmpi.data.convert.encoder import Encoder, LabelsAreText
from elmmpi.data.convert.formats import open_sheets
from elmmpi.data.convert.options import Choices, Conversion, Like
from elmmpi.data.convert.roles import ColumnPlaces, find_column, find_columns, locate
from elmmpi.data.convert.settling import settled
from elmmpi.data.convert.sheet import Sheet
from elmmpi.data.kinds import MOST_CATEGORIES, Vocabulary
from elmmpi.data.labels import MOST_CLASSES
from elmmpi.data.marks import Marks
from elmmpi.data.recipe import Column, Recipe, match_names


def convert(conversion: Conversion, out: Path, like: Like | None = None, split: Split | None = None) -> Lines:
    inputs = [
        *paths.table_files(conversion.files),
        *paths.expand(conversion.y_files),
        *([str(like.path)] if like else []),
    ]
    require_output(out, "converted data", inputs, is_converted)
    if out.suffix.lower() in (".csv", ".tsv", ".parquet", ".npy"):
        raise InputError(f"--out {out}: convert writes HDF5, so end the name in .h5.")
    if like and conversion.choices.text:
        raise InputError(f"--text cannot be given with --like, because {like.path} has settled which columns are text.")
    stamps = paths.stamps_of(inputs)
    if like and like.series:
        conversion = replace(conversion, policy=replace(conversion.policy, series=True))
        split = split and replace(split, of_each_group=True)
    converter = Converter(conversion, like.recipe, group=like.group) if like else Converter(conversion, None)
    with replacing(out) as temporary:
        rows = converter.write(temporary, split)
        paths.require_unchanged(stamps)
    where = "/X and /y" if converter.has_targets else "/X"
    wrote = f"{out}: {counted(rows[''], 'row')} in {where}"
    if split:
        wrote += f", and {rows['test/']:,} in {where.replace('/', '/test/')}"
    return [*converter.describe(), ("Wrote", wrote)]


class Converter:
    """Without a recipe it makes one."""

    def __init__(
        self, conversion: Conversion, recipe: Recipe | None, wants_targets: bool = True, group: str = ""
    ) -> None:
        """The earlier table's `group` holds if this one has the column, and no other is chosen."""
        choices, fill = conversion.choices, conversion.policy.fill
        self._policy, self._is_learning = conversion.policy, recipe is None
        sheets, recipe = open_sheets(conversion, recipe and _with_formats(recipe, choices))
        if self._is_learning and recipe.named:
            choices = Choices()  # the recipe has them by name, and a position may mean another column in a later file
        self._sheets = [(sheet, locate(recipe, sheet, choices)) for sheet in sheets]
        if not wants_targets:
            self._sheets = [(sheet, replace(places, targets=[])) for sheet, places in self._sheets]
        self._named_text = {sheets[0].name(at) for at in find_columns(sheets[0], conversion.choices.text)}
        if self._is_learning:
            recipe = settled(recipe, self._sheets, self._named_text)
        is_asked = self._policy.missing == "fill" and self._is_learning
        recipe = replace(recipe, takes_gaps=recipe.takes_gaps or is_asked)
        self._recipe = recipe if fill is None else replace(recipe, fill=fill)
        (sheet, places), word = self._sheets[0], conversion.choices.group
        place = find_column(sheet, word) if word else places.carried.get(group)
        self._group = next((name for name, at in places.carried.items() if at == place), None)
        self._rows = self._skipped = self._gaps = 0
        self._labels: set[str] = set()
        self._vocabularies: dict[str, Vocabulary] = {}
        self._left_out: list[str] = []
        self._require_alike()

    @property
    def has_targets(self) -> bool:
        return bool(self._sheets[0][1].targets)

    @property
    def carried(self) -> list[str]:
        return list(self._sheets[0][1].carried)

    def carry(self, name: str, is_needed: bool) -> None:
        """That column too, where a table has it."""
        for at, (sheet, places) in enumerate(self._sheets):
            place = match_names([name], sheet.names or ()).get(name)
            if is_needed or place is not None:
                carried = places.carried | {name: find_column(sheet, name) if place is None else place}
                self._sheets[at] = sheet, replace(places, carried=carried)

    def write(self, path: Path, split: Split | None = None) -> dict[str, int]:
        """The rows in each part. The first rows mostly show what a column is, and then the files are read once."""
        while True:
            try:
                if self._is_learning and not self._rows:
                    self._vocabularies = self._new_vocabularies()
                    next(self._encoder(*self._sheets[0], self._vocabularies).pieces(), None)
                    self._left_out = [name for name in self._identifiers() if self._vocabularies[name].has_no_repeats]
                self._vocabularies = self._new_vocabularies()
                with writing_hdf5(path) as (file, check):
                    output = self._written(file, check, split, keep_skipped=False)
                    if (identifiers := self._identifiers()) == self._left_out:
                        output.finish(self._final_recipe(), self._marks(output, split), self._words())
                        return output.rows
                self._left_out = identifiers
            except LabelsAreText:
                self._recipe, self._rows = replace(self._recipe, text_labels=True), 0

    def write_for_a_model(self, path: Path) -> None:
        """With no words. A row that is skipped keeps its place, with infinities."""
        with writing_hdf5(path) as (file, check):
            self._written(file, check, None, keep_skipped=True).finish(self._recipe, Marks(), {})

    def readings(self) -> Lines:
        """How the first few files are read, and any other of which lines are skipped."""
        lines = []
        for index, (sheet, _) in enumerate(self._sheets):
            numbers = sheet.skipped_lines
            skipped = numbers and f"skipped {'lines' if numbers[1:] else 'line'} {listing(numbers, 5)}"
            lines += [("Read", f"{sheet.path}: {joined('; ', sheet.note, skipped)}")] if skipped or index < 5 else []
        return lines

    def describe(self) -> Lines:
        recipe, (sheet, places) = self._final_recipe(), self._sheets[0]
        inputs, lines = recipe.of("input"), self.readings()

        def named(kind: str, title: str) -> str:
            sizes = {name: f" ({len(words):,})" for name, words in self._vocabularies.items()}
            names = [column.name + sizes.get(column.name, "") for column in inputs if column.kind == kind]
            return f"{title}: {listing(names)}" if names else ""

        kinds = named("category", "categories"), named("date", "dates"), named("duration", "durations")
        labels = sorted(self._labels)
        kind = f"{counted(len(labels), 'text label')} ({listing(labels, 6)})" if labels else "numbers"
        target = f"{listing(map(sheet.name, places.targets))}: {kind}" if places.targets else "none; --y names it"
        lines += [("Inputs", joined("; ", counted(len(inputs), "column"), *kinds)), ("Target", target)]
        if self._gaps:
            lines.append(("Gaps", f"{counted(self._gaps, 'cell')} of the inputs, which training fills and marks"))
        if self._left_out:
            lines.append(
                (
                    "Left out",
                    f"{listing(self._left_out, 50)}: identifiers or free text, unless --text or --date says otherwise",
                )
            )
        if places.carried:
            lines.append(("Dropped", f"{listing(places.carried)}, which predict --keep can pass on"))
        if self._group:
            lines.append(("Group", f"{self._group}; give it to data.train as `group`"))
        if self._skipped:
            cause = " with no target" if self._policy.missing != "skip" and self._policy.unseen != "skip" else ""
            lines.append(("Skipped", counted(self._skipped, "row") + cause))
        return lines

    def _written(
        self, file: h5py.File, check: Callable[[], None], split: Split | None, keep_skipped: bool
    ) -> ConvertedFile:
        self._rows = self._skipped = self._gaps = 0
        pieces = (piece for pair in self._sheets for piece in self._encoder(*pair, {}).pieces())
        output = ConvertedFile(file, check, split.planned(pieces, self._group) if split else None)
        for sheet, places in self._sheets:
            is_image = len(sheet.row_shape) > 1 and places.inputs == list(range(np.prod(sheet.row_shape)))
            is_image = is_image and not any(column.is_text for column in self._recipe.of("input"))
            for piece in self._encoder(sheet, places, self._vocabularies).pieces():
                x = piece.x.reshape(-1, *sheet.row_shape) if is_image else piece.x
                x = x if x.size else np.zeros((len(x), 1))  # all inputs seem to be identifiers so far
                if keep_skipped and piece.skipped.any():
                    x = x.astype(float)
                    x[piece.skipped] = np.inf
                if piece.y is not None and not isinstance(piece.y, np.ndarray):
                    self._labels.update(filter(None, piece.y.filter(~piece.skipped).unique().to_pylist()))
                if len(self._labels) > MOST_CLASSES:
                    raise InputError(
                        f"{sheet.path}: the target has more than {MOST_CLASSES:,} different labels, which is the limit."
                    )
                output.append(replace(piece, x=x), ~piece.skipped | keep_skipped)
                self._rows, self._skipped = self._rows + len(x), self._skipped + int(piece.skipped.sum())
                self._gaps += int(np.isnan(piece.x).sum(where=~piece.skipped[:, None]))
                self._require_few_categories(sheet)
        if not output.rows[""] or (split and not output.rows["test/"]):
            part = "test rows" if output.rows[""] else "rows"
            cause = " Each lacks its target or is skipped for another cell." if self._skipped == self._rows > 0 else ""
            raise InputError(f"{self._sheets[0][0].path}: no {part} are left, of {self._rows:,}.{cause}")
        return output

    def _marks(self, output: ConvertedFile, split: Split | None) -> Marks:
        drawn = output.rows["test/"] if split and not (split.last or self._group) else 0
        return Marks(self._group or "", self._policy.series, (output.holes + drawn) / self._rows)

    def _new_vocabularies(self) -> dict[str, Vocabulary]:
        return {column.name: Vocabulary() for column in self._recipe.of("input") if column.kind == "category"}

    def _identifiers(self) -> list[str]:
        doubtful = (name for name in self._vocabularies if self._is_learning and name not in self._named_text)
        return [name for name in doubtful if self._vocabularies[name].is_of_identifiers]

    def _require_few_categories(self, sheet: Sheet) -> None:
        for name, words in self._vocabularies.items():
            if words.is_past_the_limit and (name in self._named_text or not self._is_learning):
                raise InputError(
                    f"{sheet.path}: the column {name} has more than {MOST_CATEGORIES:,} categories, or too much text "
                    "in them, which is the limit. If it holds ids or free text, leave it out with --drop."
                )

    def _final_recipe(self) -> Recipe:
        """With the identifiers dropped, and with the spelling of labels that are True and False."""
        flags = tuple(sorted(self._labels)) if self._is_learning and all(map(is_flag, self._labels)) else ()

        def final(column: Column) -> Column:
            if column.name in self._left_out:
                return Column(column.name, "dropped", is_text=True)
            return replace(column, categories=flags) if column.role == "target" and flags else column

        recipe = replace(self._recipe, columns=tuple(map(final, self._recipe.columns)))
        if not recipe.of("input"):
            raise InputError(
                f"{self._sheets[0][0].path} has no input besides {listing(self._left_out)}, whose cells hardly recur, "
                "like identifiers or free text. If it has more columns, give --separator."
            )
        return recipe

    def _words(self) -> dict[int, list[str]]:
        inputs = enumerate(self._final_recipe().of("input"))
        return {at: self._vocabularies[column.name].words for at, column in inputs if column.kind == "category"}

    def _encoder(self, sheet: Sheet, places: ColumnPlaces, vocabularies: dict[str, Vocabulary]) -> Encoder:
        """The columns that are left out are carried, like those that are dropped."""
        inputs = dict(zip((column.name for column in self._recipe.of("input")), places.inputs, strict=True))
        carried = places.carried | {name: inputs.pop(name) for name in self._left_out}
        columns = tuple(column for column in self._recipe.columns if column.name not in self._left_out)
        recipe, places = (
            replace(self._recipe, columns=columns),
            replace(places, inputs=[*inputs.values()], carried=carried),
        )
        return Encoder(sheet, recipe, places, self._policy, self._is_learning, vocabularies)

    def _require_alike(self) -> None:
        first, own = self._sheets[0]
        if 0 < len(own.targets) < len(names := [column.name for column in self._recipe.of("target")]):
            raise InputError(f"{first.path} has only some of the targets {listing(names)}.")
        for sheet, places in self._sheets[1:]:
            if (len(places.targets), places.carried.keys()) != (len(own.targets), own.carried.keys()):
                raise InputError(f"{sheet.path} does not have the same target and dropped columns as {first.path}.")
            if sheet.row_shape != first.row_shape and max(len(sheet.row_shape), len(first.row_shape)) > 1:
                raise InputError(f"The rows of {sheet.path} and {first.path} have different shapes.")
            if self._is_learning and len(sheet.kinds) > len(first.kinds):
                raise InputError(
                    f"{sheet.path} has {len(sheet.kinds)} columns, but {first.path} has {len(first.kinds)}."
                )


def _with_formats(recipe: Recipe, choices: Choices) -> Recipe:
    """A later table may spell its dates in another way."""
    dates, formats = [column.name for column in recipe.columns if column.kind == "date"], dict(choices.dates)
    found = match_names(list(formats), dates)
    if odd := formats.keys() - found.keys():
        raise InputError(
            f"--date {odd.pop()}: training had no such column of dates. It had {listing(dates) or 'none'}."
        )
    spelt = {dates[at]: formats[word] for word, at in found.items()}
    columns = (replace(one, date_format=spelt[one.name]) if one.name in spelt else one for one in recipe.columns)
    return replace(recipe, columns=tuple(columns))
