import pytest
from hypothesis import HealthCheck, settings

from elmmpi.parallel import launcher
from elmmpi.training.state.checkpoints import Checkpointer
from tests.support import Workspace, classes

settings.register_profile(
    "quick", derandomize=True, deadline=None, max_examples=60, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("quick")


@pytest.fixture
def work(tmp_path):
    """A workspace with 211 rows of three classes in a.h5, and a config for them."""
    workspace = Workspace(tmp_path)
    workspace.data("a.h5", *classes(211))
    return workspace.config()


@pytest.fixture
def stop_at(monkeypatch):
    """Ask an in-process run to stop once it has committed this many checkpoints."""

    def arm(count):
        commit, left = Checkpointer.commit, [count]

        def counting(checkpointer, manifest):
            commit(checkpointer, manifest)
            left[0] -= 1
            if left[0] == 0:
                launcher._asked.append(True)

        monkeypatch.setattr(Checkpointer, "commit", counting)

    yield arm
    launcher._asked.clear()


@pytest.fixture
def all_cores(monkeypatch):
    """Runs choose their threads, as they do for users."""
    monkeypatch.delenv("OPENBLAS_NUM_THREADS", raising=False)


@pytest.fixture
def stop_after(work, monkeypatch):
    """Stop a command after so many calls of a function. It gives the list of that function's later calls."""

    def run(owner, name, count, *words):
        real, calls = getattr(owner, name), []

        def counting(*arguments):
            calls.append(arguments)
            if len(calls) == left[0]:
                launcher._asked.append(True)
            return real(*arguments)

        left = [count]
        monkeypatch.setattr(owner, name, counting)
        ran = work.run(*words)
        launcher._asked.clear()
        assert ran.status == 75, ran.err
        calls.clear()
        left[0] = 0
        return calls

    return run
