"""Which of a sheet's columns are inputs, targets or neither: as the user says, or as in an earlier table."""

import re
from collections.abc import Iterable
from dataclasses import dataclass

from elmmpi.base.errors import InputError
from elmmpi.base.wording import listing, suggestion
from elmmpi.data.convert.options import Choices
from elmmpi.data.convert.sheet import NUMBERS, TIMES, Sheet
from elmmpi.data.recipe import Column, Recipe, Role, match_names

_LAYOUTS = (("input", "target", "dropped"), ("input", "dropped"), ("input", "target"), ("input",))


@dataclass(frozen=True)
class ColumnPlaces:
    """Where a sheet has what a recipe needs."""

    inputs: list[int]
    targets: list[int]
    carried: dict[str, int]
    """The columns that are passed on as text, by name."""


def find_column(sheet: Sheet, word: str) -> int:
    count = len(sheet.kinds)
    if (found := match_names([word], sheet.names or ()).get(word)) is not None:
        return found
    if re.fullmatch(r"-?[0-9]+", word) and -count <= int(word) < count:
        return int(word) % count
    there = f"Its columns: {listing(sheet.names, 20)}." if sheet.names else f"It has {count} columns, with no header."
    raise InputError(f"{sheet.path} has no column '{word}'. {there}{suggestion(word, sheet.names or ())}")


def find_columns(sheet: Sheet, words: Iterable[str]) -> list[int]:
    """The name of a column of vectors stands for all its elements."""
    found = []
    for word in words:
        elements = [at for at, name in enumerate(sheet.names or ()) if re.fullmatch(rf"{re.escape(word)}\[\d+]", name)]
        found += elements if elements and word not in (sheet.names or ()) else [find_column(sheet, word)]
    return found


def unread_columns(sheet: Sheet, choices: Choices, earlier: Recipe | None) -> set[int]:
    """Those that are known not to be read as numbers."""
    unread = {*sheet.indexes, *find_columns(sheet, (*choices.drop, *choices.text, *dict(choices.dates)))}
    if earlier and earlier.named and sheet.names:
        numbers = [column.name for column in earlier.columns if column.role != "dropped" and not column.is_text]
        unread |= set(range(len(sheet.names))).difference(match_names(numbers, sheet.names).values())
    return unread - {find_column(sheet, word) for word in choices.y if word not in choices.text}


def first_recipe(sheet: Sheet, choices: Choices) -> Recipe:
    """With all text as categories, until `settled` has looked at the rows."""
    y, drop, text = (find_columns(sheet, words) for words in (choices.y, choices.drop, choices.text))
    formats = {find_column(sheet, word): spelling for word, spelling in choices.dates}
    if both := set(y) & set(drop):
        raise InputError(f"{sheet.path}: the column {sheet.name(both.pop())} cannot be both a target and dropped.")
    roles: dict[int, Role] = dict.fromkeys((*sheet.indexes, *drop), "dropped")
    roles |= dict.fromkeys(y or sheet.targets, "target")
    columns = []
    for position, kind in enumerate(sheet.kinds):
        role, name = roles.get(position, "input"), sheet.name(position)
        is_text = position in text or kind not in NUMBERS
        if role != "input":
            columns.append(Column(name, role, position in text or (is_text and kind != "duration")))
        elif position in formats:
            columns.append(Column(name, role, True, kind="date", date_format=formats[position]))
        elif is_text:
            columns.append(
                Column(name, role, True, kind="category" if position in text else TIMES.get(kind, "category"))
            )
        else:
            columns.append(Column(name, role))
    text_labels = any(column.is_text for column in columns if column.role == "target")
    decimal = sheet.notation.decimal if sheet.notation.is_certain else None
    recipe = Recipe(tuple(columns), sheet.names is not None, text_labels, decimal, takes_gaps=sheet.is_table)
    if not recipe.of("input"):
        raise InputError(f"{sheet.path} has no column left as an input. If it has several, give --separator.")
    return recipe


def locate(recipe: Recipe, sheet: Sheet, choices: Choices) -> ColumnPlaces:
    """By name where both have names, and otherwise by position. Targets may be absent."""
    y = find_columns(sheet, choices.y) or list(sheet.targets)
    drop, keep = find_columns(sheet, choices.drop), find_columns(sheet, choices.keep)
    if recipe.named and sheet.names:
        by_name = match_names([column.name for column in recipe.columns], sheet.names)
        recipe.require_inputs(by_name, sheet.names, sheet.path)
        found = {at: by_name[column.name] for at, column in enumerate(recipe.columns) if column.name in by_name}
    else:
        found = _match_positions(recipe, sheet, {*y, *drop, *sheet.indexes}, set(keep))

    def of(role: Role) -> list[int]:
        return [found[at] for at, column in enumerate(recipe.columns) if column.role == role and at in found]

    if clash := set(of("input")) & {*y, *drop}:
        raise InputError(f"{sheet.path}: the column {sheet.name(clash.pop())} is an input, and no target or id.")
    # Targets keep the order of the first file's columns.
    targets = of("target") if set(of("target")) == set(y) or not y else y
    carried = {recipe.columns[at].name: found[at] for at in found if recipe.columns[at].role == "dropped"}
    carried |= {sheet.name(column): column for column in drop if column not in carried.values()}
    return ColumnPlaces(of("input"), targets, {sheet.name(column): column for column in keep} or carried)


def _match_positions(recipe: Recipe, sheet: Sheet, others: set[int], kept: set[int]) -> dict[int, int]:
    """`others` are no inputs, and those that are `kept` may or may not be."""
    layouts = [[at for at, column in enumerate(recipe.columns) if column.role in roles] for roles in _LAYOUTS]
    options = {}
    for left_out in (others | kept, others, set(sheet.indexes), set()):
        columns = [column for column in range(len(sheet.kinds)) if column not in left_out]
        for layout in (layout for layout in layouts if len(layout) == len(columns)):
            found = dict(zip(layout, columns, strict=True))
            if not others & set(inputs := tuple(found[at] for at in layouts[-1])):
                options[inputs] = found
    if len(options) > 1:
        texts = [column.is_text for column in recipe.of("input")]
        options = {
            inputs: found
            for inputs, found in options.items()
            if [sheet.kinds[at] not in NUMBERS for at in inputs] == texts
        }
    if len(options) != 1:
        raise InputError(
            f"{sheet.path} has {len(sheet.kinds)} columns, and no names tell which are the {len(layouts[-1])} inputs. "
            "Name each of the others by its position, with --drop or --y."
        )
    return options.popitem()[1]
