"""Turn CSV, TSV, Parquet, LIBSVM, .npy or IDX files into one HDF5 file with /X and /y, in bounded memory.

A COLUMN is a name, or a position from 0; -1 is the last. Gaps, categories and dates need no option.

Example:
    python -m elmmpi.convert train.csv --y species --drop id --test-fraction 0.2 --out train.h5
    python -m elmmpi.convert more.csv.gz --like train.h5 --out more.h5
"""

import sys
from collections.abc import Sequence
from pathlib import Path

from elmmpi.base.errors import needing_extra
from elmmpi.cli.arguments import Parser, add_table_options, conversion_from, fraction, whole
from elmmpi.cli.running import run_alone


def main(argv: Sequence[str] | None = None) -> int:
    parser = Parser("convert", __doc__)
    columns = {"action": "append", "metavar": "COLUMN"}
    parser.add_argument("data", nargs="+", metavar="INPUT", help="files or globs, read as one table; may be compressed")
    parser.add_argument("--out", type=Path, required=True, metavar="FILE", help="the HDF5 file to write")
    parser.add_argument("--y", **columns, help="the target; repeat it for several")  # type: ignore[arg-type]
    parser.add_argument("--y-file", action="append", metavar="FILE", help="the targets of an .npy or IDX input")
    parser.add_argument("--text", **columns, help="take this column as categories or labels, even if it holds numbers")  # type: ignore[arg-type]
    parser.add_argument("--like", type=Path, metavar="FILE", help="make the columns of that converted file or model")
    parser.add_argument("--test-fraction", type=fraction, metavar="SHARE", help="put that share of rows under /test")
    parser.add_argument("--group", metavar="COLUMN", help="no input, and the split keeps rows with one value together")
    parser.add_argument(
        "--test-last", action="store_true", help="the split takes the last rows, of each --group if given"
    )
    parser.add_argument(
        "--series", dest="keeps_steps", action="store_true", help="keep the rows that lack a target, for data.window"
    )
    parser.add_argument("--seed", type=whole, default=0, help="of that split")
    parser.add_missing()
    add_table_options(parser)
    arguments = parser.parse_intermixed_args(argv)
    if arguments.test_last and not arguments.test_fraction:
        parser.error("--test-last needs --test-fraction")

    def work() -> str:
        with needing_extra("convert"):
            from elmmpi.data.convert.converter import convert
        from elmmpi.base.wording import render
        from elmmpi.data.convert.converted_file import Split
        from elmmpi.model.serving.inputs import like_of

        share = arguments.test_fraction
        split = Split(share, arguments.seed, arguments.test_last, bool(arguments.group)) if share else None
        like = like_of(arguments.like) if arguments.like else None
        return render(convert(conversion_from(arguments), arguments.out, like, split))

    return run_alone(work)


if __name__ == "__main__":
    sys.exit(main())
