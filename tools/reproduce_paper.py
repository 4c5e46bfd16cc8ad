#!/usr/bin/env python
"""Print Tables II and III of Tu et al. beside elmmpi's figures: the whole network, the tree, and growth.

Example:
    python tools/fetch_data.py datasets
    python tools/reproduce_paper.py datasets
"""

import argparse
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path
from statistics import mean
from typing import Any

import h5py
import numpy as np
import yaml
from scipy.linalg import cho_factor, cho_solve

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

import elmmpi
from tools.bench.harness import ROOT, Bench, Outcome, table
from tools.bench.problems import public

# The paper's ‖W − W_O‖, TimeO, the time of its method and the error in %, from Table II and from Table III.
PAPER = {
    "mnist-sigmoid": (("3.3e-23", 35.95, 12.87, 3.40), ("4.5e-23", 37.92, 13.50, 3.43)),
    "mnist-radbas": (("2.1e-27", 36.12, 13.46, 6.79), ("2.0e-27", 35.32, 12.86, 6.81)),
    "usps-sigmoid": (("4.4e-17", 4.91, 2.94, 4.53), ("3.4e-17", 5.09, 3.12, 4.58)),
    "usps-radbas": (("1.0e-26", 4.88, 2.90, 5.23), ("1.0e-26", 5.36, 2.97, 5.48)),
    "pendigits-sigmoid": (("2.2e-15", 4.95, 3.06, 2.57), ("1.7e-15", 5.69, 3.63, 2.49)),
    "pendigits-radbas": (("1.1e-29", 8.83, 5.62, 2.05), ("1.1e-29", 9.39, 5.80, 2.07)),
}
_DIVISORS, _RIDGES = (1, 2, 4, 8, 16), (1e-4, 1e-3, 1e-2, 1e-1, 1.0, 10.0, 100.0)


@dataclass(frozen=True)
class Trial:
    whole: Outcome
    other: Outcome
    difference: float


def load_config(bench: Bench, name: str, **network: int) -> dict[str, Any]:
    config = yaml.safe_load((ROOT / "configs" / "paper" / f"{name}.yaml").read_text())
    config["data"] |= {part: public(bench, name.partition("-")[0], part) for part in ("train", "test")}
    return config | {"network": config["network"] | network, "output": {}}


def trials(bench: Bench, name: str, seed: int, neurons: int) -> tuple[Trial, Trial]:
    """One factorisation on one rank, against two subnetworks joined, and against the first half grown."""
    config, half = (load_config(bench, name, seed=seed, neurons=size) for size in (neurons, neurons // 2))
    whole, tree = bench.train(1, config, "whole"), bench.train(2, config, "tree")
    bench.train(2, half, "grown")
    grown = bench.elmmpi(2, "grow", half, "--to", neurons, name="grown")

    def against_whole(other: Outcome) -> Trial:
        expected, found = elmmpi.load(whole.model).weights, elmmpi.load(other.model).weights
        return Trial(whole, other, float(np.linalg.norm(found - expected) / np.linalg.norm(expected)))

    return against_whole(tree), against_whole(grown)


def print_table(title: str, which: int, results: dict[str, list[tuple[Trial, Trial]]]) -> None:
    method, rows = ("tree", "growth")[which], []
    for name, pairs in results.items():
        runs, (difference, time_whole, time_other, error) = [pair[which] for pair in pairs], PAPER[name][which]
        rows.append([
            name,
            f"{mean(run.difference for run in runs):.0e} ({difference})",
            f"{mean(run.whole.seconds for run in runs):.1f} ({time_whole:.1f})",
            f"{mean(run.other.seconds for run in runs):.1f} ({time_other:.1f})",
            f"{100 * mean(run.whole.test['error'] for run in runs):.2f} ({error:.2f})",
            f"{100 * mean(run.other.test['error'] for run in runs):.2f} ({error:.2f})",
        ])  # fmt: skip
    header = [
        "Data",
        "Difference of W",
        "Whole, s",
        f"{method.capitalize()}, s",
        "Error, whole, %",
        f"Error, {method}, %",
    ]
    print(f"\n{title}; the paper's figures are in brackets\n\n{table(header, rows)}")


def choose(bench: Bench, name: str, neurons: int) -> str:
    """The scaling and ridge with the least error on the last fifth of the training rows. No test row is read."""
    config = load_config(bench, name, neurons=neurons)
    with h5py.File(config["data"]["train"]["file"]) as file:
        x, y = file["train/X"][...], np.unique(file["train/y"][...], return_inverse=True)[1]
    few, cut, errors = bench.scratch / "few.h5", len(x) * 4 // 5, {}
    with h5py.File(few, "w") as file:
        file["X"], file["y"] = x[:100], y[:100]
    for divisor in _DIVISORS:
        scale = {"offset": float(x.min()), "scale": divisor * (float(x.max()) - float(x.min()))}
        # Only the hidden layer of this model is used, and with a stated scaling it does not depend on the rows.
        output = {"model": bench.scratch / "layer.h5", "state": False}
        h = elmmpi.fit(config | {"data": {"train": few, "scale": scale}, "output": output}).transform(x)
        gram, rhs = h[:cut].T @ h[:cut], h[:cut].T @ np.eye(y.max() + 1)[y[:cut]]
        for ridge in _RIDGES:
            scores = h[cut:] @ cho_solve(cho_factor(gram + ridge * np.eye(len(gram))), rhs)
            errors[f"scale: {scale}, ridge: {ridge:g}"] = np.mean(scores.argmax(axis=1) != y[cut:])
    best = min(errors, key=errors.__getitem__)
    return f"{name}: {best} (held-out error {errors[best]:.2%})"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path, help="the folder with mnist.h5, usps.h5 and pendigits.h5")
    parser.add_argument("--only", nargs="+", choices=PAPER, default=list(PAPER), metavar="NAME", help=", ".join(PAPER))
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--neurons", type=int, default=4000, help="the paper's figures are for 4000")
    parser.add_argument("--choose", action="store_true", help="repeat the search behind configs/paper/ instead")
    arguments = parser.parse_args()
    if missing := [
        file for name in arguments.only if not (file := arguments.data / f"{name.partition('-')[0]}.h5").exists()
    ]:
        parser.error(f"{missing[0]} is missing. Get it with: python tools/fetch_data.py {arguments.data}")
    with tempfile.TemporaryDirectory() as scratch:
        bench, results = Bench(arguments.data.resolve(), Path(scratch)), {}
        for name in arguments.only:
            if arguments.choose:
                print(choose(bench, name, arguments.neurons), flush=True)
                continue
            config = load_config(bench, name)
            print(f"{name}: scale {config['data']['scale']}, ridge {config['solver']['ridge']}", flush=True)
            results[name] = [trials(bench, name, seed, arguments.neurons) for seed in range(arguments.seeds)]
    if results:
        print_table(f"Table II, hierarchical training: the mean of {arguments.seeds} seeds", 0, results)
        print_table(f"Table III, incremental training: the mean of {arguments.seeds} seeds", 1, results)


if __name__ == "__main__":
    main()
