"""Write the sums of a config's training rows, which train and update take in place of those rows.

Example:
    mpirun -n 8 python -m elmmpi.sums config.yaml --like first.h5 --out site-1.h5
"""

import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from elmmpi.cli.arguments import Parser
from elmmpi.cli.running import run_together

if TYPE_CHECKING:
    from elmmpi.parallel.team import Team


def main(argv: Sequence[str] | None = None) -> int:
    parser = Parser("sums", __doc__)
    parser.add_config()
    parser.add_argument("--like", type=Path, metavar="MODEL", help="take the input steps and the layer of that model")
    parser.add_argument("--out", type=Path, required=True, metavar="FILE", help="the HDF5 file to write")
    parser.add_restart("drop the checkpoint of an unfinished run")
    arguments = parser.parse_intermixed_args(argv)

    def work(team: "Team") -> str:
        from elmmpi.training.commands.sums import sums
        from elmmpi.training.config.loading import load_config

        config = team.on_root(lambda: load_config(arguments.config, arguments.set, has_output=False))
        counts = sums(team, config, arguments.out, arguments.like, arguments.restart)
        return f"Wrote the sums of {counts.rows:,} rows, with {counts.held_out:,} held out, to {arguments.out}."

    return run_together(work)


if __name__ == "__main__":
    sys.exit(main())
