"""Write a model as ONNX with standard operators, for serving without Python.

Example:
    python -m elmmpi.export model.h5 --out model.onnx
"""

import sys
from collections.abc import Sequence
from pathlib import Path

from elmmpi.base.errors import needing_extra
from elmmpi.cli.arguments import Parser
from elmmpi.cli.running import run_alone


def main(argv: Sequence[str] | None = None) -> int:
    parser = Parser("export", __doc__)
    parser.add_argument("model", type=Path, metavar="MODEL", help="the model file")
    parser.add_argument("--out", type=Path, required=True, metavar="FILE.onnx", help="the file to write")
    parser.add_argument("--precision", choices=["single", "double"], default="single", help="float32 or float64")
    arguments = parser.parse_args(argv)

    def work() -> str:
        with needing_extra("onnx"):
            from elmmpi.model.serving.export import export
        from elmmpi.base.wording import render

        return render(export(arguments.model, arguments.out, arguments.precision == "double"))

    return run_alone(work)


if __name__ == "__main__":
    sys.exit(main())
