"""What `plan --counts` foretells, against the counters of real ranks."""

import csv
import io
import json

import pytest

import elmmpi
from tests.support import launch, python, targets


@pytest.mark.launches
@pytest.mark.parametrize(
    ("ranks", "keys"),
    [
        (3, {}),
        (4, {"layout__recompute": True}),
        (6, {"layout__row_shards": 1, "layout__lean": True}),
        (8, {"layout__row_shards": 2}),
    ],
)
def test_the_counts_are_those_of_a_real_run(work, ranks, keys):
    work.data("a.h5", *targets(2003, outputs=1))
    work.config(neurons=431, task="regression", layout__tile_size=37, layout__chunk_rows=300, **keys)
    work.train(ranks=ranks)
    work.assert_counted(ranks)
    work.assert_exact()


def test_the_counts_are_a_table_that_adds_up_to_the_plan(work):
    work.config(neurons=200, solver__form="primal")
    lines = list(csv.DictReader(io.StringIO(work.run("plan", "--ranks", 5, "--counts").ok().out)))
    assert [(line["rank"], line["phase"]) for line in lines[:3]] == [("0", "stream"), ("0", "solve"), ("1", "stream")]
    flops = json.loads(work.run("plan", "--ranks", 5, "--json").ok().out)["flops"]
    assert len(lines) == 10 and sum(float(line["flops"]) for line in lines) == pytest.approx(flops, rel=0.02)


IN_ONE_LAUNCH = """
import shutil
from elmmpi.__main__ import main
from elmmpi.parallel import launcher
from elmmpi.parallel.world import world
from elmmpi.solvers.gram import RowAdder

def keep(name):
    if world().rank == 0:
        shutil.copy("model.h5", name)

assert main(["train", "config.yaml"]) == 0
keep("trained.h5")
add = RowAdder.add
RowAdder.add = lambda *arguments: (add(*arguments), launcher._asked.append(True))
assert main(["grow", "config.yaml", "--to", "577"]) == 75
RowAdder.add = add
launcher._asked.clear()
assert main(["grow", "config.yaml", "--to", "577"]) == 0
"""


@pytest.mark.launches
@pytest.mark.mpich_only
@pytest.mark.stress
def test_32_ranks_train_grow_and_resume_exactly(work):
    work.data("a.h5", *targets(2003, outputs=1))
    work.config(neurons=431, task="regression", layout__chunk_rows=300)
    assert "Resuming" in launch(python(32, "-c", IN_ONE_LAUNCH), work.folder, timeout=600).ok().err
    assert elmmpi.load(work.model).neurons == 577
    work.assert_exact()
    (work.folder / "trained.h5").replace(work.model)
    work.assert_exact()
    work.assert_counted(32)
