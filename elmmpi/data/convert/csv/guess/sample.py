"""The first lines of a text table, and what else is known of it before its header is found."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, pairwise

from elmmpi.data.cells import is_date, is_number
from elmmpi.data.convert.csv.lines import Line
from elmmpi.data.convert.options import Choices, TextOptions
from elmmpi.data.recipe import Recipe

_PROSE = {"of", "the", "for", "by", "and", "with"}


@dataclass(frozen=True)
class Clues:
    """What the user's choice of columns, or an earlier table, says about a file."""

    names: Collection[str]
    """In lower case."""
    categories: Collection[str]
    inputs: int
    """How many of the names a header has at least, if it has only known ones."""
    required: frozenset[str]
    """The names of an earlier table's inputs, if it had a header."""
    unread: Collection[str]
    """The names or positions of columns that are not read as numbers."""

    @classmethod
    def of(cls, choices: Choices, earlier: Recipe | None) -> "Clues":
        columns = earlier.columns if earlier else ()
        named = columns if earlier and earlier.named else ()
        names = [word for word in (*choices.y, *choices.drop, *choices.text, *choices.keep) if not is_number(word)]
        names += [column.name for column in named]
        categories = {word for column in columns for word in column.categories}.difference(names)
        unread = [one.name for one in named if (one.is_text or one.role == "dropped") and not is_number(one.name)]
        inputs = len(earlier.of("input") if earlier else names)
        required = frozenset(column.name.casefold() for column in named if column.role == "input")
        folded = {name.casefold() for name in names}
        return cls(folded, categories, inputs, required, [*choices.drop, *choices.text, *unread])

    def mentions(self, names: Sequence[str]) -> int:
        """How many of them are known. Numbers count only if all are."""
        given = [name.casefold() for name in names if name]
        known = [name for name in given if name in self.names]
        if self.lacks_inputs(names) and sum(is_number(name) and name not in self.names for name in given) >= len(known):
            return 0  # a row whose label is spelled like a column
        is_all_known = len(set(known)) == len(given) >= max(self.inputs, 2)
        return sum(is_all_known or not is_number(name) for name in known)

    def lacks_inputs(self, names: Sequence[str]) -> bool:
        return not self.required <= {name.casefold() for name in names}

    def unread_among(self, names: Sequence[str]) -> set[int]:
        words = {word.casefold() for word in self.unread}
        return {at for at, name in enumerate(names) if words & {name.casefold(), str(at), str(at - len(names))}}


@dataclass(frozen=True)
class Sample:
    path: str
    lines: list[Line]
    separator: str
    options: TextOptions
    clues: Clues

    def place(self, line: Line) -> str:
        return f"{self.path}, line {line.number} ({line.excerpt})"

    def is_like_a_title(self, line: Line, below: Line) -> bool:
        """Beside a line `below` it that could be the header too."""
        is_prose = self._is_written_as_prose(line) and not self._is_written_as_prose(below)
        has_phrases = any(cell in _PROSE or cell.endswith(":") or is_date(cell) for cell in line.cells)
        has_fewer_names = len({"", *line.cells[1:]}) < len({"", *below.cells[1:]})
        signs = line.is_marked, is_prose, has_phrases, has_fewer_names, self.are_apart(line, below)
        return self.options.skip_lines is None and any(signs)

    def are_apart(self, line: Line, below: Line) -> bool:
        """A blank line is between them, as there is not between all."""
        return self._paragraphs[line.number] < self._paragraphs[below.number]

    def has_blank_below(self, line: Line) -> bool:
        return any(one is line and self.are_apart(one, after) for one, after in pairwise(self.lines))

    def _is_written_as_prose(self, line: Line) -> bool:
        if self.separator == " ":
            return line.cells[0].istitle() and all(cell.isalpha() and cell.islower() for cell in line.cells[1:2])
        return f"{self.separator} " in line.text

    @cached_property
    def _paragraphs(self) -> dict[int, int]:
        gaps = [after.number > one.number + 1 and not one.is_multiline for one, after in pairwise(self.lines)]
        places = accumulate([0] * len(gaps) if all(gaps) else gaps, initial=0)
        return dict(zip((line.number for line in self.lines), places, strict=True))
