"""The arguments that several commands take."""

import argparse
import codecs
import math
import re
import sys
from dataclasses import fields
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn

from elmmpi.base.wording import printable
from elmmpi.cli.running import wait_for_the_speaker
from elmmpi.data.convert.options import Choices, Conversion, Policy, TextOptions
from elmmpi.parallel.launcher import launched_rank

_SEPARATORS = {"tab": "\t", "\\t": "\t", "space": " "}

if TYPE_CHECKING:
    from elmmpi.model.serving.inputs import DataChoice
    from elmmpi.parallel.team import Team
    from elmmpi.training.config.schema import Config


class Parser(argparse.ArgumentParser):
    """Speaks once, however many ranks run it. The command's docstring is its help: a summary, then an example."""

    def __init__(self, command: str, documentation: str | None) -> None:
        summary, marker, example = (documentation or "").partition("Example:")
        super().__init__(
            f"elmmpi {command}".strip(),
            description=summary,
            epilog=marker + example,
            formatter_class=argparse.RawDescriptionHelpFormatter,
            allow_abbrev=False,  # an abbreviation would stop working when a later release adds a flag
        )

    def print_help(self, file: Any = None) -> None:
        if launched_rank() == 0:
            super().print_help(file)

    def error(self, message: str) -> NoReturn:
        if launched_rank() == 0:
            print(f"{self.prog}: error: {printable(message)}. See {self.prog} --help.", file=sys.stderr)
        else:
            wait_for_the_speaker()
        sys.exit(2)

    def add_config(self) -> None:
        self.add_argument("config", metavar="CONFIG", help="the YAML config")
        self.add_argument(
            "--set", action="append", default=[], metavar="KEY=VALUE", help="override a key of the config; repeatable"
        )

    def add_restart(self, help_text: str) -> None:
        self.add_argument("--restart", action="store_true", help=help_text)

    def add_origin(self) -> None:
        self.add_argument(
            "--from", dest="origin", type=Path, metavar="MODEL", help="start from that run, and leave it untouched"
        )
        self.add_restart("drop an unfinished run's checkpoint; with --from, also replace an expensive run")

    def add_model_and_data(self, labelled: bool) -> None:
        self.add_argument("model", type=Path, metavar="MODEL", help="the model file")
        self.add_argument("data", nargs="+", metavar="DATA", help="HDF5, CSV or other files or globs, as one table")
        columns: dict[str, Any] = {"action": "append", "metavar": "NAME"}
        self.add_argument(
            "--x", **columns, help="the inputs' dataset or columns, by default as in training; repeatable"
        )
        self.add_argument("--y", **columns, help="the labels or targets, likewise")
        self.add_argument("--table", metavar="NAME", help="a compound dataset or pandas frame, likewise")
        self.add_argument("--transposed", action=argparse.BooleanOptionalAction, help="rows run along the last axis")
        if labelled:
            self.add_argument("--y-file", action="append", metavar="FILE", help="where y is, if not in DATA")
            self.add_argument("--weight", metavar="NAME", help="row weights; by default all rows count equally")
        self.add_argument(
            "--group", dest="series", metavar="NAME", help="tells series apart, by default as in training"
        )
        self.add_argument("--last", action="store_true", help="take only the last step of each series")
        self.add_argument("--device", choices=["cpu", "gpu", "torch-cpu"], default="cpu", help="where to compute")
        self.add_missing()
        add_table_options(self)

    def add_missing(self) -> None:
        self.add_argument(
            "--missing",
            choices=["auto", "fill", "error", "skip"],
            default="auto",
            help="for rows with an empty cell or NaN; by default the gaps of a table are filled",
        )


def config_from(arguments: argparse.Namespace, team: "Team") -> "Config":
    from elmmpi.training.config.loading import load_config

    return team.on_root(lambda: load_config(arguments.config, arguments.set))


def data_from(arguments: argparse.Namespace) -> "DataChoice":
    from elmmpi.model.serving.inputs import DataChoice

    keys = {key: getattr(arguments, key, None) for key in ("x", "y", "y_file", "table", "weight", "transposed")}
    return DataChoice(conversion_from(arguments), keys | {"group": arguments.series}, arguments.last)


def whole(text: str) -> int:
    if not text.replace("_", "").isdecimal():
        raise argparse.ArgumentTypeError(f"'{text}' is not a whole number")
    return int(text)


def positive(text: str) -> int:
    if not text.replace("_", "").isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"'{text}' is not a whole number above 0")
    if int(text) >= 2**63:
        raise argparse.ArgumentTypeError(f"'{text}' is beyond the limit of 2⁶³")
    return int(text)


def finite(text: str) -> float:
    if not math.isfinite(value := _value(text)):
        raise argparse.ArgumentTypeError(f"'{text}' is not a finite number")
    return value


def above_zero(text: str) -> float:
    if not 1e-6 <= (value := _value(text)) <= 1e12:
        raise argparse.ArgumentTypeError(f"'{text}' is not a number above 0")
    return value


def fraction(text: str) -> float:
    if not 1e-6 <= (value := _value(text)) < 1:
        raise argparse.ArgumentTypeError(f"'{text}' is not a number between 0 and 1, as 0.2 is")
    return value


def _value(text: str) -> float:
    try:
        return float(text)
    except ValueError:
        return math.nan


def add_table_options(parser: argparse.ArgumentParser) -> None:
    cells = parser.add_argument_group("tables that are not HDF5")
    cells.add_argument("--drop", action="append", metavar="COLUMN", help="not an input, such as an id; repeatable")
    cells.add_argument("--fill", type=finite, metavar="NUMBER", help="for an empty number; empty text is a category")
    cells.add_argument(
        "--unseen",
        choices=["auto", "error", "skip", "commonest"],
        default="auto",
        help="for a category that training lacked: pool it, stop, skip the row, or take the commonest",
    )
    cells.add_argument(
        "--date", type=_date, action="append", metavar="COLUMN=FORMAT", help="if not ISO 8601, as in day=%%d.%%m.%%Y"
    )
    text = parser.add_argument_group("text files, where the file itself leaves doubt")
    text.add_argument("--header", action=argparse.BooleanOptionalAction, help="whether a line names the columns")
    text.add_argument("--skip-lines", type=whole, metavar="N", help="leave out so many first lines, such as titles")
    text.add_argument("--units", type=whole, metavar="N", help="leave out so many lines below the header")
    text.add_argument("--footer", type=whole, metavar="N", help="leave out so many last lines, such as totals")
    text.add_argument("--separator", type=_separator, metavar="CHARACTER", help="also 'tab', or 'space' for any blanks")
    text.add_argument("--decimal", choices=[".", ","], metavar="MARK", help="the decimal mark: . or ,")
    text.add_argument("--encoding", type=_encoding, metavar="NAME", help="if neither Unicode nor Windows-1252")


def conversion_from(arguments: argparse.Namespace) -> Conversion:
    y, drop, text, keep, y_files, dates = (
        getattr(arguments, key, None) or () for key in ("y", "drop", "text", "keep", "y_file", "date")
    )
    group = getattr(arguments, "group", None)
    return Conversion(
        arguments.data,
        y_files,
        TextOptions(**{field.name: getattr(arguments, field.name) for field in fields(TextOptions)}),
        Choices(y, [*drop, *filter(None, [group])], text, keep, group, dates),
        Policy(arguments.missing, arguments.fill, arguments.unseen, getattr(arguments, "keeps_steps", False)),
    )


def _separator(text: str) -> str:
    text = _SEPARATORS.get(text, text)
    if len(text) != 1 or not text.isascii() or text.isalnum() or text in '"\r\n':
        raise argparse.ArgumentTypeError(f"'{text}' is not one character of punctuation, 'tab' or 'space'")
    return text


def _encoding(text: str) -> str:
    try:
        b"\0\0\0\0".decode(text)
    except (LookupError, UnicodeError):
        raise argparse.ArgumentTypeError(f"'{text}' is not an encoding of text, as cp1250 and utf-16-le are") from None
    return codecs.lookup(text).name


def _date(text: str) -> tuple[str, str]:
    column, _, spelling = text.partition("=")
    try:
        datetime.strptime(datetime(2001, 2, 3, tzinfo=UTC).strftime(spelling), spelling)
    except (ValueError, re.error):
        spelling = ""
    if not column or "%" not in spelling:
        raise argparse.ArgumentTypeError(f"'{text}' is not a column and a format of strptime, as day=%d.%m.%Y is")
    return column, spelling
