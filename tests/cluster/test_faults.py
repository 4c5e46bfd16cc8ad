import signal
import sys
import time

import pytest

from elmmpi.training.state.folder import StateFolder
from tests.support import ROOT, TIMEOUT, classes, finish, launch, python, start

pytestmark = pytest.mark.launches


def start_streaming(work, ranks=2):
    process, deadline = start(python(ranks, "-m", "elmmpi.train", work.path)), time.monotonic() + TIMEOUT
    while not ((unfinished := StateFolder(work.state).manifest().unfinished) and unfinished.sums):
        assert process.poll() is None and time.monotonic() < deadline, finish(process, 1)
        time.sleep(0.01)
    return process


def ranks_of(process):
    return [child for child in process.children(recursive=True) if child.cmdline()[0] == sys.executable]


@pytest.mark.parametrize(
    ("number", "whom"), [(signal.SIGUSR1, "launcher"), (signal.SIGTERM, "one rank"), (signal.SIGINT, "all ranks")]
)
def test_a_signal_stops_all_ranks_with_a_checkpoint(long_work, number, whom):
    process = start_streaming(long_work)
    for target in {"launcher": [process], "one rank": ranks_of(process)[-1:], "all ranks": ranks_of(process)}[whom]:
        target.send_signal(number)
    ran = finish(process)
    assert ran.status == 75 and ran.err.count("Stopped on request") == 1 and not long_work.model.exists(), ran.err
    assert "Resuming" in long_work.train("--set", "layout.chunk_rows=999").err
    long_work.assert_exact()


def test_a_second_job_on_the_same_output_is_refused(long_work):
    process = start_streaming(long_work)
    long_work.run("train", "--restart").refused("Another job")
    long_work.run("train", "--set", "output.model=other.h5", "--set", "output.state=model.state").refused("Another job")
    finish(process).ok()
    long_work.assert_exact()


@pytest.mark.stress
def test_killed_runs_end_at_the_optimum():
    assert "All 3 reruns" in launch(python(1, ROOT / "tools" / "kill_runs.py", "--kills", 3), timeout=280).ok().out


# The check before the work is switched off, as if another user filled the disk during the run.
FILLED = """
import sys
from elmmpi.__main__ import main
from elmmpi.training.planning import limits
limits.free_bytes = lambda path: 10**12
sys.exit(main(sys.argv[1:]))"""


@pytest.mark.parametrize(
    "words",
    [
        "train config.yaml --set network.neurons=1000",
        "train config.yaml --set network.neurons=9000 --set output.state=false",
        "predict disk/model.h5 b.h5 --out disk/p.h5",
    ],
)
def test_a_full_disk_ends_the_run_and_keeps_the_earlier_result(work, rig, words):
    (work.folder / "disk").mkdir()
    (work.folder / "filled.py").write_text(FILLED)
    work.data("b.h5", *classes(50_000))
    work.config(output__model="disk/model.h5")
    script = f"""
        mount -t tmpfs -o size=300k tmpfs disk
        python -m elmmpi.train config.yaml >/dev/null 2>&1 && cp -r disk before
        mpirun -n 2 python filled.py {words} || status=$?
        diff -r before disk && exit $status"""
    ran = rig(["unshare", "--mount"], script, work.folder)
    assert ran.refused("disk is full", status=1).out == ""
