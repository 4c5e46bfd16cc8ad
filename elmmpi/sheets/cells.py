"""Numbers as people and spreadsheets write them."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

_SPREADSHEET_ERRORS = ("#N/A", "#DIV/0!", "#VALUE!", "#NUM!", "#REF!", "#NV", "#WERT!", "#ZAHL!")
_WORDS_FOR_NOTHING = ("NA", "N/A", "n/a", "na", "NaN", "nan", "NAN", "NULL", "null", "None", "<NA>")
GAPS = ("", "\\N", "?", "-", ".", *_WORDS_FOR_NOTHING, *_SPREADSHEET_ERRORS)
"""What stands for no value in a column of numbers. In a column of text only the empty cell does."""
WHOLE = r"[+-]?(0|[1-9][0-9]{0,17})"
_CODE = re.compile(r"0[0-9]+|[+-]?[0-9]{19,}")
_DATE = re.compile(r"(\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.]\d{2,4}|\d\d?:\d\d)([T :].*)?")
_CURRENCY = r"[$€£¥₹₽₩]|(?:R|US|A|C)\$"
# Without their space these could begin or end a code.
_CURRENCY_NAME = r"kr\.?|zł|Kč|Ft|CHF|EUR|USD|GBP|SEK|NOK|DKK|PLN"
_DRESSED = re.compile(
    rf"(?P<sign>[-+(]?)\s*(?P<before>{_CURRENCY}|(?:{_CURRENCY_NAME})\s)?\s*(?P<inner>-?)(?P<digits>.*?)"
    rf"(?:\s*(?P<unit>%|{_CURRENCY}|\s(?:{_CURRENCY_NAME})))?\s*(?P<end>\)?)"
)
_PLAIN = re.compile(r"-?[0-9]+(\.[0-9]+)?")
_DECIMALS = r"-?[0-9]+([.,][0-9]+)+"
_AMOUNT = re.compile(
    rf"\D{{1,4}} {_DECIMALS}|{_DECIMALS}(-| \D{{1,6}})|[0-9]{{1,2}}(,[0-9]{{2}})+,[0-9]{{3}}(\.[0-9]+)?"
)
_FEW_AMOUNTS, _MANY_CATEGORIES = 10, 30
_BARE = re.compile(r"([0-9]+\.?[0-9]*|\.[0-9]+)([eEdD][-+]?[0-9]+)?|(?i:inf|infinity)")

# The minus sign, and the full-width digits and signs of East Asian keyboards.
_TO_ASCII = str.maketrans("−０１２３４５６７８９．＋－", "-0123456789.+-")


@dataclass(frozen=True)
class Notation:
    decimal: str = "."
    is_certain: bool = False
    """Only then may a lone other mark be read as a separator of thousands."""

    def number(self, cell: str) -> float | None:
        """NaN for a gap, and None for text."""
        if cell in GAPS:
            return math.nan
        if self.decimal == "." and _PLAIN.fullmatch(cell):
            return float(cell)
        if is_flag(cell):
            return float(cell.lower() == "true")
        parts = _DRESSED.fullmatch(cell.translate(_TO_ASCII))
        if not parts or (parts["sign"] == "(") != bool(parts["end"]) or (parts["sign"] and parts["inner"]):
            return None
        if parts["before"] and parts["inner"] and not parts["digits"]:  # an accountant's zero
            return 0.0
        digits, other = parts["digits"], "," if self.decimal == "." else "."
        is_clear = self.is_certain or self.decimal in digits or digits.count(other) > 1
        if grouped := re.match(rf"[1-9][0-9]{{0,2}}(?:['’\s{other * is_clear}][0-9]{{3}})+(?![0-9])", digits):
            digits = re.sub(r"\D", "", grouped[0]) + digits[grouped.end() :]
        if other in digits or not _BARE.fullmatch(digits := digits.replace(",", ".")):
            return None
        value = float(re.sub("[dD]", "e", digits)) / (100 if parts["unit"] == "%" else 1)
        return -value if parts["sign"] in ("-", "(") or parts["inner"] else value


POINT, COMMA = Notation(".", True), Notation(",", True)


@lru_cache(2**15)
def is_number(cell: str) -> bool:
    """In either notation."""
    return cell not in GAPS and (POINT.number(cell) is not None or COMMA.number(cell) is not None)


def is_word(cell: str) -> bool:
    return cell not in GAPS and not is_number(cell)


def is_code(cell: str) -> bool:
    """A number that would not come back as it was written, as 01 and True would not."""
    return bool(_CODE.fullmatch(cell)) or is_flag(cell)


def is_flag(cell: str) -> bool:
    return cell in ("True", "False", "TRUE", "FALSE", "true", "false")


def is_date(cell: str) -> bool:
    return bool(_DATE.fullmatch(cell))


def holds_numbers(cells: Sequence[str]) -> bool:
    """Whether words among these would be faults, and not categories."""
    distinct = set(cells) - set(GAPS)
    numbers = set(filter(is_number, distinct))
    words = distinct - numbers
    if sum("." in cell for cell in numbers) > 1:
        return True
    return len(numbers) > len(words) or sum(cell in numbers for cell in cells) > sum(cell in words for cell in cells)


def holds_amounts(cells: Sequence[str]) -> bool:
    """Numbers that are not read: with a unit, with their minus last, or grouped as in India.

    Categories such as iOS 15.2 or 1.6 TDI look alike, but they recur, and do not all end in one word.
    """
    distinct = set(cells) - set(GAPS)
    amounts = list(filter(_AMOUNT.fullmatch, distinct))
    have_one_unit = len({amount.partition(" ")[2] for amount in amounts}) == 1
    are_many = len(distinct) > min(len(cells) / 2, _MANY_CATEGORIES)
    return 2 * len(amounts) > max(len(distinct), _FEW_AMOUNTS) and (have_one_unit or are_many)


def decimal_marks(cell: str) -> list[str]:
    """Those with which a cell that has a point or a comma is a number. 1,234 is one with both."""
    has_mark = ("." in cell or "," in cell) and cell not in GAPS
    return [notation.decimal for notation in (POINT, COMMA) if has_mark and notation.number(cell) is not None]
