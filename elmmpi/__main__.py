"""Exact Extreme Learning Machines across MPI ranks. Each command also runs as python -m elmmpi.COMMAND.

Example:
    mpirun -n 8 elmmpi train config.yaml
    elmmpi predict --help
"""

import argparse
import importlib
import sys
from collections.abc import Sequence

from elmmpi import __version__
from elmmpi.cli.arguments import Parser

COMMANDS = (
    "train",
    "grow",
    "update",
    "merge",
    "sums",
    "prune",
    "plan",
    "predict",
    "evaluate",
    "info",
    "convert",
    "report",
    "export",
)


def main(argv: Sequence[str] | None = None) -> int:
    modules = {name: importlib.import_module(f"elmmpi.{name}") for name in COMMANDS}
    parser = Parser("", __doc__)
    summaries = (f"  {name:9} {(module.__doc__ or '').splitlines()[0]}" for name, module in modules.items())
    parser.description = "\n".join([parser.description or "", *summaries])
    parser.add_argument("--version", action="version", version=f"elmmpi {__version__}")
    parser.add_argument("command", choices=COMMANDS, metavar="COMMAND", help="one of those above")
    parser.add_argument("rest", nargs=argparse.REMAINDER, metavar="...", help="its arguments")
    arguments = parser.parse_args(argv)
    return modules[arguments.command].main(arguments.rest)


if __name__ == "__main__":
    sys.exit(main())
