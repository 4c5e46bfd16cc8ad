"""What the tests share: small problems on disk, and ways to run commands on them."""

import contextlib
import functools
import io
import json
import os
import signal
import subprocess
import sys
import unicodedata
from dataclasses import dataclass
from pathlib import Path

import h5py
import numpy as np
import psutil
import pytest
import xxhash
import yaml

from elmmpi import load
from elmmpi.__main__ import main
from elmmpi.parallel import launcher
from tools.bench.reference import Reference

ROOT = Path(__file__).resolve().parents[1]
TIMEOUT = 120
ENVIRONMENT = {
    "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
    "PYTHONPATH": str(ROOT),
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    "OMPI_MCA_rmaps_base_oversubscribe": "1",
}


@dataclass
class Ran:
    status: int
    out: str
    err: str

    def ok(self):
        assert self.status == 0, self.err
        return self

    def refused(self, *phrases, status=2):
        """One message that holds all the phrases, and no traceback."""
        assert self.status == status, (self.status, self.err)
        assert "Traceback" not in self.err, self.err
        messages = [line for line in self.err.splitlines() if line.startswith("elmmpi") and ": error: " in line]
        assert len(messages) == 1, self.err
        for phrase in phrases:
            assert phrase in messages[0], messages[0]
        return self


def start(words, cwd=None, env=None, **options):
    streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | options
    variables = os.environ | ENVIRONMENT | (env or {})
    return psutil.Popen(list(map(str, words)), cwd=cwd, env=variables, text=True, **streams)


def kill(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        for member in [*process.children(recursive=True), process]:
            with contextlib.suppress(psutil.NoSuchProcess):
                member.kill()


def finish(process, timeout=TIMEOUT):
    try:
        out, err = process.communicate(timeout=timeout)
    except subprocess.TimeoutExpired:
        kill(process)
        raise AssertionError(f"timed out: {process.communicate()}") from None
    return Ran(process.returncode, out, err)


def launch(words, cwd=None, env=None, timeout=TIMEOUT):
    return finish(start(words, cwd, env), timeout)


def python(ranks, *words):
    return [*(["mpirun", "-n", ranks] if ranks > 1 else []), sys.executable, *words]


def in_process(*words):
    """A command on one rank, without the cost of starting Python."""
    out, err = io.StringIO(), io.StringIO()
    handlers = {number: signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM, signal.SIGUSR1)}
    with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
        try:
            status = main(list(map(str, words)))
        except SystemExit as ending:
            status = ending.code
        finally:
            launcher._asked.clear()  # as the end of a process would
            for number, handler in handlers.items():
                signal.signal(number, handler)
    return Ran(status, out.getvalue(), err.getvalue())


@functools.cache
def pool():
    from tests.pool import Pool

    return Pool()


def on_ranks(ranks, folder, *words):
    """A command on ranks that are running already. They must all end alike."""
    if ranks == 1:
        with contextlib.chdir(folder):
            return in_process(*words)
    each = pool().call(ranks, folder, in_process, *map(str, words))
    assert len({ran.status for ran in each}) == 1, each
    return Ran(each[0].status, "".join(ran.out for ran in each), "".join(ran.err for ran in each))


def classes(rows, inputs=5, seed=0, labels=(1, 2, 4)):
    rng = np.random.default_rng(seed)
    x = rng.standard_normal((rows, inputs))
    return x, np.array(labels)[(x[:, : len(labels)] + 0.3 * rng.standard_normal((rows, len(labels)))).argmax(axis=1)]


def targets(rows, inputs=5, seed=0, outputs=2):
    rng = np.random.default_rng(seed)
    x = rng.standard_normal((rows, inputs))
    return x, np.sin(x[:, :outputs]) * 10.0 ** np.arange(outputs) + 50 + 0.1 * rng.standard_normal((rows, outputs))


def code(word):
    """Of a category, as the manual defines it."""
    return 2**52 + (xxhash.xxh3_64_intdigest(unicodedata.normalize("NFC", word.strip()).encode()) >> 12)


def images(rows, shape=(7, 6), seed=0):
    """Noise with a bright bar along the first axis or the last, and which it is."""
    rng = np.random.default_rng(seed)
    x, y = rng.random((rows, *shape)), rng.integers(2, size=rows)
    for image, label in zip(x, y, strict=True):
        turned = image.T if label else image
        turned[rng.integers(len(turned))] += 0.7
    return x, y


class Workspace:
    """A folder with data files, config.yaml, and model.h5."""

    def __init__(self, folder):
        self.folder, self.rows = folder, {}
        self.model, self.state, self.path = folder / "model.h5", folder / "model.state", folder / "config.yaml"

    def data(self, name, x, y=None, **more):
        self.rows[name] = x, y
        with h5py.File(self.folder / name, "w") as file:
            for key, values in {"X": x, "y": y, **more}.items():
                if values is not None:
                    is_text = np.asarray(values).dtype.kind == "U"
                    file[key] = np.asarray(values, object).astype(h5py.string_dtype()) if is_text else values
        return self.folder / name

    def config(self, files="a.h5", neurons=23, task="classification", **keys):
        """A key such as solver__ridge stands for solver.ridge. The layer is plain, unless `init` is given or None."""
        tree = {
            "task": task,
            "data": {"train": {"file": files}},
            "network": {"neurons": neurons},
            "solver": {"ridge": 0.1, "calibrate": False},
            "output": {"model": "model.h5"},
        }
        for dotted, value in keys.items():
            *parents, last = dotted.split("__")
            section = tree
            for key in parents:
                section = section.setdefault(key, {})
            section[last] = value
        for group in tree["network"] if isinstance(tree["network"], list) else [tree["network"]]:
            if isinstance(group, dict) and "activation" not in group:
                group.setdefault("init", "normal")
        self.path.write_text(yaml.safe_dump(tree))
        return self

    def command(self, *words, ranks=1, afresh=False):
        """`afresh` starts its own processes."""
        if afresh:
            return launch(python(ranks, "-m", f"elmmpi.{words[0]}", *words[1:]), self.folder)
        return on_ranks(ranks, self.folder, *words)

    def run(self, command, *words, **where):
        return self.command(command, self.path, *words, **where)

    def train(self, *words, **where):
        return self.run("train", *words, **where).ok()

    def reference(self, name="model.h5"):
        return Reference(self.folder / name)

    def joined(self, *names):
        return [np.concatenate([self.rows[name][part] for name in names or ["a.h5"]]) for part in (0, 1)]

    def assert_exact(self, *names, model="model.h5", tolerance=1e-9, **options):
        assert self.reference(model).distance(*self.joined(*names), **options) < tolerance

    def assert_counted(self, ranks, *options):
        """That `plan --counts` foretells the counters in the model."""
        planned = json.loads(self.run("plan", "--ranks", ranks, "--counts", "--json", *options).ok().out)
        record = load(self.model).record
        assert planned["recompute"] == record["training"]["layout"]["recompute"]
        for rank, measured in enumerate(record["timings"]["ranks"]):
            stream, solve = (count for count in planned["counts"] if count["rank"] == rank)
            for unit in ("messages", "bytes"):
                received = {kind: tally[unit] for kind, tally in measured["received"].items()}
                assert solve[unit] == received.get("tiles", 0), (rank, unit)
                assert stream[unit] == received.get("columns", 0) + received.get("rows", 0), (rank, unit)
            assert stream["flops"] + solve["flops"] == pytest.approx(measured["flops"], rel=0.1), rank

    def gradient(self, *names, model="model.h5"):
        """Of the ridge objective at the model's weights and bias, relative to that at zero."""
        reference, (x, y) = self.reference(model), self.joined(*names)
        h, wanted = np.column_stack([reference.hidden(x), np.ones(len(x))]), reference.targets(y)
        gradient = h.T @ (reference.scores(x) - wanted)
        gradient[:-1] += reference.ridge * reference.weights
        return np.linalg.norm(gradient) / np.linalg.norm(h.T @ wanted)

    def contents(self):
        """Every file's bytes, to show that a command changed nothing."""
        return {path: path.read_bytes() for path in self.folder.rglob("*") if path.is_file()}


def flip_a_bit(path, fraction=0.5):
    raw = bytearray(path.read_bytes())
    raw[int(fraction * len(raw))] ^= 4
    path.write_bytes(raw)


def subjects(count, rows_each, seed=0):
    """Shuffled rows of subjects with their own offsets in x and y, and the subject of each."""
    rng = np.random.default_rng(seed)
    who = rng.permutation(np.repeat(np.arange(count), rows_each))
    x = rng.standard_normal((count, 6))[who] + 0.2 * rng.standard_normal((len(who), 6))
    return x, np.sin(x[:, 0]) + 0.5 * rng.standard_normal(count)[who] + 0.2 * rng.standard_normal(len(who)), who


def held_out(model, rows):
    """Flags of the rows that judged."""
    flags = np.zeros(rows, bool)
    for start, stop in model.record["tuning"]["held_out"]:
        flags[start:stop] = True
    return flags
