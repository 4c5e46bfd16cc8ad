"""The plain and the compiled kernel against NumPy, on vectors of each width."""

import json
import platform
import re
import sys
from concurrent.futures import ThreadPoolExecutor

import h5py
import numpy as np
import pytest
from scipy.spatial.distance import cdist

from elmmpi.linalg.backends.cpu import PLAIN, Backend
from elmmpi.model.activations import ACTIVATIONS, Layer, Neurons
from elmmpi.model.kernels import loops
from elmmpi.model.kernels.choice import kernel_for
from elmmpi.model.kernels.simd import Code, Processor
from tests.support import classes, launch, python, targets
from tools.bench import reference

DTYPES = [np.float64, np.float32]


@pytest.fixture(params=["numpy", "native"])
def setting(request, monkeypatch):
    monkeypatch.setenv("ELMMPI_KERNELS", request.param)


@pytest.fixture
def native(monkeypatch):
    monkeypatch.setenv("ELMMPI_KERNELS", "native")


def applied(name, values):
    layer = Layer((Neurons(name, np.ones((1, 1)), np.zeros(1)),))
    return kernel_for(layer, 0, dtype=values.dtype.type).outputs(values[:, None])[:, 0]


def check(names, rows, inputs, outputs, dtype, seed=0, backend=PLAIN):
    random = np.random.default_rng(seed)
    groups, z, parts = [], random.standard_normal((rows, inputs)), []
    for name in names:
        weights = random.standard_normal((inputs, size := random.integers(1, 80))) / np.sqrt(inputs)
        if name == "rule":
            columns, signs = random.integers(inputs, size=(6, size)), random.choice([-1, 1], (6, size))
            weights = np.vstack([signs * (columns + 1), bounds := random.standard_normal((6, size)) - 1])
        groups.append(Neurons(name, weights, bias := random.random(size) / inputs))
        if name == "rule":
            parts.append(bias * (signs * z[:, columns] > bounds).all(axis=1))
        elif name in reference.DISTANCES:
            parts.append(np.exp(-bias * cdist(z, weights.T, reference.DISTANCES[name]) ** 2))
        else:
            parts.append(reference.ACTIVATIONS[name](z @ weights + bias))
    h, kernel, z = np.hstack(parts), kernel_for(Layer(tuple(groups)), 0, backend, dtype), z.astype(dtype)
    vectors, y = random.standard_normal((h.shape[1], outputs)).astype(dtype), random.standard_normal((rows, outputs))
    shift, scale = random.random(h.shape[1]).astype(dtype), random.random(rows).astype(dtype)

    def same(found, wanted):
        np.testing.assert_allclose(found, wanted, rtol=0, atol=100 * np.finfo(dtype).eps * max(abs(wanted).max(), 1))

    for order in "CF":
        room = np.full((rows + 2, h.shape[1] + 2), 7, dtype, order)
        same(kernel.outputs(z, room[1:-1, 1:-1], shift, scale), scale[:, None] * (h - shift))
        assert (room[[0, -1]] == 7).all() and (room[:, [0, -1]] == 7).all()
    same(kernel.scores(z, vectors), h @ vectors)
    scores, gradient = kernel.forward_backward(z, vectors, y, scale.astype(float))
    same(scores, h @ vectors)
    same(gradient, h.T @ (scale[:, None] * (y - h @ vectors)))


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("name", reference.ACTIVATIONS)
def test_compiled_values_are_numpys_to_a_few_units_in_the_last_place(native, name, dtype):
    random, limits = np.random.default_rng(0), np.finfo(dtype)
    sizes = np.append(
        np.geomspace(float(limits.tiny) * 8, float(limits.max) / 2, 20_000), random.uniform(0, 45, 20_000)
    )
    zeros_of_cos = (np.round(np.geomspace(1, 1e12, 2000)) + 0.5) * np.pi
    values = np.concatenate([[0], sizes, -sizes, zeros_of_cos]).astype(dtype)
    with np.errstate(over="ignore"):
        exact = np.exp(-np.square(values).astype(float)) if name == "radbas" else None
    wanted = reference.ACTIVATIONS[name](values.astype(float)) if exact is None else exact
    # Exponentials stop falling before their squares would be subnormal.
    floor = 1.01 * float(limits.tiny) ** 0.45 if name in ("sigmoid", "radbas") else 0
    assert (abs(applied(name, values) - wanted) <= 4 * float(limits.eps) * abs(wanted) + floor).all()


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("name", reference.ACTIVATIONS)
def test_nan_and_overflow_come_out_as_in_numpy(setting, name, dtype):
    values = np.array([np.nan, np.inf, -np.inf, 1], dtype)
    with np.errstate(invalid="ignore"):
        wanted = np.maximum(values, 0) if name == "relu" else reference.ACTIVATIONS[name](values.astype(float))
    np.testing.assert_allclose(applied(name, values), wanted, rtol=1e-6, atol=1e-16)


@pytest.mark.parametrize("dtype", DTYPES)
def test_products_of_any_size(setting, dtype):
    random = np.random.default_rng(0)
    for seed in range(25):
        rows, inputs, outputs = (random.choice(sizes) for sizes in ([1, 5, 24, 77], [1, 7, 128, 129], [1, 3, 130]))
        check(["tanh", "gaussian", "tanh", "gaussian_linf"], rows, inputs, outputs, dtype, seed)


def test_every_activation_in_one_layer_on_several_threads(setting):
    with ThreadPoolExecutor(3) as pool:
        check(ACTIVATIONS, 50, 4, 2, np.float64, backend=Backend(np.float64, pool.map, 3))


@pytest.mark.parametrize(("vector_bytes", "registers"), [(16, 32), (64, 32)], ids=["arm64", "AVX-512"])
def test_the_tiles_of_other_processors(native, monkeypatch, vector_bytes, registers):
    """LLVM splits or joins their vectors for this one."""
    other = type("Other", (Processor,), {"vector_bytes": vector_bytes, "registers": registers})
    processor = other(**vars(Processor.named("native")))
    monkeypatch.setattr(Processor, "named", lambda name: processor)
    for dtype in DTYPES:
        check(["tanh"], 77, 5, 2, dtype)


@pytest.mark.parametrize(
    ("processor", "instruction"),
    [
        (Processor("aarch64-unknown-linux-gnu", "neoverse-v1", "+neon"), r"fmla\tv"),
        (Processor("x86_64-unknown-linux-gnu", "icelake-server", "+avx,+avx512f"), r"vfmadd\w+ps\t%zmm"),
    ],
)
def test_other_processors_get_their_own_vectors(processor, instruction):
    loops.passing(code := Code(processor), ("cos", "tanh"), np.float32, True)
    machine = processor.machine()
    assert len(re.findall(instruction, machine.emit_assembly(code.finished(machine)))) > 100


@pytest.mark.skipif(platform.machine() != "x86_64", reason="needs x86-64")
def test_kernels_can_be_held_to_a_level_without_fma(monkeypatch):
    monkeypatch.setenv("ELMMPI_KERNELS", "x86-64-v2")
    check(["cos", "sigmoid"], 30, 3, 1, np.float64)


def test_a_wrong_setting_is_refused(work, monkeypatch):
    monkeypatch.setenv("ELMMPI_KERNELS", "fast")
    work.run("train").refused("ELMMPI_KERNELS is 'fast'", "numpy")


def test_only_a_large_job_loads_the_compiler_and_it_writes_nothing(work):
    work.data("b.h5", *classes(40_000))
    program = """
import sys, elmmpi, h5py
elmmpi.fit("config.yaml").predict(h5py.File("a.h5")["X"])
assert "llvmlite" not in sys.modules
sys.dont_write_bytecode, written = True, []
model, rows = elmmpi.load("model.h5"), h5py.File("b.h5")["X"][:]
sys.addaudithook(lambda event, given: event == "open" and given[2] & 3 and written.append(given[0]))
model.predict(rows)
assert "llvmlite" in sys.modules and not written"""
    launch([sys.executable, "-c", program], work.config(neurons=1000).folder, {"ELMMPI_KERNELS": ""}).ok()


@pytest.mark.launches
def test_compiled_runs_are_exact_in_every_form_though_one_rank_is_plain(work):
    x, y = targets(1601)
    work.data("a.h5", x, y, w=(weight := np.random.default_rng(0).random(1601)))
    work.data("few.h5", x[:30], y[:30], w=weight[:30])
    network = [{"neurons": 21, "activation": "sigmoid"}, {"neurons": 16, "activation": "gaussian"}]
    work.config(task="regression", network=network, solver={}, data__train__weight="w", layout__chunk_rows=500)
    commands = {
        "direct.h5": "layout.recompute=true",
        "iterative.h5": "solver.method=iterative --set layout.sample_rows=400",
        "dual.h5": "data.train.file=few.h5 --set solver.ridge=0.1",
    }
    lines = [f"train config.yaml --set output.model={name} --set {words}" for name, words in commands.items()]
    lines.append("predict direct.h5 a.h5 --novelty --out p.h5")
    program = "import sys; from elmmpi.__main__ import main; sys.exit(max(main(one.split()) for one in sys.argv[1:]))"
    mixed = [
        *python(2, "-c", program, *lines),
        ":",
        "-n",
        1,
        "env",
        "ELMMPI_KERNELS=numpy",
        *python(1, "-c", program, *lines),
    ]
    launch(mixed, work.folder, {"ELMMPI_KERNELS": "native"}).ok()
    work.assert_exact(model="direct.h5", weight=weight)
    work.assert_exact(model="iterative.h5", weight=weight, tolerance=1e-8)
    work.assert_exact("few.h5", model="dual.h5", weight=weight[:30])
    with h5py.File(work.folder / "p.h5") as file:
        np.testing.assert_allclose(file["scores"], work.reference("direct.h5").scores(x), rtol=1e-12)


@pytest.mark.parametrize("method", ["direct", "iterative"])
def test_an_overflow_in_a_compiled_kernel_is_refused(work, native, method):
    x, y = classes(500)
    x[77] = 1e200
    work.data("a.h5", x, y)
    work.config(network__activation="relu", data__scale="none", solver__method=method, layout__sample_rows=100)
    work.run("train").refused("overflowed")


def test_a_plan_does_not_depend_on_the_setting_which_ranks_may_not_share(work, monkeypatch):
    work.data("a.h5", *classes(200_000))
    plans = []
    for setting in ("numpy", "native"):
        monkeypatch.setenv("ELMMPI_KERNELS", setting)
        found = json.loads(work.config(neurons=1500, solver__method="iterative").run("plan", "--json").ok().out)
        plans.append([found[key] for key in ("sample_rows", "memory_per_rank_bytes")])
    assert plans[0] == plans[1]


def test_where_executable_memory_is_forbidden_numpy_does_the_work(work):
    program = """
import ctypes, sys, elmmpi, numpy as np
model, rows = elmmpi.fit("config.yaml"), np.ones((40_000, 5))
if ctypes.CDLL(None).prctl(65, 1, 0, 0, 0):  # PR_SET_MDWE
    sys.exit(77)
np.testing.assert_allclose(model.scores(rows)[-1:], model.scores(rows[:1]))"""
    ran = launch([sys.executable, "-c", program], work.config(neurons=1000).folder, {"ELMMPI_KERNELS": ""})
    if ran.status == 77:
        pytest.skip("needs Linux 6.3")
    ran.ok()


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("names", [["rule"], ["tanh", "rule", "relu", "rule"]])
def test_rules_stand_alone_or_between_other_neurons(setting, names, dtype):
    for seed, (rows, inputs, outputs) in enumerate([(1, 1, 1), (4001, 5, 2), (67, 130, 3)]):
        check(names, rows, inputs, outputs, dtype, seed)
    with ThreadPoolExecutor(3) as pool:
        check(names, 101, 4, 1, dtype, backend=Backend(np.float64, pool.map, 3))
