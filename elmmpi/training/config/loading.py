"""From a file or a dict, with overrides, to a checked config with absolute paths, or to one message."""

import os
import re
import reprlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, get_args

from pydantic import TypeAdapter, ValidationError

from elmmpi.base.errors import InputError
from elmmpi.base.settings import Section
from elmmpi.base.text import MOST_LEVELS, nested_too_deeply, parse_yaml, read_yaml
from elmmpi.base.wording import listing, suggestion
from elmmpi.training.config.schema import Config

ConfigSource = str | os.PathLike[str] | Mapping[str, Any]
_ENTRIES = ("train", "validation", "test")

_BRIEF = reprlib.Repr()
_BRIEF.maxstring, _BRIEF.maxlevel = 200, 2


def load_config(source: ConfigSource, overrides: Sequence[str] = (), has_output: bool = True) -> Config:
    """Paths in a file are relative to that file; those in a dict or a KEY=VALUE, to the working directory."""
    if isinstance(source, Mapping):
        origin, tree = "config", _plain(source)
    else:
        origin, tree = str(source), _plain(read_yaml(Path(source)))
        if not isinstance(tree, dict):
            raise InputError(f"{origin} must hold the keys task, data, network and output.")
        _resolve_paths(tree, Path(source).absolute().parent)
    for override in overrides:
        _apply(tree, override)
    if not has_output:  # the command names its own
        tree["output"] = (tree["output"] if isinstance(tree.get("output"), dict) else {}) | {
            "model": "-",
            "state": False,
        }
    _resolve_paths(tree, Path.cwd())
    try:
        return Config.model_validate(tree)
    except ValidationError as error:
        raise InputError(f"{origin}: {explain(error, tree)}") from None


def _plain(value: Any, level: int = 0) -> Any:
    """A copy made of dicts, lists and scalars, in which a key with no value is left out."""
    if level > MOST_LEVELS:
        raise nested_too_deeply("The config")
    if isinstance(value, Mapping):
        return {str(key): _plain(item, level + 1) for key, item in value.items() if item is not None}
    if isinstance(value, list | tuple):
        return [_plain(item, level + 1) for item in value]
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    return value.tolist() if hasattr(value, "tolist") else value


def _apply(tree: dict[str, Any], override: str) -> None:
    dotted, equals, text = override.partition("=")
    if not equals or not dotted.strip():
        raise InputError(f"--set {override}: write KEY=VALUE, as in --set network.neurons=8000.")
    *parents, last = dotted.strip().split(".")
    # Only what starts like YAML is parsed, so that a glob or a path with a colon needs no second pair of quotes.
    is_yaml = text.lstrip().startswith(("[", "{", "'", '"')) or text.strip() in ("", "null", "~")
    value = _plain(parse_yaml(text, f"--set {dotted}")) if is_yaml else text.strip()
    section: Any = tree
    for key in parents:
        section, place = _place(section, key, dotted)
        if isinstance(section, dict) and not isinstance(section.get(place), dict | list):
            section[place] = {}
        section = section[place]
    section, place = _place(section, last, dotted)
    section[place] = value
    if value is None:
        del section[place]


def _place(section: Any, key: str, dotted: str) -> tuple[Any, str | int]:
    """The container and index that a part of a dotted key means. A lone item and a list of one are alike."""
    if isinstance(section, list):
        if key.isdigit() and int(key) < len(section):
            return section, int(key)
        if len(section) != 1 or key.isdigit():
            raise InputError(f"--set {dotted}: that is a list of {len(section)}. Number the item from 0, as in "
                             "network.0.neurons.")  # fmt: skip
        section = section[0]
    if not isinstance(section, dict):
        raise InputError(f"--set {dotted}: there is no key '{key}' inside a single value.")
    return ([section], 0) if key == "0" and dotted.startswith("network.") else (section, key)


def _resolve_paths(tree: dict[str, Any], folder: Path) -> None:
    data, output = tree.get("data"), tree.get("output")
    if isinstance(data, dict):
        for name in _ENTRIES:
            if isinstance(data.get(name), list) and any(isinstance(one, dict) for one in data[name]):
                raise InputError(
                    f"data.{name} is one entry, so list its files under `file`. Each may lack the datasets of "
                    "`gradient` and `operator`."
                )
            if isinstance(data.get(name), str | list):
                data[name] = {"file": data[name]}
            _resolve_keys(data.get(name), ("file", "y_file"), folder)
    for group in network if isinstance(network := tree.get("network"), list) else [network]:
        _resolve_keys(group.get("init") if isinstance(group, dict) else None, ("file",), folder)
    if isinstance(output, dict):
        _resolve_keys(output, ("model",) if _is_flag(output.get("state")) else ("model", "state"), folder)


def _resolve_keys(section: Any, keys: tuple[str, ...], folder: Path) -> None:
    def resolved(value: Any) -> Any:
        if isinstance(value, list):
            return [resolved(item) for item in value]
        return str(folder / os.path.expanduser(value)) if isinstance(value, str) and value else value

    if isinstance(section, dict):
        section.update({key: resolved(section[key]) for key in keys if key in section})


def _is_flag(value: Any) -> bool:
    try:
        TypeAdapter(bool).validate_python(value)
    except ValidationError:
        return False
    return True


def explain(error: ValidationError, tree: dict[str, Any]) -> str:
    """Describe the first fault. An unknown key comes first, since it is usually why another is missing."""
    faults = [(_locate(fault["loc"], tree), fault) for fault in error.errors()]
    path, fault = min(faults, key=lambda item: (item[1]["type"] != "extra_forbidden", -_depth(item[0], faults)))
    key = ".".join(path)
    if fault["type"] == "extra_forbidden":
        return _unknown_key(path)
    if fault["type"] == "missing":
        return f"the key '{'.'.join([*path, str(fault['loc'][-1])])}' is required."
    if fault["type"] == "value_error":
        return f"{key}{': ' if key else ''}{fault['ctx']['error']}."
    # A key that takes several types has one fault for each.
    wanted = dict.fromkeys(_wanted(other) for other_path, other in faults if other_path == path)
    choices = re.findall(r"'(\w+)'", " ".join(wanted))
    given = fault["input"]
    hint = suggestion(given[:100], choices) if isinstance(given, str) else ""
    return f"{key} is {_BRIEF.repr(given)}, but must be {', or '.join(wanted)}.{hint}"


def _depth(path: list[str], faults: list[Any]) -> int:
    """Within the first fault's key, a deeper fault is the more exact one."""
    first = faults[0][0]
    return len(path) if path[: len(first)] == first else -1


def _locate(location: tuple[str | int, ...], tree: Any) -> list[str]:
    """The keys that the user wrote, without the names that pydantic gives to the members of a union."""
    path = []
    for part in location:
        if (isinstance(tree, dict) and part in tree) or (
            isinstance(tree, list) and isinstance(part, int) and part < len(tree)
        ):
            path.append(str(part))
            tree = tree[part]  # type: ignore[index]
    return path


def _wanted(fault: Any) -> str:
    kind = fault["type"].split("_")[0]
    plain = {
        "int": "a whole number",
        "float": "a number",
        "bool": "true or false",
        "model": "a section of keys",
        "string": "a name",
        "tuple": "a list",
        "dict": "a mapping",
        "too": "a list that is not empty",
    }
    return plain.get(kind) or fault["msg"].removeprefix("Input should be ")


def _unknown_key(path: list[str]) -> str:
    *parents, word = path
    section = ".".join(part for part in parents if not part.isdigit())
    known = _all_keys(Config)
    siblings = [key.rpartition(".")[2] for key in known if key.rpartition(".")[0] == section]
    elsewhere = [key for key in known if key.rpartition(".")[2] == word]
    hint = f" Did you mean '{elsewhere[0]}'?" if elsewhere else suggestion(word, siblings)
    return f"unknown key '{'.'.join(path)}'.{hint or f' The keys here are {listing(siblings)}.'}"


def _all_keys(annotation: Any, prefix: str = "") -> list[str]:
    if not (isinstance(annotation, type) and issubclass(annotation, Section)):
        return [key for member in get_args(annotation) for key in _all_keys(member, prefix)]
    fields = annotation.model_fields.items()
    return [key for name, field in fields for key in (prefix + name, *_all_keys(field.annotation, f"{prefix}{name}."))]
