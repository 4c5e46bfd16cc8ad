#!/usr/bin/env python
"""Measure the figures in docs/benchmarks.md. Run it alone on the machine, with the extra 'benchmark' installed.

Example:
    python tools/benchmark.py datasets hpelm memory
"""

import argparse
import platform
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from tools.bench import (
    cluster,
    devices,
    equations,
    files,
    honesty,
    kernels,
    methods,
    pooling,
    quality,
    reuse,
    scaling,
    series,
    serving,
    size,
    speed,
    tables,
)
from tools.bench.harness import Bench, Figures, script

BENCHMARKS: dict[str, Callable[[Bench], Figures]] = {
    benchmark.__name__: benchmark
    for family in (
        (speed.accuracy, speed.hpelm, speed.memory, speed.large, speed.prediction, devices.torch_cpu),
        (scaling.ranks, scaling.rows, scaling.big_file, scaling.two_hosts, scaling.cost_model, scaling.projection),
        (methods.iterative, methods.iterative_hpelm, methods.iterative_tables),
        (methods.method_advice, methods.method_scaling, methods.long_table, kernels.compiled),
        (size.many_targets, size.slow_link, size.counted, size.large_model, size.late_stops),
        (honesty.new_subjects, honesty.drift, honesty.target_ridges, honesty.novelty),
        (equations.precision, equations.equations, equations.gradients),
        (series.forecasts, series.short_series, series.remaining_life, series.recordings, series.long_series),
        (pooling.sites, pooling.many_sites, pooling.killed_sums),
        (serving.pruning, serving.large_pruning, serving.exported),
        (reuse.growth, reuse.new_rows, reuse.wide),
        (cluster.stopping, cluster.plan),
        (files.convert, files.column_chunks, tables.tables, tables.many_categories),
        (quality.ridge_choice, quality.tuning_cost, quality.rivals, quality.close_race, quality.uncertainty),
        (quality.noise_columns, quality.convolution, quality.patches, quality.time_to_the_paper, quality.largest),
    )
    for benchmark in family
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path, help="the folder that tools/fetch_data.py fills")
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"some of {', '.join(BENCHMARKS)}; by default all")
    parser.add_argument("--repeats", type=int, default=3, help="of each timing; the median counts")
    parser.add_argument("--scratch", type=Path, help="where to put temporary files")
    parser.add_argument("--plots", type=Path, metavar="FOLDER", help="draw the plots there, as in docs/figures")
    arguments = parser.parse_intermixed_args()
    if unknown := set(arguments.names) - BENCHMARKS.keys():
        parser.error(f"no benchmark is called {unknown.pop()}")
    if not (arguments.data / "mnist.h5").is_file():
        parser.error(f"{arguments.data} has no mnist.h5. Fill it with tools/fetch_data.py")

    gemm = script("gemm")[1]
    print(f"{platform.machine()}, {gemm['kernel']}: dgemm at {gemm['rate'] / 1e9:.0f} GFLOP/s\n")
    print("| Benchmark | Measure | Result |\n|---|---|---|")
    with tempfile.TemporaryDirectory(dir=arguments.scratch) as scratch:
        bench = Bench(arguments.data.resolve(), Path(scratch).resolve(), arguments.repeats, arguments.plots)
        for name in arguments.names or BENCHMARKS:
            for measure, result in BENCHMARKS[name](bench):
                print(f"| `{name}` | {measure} | {result} |", flush=True)


if __name__ == "__main__":
    main()
