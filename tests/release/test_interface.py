"""The public interface of the first release. Later ones may add to it, but take nothing away and change nothing."""

import inspect
import re
import subprocess
import sys

import pytest

import elmmpi
from elmmpi import estimators
from tests.support import ROOT, classes, in_process, targets

ESTIMATOR = (
    "neurons=1000, *, activation='tanh', init='normal', ridge='auto', gain=1.0, image_shape=None, scale='auto', "
    "fit_intercept=True, calibrate='auto', precision='double', warm_start=False, random_state=0"
)
SIGNATURES = {
    "load": "path",
    "fit": "config, comm=None, *, restart=False",
    "Model.predict": "self, X",
    "Model.predict_proba": "self, X",
    "Model.predict_interval": "self, X, coverage=0.9",
    "Model.scores": "self, X",
    "Model.transform": "self, X",
    "ELMClassifier": f"{ESTIMATOR}, class_weight=None",
    "ELMClassifier.fit": "self, X, y, sample_weight=None",
    "ELMClassifier.partial_fit": "self, X, y, classes=None, sample_weight=None",
    "ELMClassifier.predict": "self, X",
    "ELMClassifier.predict_proba": "self, X",
    "ELMClassifier.decision_function": "self, X",
    "ELMClassifier.score": "self, X, y, sample_weight=None",
    "ELMClassifier.save": "self, path",
    "ELMRegressor": ESTIMATOR,
    "ELMRegressor.fit": "self, X, y, sample_weight=None",
    "ELMRegressor.partial_fit": "self, X, y, sample_weight=None",
    "ELMRegressor.predict": "self, X",
    "ELMRegressor.predict_interval": "self, X, coverage=0.9",
    "ELMRegressor.score": "self, X, y, sample_weight=None",
    "ELMRegressor.save": "self, path",
}

# A flag that takes a value ends in =, or in =… if it takes several, or lists its choices.
TABLES = (
    "--missing=error,skip --drop= --fill= --unseen=error,skip,commonest --header --no-header --skip-lines= --units= "
    "--footer= --separator= --decimal= --encoding="
)
DATA = f"--x= --y= --table= --transposed --no-transposed {TABLES}"
FLAGS = {
    "train": "--set= --restart",
    "grow": "--set= --to= --from= --restart",
    "update": "--set= --forget=… --shrink-to= --retune --from= --restart",
    "merge": "--set= --restart",
    "plan": "--set= --ranks= --threads= --hosts= --link= --memory= --json --sbatch",
    "predict": f"{DATA} --out= --keep= --probabilities --interval= --verbatim",
    "evaluate": f"{DATA} --y-file= --weight= --json",
    "info": "",
    "convert": f"{TABLES} --out= --y= --y-file= --text= --like= --test-fraction= --seed=",
    "report": "--out=",
}

ENTRY = {"x": ["X"], "y": ["y"], "y_file": None, "table": None, "weight": None, "transposed": None}
DEFAULTS = {
    "data": {"validation": None, "test": None, "scale": "auto", "missing": "auto"},
    "network": {"activation": "tanh", "init": "normal", "seed": 0, "gain": 1.0, "image_shape": None},
    "solver": {
        "ridge": "auto",
        "intercept": True,
        "class_weight": None,
        "calibrate": "auto",
        "precision": "double",
        "form": "auto",
    },
    "layout": {"row_shards": "auto", "chunk_rows": "auto", "tile_size": "auto", "lean": "auto"},
    "output": {"state": True, "checkpoint_seconds": 600.0},
}


def test_the_public_names_remain():
    assert {"ElmError", "InputError", "Model", "__version__", "fit", "load"} <= set(elmmpi.__all__)
    assert {"ELMClassifier", "ELMRegressor"} <= set(estimators.__all__)
    assert isinstance(elmmpi.__version__, str)
    assert issubclass(elmmpi.InputError, elmmpi.ElmError) and issubclass(elmmpi.InputError, ValueError)


@pytest.mark.parametrize("name", SIGNATURES)
def test_every_call_that_the_release_took_means_the_same(name):
    found = estimators if name.startswith("ELM") else elmmpi
    for part in name.split("."):
        found = getattr(found, part)
    now = dict(inspect.signature(found).parameters)
    by_place = [key for key in now if now[key].kind == now[key].POSITIONAL_OR_KEYWORD]
    then = inspect.signature(eval(f"lambda {SIGNATURES[name]}: None")).parameters
    for place, (key, parameter) in enumerate(then.items()):
        # The changelog has these: an estimator's layer is now left open.
        is_open = name in ("ELMClassifier", "ELMRegressor") and key in ("activation", "init", "gain")
        assert now.pop(key).default == (None if is_open else parameter.default), key
        assert parameter.kind == parameter.KEYWORD_ONLY or by_place[place] == key
    assert [key for key, added in now.items() if added.default is added.empty] == []


def test_models_and_estimators_keep_their_attributes():
    classifier = estimators.ELMClassifier(7, ridge=0.5).fit(*classes(30))
    regressor = estimators.ELMRegressor(7, ridge=0.5).fit(*targets(30))
    for estimator in classifier, regressor:
        assert isinstance(estimator.model_, elmmpi.Model)
        assert (estimator.ridge_, estimator.n_features_in_) == (0.5, 5)
    model = classifier.model_
    assert (model.task, model.inputs, model.neurons, model.outputs, model.ridge) == ("classification", 5, 7, 3, 0.5)
    assert (model.weights.shape, model.bias.shape, model.classes.shape) == ((7, 3), (3,), (3,))
    assert (model.input_names, model.output_names, classifier.classes_.tolist()) == (None, None, [1, 2, 4])
    assert {"config", "versions", "metrics", "tuning", "timings", "training"} <= set(model.record)


@pytest.mark.parametrize("command", FLAGS)
def test_a_command_keeps_its_flags(command):
    usage = " ".join(in_process(command, "--help").ok().out.partition("\n\n")[0].split())
    found = set()
    for flag, value, more in re.findall(r"(--[a-z-]+)(?: ([A-Z{][^ \]]*)( \[\2 \.\.\.\])?)?", usage):
        choices = value.strip("{}").split(",") if value.startswith("{") else ["…" if more else ""]
        found |= {f"{flag}={choice}" if value else flag for choice in choices}
    for flag, sign, choices in (pinned.partition("=") for pinned in FLAGS[command].split()):
        assert {flag + sign + choice for choice in choices.split(",")} <= found


def test_each_command_is_also_a_module_that_runs():
    program = f"""
import runpy, sys
sys.argv[1:] = ["--help"]
for command in {list(FLAGS)}:
    try:
        runpy.run_module("elmmpi." + command, run_name="__main__")
    except SystemExit:
        pass
"""
    ran = subprocess.run([sys.executable, "-c", program], cwd=ROOT, capture_output=True, text=True, check=True)
    assert re.findall(r"usage: elmmpi (\w+)", ran.stdout) == list(FLAGS)


def test_the_config_keeps_its_keys_and_their_defaults(work):
    work.config(solver={}).train()
    config = elmmpi.load(work.model).record["config"]
    config |= {"network": config["network"][0], "train": config["data"]["train"]}
    for section, defaults in (DEFAULTS | {"train": ENTRY}).items():
        assert {key: config[section][key] for key in defaults} == defaults
    work.config(data__scale={}).train()
    assert elmmpi.load(work.model).record["config"]["data"]["scale"].items() >= {"offset": [0], "scale": [1]}.items()


@pytest.mark.parametrize(
    "settings",
    [
        "data.scale=auto data.missing=error solver.form=auto solver.precision=double solver.ridge=auto",
        "data.scale=standard data.missing=skip solver.form=primal solver.precision=mixed solver.calibrate=auto",
        "data.scale=shared solver.class_weight={1:2} solver.calibrate=true output.state=elsewhere",
        "data.scale=minmax layout.row_shards=1 layout.lean=true data.train.y_file=a.h5",
        "data.scale=none solver.ridge=0 network.neurons=1e1",
    ],
)
def test_the_config_takes_the_values_that_no_sample_has(work, settings):
    work.train(*(word for setting in settings.split() for word in ("--set", setting.replace(":", ": "))))
