"""Speed and size on MNIST, beside hpelm and beside the rate of dgemm."""

import statistics
import sys

from tools.bench import plots
from tools.bench.harness import Bench, Figures, command_line, compared, gemm_rate, median_seconds, run, script
from tools.bench.problems import paper_mnist, peer_files, peer_trainer

ROWS, INPUTS = 60_000, 784


def _stream_flops(neurons: int) -> float:
    return ROWS * neurons * (neurons + 2 * INPUTS)


def accuracy(bench: Bench) -> Figures:
    errors = [bench.train(2, paper_mnist(bench, test=True, seed=seed)).test["error"] for seed in range(5)]
    yield "The paper's MNIST, test error of seeds 0 to 4", ", ".join(f"{error:.2%}" for error in errors)


def hpelm(bench: Bench) -> Figures:
    (double, double_batch), (single, single_batch) = peer_trainer(bench, "double"), peer_trainer(bench, "single")
    stateless = paper_mnist(bench) | {"output": {"state": False}}
    runs = bench.race(
        rate=gemm_rate,
        double=double,
        ours=lambda: bench.train(2, paper_mnist(bench)),
        stateless=lambda: bench.train(2, stateless, "stateless"),
        tested=lambda: bench.train(2, paper_mnist(bench, test=True)),
        single=single,
        mixed=lambda: bench.train(2, paper_mnist(bench, precision="mixed")),
    )
    yield f"hpelm in double (batch {double_batch}) / elmmpi", compared(runs["double"], runs["ours"])
    yield "The same, with only elmmpi also scoring the test rows", compared(runs["double"], runs["tested"])
    yield "hpelm in double / elmmpi in mixed precision", compared(runs["double"], runs["mixed"])
    yield f"hpelm in single (batch {single_batch}) / elmmpi in mixed precision", compared(runs["single"], runs["mixed"])
    mixed = bench.train(2, paper_mnist(bench, test=True, precision="mixed"))
    yield "Test error in mixed and in double", f"{mixed.test['error']:.2%}, {runs['tested'][0].test['error']:.2%}"
    streaming = _stream_flops(4000) / statistics.median(outcome.phase("stream") for outcome in runs["ours"])
    rate = statistics.median(runs["rate"])
    yield "Streaming / dgemm", f"{streaming / rate:.0%} ({streaming / 1e9:.0f} / {rate / 1e9:.0f} GFLOP/s)"
    if bench.plots:
        labels = {
            "double": "hpelm, double",
            "ours": "elmmpi, double",
            "single": "hpelm, single",
            "mixed": "elmmpi, mixed",
        }
        seconds = {label: median_seconds(runs[name]) for name, label in labels.items()}
        plots.bars(bench.plots / "speed.png", "MNIST with 4000 neurons, on the same cores", seconds)
    yield "With a state / without", compared(runs["ours"], runs["stateless"])


def memory(bench: Bench) -> Figures:
    peaks = bench.train(4, paper_mnist(bench, 12_000)).peaks
    spread = max(peaks) / min(peaks)
    yield "12,000 neurons on 4 ranks: the largest peak", f"{max(peaks) / 1e6:.0f} MB, {spread:.2f} × the smallest"


def large(bench: Bench) -> Figures:
    neurons = 16_000
    before, outcome, after = gemm_rate(), bench.train(2, paper_mnist(bench, neurons)), gemm_rate()
    rate, solve_flops, label = (before + after) / 2, neurons**3 / 3, f"{neurons:,} neurons"
    limit, solve = (_stream_flops(neurons) + solve_flops) / rate, outcome.phase("solve")
    yield f"{label}: the limit / the whole process", f"{compared([limit], [outcome], '%')} at {rate / 1e9:.0f} GFLOP/s"
    yield f"{label}: m³/3 at that rate / the solve", compared([solve_flops / rate], [solve], "%")
    yield f"{label}: peak memory over both ranks", f"{sum(outcome.peaks) / 1e9:.2f} GB"


def prediction(bench: Bench) -> Figures:
    files = peer_files(bench, "double")
    script("peer", "train", *files, bench.scratch / "peer-double.pickle", INPUTS, 10, 4000, 5000, "double")
    model, x = bench.train(2, paper_mnist(bench)).model, files[0]
    peer = ("peer", "predict", x, bench.scratch / "peer-out.h5", bench.scratch / "peer-double.pickle", INPUTS, 10)
    batch = min((1000, 2500, 5000, 10_000), key=lambda batch: script(*peer, batch)[0])
    ours = ("predict", model, bench.data / "mnist.h5", "--out", bench.scratch / "out.h5")
    one_row = f"import elmmpi; elmmpi.load({str(model)!r}).predict([[0] * {INPUTS}])"
    runs = bench.race(
        peer=lambda: script(*peer, batch)[0],
        alone=lambda: run(command_line(1, *ours))[0],
        shared=lambda: run(command_line(2, *ours))[0],
        cold=lambda: run([sys.executable, "-c", one_row])[0],
    )
    yield f"Predicting 60,000 rows: hpelm (batch {batch}) / elmmpi without MPI", compared(runs["peer"], runs["alone"])
    yield "The same on 2 ranks", compared(runs["peer"], runs["shared"])
    yield "Starting Python, loading the model and predicting one row", f"{statistics.median(runs['cold']):.2f} s"
