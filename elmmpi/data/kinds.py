"""The kinds of column, and the one number that stands for each cell in a raw row. A gap is NaN.

A date is its seconds since 1970, and a duration its seconds. A category's *code* is a hash of its word. So files that
were converted apart agree, and reading rows needs no list of the words.
"""

import math
import re
import unicodedata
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
_BLANKS = ("\n ", " \n", "  ", *"\t\r\v\f\x1c\x1d\x1e\x1f")
_MARKS_OF_OTHER_SPELLINGS = (*_BLANKS, ".0\n", "rue\n", "RUE\n", "alse\n", "ALSE\n")
"""Lines of ASCII without these are plain words already."""
_WHOLE_FLOAT = re.compile(r"-?[0-9]+\.0")
_CLOCK = re.compile(r"(?:(-?\d{1,9}) days?(?:,? |$))?(?:([+-])?(\d{1,9}):([0-5]\d)(?::([0-5]\d(?:\.\d+)?))?)?")
"""A duration as pandas and Python write it. The sign of the days is theirs alone."""
_MONTH = "(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_DATE_IN_WORDS = re.compile(rf"(\w+,? )?(\d\d?[-/ ]?{_MONTH}|{_MONTH}[-/ ]\d\d?,?)[-/ ]\d{{2,4}}\b", re.IGNORECASE)


def as_category(cell: str) -> str:
    """With accents composed, as most systems write them."""
    return unicodedata.normalize("NFC", cell.strip())


def plain_word(cell: str) -> str:
    """The one spelling of those that a category takes on its way through other programs: 7.0 is 7, and True is 1."""
    word = " ".join(as_category(cell).split())
    if is_flag(word):
        return str(int(word.lower() == "true"))
    return word[:-2] if word.endswith(".0") and _WHOLE_FLOAT.fullmatch(word) else word


def spellings(cell: str) -> set[str]:
    """The usual ones that have the same code."""
    plain = plain_word(cell)
    flags = {"0": ("False", "FALSE", "false"), "1": ("True", "TRUE", "true")}.get(plain, ())
    whole = [f"{plain}.0"] if _WHOLE_FLOAT.fullmatch(f"{plain}.0") else []
    return {cell, plain, unicodedata.normalize("NFD", plain), *flags, *whole}


def codes_of(words: Sequence[str]) -> np.ndarray:
    """An empty word is a gap."""
    together = "\n" + "\n".join(words) + "\n"
    if (
        not together.isascii()
        or any(mark in together for mark in _MARKS_OF_OTHER_SPELLINGS)
        or together.count("\n") > len(words) + 1
    ):
        words = list(map(plain_word, words))
    hashes = map(xxhash.xxh3_64_intdigest, map(str.encode, words))
    codes = (np.fromiter(hashes, np.uint64) >> np.uint64(12)) + float(LEAST_CODE)
    return np.where(codes == GAP_CODE, np.nan, codes)


GAP_CODE = float(LEAST_CODE + (xxhash.xxh3_64_intdigest(b"") >> 12))
"""The gaps in a column of categories are one more category."""


def seconds_in(cell: str, kind: ColumnKind, spelling: str | None = None) -> float | None:
    """NaN for a gap, and None unless it is in ISO 8601 or has the `spelling`. A date without a zone is in UTC."""
    if (cell := cell.strip()) in _NO_TIME:
        return math.nan
    if kind == "duration":
        if found := _CLOCK.fullmatch(cell):
            days, sign, hours, minutes, seconds = found.groups("0")
            clock = 3600 * int(hours) + 60 * int(minutes) + float(seconds)
            return 86400 * int(days) + (-clock if sign == "-" else clock)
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
    dates = sum(is_date(word) or bool(_DATE_IN_WORDS.match(word)) for word in words)
    return None if 2 * dates > len(words) else "category"


def has_values(cells: Iterable[str]) -> bool:
    """Whether they tell the kind of their column."""
    return any(cell.strip() not in _NO_TIME for cell in cells)


class Vocabulary:
    """The words of a column, with the rows of each. It stops counting at the limit, which bounds its memory."""

    def __init__(self) -> None:
        self._clear(is_past_the_limit=False)

    def _clear(self, is_past_the_limit: bool) -> None:
        self._codes, self._rows, self._places = np.zeros(0), np.zeros(0, np.int64), np.zeros(0, np.int64)
        self._words: list[str] = []
        self._characters, self.is_past_the_limit = 0, is_past_the_limit

    def add(self, words: Sequence[str], codes: np.ndarray, rows: np.ndarray) -> None:
        """A category keeps its first spelling."""
        counted = np.flatnonzero((rows > 0) & ~np.isnan(codes) & (not self.is_past_the_limit))
        codes, first, which = np.unique(codes[counted], return_index=True, return_inverse=True)
        at = np.searchsorted(self._codes, codes)
        is_new = np.append(self._codes, 0)[at] != codes
        new = [words[place] for place in counted[first[is_new]].tolist()]
        self._places = np.insert(self._places, at[is_new], len(self._words) + np.arange(len(new)))
        self._codes, self._rows = (
            np.insert(self._codes, at[is_new], codes[is_new]),
            np.insert(self._rows, at[is_new], 0),
        )
        self._rows[at + is_new.cumsum() - is_new] += np.bincount(which, rows[counted]).astype(np.int64)
        self._words += new
        self._characters += sum(map(len, new))
        if len(self) > MOST_CATEGORIES or self._characters > _MOST_CHARACTERS:
            self._clear(is_past_the_limit=True)

    @property
    def words(self) -> list[str]:
        """The commonest first."""
        return [self._words[place] for place in self._places[np.lexsort((self._places, -self._rows))].tolist()]

    @property
    def has_no_repeats(self) -> bool:
        """Even the first rows of a million categories have some."""
        return len(self) > _FEW_CATEGORIES and self._rows.max() == 1

    @property
    def is_of_identifiers(self) -> bool:
        """Or of free text: hardly a word recurs often enough to be learnt."""
        are_rare = self._rows[self._rows >= LEAST_ROWS].sum() < _LEAST_RECURRING_SHARE * self._rows.sum()
        return self.is_past_the_limit or (len(self) > _FEW_CATEGORIES and bool(are_rare))

    def __len__(self) -> int:
        return len(self._words)
