"""Describe a model, a state folder or any HDF5 data file.

For data it prints a config to start from, below the datasets as comments.

Example:
    python -m elmmpi.info model.h5
    python -m elmmpi.info data.h5 > config.yaml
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
        from elmmpi.cli.info import describe

        return describe(arguments.file)

    return run_alone(work)


if __name__ == "__main__":
    sys.exit(main())
