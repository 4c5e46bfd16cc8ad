import re

import pytest

from tests.support import classes, launch, python

COUNTED = """
import sys, time, tracemalloc
import elmmpi
from elmmpi.parallel.world import world

comm = world()
elmmpi.fit("small.yaml", comm)  # so that no import is counted
for ranks in (1, 2, 4):
    if some := comm.Split(0 if comm.rank < ranks else sys.modules["mpi4py.MPI"].UNDEFINED):
        tracemalloc.start()
        elmmpi.fit("config.yaml", some)
        sys.stdout.write(f"{ranks}:{tracemalloc.get_traced_memory()[1]};")
        tracemalloc.stop()
    done = comm.Ibarrier()
    while not done.Test():
        time.sleep(0.01)
"""


@pytest.mark.launches
def test_a_ranks_memory_falls_as_ranks_are_added(work):
    work.data("a.h5", *classes(300))
    work.path.rename(work.folder / "small.yaml")
    work.config(neurons=2000, solver__form="primal", layout={"tile_size": 125, "chunk_rows": 64})
    counts = re.findall(r"(\d):(\d+);", launch(python(4, "-c", COUNTED), work.folder).ok().out)
    one, two, four = (max(int(peak) for ranks, peak in counts if ranks == wanted) for wanted in "124")
    assert one > 8 * 2000**2 and two < 0.7 * one and four < 0.7 * two, (one, two, four)
