"""Add the config's new files to a trained network, and apply its ridge. Only the new files are streamed.

Example:
    mpirun -n 8 python -m elmmpi.update config.yaml --set solver.ridge=0.1 --forget day-03.h5
"""

import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING

from elmmpi.cli.arguments import Parser, config_from, finite, positive
from elmmpi.cli.running import run_together, summary

if TYPE_CHECKING:
    from elmmpi.parallel.team import Team


def main(argv: Sequence[str] | None = None) -> int:
    parser = Parser("update", __doc__)
    parser.add_config()
    parser.add_argument(
        "--forget", nargs="+", action="extend", default=[], metavar="FILE", help="subtract the rows of these files"
    )
    parser.add_argument("--shrink-to", type=positive, metavar="N", help="keep only the first N neurons")
    parser.add_argument(
        "--retune", action="store_true", help="choose the ridge again, and renew calibration and curves"
    )
    parser.add_argument("--fade", type=finite, metavar="F", help="multiply the weight of all earlier rows by F, as 0.8")
    parser.add_origin()
    arguments = parser.parse_intermixed_args(argv)

    def work(team: "Team") -> str:
        from elmmpi.training.commands.update import update

        config = config_from(arguments, team)
        return summary(
            update(
                team,
                config,
                arguments.forget,
                arguments.shrink_to,
                arguments.origin,
                arguments.restart,
                arguments.retune,
                arguments.fade,
            )
        )

    return run_together(work)


if __name__ == "__main__":
    sys.exit(main())
