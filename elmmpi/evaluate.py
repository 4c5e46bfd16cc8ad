"""Print a model's metrics on labelled files. Under mpirun, the ranks share the rows.

Example:
    python -m elmmpi.evaluate model.h5 mnist.h5 --x test/X --y test/y --json
"""

import json
import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING

from elmmpi.cli.arguments import Parser, data_from
from elmmpi.cli.running import run_together

if TYPE_CHECKING:
    from elmmpi.parallel.team import Team


def main(argv: Sequence[str] | None = None) -> int:
    parser = Parser("evaluate", __doc__)
    parser.add_model_and_data(labelled=True)
    parser.add_argument("--json", action="store_true", help="print all metrics as one JSON object")
    arguments = parser.parse_intermixed_args(argv)

    def work(team: "Team") -> str:
        from elmmpi.model.metrics import report
        from elmmpi.model.serving.predict import evaluate

        metrics = evaluate(team, arguments.model, data_from(arguments), arguments.device)
        return json.dumps(metrics) if arguments.json else report(metrics)

    return run_together(work)


if __name__ == "__main__":
    sys.exit(main())
