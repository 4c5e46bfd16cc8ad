"""Other learners with their default settings, on standardised inputs. Prints the test error, or the RMSE."""

import json
import sys
from typing import Any

import h5py
import numpy as np


def _hpelm(x: np.ndarray, y: np.ndarray, new: np.ndarray, regression: bool) -> np.ndarray:
    import hpelm

    targets = y[:, None] if regression else np.eye(y.max() + 1)[y]
    elm = hpelm.ELM(x.shape[1], targets.shape[1])
    elm.add_neurons(2000, "sigm")
    elm.train(x, targets)
    return elm.predict(new)[:, 0] if regression else elm.predict(new).argmax(axis=1)


def _scikit_learn(name: str, regression: bool) -> Any:
    from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
    from sklearn.neural_network import MLPClassifier, MLPRegressor

    kinds = {
        "mlp": (MLPClassifier, MLPRegressor),
        "boosting": (HistGradientBoostingClassifier, HistGradientBoostingRegressor),
    }
    return kinds[name][regression](random_state=0)


def main(name: str, path: str, task: str, seed: str = "0") -> float:
    np.random.seed(int(seed))
    with h5py.File(path) as file:
        x, y, new, truth = (file[key][...] for key in ("train/X", "train/y", "test/X", "test/y"))
    mean, deviation, regression = x.mean(axis=0), np.where(x.std(axis=0) > 0, x.std(axis=0), 1), task == "regression"
    x, new = (x - mean) / deviation, (new - mean) / deviation
    centre, unit = (float(y.mean()), float(y.std())) if regression else (0, 1)
    y = (y - centre) / unit if regression else y
    guess = _hpelm(x, y, new, regression) if name == "hpelm" else _scikit_learn(name, regression).fit(x, y).predict(new)
    return float(np.sqrt(np.mean((guess * unit + centre - truth) ** 2)) if regression else np.mean(guess != truth))


if __name__ == "__main__":
    print(json.dumps(main(*sys.argv[1:])))
