"""The kinds of column, and the one number that stands for each cell in a raw row. A gap is NaN.

A date is its seconds since 1970, and a duration its seconds. A category's *code* is a hash of its word. So files that
were converted apart agree, and reading rows needs no list of the words.
"""

import math
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime, timedelta
from functools import cache
from typing import Any, Literal

import numpy as np
import xxhash

from elmmpi.data.cells import GAPS, is_date, is_flag

ColumnKind = Literal["number", "category", "date", "duration"]
LEAST_CODE = 2**52
"""Codes run from here to twice this, where float64 holds every whole number and no others."""
LEAST_ROWS = 3
"""Of a category that a model knows."""
MOST_CATEGORIES = 2_000_000
GAP_WORDS = ("NA", "N/A", "n/a", "NULL", "null", "None", "NaN", "nan", "<NA>", "#N/A")
"""They are categories like any other, but pandas reads them as gaps."""

_MOST_CHARACTERS = 2**28
_FEW_CATEGORIES, _LEAST_RECURRING_SHARE = 20, 0.1
_JUDGED_WORDS = 500
_NO_TIME = frozenset((*GAPS, "NaT"))
_WHOLE_FLOAT = re.compile(r"-?[0-9]+\.0")


def as_category(cell: str) -> str:
    """With accents composed, as most systems write them."""
    return unicodedata.normalize("NFC", cell.strip())


def plain_word(cell: str) -> str:
    """The one spelling of those that a category takes on its way through other programs: 7.0 is 7, and True is 1."""
    word = as_category(cell)
    if is_flag(word):
        return str(int(word.lower() == "true"))
    return word[:-2] if word.endswith(".0") and _WHOLE_FLOAT.fullmatch(word) else word


def spellings(cell: str) -> set[str]:
    """The usual ones that have the same code."""
    plain = plain_word(cell)
    flags = {"0": ("False", "FALSE", "false"), "1": ("True", "TRUE", "true")}.get(plain, ())
    whole = [f"{plain}.0"] if _WHOLE_FLOAT.fullmatch(f"{plain}.0") else []
    return {cell, plain, unicodedata.normalize("NFD", plain), *flags, *whole}


def codes_of(words: Iterable[str]) -> np.ndarray:
    """An empty word is a gap."""
    hashes = (xxhash.xxh3_64_intdigest(plain_word(word).encode(errors="replace")) for word in words)
    codes = (np.fromiter(hashes, np.uint64) >> np.uint64(12)) + float(LEAST_CODE)
    return np.where(codes == GAP_CODE, np.nan, codes)


GAP_CODE = float(LEAST_CODE + (xxhash.xxh3_64_intdigest(b"") >> 12))
"""The gaps in a column of categories are one more category."""


def seconds_in(cell: str, kind: ColumnKind, spelling: str | None = None) -> float | None:
    """NaN for a gap, and None unless it is in ISO 8601 or has the `spelling`. A date without a zone is in UTC."""
    if (cell := cell.strip()) in _NO_TIME:
        return math.nan
    if kind == "duration":
        try:
            return _durations().validate_python(cell).total_seconds() if re.match("-?P|.*:", cell) else None
        except ValueError:
            return None
    try:
        moment = datetime.strptime(cell, spelling) if spelling else datetime.fromisoformat(cell)
    except ValueError:
        return seconds_in(cell, kind) if spelling and "-" in cell else None
    return (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp()


@cache
def _durations() -> Any:
    from pydantic import TypeAdapter

    return TypeAdapter(timedelta)


def seconds_of(times: np.ndarray) -> np.ndarray:
    """From NumPy's dates or durations, to the microsecond."""
    ticks = times.astype(f"{times.dtype.kind}8[us]")
    return np.where(np.isnat(ticks), np.nan, ticks.astype(np.int64) / 1e6)


def kind_of_text(cells: Iterable[str]) -> ColumnKind | None:
    """From some distinct cells of a column. None if they seem to be dates, but not in ISO 8601."""
    words = [word for word in map(str.strip, cells) if word not in _NO_TIME][:_JUDGED_WORDS]
    marked = [word for word in words if not word.isdigit()]  # 20240131 may as well be a code
    kinds: tuple[ColumnKind, ...] = ("date", "duration")
    for kind in kinds:
        if 2 * sum(seconds_in(word, kind) is not None for word in marked) > len(words):
            return kind
    return None if 2 * sum(map(is_date, words)) > len(words) else "category"


def has_values(cells: Iterable[str]) -> bool:
    """Whether they tell the kind of their column."""
    return any(cell.strip() not in _NO_TIME for cell in cells)


class Vocabulary:
    """The words of a column, with the rows of each. It stops counting at the limit, which bounds its memory."""

    def __init__(self) -> None:
        self._rows, self._characters = Counter[str](), 0
        self.is_past_the_limit = False

    def add(self, words: Sequence[str], rows: np.ndarray) -> None:
        """Of distinct words."""
        if self.is_past_the_limit:
            return
        self._characters += sum(len(word) for word in words if word not in self._rows)
        self._rows.update({word: count for word, count in zip(words, rows.tolist(), strict=True) if count and word})
        if len(self._rows) > MOST_CATEGORIES or self._characters > _MOST_CHARACTERS:
            self._rows, self.is_past_the_limit = Counter(), True

    @property
    def words(self) -> list[str]:
        """The commonest first."""
        return [word for word, _ in self._rows.most_common()]

    @property
    def is_of_identifiers(self) -> bool:
        """Or of free text: hardly a word recurs often enough to be learnt."""
        rows = np.fromiter(self._rows.values(), int)
        are_rare = len(rows) > _FEW_CATEGORIES and rows[rows >= LEAST_ROWS].sum() < _LEAST_RECURRING_SHARE * rows.sum()
        return self.is_past_the_limit or bool(are_rare)

    def __len__(self) -> int:
        return len(self._rows)
