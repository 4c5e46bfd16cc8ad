import json
import re
import sys
from typing import get_args

import h5py
import numpy as np
import pytest

import elmmpi
from elmmpi.linalg.backends.devices import chosen_gpus
from elmmpi.model.activations import ActivationName
from tests.series import waves
from tests.support import classes, launch, python, targets

RANKS = [1, pytest.param(3, marks=pytest.mark.launches)]


@pytest.mark.parametrize("ranks", RANKS)
def test_every_form_and_command_is_exact_on_the_device(work, strictly, device, ranks):
    work.data("b.h5", *classes(1600, seed=1))
    images, y = classes(90, inputs=30)
    work.data("images.h5", images.reshape(90, 6, 5), y)
    convolved = "--set data.train.file=images.h5 --set data.test=images.h5 --set data.convolve.filters=3"
    network = [{"neurons": 3, "activation": name} for name in get_args(ActivationName)]
    layout = {"tile_size": 7, "chunk_rows": 400, "device": device}
    work.config(solver={}, layout=layout, data__test="a.h5", network=network)
    both, mixed = "--set data.train.file=?.h5", "--set solver.precision=mixed --set solver.ridge=1"
    wide = "--set 'network={neurons: 260, init: normal}' --set layout.tile_size=60"
    iterative = f"{both} --set solver.method=iterative --set layout.sample_rows=400"
    strictly(
        ranks,
        "train config.yaml",
        f"update config.yaml {both} --retune --set layout.row_shards={ranks}",
        f"grow config.yaml {both} --to 35 --set layout.lean=true --set layout.recompute=true",
        f"train config.yaml {wide} --set output.model=dual.h5",
        f"train config.yaml {mixed} --set output.model=mixed.h5",
        f"train config.yaml {mixed} {wide} --set output.model=mixed-dual.h5",
        f"train config.yaml {iterative} --set output.model=it.h5",
        f"train config.yaml {convolved} --set data.scale=quantile --set output.model=convolved.h5",
        f"train config.yaml {convolved} --set solver.form=dual --set output.model=convolved-dual.h5",
        f"prune config.yaml {both} --to 11 --out pruned.h5",
        f"predict convolved.h5 images.h5 --device {device} --out scores.h5",
    ).ok()
    work.assert_exact("a.h5", "b.h5")
    work.assert_exact("a.h5", "b.h5", model="it.h5", tolerance=1e-8)
    work.assert_exact("a.h5", "b.h5", model="pruned.h5")
    work.assert_exact(model="dual.h5")
    for model in ("mixed.h5", "mixed-dual.h5"):
        work.assert_exact(model=model, tolerance=1e-4)
    for model in ("convolved.h5", "convolved-dual.h5"):
        work.assert_exact("images.h5", model=model)
    with h5py.File(work.folder / "scores.h5") as file:
        np.testing.assert_allclose(file["scores"], work.reference("convolved.h5").scores(images), atol=1e-11)
    record = elmmpi.load(work.model).record
    assert record["training"]["layout"]["device"] != "cpu" and "torch" in record["versions"]


def test_series_recordings_and_sums_are_exact_on_the_device(work, strictly, device):
    work.data("a.h5", *classes(600, inputs=40))
    work.data("steps.h5", x := waves(300), x)
    work.config(layout={"tile_size": 7, "device": device}, network__image_shape=[40], data__convolve={"filters": 20})
    series = "--set task=regression --set 'data={train: steps.h5, window: {past: 6, future: 2, shared: true}}'"
    series += " --set 'network={neurons: 30}'"
    strictly(
        1,
        "train config.yaml --set output.model=like.h5",
        "sums config.yaml --like like.h5 --out sums.h5",
        "train config.yaml --set data.train=sums.h5 --set solver.ridge=auto",
        *(
            f"train config.yaml {series} --set layout.device={one} --set output.model={one}.h5"
            for one in ("cpu", device)
        ),
    ).ok()
    work.assert_exact()
    np.testing.assert_allclose(
        *(elmmpi.load(work.folder / f"{one}.h5").predict(x) for one in ("cpu", device)), atol=1e-9
    )


def test_only_rows_and_neurons_cross(work, strictly):
    rows, inputs, neurons = 9000, 100, 1100
    work.data("a.h5", *targets(rows, inputs))
    work.config(neurons=neurons, task="regression", output__state=False)
    on_device = "--set layout.device=torch-cpu"
    passes = f"train config.yaml {on_device} --set solver.method=iterative --set network.neurons=20 --restart"
    chunked = (f"{passes} --set output.model=passes.h5 --set layout.chunk_rows={size}" for size in (9000, 500))
    ran = strictly(1, f"train config.yaml {on_device}", "evaluate model.h5 a.h5 --json --device torch-cpu", *chunked)
    crossed = (map(int, found) for found in re.findall(r"crossed (\d+) (\d+)", ran.ok().out))
    (up, down), (_, scores), (_, from_one_chunk), (_, from_many) = crossed
    assert from_many < 1.2 * from_one_chunk < 8 * rows * 2  # a pass does not wait for the results of each chunk
    needed = 8 * (rows * inputs + neurons * (inputs + 1 + 2))
    assert needed < up + down <= 2 * needed and down < 8 * 256 * neurons and scores == 8 * rows * 2
    work.assert_exact()
    errors = work.reference().scores(work.rows["a.h5"][0]) - work.rows["a.h5"][1]
    assert json.loads(re.search("^{.*", ran.out, re.M)[0])["rmse"] == pytest.approx(np.sqrt(np.mean(errors**2)))


@pytest.mark.launches
@pytest.mark.parametrize("method", ["direct", "iterative"])
def test_a_run_that_is_killed_on_one_device_ends_on_the_other(work, strictly, device, method):
    work.data("a.h5", *classes(3000))
    layout = {"chunk_rows": 50, "sample_rows": 600}
    work.config(layout=layout, output__checkpoint_seconds=0, solver__method=method)
    killing = """
import os, sys
from elmmpi.training.state.checkpoints import Checkpointer
from elmmpi.train import main
commit, left = Checkpointer.commit, [None] * int(sys.argv[2])
def dying(*given):
    commit(*given)
    left.pop() if left else os.kill(os.getpid(), 9)
Checkpointer.commit = dying
main(["config.yaml", "--set", "layout.device=" + sys.argv[1]])"""
    for first, commits in ((device, 5), ("cpu", 9)):
        ran = launch(python(1, "-c", killing, first, commits), work.folder)
        assert ran.status == -9 and not work.model.exists(), ran.err
    assert "Resuming" in ran.err
    assert (
        "Resuming"
        in strictly(2, f"train config.yaml --set layout.device={device} --set layout.chunk_rows=999").ok().err
    )
    work.assert_exact(tolerance=1e-8)


def test_the_strict_tensors_refuse_what_a_gpu_would(strictly):
    program = """
import numpy as np, pytest, torch
from tests.linalg.backends.strict import Strict
far, near = Strict().zeros((2, 2)), np.ones((2, 2))
for mistake in ("far + torch.ones(2)", "near @ far", "far.numpy()", "np.sum(near * far)", "near += far"):
    with pytest.raises((AssertionError, TypeError)):
        exec(mistake)"""
    launch([sys.executable, "-c", program]).ok()


def test_the_processor_never_imports_torch(work):
    program = """
import sys
from elmmpi.__main__ import main
for command in ("train config.yaml", "predict model.h5 a.h5 --out p.csv", "plan config.yaml --set layout.device=gpu"):
    assert main(command.split()) == 0
assert "torch" not in sys.modules"""
    launch([sys.executable, "-c", program], work.folder).ok()


@pytest.mark.parametrize("ranks", RANKS)
def test_without_torch_all_ranks_end_with_one_message(work, ranks):
    program = "import sys; sys.modules['torch'] = None; from elmmpi.train import main; sys.exit(main())"
    before = work.contents()
    launch(python(ranks, "-c", program, "config.yaml", "--set", "layout.device=gpu"), work.folder).refused(
        "extra 'gpu'"
    )
    assert work.contents() == before


@pytest.mark.launches
def test_without_a_gpu_nothing_falls_back_to_the_processor(work, strictly):
    work.train()
    before, hidden = work.contents(), {"CUDA_VISIBLE_DEVICES": "", "HIP_VISIBLE_DEVICES": ""}
    strictly(2, "grow config.yaml --to 30 --set layout.device=gpu", **hidden).refused("no GPU can be used on")
    strictly(1, "predict model.h5 a.h5 --out p.csv --device gpu", **hidden).refused("no GPU can be used on")
    assert work.contents() == before


@pytest.mark.launches
def test_ranks_share_the_memory_of_their_gpu_and_refuse_a_run_that_needs_more(work, strictly):
    work.config(layout__device="gpu")
    memory = {"PRETEND_GPU_BYTES": str(10**9)}
    ran = strictly(3, "train config.yaml", **memory).refused("Not enough GPU memory", "pretended GPU 0 allows 500 MB")
    assert "Scan" not in ran.err and not work.state.exists()
    assert "H recomputed" in strictly(2, "train config.yaml", **memory).ok().err
    work.assert_exact()


@pytest.mark.parametrize(
    ("visible", "chosen"),
    [
        (["abcd"] * 4, "abcd"),
        (["a", "b", "c"], "abc"),
        (["ab", "cd", "ab", "cd"], "acbd"),
        (["ab"] * 5, "ababa"),
        (["ba", "ba"], "ba"),
    ],
    ids=["all see all", "one each", "in turns over sockets or hosts", "more ranks than GPUs", "reordered"],
)
def test_ranks_spread_over_the_gpus_that_they_see(visible, chosen):
    assert "".join(chosen_gpus(visible)) == chosen


def test_plan_counts_the_gpus_memory_and_asks_for_gpus(work):
    work.config(neurons=60_000, solver__form="primal", layout__device="gpu")
    one, four = (json.loads(work.run("plan", "--ranks", ranks, "--json").ok().out) for ranks in (1, 4))
    assert 8 * 60_000**2 < one["gpu_memory_per_rank_bytes"] < 10 * 60_000**2 and one["memory_per_rank_bytes"] < 4e9
    assert four["gpu_memory_per_rank_bytes"] < one["gpu_memory_per_rank_bytes"] / 2 and one["tile_size"] > 2000
    assert json.loads(work.run("plan", "--gpu-memory", "24G", "--json").ok().out)["lean"] and not one["lean"]
    ran = work.run("plan", "--gpu-memory", "12G").refused("Not enough GPU memory", "--gpu-memory allows")
    work.run("plan", "--gpu-memory", "12G", "--ranks", re.search(r"fit: (\d+) ranks", ran.err)[1]).ok()
    assert "\n#SBATCH --gpus-per-task=1\n" in work.run("plan", "--ranks", 4, "--sbatch").ok().out
    work.run("plan", "--gpu-memory", "12G", "--set", "layout.device=cpu").refused("layout.device=gpu")


def test_a_program_keeps_its_settings_and_cards_without_a_uuid_are_told_apart(strictly):
    program = """
import types, pytest, torch
from elmmpi.linalg.backends import cuda
from elmmpi.linalg.backends import tensors
matmul, onednn = torch.backends.cuda.matmul, torch.backends.mkldnn.matmul
for owner, key, value in [(torch.backends, "fp32_precision", "tf32"), (torch.backends, "fp32_precision", "none"),
                          (matmul, "fp32_precision", "tf32"), (matmul, "allow_tf32", True)]:
    setattr(owner, key, value)
    before = matmul.fp32_precision, onednn.fp32_precision
    assert ("tf32" in before) == (value != "none")
    with tensors.exact_products(1):
        assert matmul.fp32_precision == "ieee" and not matmul.allow_tf32
    assert (matmul.fp32_precision, onednn.fp32_precision) == before
assert matmul.allow_tf32
with pytest.raises(OSError, match="GPU has failed: illegal"), tensors.exact_products(1):
    raise torch.AcceleratorError("illegal access")
torch.cuda.is_available, torch.cuda.device_count = lambda: True, lambda: 2
torch.cuda.get_device_properties = lambda at: types.SimpleNamespace(uuid="GPU-XX", pci_bus_id=at)
assert len(set(cuda.visible_gpus())) == 2"""
    launch([sys.executable, "-c", program]).ok()
