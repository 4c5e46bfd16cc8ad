import os
from functools import cache

import pytest

from tests.support import ROOT, classes, launch


@cache
def tried(*wrapper):
    return launch([*wrapper, "true"])


@pytest.fixture
def rig():
    """Run a shell script under tools/with-slurm or another wrapper that needs root."""

    def run(wrapper, script, folder):
        words = [ROOT / "tools" / wrapper] if isinstance(wrapper, str) else wrapper
        if not os.environ.get("ELMMPI_REQUIRE_RIGS") and (probe := tried(*words)).status:
            pytest.skip(probe.err.strip())
        return launch([*words, "bash", "-euc", script], folder, {"JOBS": str(ROOT / "jobs")})

    return run


@pytest.fixture
def long_work(work):
    """A run whose stream takes seconds, because its chunks are tiny."""
    work.data("a.h5", *classes(15_000))
    return work.config(layout__chunk_rows=6, output__checkpoint_seconds=0.2)
