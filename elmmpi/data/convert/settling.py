"""The kinds of a first table's inputs, as far as only its rows can tell them."""

from collections.abc import Collection, Sequence
from dataclasses import replace

from elmmpi.base.errors import InputError
from elmmpi.base.wording import joined, listing
from elmmpi.data.convert.roles import ColumnPlaces
from elmmpi.data.convert.sheet import NUMBERS, TIMES, Sheet
from elmmpi.data.kinds import has_values, kind_of_text
from elmmpi.data.recipe import Recipe

HOW_TO_SPELL = "Give the format of a column, as in --date COLUMN=%d.%m.%Y"
_JUDGED_CELLS = 1000


def settled(recipe: Recipe, sheets: Sequence[tuple[Sheet, ColumnPlaces]], as_text: Collection[str]) -> Recipe:
    """Each column has the kind of its first values, in whichever file they are. Those named `as_text` are settled.

    One message names all the columns that cannot be read.
    """
    inputs = {at: column for at, column in enumerate(recipe.of("input")) if column.name not in as_text}
    kinds = {at: {sheet.kinds[places.inputs[at]] for sheet, places in sheets} for at in inputs}
    doubtful = [at for at in inputs if not kinds[at] <= set(NUMBERS) and not inputs[at].date_format]
    nested, spelt = [], []
    for at, (sheet, place, cells) in _first_cells(sheets, doubtful).items():
        column, declared = inputs[at], sheet.kinds[place]
        if declared == "other":
            nested.append(column.name)
        elif declared in NUMBERS:
            inputs[at] = replace(column, is_text=False, kind="number")
        elif kind := "category" if declared == "category" else TIMES.get(declared) or kind_of_text(cells):
            inputs[at] = replace(column, is_text=True, kind=kind)
        else:
            spelt.append(f"{column.name} ({next(cell for cell in cells if has_values([cell]))[:30]})")
    faults = [
        spelt and f"These columns hold dates that are not in ISO 8601: {listing(spelt, 50)}. {HOW_TO_SPELL}.",
        nested and f"These hold no plain values, or lists of unequal lengths: {listing(nested, 50)}.",
    ]
    if any(faults):
        first, places = sheets[0]
        numeric = [places.inputs[at] for at, column in inputs.items() if not column.is_text]
        raise InputError(
            f"{first.path}: {joined(' ', *faults)} --drop leaves a column out, and --text takes it as categories."
            + _fault_among(first, numeric)
        )
    by_name = {column.name: column for column in inputs.values()}
    return replace(recipe, columns=tuple(by_name.get(column.name, column) for column in recipe.columns))


def _first_cells(
    sheets: Sequence[tuple[Sheet, ColumnPlaces]], inputs: list[int]
) -> dict[int, tuple[Sheet, int, list[str]]]:
    """For each of these inputs that has a value: the first sheet with one, its place there, and some distinct cells."""
    found: dict[int, tuple[Sheet, int, list[str]]] = {}
    for sheet, places in sheets:
        if not (left := {at: places.inputs[at] for at in inputs if at not in found}):
            break
        for batch in sheet.batches([], list(left.values())):
            for at in left.keys() - found.keys():
                if has_values(cells := batch.texts[left[at]].unique()[:_JUDGED_CELLS].to_pylist()):
                    found[at] = sheet, left[at], cells
            if len(found) == len(inputs):
                break
    return dict(sorted(found.items()))


def _fault_among(sheet: Sheet, numeric: list[int]) -> str:
    """What the start of these columns would be refused for next."""
    try:
        next(sheet.batches(numeric, []), None) if numeric else None
    except InputError as error:
        return f" Besides, {error}"
    return ""
