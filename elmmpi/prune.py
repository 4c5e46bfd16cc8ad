"""Write a model of the N neurons that matter most, at their exact optimum. The run stays untouched.

Example:
    mpirun -n 8 python -m elmmpi.prune config.yaml --to 2000 --out small.h5
"""

import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from elmmpi.cli.arguments import Parser, config_from, positive
from elmmpi.cli.running import run_together, summary

if TYPE_CHECKING:
    from elmmpi.parallel.team import Team


def main(argv: Sequence[str] | None = None) -> int:
    parser = Parser("prune", __doc__)
    parser.add_config()
    parser.add_argument("--to", type=positive, required=True, metavar="N", help="the number of neurons to keep")
    parser.add_argument("--out", type=Path, required=True, metavar="FILE", help="the model to write")
    arguments = parser.parse_intermixed_args(argv)

    def work(team: "Team") -> str:
        from elmmpi.training.commands.prune import prune

        return summary(prune(team, config_from(arguments, team), arguments.to, arguments.out))

    return run_together(work)


if __name__ == "__main__":
    sys.exit(main())
