"""Numbers and dates as people and spreadsheets write them."""

import math
import re
from dataclasses import dataclass
from functools import lru_cache

_SPREADSHEET_ERRORS = ("#N/A", "#DIV/0!", "#VALUE!", "#NUM!", "#REF!", "#NV", "#WERT!", "#ZAHL!")
_WORDS_FOR_NOTHING = ("NA", "N/A", "n/a", "na", "NaN", "nan", "NAN", "NULL", "null", "None", "<NA>")
GAPS = ("", "\\N", "?", "-", ".", *_WORDS_FOR_NOTHING, *_SPREADSHEET_ERRORS)
"""What stands for no value in a column of numbers. In a column of text only the empty cell does."""
WHOLE = r"[+-]?(0|[1-9][0-9]{0,17})"
_DATE = re.compile(r"(\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.]\d{2,4}|\d\d?:\d\d)([T :].*)?")
_CODE = re.compile(r"0[0-9]+|[+-]?[0-9]{19,}")
_CURRENCY = r"[$€£¥₹₽₩]|(?:R|US|A|C)\$"
# Without their space these could begin or end a code.
_CURRENCY_NAME = r"kr\.?|zł|Kč|Ft|CHF|EUR|USD|GBP|SEK|NOK|DKK|PLN"
_DRESSED = re.compile(
    rf"(?P<sign>[-+(]?)\s*(?P<before>{_CURRENCY}|(?:{_CURRENCY_NAME})\s)?\s*(?P<inner>-?)(?P<digits>.*?)"
    rf"(?:\s*(?P<unit>%|{_CURRENCY}|\s(?:{_CURRENCY_NAME})))?\s*(?P<end>\)?)"
)
_PLAIN = re.compile(r"-?[0-9]+(\.[0-9]+)?")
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
        with_a_point = digits.replace(",", ".")
        if other in digits or not _BARE.fullmatch(with_a_point):
            return None
        value = float(re.sub("[dD]", "e", with_a_point)) / (100 if parts["unit"] == "%" else 1)
        return -value if parts["sign"] in ("-", "(") or parts["inner"] else value


POINT, COMMA = Notation(".", True), Notation(",", True)


@lru_cache(2**15)
def is_number(cell: str) -> bool:
    """In either notation."""
    return cell not in GAPS and (POINT.number(cell) is not None or COMMA.number(cell) is not None)


def is_code(cell: str) -> bool:
    """A number that would not come back as it was written, as 01 and True would not."""
    return bool(_CODE.fullmatch(cell)) or is_flag(cell)


def is_flag(cell: str) -> bool:
    return cell in ("True", "False", "TRUE", "FALSE", "true", "false")


def is_date(cell: str) -> bool:
    """Whether it looks like a date or a time, in whatever spelling."""
    return bool(_DATE.fullmatch(cell))
