"""The manual's examples, run in order in a folder like the quick start's."""

import itertools
import os
import re
import shutil
import sys
from typing import get_args

import h5py
import numpy as np
import pytest

import elmmpi
from elmmpi.model.activations import ActivationName
from tests.support import ROOT, finish, launch, on_ranks, start
from tests.tables import convert, shops

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"^```(bash|python|yaml)\n(.*?)^```", re.M | re.S)
FILE_NAME = re.compile(r"# (\S+\.(?:yaml|py))\n")


# The shell hands each command to the test, which has ranks that are running already.
FORWARDING = """
forward() { printf '%s\\0' "$#" "$@" >&$ASK; read -r status <&$ANSWER; cat .out; cat .err >&2; return $status; }
elmmpi() { forward 1 "$@"; }
python() { forward 1 "${2#elmmpi.}" "${@:3}"; }
mpirun() { if [[ $3 == python ]]; then forward $2 "${5#elmmpi.}" "${@:6}"; else forward $2 "${@:4}"; fi; }
"""
WITH_REAL_LAUNCHES = "hpelm.md"


@pytest.fixture(scope="module")
def digits(tmp_path_factory):
    path = tmp_path_factory.mktemp("digits") / "digits.h5"
    launch([sys.executable, ROOT / "tools" / "write_digits.py", path]).ok()
    return path


def run_in_a_shell(text, folder):
    (asked, ask), (answer, answering) = os.pipe(), os.pipe()
    ends = {"ASK": str(ask), "ANSWER": str(answer)}
    shell = start(["bash", "-euc", FORWARDING + text], folder, ends, pass_fds=(ask, answer))
    os.close(ask)
    os.close(answer)
    with open(asked, "rb") as questions, open(answering, "w", buffering=1) as answers:

        def word():
            return b"".join(itertools.takewhile(lambda byte: byte not in b"\0", iter(lambda: questions.read(1), None)))

        while count := word():
            ranks, *words = [word().decode() for _ in range(int(count))]
            ran = on_ranks(int(ranks), folder, *words)
            (folder / ".out").write_text(ran.out)
            (folder / ".err").write_text(ran.err)
            print(ran.status, file=answers)
    finish(shell).ok()


@pytest.mark.launches
@pytest.mark.mpich_only
@pytest.mark.parametrize("page", [page for page in PAGES if BLOCK.search(page.read_text())], ids=lambda page: page.name)
def test_the_examples_run(page, digits, tmp_path, monkeypatch):
    shutil.copy(digits, tmp_path)
    shutil.copy(ROOT / "configs" / "digits.yaml", tmp_path / "config.yaml")
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    for language, text in BLOCK.findall(page.read_text()):
        if name := FILE_NAME.match(text):
            (tmp_path / name[1]).write_text(text)
        elif language == "python":
            exec(text, {"__name__": "__main__"})
        elif page.name == WITH_REAL_LAUNCHES:
            launch(["bash", "-euc", text], tmp_path).ok()
        else:
            run_in_a_shell(text, tmp_path)


@pytest.fixture(scope="module")
def plain_scores():
    blocks = BLOCK.findall((ROOT / "docs" / "formats.md").read_text())
    (program,) = (text for _, text in blocks if text.startswith("# plain_model.py"))
    assert "elmmpi" not in program
    exec(program, names := {})
    return names["scores"]


@pytest.mark.parametrize(
    ("shape", "data", "steps"),
    [
        ((5,), {}, set()),
        ((5,), {"scale": "quantile"}, {"quantiles"}),
        ((5,), {"scale": "robust", "missing": "fill"}, {"columns", "clipping"}),
        ((41,), {"convolve": {"filters": 5, "pool": 6}}, {"convolution"}),
        ((40, 3), {"convolve": {"filters": 13, "size": 4, "stride": 7}}, {"convolution"}),
        ((50, 3), {"convolve": {"filters": 21, "size": 4}}, {"dilated"}),
        ((9, 12), {"convolve": True, "scale": "standard"}, {"convolution"}),
        ((10, 13, 3), {"convolve": {"filters": 12, "size": 4, "pool": 5, "stride": 3}}, {"convolution"}),
        ((2, 7, 6), {"convolve": {"filters": 3}, "scale": "quantile"}, {"convolution", "quantiles"}),
        ((5, 6, 7), {"convolve": {"filters": 2}}, {"convolution"}),
    ],
    ids=[
        "format 1",
        "quantiles",
        "robust",
        "signal",
        "signal with channels",
        "recording",
        "image",
        "channels last",
        "both steps",
        "volume",
    ],
)
def test_the_numpy_program_predicts_as_elmmpi_does(shape, data, steps, plain_scores, tmp_path):
    random, path = np.random.default_rng(0), tmp_path / "model.h5"
    x = random.lognormal(size=(120, *shape))
    x[..., 0], x[..., 1] = 3, x[..., 1] > 1  # constant, and tied
    with h5py.File(tmp_path / "rows.h5", "w") as file:
        file["X"], file["y"] = x, random.normal(size=(120, 2))
    image = {"image_shape": list(shape)} if "convolve" in data else {}
    activations = [name for name in get_args(ActivationName) if steps or not name.startswith("gaussian_")]
    model = elmmpi.fit(
        {
            "task": "regression",
            "data": {"train": str(tmp_path / "rows.h5"), **data},
            "network": [{"neurons": 4, "activation": name, **image} for name in activations],
            "solver": {"ridge": 1.0, "calibrate": False},
            "output": {"model": str(path), "state": False},
        }
    )
    with h5py.File(path) as file:
        assert {name for name, part in file["input"].items() if isinstance(part, h5py.Group)} == steps

    rows = np.concatenate([x[:10], x[:10] * 1.3 - 0.5, random.normal(0, 50, (10, *shape))])  # also beyond the range
    np.testing.assert_allclose(plain_scores(path, rows), model.scores(rows), rtol=1e-8, atol=1e-9)


def test_the_numpy_program_encodes_a_table(plain_scores, work):
    convert(work, shops(300), "a")
    convert(work, shops(50, 1, 150), "b")
    model, x = elmmpi.fit(work.config(task="regression").path), work.rows["b.h5"][0]
    np.testing.assert_allclose(plain_scores(work.model, x), model.scores(x), atol=1e-9)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", BLOCK.sub("", page.read_text())):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings], anchor
