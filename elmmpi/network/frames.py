"""A model's inputs out of a DataFrame, by the names of its columns."""

import unicodedata
from typing import Any

import numpy as np

from elmmpi.data.signature import Heading
from elmmpi.settings.errors import InputError, listing, suggestion
from elmmpi.sheets.recipe import Column, Recipe


def inputs_from(frame: Any, heading: Heading) -> Any:
    """(n, d). Text becomes one-hot as in `convert`. A frame whose columns are only numbered is taken as it is."""
    keys, names = {str(key): key for key in frame.columns}, heading.inputs or ()
    if not any(isinstance(key, str) for key in keys.values()) and not keys.keys() >= set(names):
        return frame
    recipe = Recipe(tuple(Column(name, "input") for name in names), named=True)
    if heading.recipe and not keys.keys() >= set(names):
        recipe = Recipe.from_json(heading.recipe, "the model")
    if absent := [column.name for column in recipe.of("input") if column.name not in keys]:
        raise InputError(
            f"X has no column '{absent[0]}', which training had. Its columns: {listing(keys, 20)}."
            f"{suggestion(absent[0], keys)}"
        )
    parts = [_encoded(np.asarray(frame[keys[column.name]]), column, recipe.fill) for column in recipe.of("input")]
    return np.column_stack(parts)


def _encoded(values: np.ndarray, column: Column, fill: float | None) -> np.ndarray:
    if not column.is_text:
        return values if fill is None or values.dtype.kind != "f" else np.where(np.isnan(values), fill, values)
    is_empty = np.array([str(value) in ("", "nan", "<NA>") or value is None for value in values.tolist()], bool)
    words = np.array([unicodedata.normalize("NFC", str(value).strip()) for value in values.tolist()], str)
    one_hot = words[:, None] == np.array(column.categories, str)
    if (odd := np.flatnonzero(~one_hot.any(axis=1) & ~(is_empty & (fill is not None)))).size:
        raise InputError(
            f"X has '{words[odd[0]]}' in row {odd[0]} of its column '{column.name}', which training never saw. It "
            f"knows {listing(column.categories)}."
        )
    return one_hot
