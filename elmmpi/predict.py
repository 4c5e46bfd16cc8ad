"""Write a model's predictions and scores for files of any size. Under mpirun, the ranks share the rows.

Example:
    python -m elmmpi.predict model.h5 mnist.h5 --x test/X --out predictions.csv
    python -m elmmpi.predict model.h5 new.csv --keep id --out predictions.csv
"""

import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from elmmpi.cli.arguments import Parser, data_from
from elmmpi.cli.running import run_together

if TYPE_CHECKING:
    from elmmpi.parallel.team import Team


def main(argv: Sequence[str] | None = None) -> int:
    parser = Parser("predict", __doc__)
    parser.add_model_and_data(labelled=False)
    parser.add_argument("--out", type=Path, required=True, metavar="FILE", help="ends in .h5, .csv or .tsv")
    parser.add_argument("--keep", action="append", metavar="COLUMN", help="copy it into the output, as for an id")
    parser.add_argument("--probabilities", action="store_true", help="also write each class's probability")
    parser.add_argument(
        "--interval", type=float, metavar="COVERAGE", help="also write bounds on the targets, as for 0.9"
    )
    parser.add_argument("--novelty", action="store_true", help="also write how unlike the training rows each row is")
    parser.add_argument("--gradient", action="store_true", help="also write the slope along each input")
    parser.add_argument("--verbatim", action="store_true", help="in a CSV, mark no cell as text for spreadsheets")
    arguments = parser.parse_intermixed_args(argv)

    def work(team: "Team") -> str:
        from elmmpi.base.wording import counted
        from elmmpi.model.serving.outputs import Extras
        from elmmpi.model.serving.predict import predict

        extras = Extras(
            arguments.probabilities, arguments.interval, arguments.verbatim, arguments.novelty, arguments.gradient
        )
        rows = predict(team, arguments.model, data_from(arguments), arguments.out, extras, arguments.device)
        return f"Wrote the predictions for {counted(rows, 'row')} to {arguments.out}."

    return run_together(work)


if __name__ == "__main__":
    sys.exit(main())
