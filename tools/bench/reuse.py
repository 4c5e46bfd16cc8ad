"""What growing and updating save, and networks wider than their data is long."""

import h5py

from tools.bench.harness import Bench, Figures, Outcome, compared
from tools.bench.problems import Config, paper_mnist, public, synthetic


def growth(bench: Bench) -> Figures:
    small, whole = synthetic(bench, 40_000, 16, 4000), synthetic(bench, 40_000, 16, 5000)

    def grow() -> Outcome:
        bench.train(2, small)
        return bench.elmmpi(2, "grow", small, "--to", 5000)

    runs = bench.race(grow=grow, train=lambda: bench.train(2, whole, "whole"))
    yield "Growing 4000 to 5000 neurons / training 5000", compared(runs["grow"], runs["train"], "%")


def new_rows(bench: Bench) -> Figures:
    paths, first = [bench.scratch / "mnist-old.h5", bench.scratch / "mnist-new.h5"], round(60_000 / 1.1)
    with h5py.File(bench.data / "mnist.h5") as source:
        for path, rows in zip(paths, (slice(first), slice(first, None)), strict=True):
            with h5py.File(path, "w") as file:
                for name in ("X", "y"):
                    values = source[f"train/{name}"][rows]
                    file.create_dataset(name, data=values, chunks=(1024, *values.shape[1:]), compression="gzip")

    def config(files: int) -> Config:
        mnist = paper_mnist(bench)
        return mnist | {"data": mnist["data"] | {"train": {"file": list(map(str, paths[:files]))}}}

    def update() -> Outcome:
        bench.train(2, config(1))
        return bench.elmmpi(2, "update", config(2))

    runs = bench.race(update=update, train=lambda: bench.train(2, config(2), "whole"))
    yield "Adding 10% more rows to MNIST / training on all", compared(runs["update"], runs["train"], "%")


def wide(bench: Bench) -> Figures:
    data = {part: public(bench, "pendigits", part) for part in ("train", "test")}
    config = {
        "task": "classification",
        "data": data,
        "network": {"neurons": 100_000, "init": "normal"},
        "solver": {"ridge": 1},
    }
    outcome = bench.train(2, config)
    result = (
        f"{sum(outcome.peaks) / 1e9:.2f} GB in all, {outcome.seconds:.0f} s, test error {outcome.test['error']:.2%}"
    )
    yield "100,000 neurons on pendigits, 2 ranks", result
