import numpy as np
import pytest

import elmmpi
from elmmpi.solvers import sums
from tests.support import targets

FILES = [f"day-{day}.h5" for day in range(4)]


def assert_faded(work, fades, tolerance=1e-9, **options):
    weight = np.concatenate([np.full(len(work.rows[name][0]), fade) for name, fade in fades.items()])
    work.assert_exact(*fades, weight=weight, tolerance=tolerance, **options)


def add_day(work, day, *words, ranks=1):
    work.data(FILES[day], *targets(150 + day, seed=day))
    return work.run("update" if day else "train", *words, ranks=ranks)


@pytest.mark.parametrize("ranks", [1, pytest.param(3, marks=pytest.mark.launches)])
@pytest.mark.parametrize("solver", [{"form": "primal"}, {"form": "dual"}, {"method": "iterative"}], ids=str)
def test_every_later_command_respects_the_faded_weights(work, solver, ranks):
    work.config("day-*.h5", task="regression", solver=solver | {"ridge": 0.1}, layout__sample_rows=140)
    tolerance = 1e-8 if "method" in solver else 1e-9
    add_day(work, 0).ok()
    add_day(work, 1, "--fade", 0.5, ranks=ranks).ok()
    add_day(work, 2, "--fade", 0.8).ok()
    fades = dict(zip(FILES, (0.4, 0.8, 1), strict=False))
    assert_faded(work, fades, tolerance)
    assert "already done" in work.run("update", "--fade", 0.8).ok().out
    work.run("grow", "--to", 31, ranks=ranks).ok()
    assert_faded(work, fades, tolerance)

    (work.folder / FILES[0]).rename(work.folder / "old.h5")
    add_day(work, 3, "--fade", 0.5, "--forget", "old.h5", "--retune").ok()
    assert_faded(work, dict(zip(FILES[1:], (0.4, 0.5, 1), strict=True)), tolerance)
    assert "faded to 0.4" in work.command("info", work.model).ok().out


def test_a_stopped_update_fades_once_and_large_sums_fade_too(work, stop_at, monkeypatch):
    monkeypatch.setattr(sums, "_MOST_VALUES_IN_A_RECORD", 5)
    work.config("day-*.h5", task="regression", output__checkpoint_seconds=0, layout__chunk_rows=16)
    add_day(work, 0).ok()
    stop_at(3)
    assert add_day(work, 1, "--fade", 0.5).status == 75
    assert "Resuming" in work.run("update", "--fade", 0.5).ok().err
    assert_faded(work, {FILES[0]: 0.5, FILES[1]: 1})


def test_only_networks_that_have_faded_alike_are_merged(work):
    work.config("day-*.h5", task="regression")
    for day in range(2):
        for seed, fade in enumerate((0.5, 0.5, 1)):
            words = "--set", f"network.seed={seed}", "--set", f"output.model=m{seed}.h5", *["--fade", fade] * day
            add_day(work, day, *words) if not seed else work.run("update" if day else "train", *words).ok()
    work.run("merge", "m0.h5", "m2.h5").refused("different data", "faded rows")
    work.run("merge", "m0.h5", "m1.h5").ok()
    assert_faded(work, {FILES[0]: 0.5, FILES[1]: 1})
    assert elmmpi.load(work.model).neurons == 46


@pytest.mark.parametrize("fade", ["0", "1.1", "-0.5", "nan"])
def test_a_fade_outside_its_range_is_refused(work, fade):
    work.train()
    work.run("update", f"--fade={fade}").refused("--fade")
