import fcntl
import json
from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from elmmpi.base import lock
from elmmpi.base.errors import ElmError, InputError
from elmmpi.linalg.tiles.bundle import open_bundle, write_bundle
from elmmpi.parallel.team import Team

cuts = st.lists(st.integers(0, 20), max_size=4).map(lambda edges: sorted({0, 20, *edges}))


@given(cuts, cuts, st.tuples(*[st.integers(0, 10)] * 4))
def test_any_rectangle_can_be_read_from_any_layout(tmp_path_factory, row_cuts, column_cuts, wanted):
    folder, matrix = tmp_path_factory.mktemp("state"), np.random.default_rng(0).standard_normal((20, 20))
    places = [(slice(*rows), slice(*columns)) for rows in pairwise(row_cuts) for columns in pairwise(column_cuts)]
    name = write_bundle(Team(), folder, "sums", {"m": [(*place, matrix[place]) for place in places]}, {"v": matrix[0]})
    bundle, record = open_bundle(folder, name)
    rows, columns = slice(wanted[0], sum(wanted[:2])), slice(wanted[2], sum(wanted[2:]))
    assert (bundle.read("m", rows, columns) == matrix[rows, columns]).all() and (record["v"] == matrix[0]).all()


@pytest.fixture
def output(tmp_path, monkeypatch):
    monkeypatch.setattr(lock, "BEAT_SECONDS", 0.02)
    monkeypatch.setattr(lock, "WATCH_SECONDS", 0.2)
    return tmp_path / "model.h5"


def leave_lock(output, **holder):
    fields = {"host": "elsewhere", "pid": 1, "job": "7", "restarts": "0", "token": "t"} | holder
    output.with_name(".model.h5.lock").write_text(json.dumps(fields))


@pytest.mark.parametrize("has_flock", [True, False])
def test_a_living_job_keeps_its_lock(output, monkeypatch, has_flock):
    def refuse(*_):
        raise OSError(38, "Function not implemented")

    monkeypatch.setattr(lock, "WATCH_SECONDS", 60)
    if not has_flock:
        monkeypatch.setattr(fcntl, "flock", refuse)
    with lock.Lock(output), pytest.raises(InputError, match="Another job"), lock.Lock(output):
        pass
    assert not list(output.parent.iterdir())


def test_the_lock_of_a_dead_job_on_another_host_is_taken_after_a_watch(output):
    leave_lock(output)
    with lock.Lock(output) as held:
        held.confirm()
        held._released.set()
        held._heart.join()
        leave_lock(output)
        for _ in ("while the other job runs", "after it has ended"):
            with pytest.raises(ElmError, match="taken over"):
                held.confirm()
            output.with_name(".model.h5.lock").unlink(missing_ok=True)


def test_a_requeued_job_takes_its_own_lock_without_a_watch(output, monkeypatch):
    monkeypatch.setattr(lock.time, "sleep", None)
    monkeypatch.setenv("SLURM_JOB_ID", "7")
    monkeypatch.setenv("SLURM_RESTART_COUNT", "1")
    leave_lock(output)
    with lock.Lock(output):
        assert json.loads(output.with_name(".model.h5.lock").read_text())["restarts"] == "1"


def test_the_lock_holds_where_flock_bars_every_other_descriptor_as_on_smb(output, monkeypatch):
    def open_unless_locked(path, *words, **options):
        file = open(path, *words, **options)  # noqa: SIM115
        try:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            file.close()
            raise PermissionError(13, "Permission denied") from None
        return file

    monkeypatch.setattr(type(output), "open", open_unless_locked)
    with lock.Lock(output) as first:
        first.confirm()
        with pytest.raises(InputError, match="Another job"), lock.Lock(output):
            pass
        output.with_name(".model.h5.lock").unlink()
        with lock.Lock(output) as second:
            second.confirm()
            with pytest.raises(ElmError, match="taken over"):
                first.confirm()
    assert not list(output.parent.iterdir())
