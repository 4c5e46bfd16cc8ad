import os
import subprocess
from functools import cache

import pytest

from tests.support import ROOT, classes, finish, launch, start


@cache
def tried(*wrapper):
    return launch([*wrapper, "true"])


@pytest.fixture
def rig():
    """Run a shell script under tools/with-two-hosts or another wrapper that needs root."""

    def run(wrapper, script, folder):
        words = [ROOT / "tools" / wrapper] if isinstance(wrapper, str) else wrapper
        if not os.environ.get("ELMMPI_REQUIRE_RIGS") and (probe := tried(*words)).status:
            pytest.skip(probe.err.strip())
        return launch([*words, "bash", "-euc", script], folder)

    return run


@pytest.fixture(scope="session")
def cluster():
    """The words that run a command inside one SLURM, which stays until its input is closed."""
    process = start([ROOT / "tools" / "with-slurm", "sh", "-c", "echo $SLURM_CONF; exec cat"], stdin=subprocess.PIPE)
    if not (conf := process.stdout.readline().strip()):
        (pytest.fail if os.environ.get("ELMMPI_REQUIRE_RIGS") else pytest.skip)(finish(process).err.strip())
    inside = next(child for child in process.children(recursive=True) if child.name() == "slurmctld")
    yield ["nsenter", f"--target={inside.pid}", "--net", "--mount", "--uts", "--pid", "env", f"SLURM_CONF={conf}"]
    finish(process)


@pytest.fixture
def slurm(cluster, tmp_path):
    """Run a shell script there, in the test's folder. No job outlives the test."""
    yield lambda script: launch(
        [*cluster, "bash", "-euc", f'cd "$0"\n{script}', tmp_path], env={"JOBS": f"{ROOT}/jobs"}
    )
    launch([*cluster, "scancel", "--me"])


@pytest.fixture
def long_work(work):
    """A run whose stream takes seconds, because its chunks are tiny."""
    work.data("a.h5", *classes(15_000))
    return work.config(layout__chunk_rows=6, output__checkpoint_seconds=0.2)
