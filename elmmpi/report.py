"""Write one self-contained HTML page about a model: its metrics, curves, timings and config.

Example:
    python -m elmmpi.report model.h5 --out report.html
"""

import sys
from collections.abc import Sequence
from pathlib import Path

from elmmpi.base.errors import needing_extra
from elmmpi.cli.arguments import Parser
from elmmpi.cli.running import run_alone


def main(argv: Sequence[str] | None = None) -> int:
    parser = Parser("report", __doc__)
    parser.add_argument("model", type=Path, metavar="MODEL", help="the model file")
    parser.add_argument("--out", type=Path, required=True, metavar="FILE.html", help="the page to write")
    arguments = parser.parse_args(argv)

    def work() -> str:
        with needing_extra("report"):
            from elmmpi.cli.report.page import write_report

        write_report(arguments.model, arguments.out)
        return f"Wrote the report to {arguments.out}."

    return run_alone(work)


if __name__ == "__main__":
    sys.exit(main())
