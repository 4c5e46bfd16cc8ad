"""Later releases may store more fields than the first, but rename none. A field that is not known is refused."""

import os
import shutil
from pathlib import Path

import pytest

from tests.release.stored import STATES, Sample, hdf5_names, objects, read_state, state_names, write_state

TARGETS_OF_ROWS = {"model.h5:run/residuals/test/targets", "model.h5:run/residuals/test/predictions"}
# Their keys are data, not fields.
MAPPINGS = {"request", "requests", "size_curve", "ridge_curve", "stamps", "contents"}


@pytest.fixture
def committed(monkeypatch):
    """The names in every state that is committed from now on."""
    names, replace = set(), os.replace

    def watching(source, target):
        replace(source, target)
        if Path(target).name == "manifest.json":
            names.update(state_names(Path(target).parent))

    monkeypatch.setattr(os, "replace", watching)
    return names


@pytest.mark.parametrize("name", STATES)
def test_the_same_commands_store_every_name_that_the_release_did(tmp_path, committed, name):
    sample = Sample(name, tmp_path)
    converted = [words[-1] for words in sample.commands if words[0] == "convert"]
    files = [sample.folder / file for file in ("model.h5", "left.h5", "right.h5", *converted)]
    files = [file for file in files if file.exists()]
    released = state_names(sample.state).union(*map(hdf5_names, files))

    for file in files:
        file.unlink()
    for state in sample.folder.glob("*.state"):
        shutil.rmtree(state)
    written = set()
    for words in sample.commands:
        sample.command(*words).ok()
        written.update(*(hdf5_names(file) for file in files if file.exists()))
    assert sorted(released - written - committed - TARGETS_OF_ROWS) == []


@pytest.mark.parametrize(
    ("name", "part", "words"),
    [
        ("growth", "manifest", None),
        ("scan", "manifest", None),
        ("scan", "unfinished.scan", None),
        ("search", "unfinished.sums", None),
        ("subtraction", "finished.sums", None),
        ("dual", "finished.factor", ["update", "config.yaml"]),
    ],
)
def test_a_state_with_an_unknown_field_at_any_depth_is_refused_and_left_alone(tmp_path, name, part, words):
    sample = Sample(name, tmp_path)
    parts = read_state(sample.state)
    record = parts[part] if part == "manifest" else parts[part]["record"]
    for path, holder in dict(objects(record, part)).items():
        is_mapping = path.rpartition("/")[2] in MAPPINGS or "/request" in path or "/run/settings" in path
        if is_mapping or "$array" in holder:
            continue
        holder["from_the_future"] = 1
        write_state(sample.state, parts)
        before, ran = sample.contents(), sample.command(*words or sample.commands[-1])
        assert ran.status != 0, f"{path} took the field"
        ran.refused("from_the_future")
        assert sample.contents() == before, path
        del holder["from_the_future"]

    write_state(sample.state, parts)
    sample.command(*words or sample.commands[-1]).ok()
