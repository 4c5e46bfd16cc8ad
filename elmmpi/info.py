"""Describe a model, a state folder or any HDF5 data file.

Example:
    python -m elmmpi.info model.h5
"""

import sys
from collections.abc import Sequence
from pathlib import Path

from elmmpi.cli.arguments import Parser
from elmmpi.cli.running import run_alone


def main(argv: Sequence[str] | None = None) -> int:
    parser = Parser("info", __doc__)
    parser.add_argument("file", type=Path, metavar="FILE")
    arguments = parser.parse_args(argv)

    def work() -> str:
        from elmmpi.workflows.info import describe, render

        return render(describe(arguments.file))

    return run_alone(work)


if __name__ == "__main__":
    sys.exit(main())
