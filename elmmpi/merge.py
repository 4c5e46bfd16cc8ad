"""Join networks that were trained apart on the config's data into the optimum of the whole.

Example:
    mpirun -n 8 python -m elmmpi.merge config.yaml seed1.h5 seed2.h5 --set output.model=whole.h5
"""

import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from elmmpi.cli.arguments import Parser, config_from
from elmmpi.cli.running import run_together, summary

if TYPE_CHECKING:
    from elmmpi.parallel.team import Team


def main(argv: Sequence[str] | None = None) -> int:
    parser = Parser("merge", __doc__)
    parser.add_config()
    parser.add_argument(
        "models", nargs="+", type=Path, metavar="MODEL", help="two or more models; put the largest first"
    )
    parser.add_restart("start afresh, whatever the output holds")
    arguments = parser.parse_intermixed_args(argv)

    def work(team: "Team") -> str:
        from elmmpi.training.commands.merge import merge

        return summary(merge(team, config_from(arguments, team), arguments.models, arguments.restart))

    return run_together(work)


if __name__ == "__main__":
    sys.exit(main())
