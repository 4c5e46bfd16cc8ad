"""Numbers, lists and users' text as they stand in messages."""

import difflib
import re
from collections.abc import Iterable

_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f]")
Lines = list[tuple[str, str]]
"""Each with its label."""


def render(lines: Iterable[tuple[str, str]]) -> str:
    return "\n".join(f"{label:8} {printable(text)}" for label, text in lines)


def printable(text: str, kept: str = "") -> str:
    """With its control characters spelt out, but for those `kept`: a terminal would obey the ones in a file's names."""
    return _CONTROL.sub(lambda found: found[0] if found[0] in kept else repr(found[0])[1:-1], text)


def suggestion(word: str, choices: Iterable[str]) -> str:
    """' Did you mean …?' if one of the choices is close to the word, else nothing."""
    by_lower_case = {choice.lower(): choice for choice in choices}
    close = difflib.get_close_matches(word.lower(), by_lower_case, n=1)
    return f" Did you mean '{by_lower_case[close[0]]}'?" if close else ""


def listing(items: Iterable[object], most: int = 12) -> str:
    """The items with commas between them, cut short if they are many."""
    words = [str(item) for item in items]
    return ", ".join(words[:most]) + (f" and {len(words) - most} more" if len(words) > most else "")


def joined(separator: str, *phrases: object) -> str:
    """Those of the phrases that are text, so that `condition and "phrase"` is left out where it does not hold."""
    return separator.join(phrase for phrase in phrases if isinstance(phrase, str) and phrase)


def counted(number: int, thing: str) -> str:
    return f"{number:,} {thing}{'' if number == 1 else 'es' if thing.endswith('s') else 's'}"


def amount(value: float, unit: str) -> str:
    """Three digits with a decimal prefix, as in 1.34 TFLOP."""
    prefixes = ["", *"kMGTPEZY"]
    while value >= 999.5 and len(prefixes) > 1:
        value, prefixes = value / 1000, prefixes[1:]
    return f"{value:.3g} {prefixes[0]}{unit}"


def duration(seconds: float) -> str:
    for unit, length in (("d", 86400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * length:
            return f"{seconds / length:,.1f} {unit}"
    return f"{seconds:.1f} s"
