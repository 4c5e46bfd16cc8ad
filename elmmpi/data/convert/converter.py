"""Turning tables into one HDF5 file, in bounded memory."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from elmmpi.base import paths
from elmmpi.base.errors import InputError
from elmmpi.base.hdf5_output import writing_hdf5
from elmmpi.base.wording import Lines, counted, joined, listing
from elmmpi.base.writing import replacing, require_output
from elmmpi.data.convert.converted_file import ConvertedFile, Split, is_converted
from elmmpi.data.convert.encoder import Encoder, RecipeOutgrown
from elmmpi.data.convert.formats import open_sheets
from elmmpi.data.convert.options import Choices, Conversion, Like
from elmmpi.data.convert.roles import ColumnPlaces, find_column, locate
from elmmpi.data.convert.sheet import Sheet
from elmmpi.data.labels import MOST_CLASSES
from elmmpi.data.signature import Column, Recipe
from elmmpi.parallel.console import Console


def convert(conversion: Conversion, out: Path, like: Like | None = None, split: Split | None = None) -> Lines:
    inputs = [*paths.expand([*conversion.files, *conversion.y_files]), *([str(like.path)] if like else [])]
    require_output(out, "converted data", inputs, is_converted)
    if out.suffix.lower() in (".csv", ".tsv", ".parquet", ".npy"):
        raise InputError(f"--out {out}: convert writes HDF5, so end the name in .h5.")
    if like and conversion.choices.text:
        raise InputError(f"--text cannot be given with --like, because {like.path} has settled which columns are text.")
    stamps = paths.stamps_of(inputs)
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
    """Without a recipe it makes one from the first file, and learns the categories from all."""

    def __init__(
        self, conversion: Conversion, recipe: Recipe | None, wants_targets: bool = True, group: str = ""
    ) -> None:
        """The earlier table's `group` holds if this one has the column, and no other is chosen."""
        choices, fill = conversion.choices, conversion.policy.fill
        self._policy, self._is_learning = conversion.policy, recipe is None
        sheets, recipe = open_sheets(conversion, recipe)
        if self._is_learning and recipe.named:
            choices = Choices()  # the recipe has them by name, and a position may mean another column in a later file
        self._sheets = [(sheet, locate(recipe, sheet, choices)) for sheet in sheets]
        if not wants_targets:
            self._sheets = [(sheet, replace(places, targets=[])) for sheet, places in self._sheets]
        self._recipe = recipe if fill is None else replace(recipe, fill=fill)
        (sheet, places), word = self._sheets[0], conversion.choices.group
        place = find_column(sheet, word) if word else places.carried.get(group)
        self._group = next((name for name, at in places.carried.items() if at == place), None)
        self._rows = self._skipped = 0
        self._labels: set[str] = set()
        self._require_alike()

    @property
    def has_targets(self) -> bool:
        return bool(self._sheets[0][1].targets)

    @property
    def carried(self) -> list[str]:
        return list(self._sheets[0][1].carried)

    def write(self, path: Path, split: Split | None = None, keep_skipped: bool = False) -> dict[str, int]:
        """The rows in each part. Most files show all their categories early, and are then read only once."""
        if self._is_learning:
            self._recipe = self._encoder(*self._sheets[0]).learned(most_batches=1)
        try:
            return self._attempt(path, split, keep_skipped)
        except RecipeOutgrown:
            for sheet, places in self._sheets:
                self._recipe = self._encoder(sheet, places).learned()
            return self._attempt(path, split, keep_skipped)

    def readings(self) -> Lines:
        """How the first few files are read, and any other of which lines are skipped."""
        lines = []
        for index, (sheet, _) in enumerate(self._sheets):
            numbers = sheet.skipped_lines
            skipped = numbers and f"skipped {'lines' if numbers[1:] else 'line'} {listing(numbers, 5)}"
            lines += [("Read", f"{sheet.path}: {joined('; ', sheet.note, skipped)}")] if skipped or index < 5 else []
        return lines

    def describe(self) -> Lines:
        recipe, (sheet, places) = self._recipe, self._sheets[0]
        lines = self.readings()
        inputs = f"{len(recipe.input_names):,}, from {counted(len(recipe.of('input')), 'column')}"
        if texts := [f"{column.name} ({len(column.categories)})" for column in recipe.of("input") if column.is_text]:
            inputs += f"; one-hot: {listing(texts)}"
        labels = sorted(self._labels)
        kind = f"{counted(len(labels), 'text label')} ({listing(labels, 6)})" if labels else "numbers"
        target = f"{listing(map(sheet.name, places.targets))}: {kind}" if places.targets else "none; --y names it"
        lines += [("Inputs", inputs), ("Target", target)]
        if places.carried:
            lines.append(("Dropped", f"{listing(places.carried)}, which predict --keep can pass on"))
        if self._group:
            lines.append(("Group", f"{self._group}; give it to data.train as `group`"))
        if self._skipped:
            lines.append(("Skipped", counted(self._skipped, "row")))
        return lines

    def _attempt(self, path: Path, split: Split | None, keep_skipped: bool) -> dict[str, int]:
        self._rows = self._skipped = 0
        encoders = [self._encoder(*pair) for pair in self._sheets]
        pieces = (piece for pair in self._sheets for piece in self._encoder(*pair).pieces())
        with writing_hdf5(path) as (file, check):
            output = ConvertedFile(file, check, split.planned(pieces, self._group) if split else None)
            for encoder, (sheet, places) in zip(encoders, self._sheets, strict=True):
                is_image = len(sheet.row_shape) > 1 and places.inputs == list(range(np.prod(sheet.row_shape)))
                is_image = is_image and not any(column.is_text for column in self._recipe.of("input"))
                for piece in encoder.pieces():
                    x = piece.x.reshape(-1, *sheet.row_shape) if is_image else piece.x
                    if keep_skipped and piece.skipped.any():
                        x = x.astype(float)
                        x[piece.skipped] = np.nan
                    if piece.y is not None and not isinstance(piece.y, np.ndarray):
                        self._labels.update(piece.y.filter(~piece.skipped).unique().to_pylist())
                    if len(self._labels) > MOST_CLASSES:
                        raise InputError(
                            f"{sheet.path}: the target has more than {MOST_CLASSES:,} different labels, which is "
                            "the limit."
                        )
                    output.append(replace(piece, x=x), ~piece.skipped | keep_skipped)
                    self._rows, self._skipped = self._rows + len(x), self._skipped + int(piece.skipped.sum())
            if not output.rows[""] or (split and not output.rows["test/"]):
                part = "test rows" if output.rows[""] else "rows"
                raise InputError(f"{self._sheets[0][0].path}: no {part} are left, of {self._rows:,}.")
            if self._is_learning:
                columns = tuple(self._with_commonest(column, encoders) for column in self._recipe.columns)
                self._recipe = replace(self._recipe, columns=columns)
            output.finish(self._recipe, self._group)
        return output.rows

    def _with_commonest(self, column: Column, encoders: list[Encoder]) -> Column:
        if not column.categories:
            return column
        if len(column.categories) > max(self._rows / 2, 10):
            Console(speaks=True).warn(f"Most rows have their own category in {column.name}. If it is an id, --drop it.")
        return replace(column, commonest=int(np.sum([one.counts[column.name] for one in encoders], axis=0).argmax()))

    def _encoder(self, sheet: Sheet, places: ColumnPlaces) -> Encoder:
        return Encoder(sheet, self._recipe, places, self._policy, self._is_learning)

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
