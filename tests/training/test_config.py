import pytest

from elmmpi.base.errors import InputError
from elmmpi.training.config.loading import load_config

TEXT = """\
task: regression
data:
  train: {file: données.h5, x: 010, y: no}
network:
  neurons: 4e3
solver:
  ridge: 1e-3
output:
  model: out/model.h5
"""


@pytest.fixture
def path(tmp_path):
    (tmp_path / "c.yaml").write_text(TEXT)
    return tmp_path / "c.yaml"


def test_values_are_read_as_meant_and_paths_follow_the_file(path):
    config = load_config(path)
    assert (config.solver.ridge, config.network[0].neurons) == (0.001, 4000)
    assert (config.data.train.x, config.data.train.y) == (("010",), ("no",))
    assert config.data.train.file == (str(path.parent / "données.h5"),)
    assert config.output.state_folder == path.parent / "out" / "model.state"


def test_overrides_take_paths_from_the_working_directory(path, monkeypatch):
    monkeypatch.chdir(path.parent.parent)
    overrides = [
        "data.test.file=*.h5",
        "network.0.seed=3",
        "output.state=false",
        "data.scale={scale: 255}",
        "solver.ridge=2",
    ]
    config = load_config(path, overrides)
    assert config.data.test.file == (str(path.parent.parent / "*.h5"),)
    assert (config.network[0].seed, config.output.state_folder, config.data.scale.scale) == (3, None, (255,))
    two = load_config(path, ["network=[{neurons: 1}, {neurons: 2}]", "network.1.neurons=7"])
    assert [group.neurons for group in two.network] == [1, 7]


@pytest.mark.parametrize(
    "raw",
    [
        TEXT.encode("utf-8-sig"),
        TEXT.encode("utf-16"),
        TEXT.encode("cp1252"),
        TEXT.replace("\n", " \t\r\n").encode(),
        TEXT.replace("  ", "\u00a0\u00a0").encode(),
        f"---\n{TEXT}layout:\n...\n".encode(),
    ],
)
def test_a_config_reads_the_same_however_it_was_saved(path, raw):
    clean = load_config(path)
    path.write_bytes(raw)
    assert load_config(path) == clean


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("neurons", "nuerons", "unknown key 'network.nuerons'. Did you mean 'neurons'?"),
        ("solver:\n  ridge", "ridge", "Did you mean 'solver.ridge'?"),
        ("task: regression\n", "", "the key 'task' is required"),
        ("regression", "regresion", "Did you mean 'regression'?"),
        ("4e3", "0", "network.neurons is '0', but must be greater than or equal to 1"),
        ("4e3", "4.5", "must be a whole number"),
        ("1e-3", "0,001", "solver.ridge is '0,001'"),
        ("1e-3", "nan", "solver.ridge is 'nan'"),
        ("1e-3", "1\n  ridge: 2", "line 8: the key 'ridge' appears twice"),
        ("  ridge", "\tridge", "line 7: YAML allows no tab"),
        ("données.h5", "*.h5", "quotes"),
        ("no}", "no}\n  scale: {ofset: 1}", "Did you mean 'offset'?"),
        ("no}", "no}\n  scale: {scale: 0}", "data.scale.scale is '0'"),
        ("model.h5", "model.h5\n  state: out", "would contain the model"),
    ],
)
def test_a_fault_is_named(path, old, new, message):
    path.write_text(TEXT.replace(old, new))
    with pytest.raises(InputError) as error:
        load_config(path)
    assert message in str(error.value) and "\n" not in str(error.value)


BOMB = ", ".join(["&a0 [1, 1]", *(f"&a{level + 1} [{', '.join([f'*a{level}'] * 9)}]" for level in range(12))])
MERGES = ", ".join(["&a0 {k: 1}", *(f"&a{level + 1} {{<<: [*a{level}, *a{level}]}}" for level in range(60))])
CHAIN = ", ".join(["&a0 [1]", *(f"&a{level + 1} [*a{level}]" for level in range(500))])
ABSURD = {
    "aliases": (f"[{BOMB}]", "over 500,000 values"),
    "merges": (f"[{MERGES}]", "over 500,000 values"),
    "a long text repeated": (f"[&a {'x' * 100_000}{', *a' * 600}]", "over 500,000 values"),
    "an alias of itself": ("&a [*a]", "over 500,000 values"),
    "brackets": ("[" * 5000 + "]" * 5000, "nested over 20 deep"),
    "a chain of aliases": (f"[{CHAIN}]", "nested over 20 deep"),
    "blanks": (f"a{' ' * 200_000}b", "must be 'auto'"),
    **{tag: (f"!!{tag} abc", f"tag !!{tag}") for tag in ("int", "float", "bool", "timestamp")},
    "a list for a mapping": ("!!map [a]", "expected a mapping"),
    "no character": ('"\\UFFFFFFFF"', "not text"),
}


@pytest.mark.parametrize("name", ABSURD)
def test_yaml_that_expands_or_nests_gets_a_short_message(path, name):
    value, message = ABSURD[name]
    path.write_text(f"{TEXT}layout: {{tile_size: {value}}}\n")
    with pytest.raises(InputError, match=message) as error:
        load_config(path)
    assert len(str(error.value)) < 600


def test_other_absurd_configs_are_refused(path):
    circle = {"task": "regression"}
    circle["data"] = circle
    with pytest.raises(InputError, match="nested"):
        load_config(circle)
    with pytest.raises(InputError, match=r"output\.model"):
        load_config(path, ['output.model="a\\0b"'])
    with path.open("r+b") as file:
        file.truncate(2**40)
    with pytest.raises(InputError, match="32 MiB"):
        load_config(path)


def test_anchors_may_share_an_entry(path):
    path.write_text(
        TEXT.replace("train: {", "train: &entry {").replace("network:", "  test: {<<: *entry, x: X}\nnetwork:")
    )
    data = load_config(path).data
    assert (data.test.file, data.test.x, data.test.y) == (data.train.file, ("X",), ("no",))
