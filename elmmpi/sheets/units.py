"""The line of units, or the rule, that may stand below a header."""

import re
from collections.abc import Sequence

_PREFIXED = "[pnuµμmcdhkMGT]?(m|g|s|l|L|A|V|W|Wh|Ah|J|N|Pa|Hz|bar|mol|eV|Ω|[Oo]hm|S|rad|Nm|cal|Sv|Gy|Bq|bit)|[kKMGT]i?B"
_WORDS = (
    "sec|second|min|minute|hr|hour|day|week|month|yr|year|deg|degree|deg ?[cfk]|celsius|kelvin|volt|amp|watt|met(er|re)"
    "|lit(er|re)|gram|tonne|ton|in|inch|inches|ft|feet|mi|mile|lb|oz|gal|psi|atm|mmhg|mph|kph|knot|rpm|bpm|pp[mbt]|db|ha"
    "|lux|px|pixel|byte|percent|pct|usd|eur|euro|gbp|chf|jpy|dollar|pc|piece|count|a\\.?u\\.?|unit|unitless"
    "|text|string|str|int|integer|float|double|real|number|numeric|bool|boolean|continuous|discrete|nominal|categorical"
)
_ONE = rf"({_PREFIXED}|[CFKTht%‰$€£¥]|[°º] ?[CFK]?|(?i:({_WORDS})s?))(\^?-?\d\d?|[⁻¹²³]+)?"
_UNIT = re.compile(rf"[(\[].*[)\]]|-|1|(1/)?{_ONE}([ /*·.]{_ONE})*")
_RULE = re.compile(r"[-:=_+|]{2,}|")


def is_rule(cells: Sequence[str]) -> bool:
    return all(map(_RULE.fullmatch, cells))


def are_units(cells: Sequence[str]) -> bool:
    """Most are. Single letters are also common names, so they count only if nothing else is there."""
    filled = [cell for cell in cells if cell]
    units = [cell for cell in filled if len(cell) < 40 and _UNIT.fullmatch(cell)]
    words = [unit for unit in units if unit not in ("-", "1")]
    if not words or any(cell[0].isdigit() for cell in filled if cell not in units):
        return False
    are_letters = all(len(word) == 1 and word.isalpha() for word in words)
    return len(units) == len(filled) or (2 * len(units) > len(filled) and not are_letters)
