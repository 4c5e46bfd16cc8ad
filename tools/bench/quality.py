"""How good the models are: the automatic choices, the better hidden layers, and the uncertainty."""

from collections.abc import Iterator
from itertools import product
from pathlib import Path
from statistics import mean

import h5py
import numpy as np
import yaml

import elmmpi
from tools.bench.harness import ROOT, Bench, Figures, compared, script
from tools.bench.problems import Config, peer_trainer, public

TASKS = {
    "mnist": "classification",
    "usps": "classification",
    "pendigits": "classification",
    "california_housing": "regression",
    "abalone": "regression",
    "protein": "regression",
    "puma": "regression",
    "splice": "classification",
}
_IMAGE_SHAPES = {"mnist": [28, 28], "usps": [16, 16]}
_PATCHES = {"activation": "relu", "init": "patches", "image_shape": [28, 28]}


def _plain(path: Path, task: str, neurons: int, seed: int = 0) -> Config:
    data = {part: {"file": str(path), "x": f"{part}/X", "y": f"{part}/y"} for part in ("train", "test")}
    return {"task": task, "data": data, "network": {"neurons": neurons, "init": "normal", "seed": seed}}


def _auto(path: Path, task: str) -> Config:
    network = {"neurons": 2000, "init": "auto", "image_shape": _IMAGE_SHAPES.get(path.stem)}
    return _plain(path, task, 2000) | {"network": network}


def _at_hand(bench: Bench, *names: str) -> list[tuple[Path, str]]:
    return [(path, TASKS[name]) for name in names or TASKS if (path := bench.data / f"{name}.h5").exists()]


def _shown(value: float, task: str) -> str:
    return f"{value:.5g}" if task == "regression" else f"{value:.2%}"


def _rows(path: Path, part: str) -> tuple[np.ndarray, np.ndarray]:
    with h5py.File(path) as file:
        return file[f"{part}/X"][...], file[f"{part}/y"][...]


def _small_sets(bench: Bench) -> Iterator[tuple[Path, str]]:
    """Those that come with scikit-learn, on none of which the search was developed."""
    from sklearn import datasets
    from sklearn.model_selection import train_test_split

    sets = {
        name: getattr(datasets, f"load_{name}")(return_X_y=True)
        for name in ("iris", "wine", "breast_cancer", "digits", "diabetes")
    }
    sets["friedman1"] = datasets.make_friedman1(4000, noise=1, random_state=0)
    for name, (x, y) in sets.items():
        with h5py.File(path := bench.scratch / f"{name}.h5", "w") as file:
            parts = train_test_split(x, y, test_size=0.3, random_state=0)
            file.update(dict(zip(("train/X", "test/X", "train/y", "test/y"), parts, strict=True)))
        yield path, "regression" if name in ("diabetes", "friedman1") else "classification"


def _best_in_hindsight(model: elmmpi.Model, path: Path) -> float:
    """The least test error over 49 ridges in 12 decades, by an eigendecomposition."""
    (x, y), (new, truth) = _rows(path, "train"), _rows(path, "test")
    h, targets = (
        model.transform(x),
        (y[:, None] if model.classes is None else y[:, None] == model.classes).astype(float),
    )
    h -= (centre := h.mean(axis=0))
    values, vectors = np.linalg.eigh(h.T @ h)
    rhs, seen, errors = vectors.T @ (h.T @ targets), (model.transform(new) - centre) @ vectors, []
    for ridge in values.mean() * np.logspace(-9, 3, 49):
        guess = model.decide(seen @ (rhs / (values + ridge)[:, None]) + targets.mean(axis=0))
        errors.append(np.sqrt(np.mean((guess - truth) ** 2)) if model.classes is None else np.mean(guess != truth))
    return float(min(errors))


def ridge_choice(bench: Bench) -> Figures:
    ratios = []
    for (path, task), neurons in [
        *((one, 2000) for one in _at_hand(bench)),
        *((one, 500) for one in _small_sets(bench)),
    ]:
        chosen, best = [], []
        for seed in range(5):
            output = {"output": {"model": bench.scratch / "choice.h5", "state": False}}
            model = elmmpi.fit(_plain(path, task, neurons, seed) | output)
            chosen.append(model.record["metrics"]["test"]["rmse" if task == "regression" else "error"])
            best.append(_best_in_hindsight(model, path))
        if task == "classification" and mean(best):
            ratios.append(mean(chosen) / mean(best))
        yield (
            f"{path.stem}, {neurons} neurons: auto, and the best in hindsight",
            f"{_shown(mean(chosen), task)}, {_shown(mean(best), task)}",
        )
    yield f"the mean excess on the {len(ratios)} sets of classes whose best error is not 0", f"{mean(ratios) - 1:.1%}"


def tuning_cost(bench: Bench) -> Figures:
    config = _plain(bench.data / "mnist.h5", "classification", 4000)
    del config["data"]["test"]
    runs = bench.race(
        auto=lambda: bench.train(2, config), fixed=lambda: bench.train(2, config | {"solver": {"ridge": 1}})
    )
    yield "MNIST, 4000 neurons: ridge auto / a fixed ridge", compared(runs["auto"], runs["fixed"])


def rivals(bench: Bench) -> Figures:
    for path, task in _at_hand(bench):
        yield path.stem, _beside(bench, path, task, "hpelm", "mlp", "boosting")


def noise_columns(bench: Bench) -> Figures:
    for path, task in _at_hand(bench, "california_housing"):
        random = np.random.default_rng(0)
        with h5py.File(noisy := bench.scratch / "noisy.h5", "w") as file:
            for part in ("train", "test"):
                x, file[f"{part}/y"] = _rows(path, part)
                file[f"{part}/X"] = np.hstack([x, random.standard_normal((len(x), 24))])
        yield f"{path.stem} with 24 columns of noise", _beside(bench, noisy, task, "mlp", "boosting")


def _beside(bench: Bench, path: Path, task: str, *others: str) -> str:
    auto, usual = bench.train(2, _auto(path, task)), bench.train(2, _plain(path, task, 2000))
    key = "rmse" if task == "regression" else "error"
    results = {"defaults": (auto.seconds, auto.test[key]), "init: normal": (usual.seconds, usual.test[key])}
    results |= {name: script("rivals", name, path, task) for name in others}
    shown = (f"{name} {_shown(error, task)} in {time:.1f} s" for name, (time, error) in results.items())
    return (
        f"{'; '.join(shown)}. The pilots took {auto.phase('pilots'):.1f} s and chose {auto.record['pilots']['choice']}"
    )


def close_race(bench: Bench) -> Figures:
    """On pendigits, one seed says little."""
    path, task = bench.data / "pendigits.h5", "classification"
    ours = mean(bench.train(2, _plain(path, task, 2000, seed)).test["error"] for seed in range(10))
    theirs = mean(script("rivals", "hpelm", path, task, seed)[1] for seed in range(10))
    yield "pendigits, the mean of 10 seeds: elmmpi, and hpelm", f"{ours:.2%}, {theirs:.2%}"


def patches(bench: Bench) -> Figures:
    for neurons in (4000, 8000):
        config = _plain(bench.data / "mnist.h5", "classification", neurons)
        outcome = bench.train(2, config | {"network": config["network"] | _PATCHES})
        ridge = elmmpi.load(outcome.model).ridge
        yield (
            f"MNIST, {neurons} patches",
            f"test error {outcome.test['error']:.2%} in {outcome.seconds:.0f} s, at ridge {ridge:g}",
        )


def convolution(bench: Bench) -> Figures:
    for neurons in (2000, 8000):
        config = _plain(bench.data / "mnist.h5", "classification", neurons)
        config["data"]["convolve"] = True
        config["network"] |= {"activation": "relu", "image_shape": _IMAGE_SHAPES["mnist"]}
        outcome = bench.train(2, config)
        yield f"MNIST, convolved, {neurons} relu", f"test error {outcome.test['error']:.2%} in {outcome.seconds:.0f} s"


def largest(bench: Bench) -> Figures:
    config = yaml.safe_load((ROOT / "configs" / "mnist-patches.yaml").read_text())
    outcome = bench.train(
        2, config | {"data": {part: public(bench, "mnist", part) for part in ("train", "test")}, "output": {}}
    )
    result = (
        f"test error {outcome.test['error']:.2%} in {outcome.seconds:.0f} s, {sum(outcome.peaks) / 1e9:.2f} GB in all"
    )
    yield "MNIST, 32,000 patches: configs/mnist-patches.yaml", result


def time_to_the_paper(bench: Bench) -> Figures:
    config = _plain(bench.data / "mnist.h5", "classification", 800) | {
        "solver": {"ridge": 10, "precision": "mixed", "calibrate": False}
    }
    config["network"] |= _PATCHES
    error = bench.train(2, config).test["error"]
    del config["data"]["test"]
    runs = bench.race(peer=peer_trainer(bench, "double")[0], ours=lambda: bench.train(2, config))
    yield (
        f"hpelm's 4000 neurons / 800 patches in mixed precision (test error {error:.2%})",
        compared(runs["peer"], runs["ours"]),
    )


def uncertainty(bench: Bench) -> Figures:
    for (path, task), init in product(_at_hand(bench, "mnist", "california_housing", "protein"), ("normal", "auto")):
        config = _auto(path, task) if init == "auto" else _plain(path, task, 2000)
        model, (x, y) = elmmpi.load(bench.train(2, config).model), _rows(path, "test")
        name = f"{path.stem}, init: {init}"
        if task == "regression":
            lower, upper = model.predict_interval(x, 0.9)
            yield f"{name}: the coverage of 90% intervals", f"{np.mean((lower <= y) & (y <= upper)):.1%}"
        else:
            confidence = model.predict_proba(x).max(axis=1)
            gaps = np.bincount(np.minimum(15 * confidence, 14).astype(int), confidence - (model.predict(x) == y))
            yield f"{name}: expected calibration error, 15 bins", f"{abs(gaps).sum() / len(y):.4f}"
