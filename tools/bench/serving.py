"""Pruning, and models as ONNX."""

import timeit
from functools import partial

import h5py
import numpy as np

import elmmpi
from tools.bench.harness import Bench, Figures, Outcome, command_line, compared, run
from tools.bench.problems import Config, paper_mnist, public, synthetic
from tools.bench.quality import TASKS
from tools.bench.reference import Reference


def _pruned(bench: Bench, config: Config, ranks: int, count: int) -> Outcome:
    out = bench.scratch / "pruned.h5"
    return Outcome.of(run(command_line(ranks, "prune", bench.config(config), "--to", count, "--out", out))[0], out)


def pruning(bench: Bench) -> Figures:
    for name in (one for one in ("pendigits", "mnist", "california_housing") if (bench.data / f"{one}.h5").exists()):
        data = {part: public(bench, name, part) for part in ("train", "test")}
        config = {"task": TASKS[name], "data": data, "network": {"neurons": 2000, "init": "normal"}}
        whole, three, best = bench.train(2, config), _pruned(bench, config, 3, 200), _pruned(bench, config, 1, 200)
        first = bench.elmmpi(2, "update", config, "--shrink-to", 200)
        with h5py.File(data["train"]["file"]) as file:
            distance = Reference(best.model).distance(file["train/X"][...], file["train/y"][...])
        key, style = ("rmse", ".5g") if TASKS[name] == "regression" else ("error", ".2%")
        training = ", ".join(f"{one.record['metrics']['train']['rmse']:.5g}" for one in (whole, first, best))
        test = ", ".join(format(one.test[key], style) for one in (whole, first, best))
        is_alike = three.record["pruning"]["order"] == best.record["pruning"]["order"]
        yield (
            f"{name}: all 2000 neurons, the first 200, the best 200",
            f"training RMSE {training}; test {test}; exact to {distance:.0e}; "
            f"{'the same' if is_alike else 'OTHER'} neurons on 1 and 3 ranks",
        )


def large_pruning(bench: Bench) -> Figures:
    config = synthetic(bench, 20_000, 16, 16_000) | {"solver": {"ridge": 1, "form": "primal"}}
    whole = bench.train(2, config)
    pruned = _pruned(bench, config, 2, 2000)
    yield "16,000 pruned to 2000: the whole process / the run's solve", compared([pruned], [whole.phase("solve")])
    yield (
        "The same: a rank's peak / the upper half of G",
        f"{max(pruned.peaks) / 1e6:.0f} MB / {4 * 16_000**2 / 1e6:.0f} MB",
    )


def exported(bench: Bench) -> Figures:
    import onnxruntime

    auto = {"network": {"neurons": 2000, "init": "auto"}}
    cases = {"mnist, 4000 neurons": paper_mnist(bench)}
    for name, label, more in (
        ("mnist", "convolved", {"network": {"neurons": 2000, "activation": "relu", "image_shape": [28, 28]}}),
        ("pendigits", "init: normal", {"network": {"neurons": 2000, "init": "normal"}}),
        ("california_housing", "init: normal", {"network": {"neurons": 2000, "init": "normal"}}),
        ("california_housing", "init: auto", auto),
    ):
        data = {"train": public(bench, name, "train"), "convolve": label == "convolved" or None}
        cases |= (
            {f"{name}, {label}": {"task": TASKS[name], "data": data} | more}
            if (bench.data / f"{name}.h5").exists()
            else {}
        )
    for label, config in cases.items():
        model, cells = elmmpi.load(path := bench.train(2, config).model), []
        with h5py.File(config["data"]["train"]["file"]) as file:
            x = file["test/X"][:2000].reshape(2000, -1)
        wanted = model.scores(x)
        for precision in ("double", "single"):
            run(command_line(1, "export", path, "--out", out := bench.scratch / "m.onnx", "--precision", precision))
            session = onnxruntime.InferenceSession(out)
            rows = x.astype("f4" if session.get_inputs()[0].type == "tensor(float)" else "f8")
            scores, prediction = session.run(["scores", "prediction"], {"X": rows})
            error = abs(scores - wanted).max() / (wanted.std() if model.classes is None else 1)
            others = "" if model.classes is None else f", {np.sum(prediction != model.decide(wanted))} other labels"
            cells.append(f"{precision} {error:.0e}{others}")
        yield f"{label}: onnxruntime's largest error in the scores", "; ".join(cells)
        if "4000" in label:
            calls = partial(model.predict, x[:1]), partial(session.run, ["prediction"], {"X": rows[:1]})
            ours, theirs = (1e3 * np.median(timeit.repeat(call, number=1, repeat=300)) for call in calls)
            yield (
                "The same, one row: `model.predict` / onnxruntime",
                f"{ours / theirs:.1f} × ({ours:.2f} / {theirs:.2f} ms)",
            )
