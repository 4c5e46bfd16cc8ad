"""Train a network, or go on with an interrupted run of the same config.

Example:
    mpirun -n 8 python -m elmmpi.train config.yaml --set network.neurons=8000
"""

import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING

from elmmpi.cli.arguments import Parser, config_from
from elmmpi.cli.running import run_together, summary

if TYPE_CHECKING:
    from elmmpi.parallel.team import Team


def main(argv: Sequence[str] | None = None) -> int:
    parser = Parser("train", __doc__)
    parser.add_config()
    parser.add_restart("start afresh, whatever the output holds")
    arguments = parser.parse_intermixed_args(argv)

    def work(team: "Team") -> str:
        from elmmpi.training.flow import train

        return summary(train(team, config_from(arguments, team), arguments.restart))

    return run_together(work)


if __name__ == "__main__":
    sys.exit(main())
