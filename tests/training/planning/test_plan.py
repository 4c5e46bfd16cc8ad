import json
from collections import Counter

import h5py
import numpy as np
import pytest

import elmmpi
from elmmpi.data.hdf5.stored import Stored
from elmmpi.model.neurons import pilot_search
from elmmpi.training.planning import limits
from elmmpi.training.planning.job_script import general_scripts
from elmmpi.training.state.folder import StateFolder
from tests.support import ROOT, classes, targets

pytestmark = pytest.mark.usefixtures("all_cores")


def figures(work, *words):
    return json.loads(work.run("plan", "--json", *words).ok().out)


def test_a_plan_for_thousands_of_ranks_reads_a_sample_and_writes_nothing(work, monkeypatch):
    with h5py.File(work.folder / "a.h5", "w") as file:
        file.create_dataset("X", (10**9, 100), "f4", chunks=(1000, 100), fillvalue=1)
        file.create_dataset("y", (10**9,), "f4", chunks=(1000,), fillvalue=1)
    reader, reads = Stored._source, Counter()

    def counting(columns, file):
        read = reader(columns, file)
        return lambda start, stop: (reads.update({columns.name: stop - start}), read(start, stop))[1]

    monkeypatch.setattr(Stored, "_source", counting)
    before = work.config(neurons=10**6, task="regression").contents()
    found = figures(work, "--ranks", 4096, "--hosts", 64)
    assert 4e12 / 4096 < found["memory_per_rank_bytes"] < 4e9 and found["row_shards"] == 1
    assert found["flops"] == pytest.approx(1e21, rel=0.01) and found["state_bytes"] == pytest.approx(8e12, rel=0.01)
    assert reads["X"] < 10**5 and work.contents() == before


def test_the_planned_flops_and_state_are_those_of_the_run(work):
    work.data("a.h5", *classes(5000))
    planned = figures(work.config(neurons=600, layout__tile_size=100))
    record = elmmpi.fit(work.path).record
    assert planned["flops"] == pytest.approx(record["timings"]["ranks"][0]["flops"], rel=0.02)
    assert planned["state_bytes"] == pytest.approx(
        sum(path.stat().st_size for path in work.state.rglob("*.*")), rel=0.15
    )


@pytest.mark.parametrize("form", ["primal", "dual"])
def test_a_convolution_is_planned_as_the_width_that_it_makes_and_its_products(work, form):
    x, y = classes(90, inputs=144)
    work.data("a.h5", x.reshape(-1, 12, 12), y)
    work.data("b.h5", *classes(90, inputs=5 * 3 * 3))
    flat = figures(work.config("b.h5", solver__form=form))
    convolve = {"filters": 5, "size": 3, "pool": 4, "stride": 4}
    found = figures(work.config(data__convolve=convolve, data__scale="quantile", solver__form=form))
    assert (found["inputs"], found["width"]) == (144, 45)
    assert found["flops"] - flat["flops"] == pytest.approx(90 * 2 * 144 * 9 * 5)
    wider_raw_row = 8 * (144 - 45) * (form == "primal")  # which the reader holds while rows stream
    assert found["memory_per_rank_bytes"] == flat["memory_per_rank_bytes"] + wider_raw_row
    assert found["model_bytes"] == flat["model_bytes"]
    line = "144 inputs in 1 file; 3 classes; convolved with 5 filters of 3×3, pooled to 45 values; scale quantile"
    assert line in work.run("plan").ok().out and line in work.train().err
    work.config("b.h5", data__convolve=True).run("plan").refused("needs network.image_shape")


def test_the_pilots_cost_is_bounded_and_shared_among_the_ranks(work):
    def planned(rows, *words, init="auto"):
        with h5py.File(work.folder / "a.h5", "w") as file:
            file.create_dataset("X", (rows, 64), "f4", chunks=(1000, 64), fillvalue=1)
            file.create_dataset("y", (rows,), "f4", chunks=(1000,), fillvalue=1)
        found = figures(work.config(task="regression", network__init=init), "--threads", 1, *words)
        return found["phase_seconds"]["pilots"] * found["core_flops_per_second"], found["memory_per_rank_bytes"]

    none, (flops, memory) = planned(10**5, "--ranks", 1, init="normal"), planned(10**5, "--ranks", 1)
    assert none[0] == 0 < flops and memory > none[1] + 4 * 16_384 * 800
    assert (
        planned(10**9, "--ranks", 1) == pytest.approx((flops, memory)) and planned(10**4, "--ranks", 1)[0] < flops / 2
    )
    shared = (flops + pilot_search._FLOPS_FOR_RULES) / 2, memory  # only the trees are not
    assert planned(10**9, "--ranks", 2) == pytest.approx(shared)
    assert planned(10**9, "--ranks", 1, "--threads", 2) == pytest.approx(shared)
    assert "of 800 neurons on 16,384 rows" in work.run("plan").ok().out
    assert "the pilots may convolve with 32 filters" in work.run("plan", "--set", "network.image_shape=[8,8]").ok().out


def test_a_plan_finds_mistakes(work):
    work.config(data__test={"file": "a.h5", "x": "Z"}).run("plan").refused("no dataset 'Z'")
    work.config(neurons=10**5, solver__form="primal").run("plan", "--memory", "1G").refused("What would fit")
    work.data("a.h5", np.full((9, 2), np.nan), np.arange(9))
    work.config().run("plan").refused("X[0, 0] is NaN")


def test_what_a_refusal_says_would_fit_does_fit(work, monkeypatch):
    monkeypatch.setenv("SLURM_MEM_PER_NODE", "600")
    message = work.config(neurons=20_000, solver__form="primal").run("train").refused("SLURM's --mem").err
    ranks, neurons = (int(part.split()[0].replace(",", "")) for part in message.split("fit: ")[1].split(", or "))
    work.run("plan", "--memory", "600M", "--ranks", ranks).ok()
    work.run("plan", "--memory", "600M", "--set", f"network.neurons={neurons}").ok()


def test_a_full_disk_is_found_before_the_work(work, monkeypatch):
    monkeypatch.setattr(limits, "free_bytes", lambda path: 1000)
    assert "Stream" not in work.run("train").refused("Not enough disk space", "1 kB free").err


def test_the_job_scripts_are_those_of_the_template():
    assert {path.stem: path.read_text() for path in (ROOT / "jobs").iterdir()} == general_scripts()


def test_the_script_for_gpu_nodes_asks_for_them_and_uses_them():
    script = (ROOT / "jobs" / "train-gpu.sbatch").read_text()
    assert "\n#SBATCH --gpus-per-task=1\n" in script and "--set layout.device=gpu" in script


@pytest.mark.parametrize(
    ("neurons", "options", "warning"),
    [(2000, [], None), (60_000, [], "a core"), (60_000, ["--threads", 8], None), (400_000, ["--hosts", 1], "one node")],
)
def test_a_script_that_asks_for_more_memory_than_nodes_have_comes_with_a_warning(work, neurons, options, warning):
    work.config(neurons=neurons, solver__form="primal")
    err = work.run("plan", "--ranks", 4, "--sbatch", *options).ok().err
    assert warning in err if warning else "The script asks" not in err


def test_a_slow_file_system_brings_the_signal_forward(work):
    work.config(neurons=20_000, solver__form="primal")
    scripts = (work.run("plan", "--sbatch", "--storage", rate).ok().out for rate in ("10G", "1M"))
    quick, slow = (int(script.split("--signal=USR1@")[1].split()[0]) for script in scripts)
    assert 180 <= quick < 200 and slow > 4 * 20_000**2 / 2**20


@pytest.mark.parametrize(
    "keys",
    [
        {},
        {"solver": {"ridge_per_target": True}},
        {"solver__form": "dual", "network__neurons": 3000},
        {"solver": {"method": "iterative"}, "layout__sample_rows": 700},
        {"network": {"neurons": 30, "activation": "gaussian"}},
    ],
    ids=str,
)
def test_the_state_never_outgrows_what_the_disk_check_allows(work, monkeypatch, keys):
    work.data("a.h5", *targets(500 if "solver__form" in keys else 1600, inputs=20))
    work.config("a.h5", 500, "regression", output__checkpoint_seconds=0, layout__tile_size=128, **keys)
    sizes, commit = [], StateFolder.commit

    def measuring(state, manifest):
        commit(state, manifest)
        sizes.append(sum(file.stat().st_size for file in work.state.rglob("*") if file.is_file()))

    monkeypatch.setattr(StateFolder, "commit", measuring)
    work.train()
    allowed = json.loads(work.run("plan", "--json").ok().out)["peak_state_bytes"]
    print(keys, max(sizes) / allowed)
    assert 0.3 * allowed < max(sizes) <= allowed


def test_too_many_targets_are_refused_before_the_scan(work):
    with h5py.File(work.folder / "a.h5", "w") as file:
        file["X"] = np.zeros((10**5, 1))
        file.create_dataset("y", (10**5, 10**7), "f4", chunks=(1, 10**6))
    work.config(neurons=10**4, task="regression").run("train").refused("Not enough memory")
