"""The cost of users' files: converting CSV, and training from chunks that suit columns."""

import os
import sys
from pathlib import Path

import h5py
import numpy as np

from tools.bench.harness import Bench, Figures, compared, run
from tools.bench.problems import paper_mnist

_CSV_BYTES, _INPUTS = 2 * 10**9, 30
# The peak is the process's own, and is printed last.
_CONVERT = (
    "import sys; from elmmpi.convert import main; from elmmpi.parallel.resources import peak_memory; "
    "status = main(sys.argv[1:]); print(peak_memory()); sys.exit(status)"
)
_READERS = {
    "streaming reader": "import sys, pyarrow.csv as c; [len(batch) for batch in c.open_csv(sys.argv[1])]",
    "read_csv into memory": "import sys, pyarrow.csv as c; c.read_csv(sys.argv[1])",
}


def convert(bench: Bench) -> Figures:
    source, out, peaks = _write_csv(bench.scratch / "big.csv"), bench.scratch / "big.h5", []

    def ours() -> float:
        out.unlink(missing_ok=True)
        os.sync()
        seconds, done = run([sys.executable, "-c", _CONVERT, source, "--y", "label", "--out", out])
        peaks.append(int(done.stdout.split()[-1]))
        return seconds

    readers = {name: lambda code=code: run([sys.executable, "-c", code, source])[0] for name, code in _READERS.items()}
    runs = bench.race(ours=ours, **readers)
    for name in _READERS:
        yield (
            f"A {source.stat().st_size / 1e9:.1f} GB CSV: pyarrow's {name} / convert",
            compared(runs[name], runs["ours"]),
        )
    yield (
        "The peak memory of convert, and the file that it writes",
        f"{max(peaks) / 1e6:.0f} MB, {out.stat().st_size / 1e9:.1f} GB",
    )
    for path in (source, out):
        path.unlink()


def column_chunks(bench: Bench) -> Figures:
    with h5py.File(bench.data / "mnist.h5") as file:
        x, y = file["train/X"][...].astype("f4"), file["train/y"][...]
    for name, chunks in (("rows", (334, 784)), ("columns", (len(x), 1))):
        with h5py.File(bench.scratch / f"{name}.h5", "w") as file:
            file.create_dataset("X", data=x, chunks=chunks, compression="gzip")
            file["y"] = y
    for neurons in (1000, 4000):
        config = paper_mnist(bench, neurons)
        configs = {name: config | {"data": config["data"] | {"train": f"{name}.h5"}} for name in ("rows", "columns")}
        runs = bench.race(**{name: lambda one=one: bench.train(2, one) for name, one in configs.items()})
        label = f"MNIST in float32 and gzip, {neurons} neurons: a chunk for each column / chunks of rows"
        yield label, compared(runs["columns"], runs["rows"])


def _write_csv(path: Path) -> Path:
    """Gaussian numbers of six digits, a column of five words, and a label."""
    random, words = np.random.default_rng(0), ["north", "south", "east", "west", "centre"]
    rows = (
        ",".join([*(f"{value:.6g}" for value in values), words[random.integers(5)], str(random.integers(10))]) + "\n"
        for values in random.standard_normal((50_000, _INPUTS))
    )
    block = "".join(rows)
    with path.open("w") as file:
        file.write(",".join([*(f"x{column}" for column in range(_INPUTS)), "region", "label"]) + "\n")
        for _ in range(-(-_CSV_BYTES // len(block))):
            file.write(block)
    return path
