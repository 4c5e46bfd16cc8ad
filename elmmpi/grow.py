"""Add neurons to a trained network, and keep all the work on those that it has.

Example:
    mpirun -n 12 python -m elmmpi.grow config.yaml --to 6000
"""

import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING

from elmmpi.cli.arguments import Parser, config_from, positive
from elmmpi.cli.running import run_together, summary

if TYPE_CHECKING:
    from elmmpi.parallel.team import Team


def main(argv: Sequence[str] | None = None) -> int:
    parser = Parser("grow", __doc__)
    parser.add_config()
    parser.add_argument(
        "--to",
        type=positive,
        metavar="N",
        help="extend the last group to N neurons in all; without it, add what CONFIG now lists",
    )
    parser.add_origin()
    arguments = parser.parse_intermixed_args(argv)

    def work(team: "Team") -> str:
        from elmmpi.training.commands.grow import grow

        return summary(grow(team, config_from(arguments, team), arguments.to, arguments.origin, arguments.restart))

    return run_together(work)


if __name__ == "__main__":
    sys.exit(main())
