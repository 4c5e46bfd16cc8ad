import h5py
import numpy as np
import pytest

from tests.support import Workspace, code


class Desk(Workspace):
    def write(self, content, name="t.csv"):
        (self.folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return self

    def convert(self, *words, source="t.csv", out="t.h5"):
        return self.command("convert", source, "--out", out, *words)

    def raw(self, out="t.h5", name="X"):
        with h5py.File(self.folder / out) as file:
            return file[name][...]

    def read(self, name, out="t.h5"):
        """With each column of categories as flags for its sorted words, which are easier to read than codes."""
        with h5py.File(self.folder / out) as file:
            dataset = file[name]
            if (words := file.get(f"{name}_categories")) is not None:
                known = {int(at): [code(word) for word in sorted(own.asstr())] for at, own in words.items()}
                columns = enumerate(dataset[...].T[:, :, None])
                return np.hstack(
                    [values == known[at] if at in known else values for at, values in columns], dtype=float
                )
            return dataset.asstr()[...].astype(str) if h5py.check_string_dtype(dataset.dtype) else dataset[...]


@pytest.fixture
def desk(tmp_path):
    return Desk(tmp_path)


@pytest.fixture
def small_blocks(monkeypatch):
    """So that a short file has a start that is sampled, and many blocks behind it."""
    monkeypatch.setattr("elmmpi.data.convert.csv.reading.BATCH_BYTES", 90)
    monkeypatch.setattr("elmmpi.data.convert.csv.guess._SAMPLE_CELLS", 30)
