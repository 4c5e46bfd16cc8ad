"""YAML as people save it."""

import codecs
import re
from collections.abc import Hashable
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any, cast

import yaml

from elmmpi.base.errors import InputError

_KEPT_TAGS = ("tag:yaml.org,2002:null", "tag:yaml.org,2002:merge")
MOST_LEVELS = 20
_MOST_MIB = 32
_MOST_REPEATED = 500_000
_CHARACTERS_IN_A_VALUE = 100


class _TextLoader(yaml.SafeLoader):
    """Leaves scalars as text for the schema to convert: YAML 1.1 takes `no` for false and `010` for 8."""

    yaml_implicit_resolvers = {  # noqa: RUF012
        start: [(tag, pattern) for tag, pattern in resolvers if tag in _KEPT_TAGS]
        for start, resolvers in yaml.SafeLoader.yaml_implicit_resolvers.items()
    }

    def __init__(self, text: str) -> None:
        super().__init__(text)
        self._values = self._repeated = 0
        self._sizes: dict[yaml.Node | None, int] = {}

    def compose_node(self, parent: yaml.Node | None, index: Any) -> Any:
        """Counts what the aliases stand for, before anything expands them."""
        event, before = cast(Any, self).peek_event(), self._values
        mark = event.start_mark
        node = super().compose_node(parent, index)
        if not isinstance(event, yaml.AliasEvent):
            self._values += 1 + len(getattr(event, "value", "")) // _CHARACTERS_IN_A_VALUE
            self._sizes[node] = self._values - before
            return node
        size = self._sizes.get(node, _MOST_REPEATED + 1)  # one that is not complete yet holds itself
        self._values, self._repeated = before + size, self._repeated + size
        if self._repeated > _MOST_REPEATED:
            problem = f"anchors are repeated to over {_MOST_REPEATED:,} values, which is the limit"
            raise yaml.MarkedYAMLError(problem=problem, problem_mark=mark)
        return node

    def construct_object(self, node: yaml.Node, deep: bool = False) -> Any:
        try:
            return super().construct_object(node, deep)
        except (ValueError, LookupError, AttributeError):
            problem = f"the value does not fit its tag !!{node.tag.rpartition(':')[2]}"
            raise yaml.MarkedYAMLError(problem=problem, problem_mark=node.start_mark) from None

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Hashable, Any]:
        seen = set()
        for key in (key for key, _ in node.value if isinstance(key, yaml.ScalarNode)) if node.id == "mapping" else ():
            if key.value in seen:
                raise yaml.MarkedYAMLError(problem=f"the key '{key.value}' appears twice", problem_mark=key.start_mark)
            seen.add(key.value)
        return super().construct_mapping(node, deep)


def read_yaml(path: Path) -> Any:
    """The file's content, with every scalar as text."""
    try:
        with path.open("rb") as file:
            raw = b"".join(islice(iter(partial(file.read, 2**20), b""), _MOST_MIB + 1))
    except OSError as error:
        raise InputError(f"Cannot read the config {path}: {error.strerror}.") from None
    if raw.startswith(b"\x89HDF"):
        raise InputError(f"{path} is an HDF5 file, but a YAML config is expected here.")
    if len(raw) > _MOST_MIB << 20:
        raise InputError(f"{path} is larger than {_MOST_MIB} MiB, which is the limit for a config.")
    return parse_yaml(decode(raw), str(path))


def parse_yaml(text: str, origin: str) -> Any:
    # Text pasted from a web page is indented with no-break spaces, which YAML takes for part of the key.
    text = re.sub(r"(?m)(^|[:,-])([ \u00a0]+)", lambda match: match[1] + " " * len(match[2]), text)
    text = re.sub(r"(?m)(?<![ \t\u00a0])[ \t\u00a0]++(?=\r?$)", "", text)
    try:
        documents = [document for document in yaml.load_all(text, _TextLoader) if document is not None]
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        problem = error.problem or "not valid YAML"
        if "'\\t'" in problem:
            problem = "YAML allows no tab here. Use spaces"
        elif "alias" in f"{error.context} {problem}":
            problem += ". Put quotes around a value that starts with *"
        raise InputError(f"{origin}{line}: {problem}.") from None
    except RecursionError:
        raise nested_too_deeply(origin) from None
    except (yaml.YAMLError, ValueError, OverflowError):
        raise InputError(f"{origin} is not a YAML file: it holds characters that are not text.") from None
    if len(documents) > 1:
        raise InputError(f"{origin} holds {len(documents)} YAML documents, separated by ---. Keep one.")
    return documents[0] if documents else None


def nested_too_deeply(origin: str) -> InputError:
    return InputError(f"{origin} has lists or sections nested over {MOST_LEVELS} deep, which is the limit.")


def decode(raw: bytes) -> str:
    """Unicode where it is marked or valid, and otherwise what Windows saves in western languages."""
    if raw.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return raw.decode("utf-16", errors="replace")
    try:
        return raw.decode("utf-8-sig")
    except UnicodeDecodeError:
        return raw.decode("cp1252", errors="replace")
