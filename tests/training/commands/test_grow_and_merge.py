import shutil

import h5py
import numpy as np
import pytest

import elmmpi
from elmmpi.linalg.backends import blas
from tests.support import classes, flip_a_bit


def flops_of(action):
    before = blas.flops_done()
    action()
    return blas.flops_done() - before


@pytest.mark.launches
def test_a_network_grown_on_more_ranks_equals_one_trained_at_that_size(work):
    work.train(ranks=2)
    old = work.reference().groups[0]
    work.run("grow", "--to", 37, ranks=3).ok()
    work.train("--set", "network.neurons=37", "--set", "output.model=whole.h5")
    grown, whole = work.reference(), work.reference("whole.h5")
    assert grown.groups[0][1][:, :23].tobytes() == old[1].tobytes()
    assert (grown.groups[0][1] == whole.groups[0][1]).all()
    np.testing.assert_allclose(grown.weights, whole.weights, atol=1e-11)


@pytest.mark.parametrize("ridge", [0.1, 0])
def test_growth_computes_only_the_new_tiles_and_factors_only_them(work, monkeypatch, ridge):
    work.data("a.h5", *classes(2000))
    whole = flops_of(work.config(neurons=300, solver__ridge=ridge, layout__tile_size=50).train)
    cholesky, sizes = blas.cholesky, []
    monkeypatch.setattr(blas, "cholesky", lambda tile: (sizes.append(len(tile)), cholesky(tile))[1])
    assert flops_of(lambda: work.run("grow", "--to", 301).ok()) < 0.3 * whole
    assert set(sizes) == {1}


def test_a_listed_group_is_added_once_and_update_keeps_it(work):
    work.train()
    work.config(network=[{"neurons": 25}, {"neurons": 9, "activation": "relu"}]).run("grow").ok()
    assert [(name, len(bias)) for name, _, bias in work.reference().groups] == [("tanh", 25), ("relu", 9)]
    before = work.contents()
    assert "nothing to do" in work.run("grow").ok().out and work.contents() == before
    work.config(solver__ridge=3).run("update").ok()
    assert len(work.reference().weights) == 34
    work.assert_exact()


def test_a_branch_leaves_its_origin_untouched_and_is_made_once(work):
    work.train()
    words = ["--to", 30, "--from", "model.h5", "--set", "output.model=branch.h5"]
    before = work.contents()
    work.run("grow", *words).ok()
    work.assert_exact(model="branch.h5")
    after = work.contents()
    assert after.items() > before.items()
    work.run("grow", *words).ok()
    assert work.contents() == after


def test_growth_finds_moved_and_touched_data_and_leaves_new_files(work):
    work.config("a*.h5").train()
    shutil.move(work.folder / "a.h5", work.folder / "a-moved.h5")
    work.data("a-new.h5", *classes(211, seed=3))
    assert "a-new.h5" in work.run("grow", "--to", 30).ok().err
    work.assert_exact()


def test_a_lost_model_is_made_again_from_the_state(work):
    work.train()
    work.model.unlink()
    (work.folder / "a.h5").unlink()
    work.run("update").ok()
    work.assert_exact()


def change_a_value(work):
    with h5py.File(work.folder / "a.h5", "r+") as file:
        file["X"][100, 2] += 1e-9


def sums_file(work, name):
    return next(work.state.glob(f"sums-*/{name}"))


GROWTH_FAULTS = {
    "changed data": (change_a_value, "a.h5 has changed"),
    "purged data": (lambda work: (work.folder / "a.h5").unlink(), "rows that are missing"),
    "seed": (lambda work: work.config(network__seed=5), "seed 5"),
    "activation": (lambda work: work.config(network__activation="relu"), "relu"),
    "scale": (lambda work: work.config(data__scale="minmax"), "data.scale was"),
    "task": (lambda work: work.config(task="regression"), "task was classification"),
    "no state": (lambda work: shutil.rmtree(work.state), "no state"),
    "state false": (lambda work: work.config(output__state=False), "output.state is false"),
    "another model": (lambda work: work.train("--set", "output.state=false"), "different runs"),
    "manifest": (lambda work: flip_a_bit(work.state / "manifest.json"), "manifest.json"),
    "newer state": (
        lambda work: (work.state / "manifest.json").write_text('{"format": "elmmpi-state", "format_version": 99}'),
        "newer",
    ),
    "record": (lambda work: flip_a_bit(sums_file(work, "record.npz")), "checksum"),
    "tile": (lambda work: flip_a_bit(sums_file(work, "rank-0.bin")), "checksum"),
    "truncated": (lambda work: sums_file(work, "rank-0.bin").write_bytes(b"12"), "truncated"),
    "lost file": (lambda work: sums_file(work, "rank-0.bin").unlink(), "missing"),
}


@pytest.mark.parametrize("fault", GROWTH_FAULTS)
def test_growth_refuses_what_does_not_fit(work, fault):
    work.train()
    make, message = GROWTH_FAULTS[fault]
    make(work)
    before = work.contents()
    work.run("grow", "--to", 30).refused(message)
    assert work.contents() == before


def test_a_damaged_factor_is_computed_again(work):
    work.train()
    flip_a_bit(next(work.state.glob("factor-*/rank-0.bin")))
    assert "checksum" in work.run("grow", "--to", 30).ok().err
    work.assert_exact()


def test_growth_does_not_shrink(work):
    work.train()
    work.run("grow", "--to", 22).refused("--shrink-to 22")


def train_apart(work, name, *settings, ranks=1):
    work.train(*(f"--set={setting}" for setting in (f"output.model={name}", *settings)), ranks=ranks)


@pytest.mark.launches
def test_networks_from_other_ranks_files_and_ridges_merge_and_grow(work):
    x, y = work.rows["a.h5"]
    work.data("b1.h5", x[100:], y[100:])
    work.data("b2.h5", x[:100], y[:100])
    train_apart(work, "one.h5", "network.seed=1", "solver.ridge=5", ranks=2)
    train_apart(work, "two.h5", "network.seed=1", "network.activation=relu", "data.train.file=b?.h5")
    train_apart(work, "three.h5", "network.seed=2", "network.neurons=1", "output.state=false")
    work.run("merge", "one.h5", "two.h5", "three.h5", ranks=3).ok()
    work.assert_exact()
    assert (work.reference().groups[1][1] == work.reference("two.h5").groups[0][1]).all()
    before = work.contents()
    work.run("merge", "one.h5", "two.h5", "three.h5").ok()
    assert work.contents() == before
    work.run("grow", "--to", 60).ok()
    work.assert_exact()
    assert (elmmpi.load(work.model).neurons, work.reference().ridge) == (60, 0.1)


def test_a_merge_computes_only_the_cross_tiles(work):
    work.data("a.h5", *classes(4000))
    whole = flops_of(work.config(neurons=400).train)
    for seed in (1, 2):
        train_apart(work, f"{seed}.h5", f"network.seed={seed}", "network.neurons=200")
    assert flops_of(lambda: work.run("merge", "1.h5", "2.h5").ok()) < 0.6 * whole


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ([], "same neurons"),
        (["network.seed=2", "data.train.file=b.h5"], "different data"),
        (["network.seed=2", "data.scale=minmax"], "as standard and minmax"),
        (["network.seed=2", "task=regression"], "task was regression"),
    ],
)
def test_a_merge_refuses_networks_that_do_not_fit(work, settings, message):
    work.data("b.h5", *classes(211, seed=1))
    train_apart(work, "one.h5")
    train_apart(work, "two.h5", *settings)
    work.run("merge", "one.h5", "two.h5").refused(message)
    assert not work.model.exists()


def test_a_merge_refuses_other_data_and_its_own_output(work):
    work.data("b.h5", *classes(211, seed=1))
    train_apart(work, "one.h5", "network.seed=1")
    work.train()
    work.run("merge", "one.h5", "model.h5").refused("also an input")
    work.config("b.h5", output__model="whole.h5").run("merge", "one.h5", "model.h5").refused("other data")


def test_a_group_that_a_shrink_took_away_can_be_added_again(work):
    work.config(network=[{"neurons": 23}, {"neurons": 9, "activation": "relu"}]).train()
    before = work.reference().weights
    work.run("update", "--shrink-to", 20).ok()
    work.run("grow").ok()
    np.testing.assert_allclose(work.reference().weights, before, atol=1e-11)


def test_another_output_does_not_take_over_a_models_state(work):
    work.config(output__state="kept").train()
    work.run("update", "--set", "output.model=other.h5").refused("belongs to", "--from")
