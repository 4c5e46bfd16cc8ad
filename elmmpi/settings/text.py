"""YAML as people save it."""

import codecs
import re
from collections.abc import Hashable
from pathlib import Path
from typing import Any

import yaml

from elmmpi.settings.errors import InputError

_KEPT_TAGS = ("tag:yaml.org,2002:null", "tag:yaml.org,2002:merge")


class _TextLoader(yaml.SafeLoader):
    """Leaves scalars as text for the schema to convert: YAML 1.1 takes `no` for false and `010` for 8."""

    yaml_implicit_resolvers = {  # noqa: RUF012
        start: [(tag, pattern) for tag, pattern in resolvers if tag in _KEPT_TAGS]
        for start, resolvers in yaml.SafeLoader.yaml_implicit_resolvers.items()
    }

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Hashable, Any]:
        seen = set()
        for key in (key for key, _ in node.value if isinstance(key, yaml.ScalarNode)):
            if key.value in seen:
                raise yaml.MarkedYAMLError(problem=f"the key '{key.value}' appears twice", problem_mark=key.start_mark)
            seen.add(key.value)
        return super().construct_mapping(node, deep)


def read_yaml(path: Path) -> Any:
    """The file's content, with every scalar as text."""
    try:
        raw = path.read_bytes()
    except OSError as error:
        raise InputError(f"Cannot read the config {path}: {error.strerror}.") from None
    if raw.startswith(b"\x89HDF"):
        raise InputError(f"{path} is an HDF5 file, but a YAML config is expected here.")
    return parse_yaml(decode(raw), str(path))


def parse_yaml(text: str, origin: str) -> Any:
    # Text pasted from a web page is indented with no-break spaces, which YAML takes for part of the key.
    text = re.sub(r"(?m)(^|[:,-])([ \u00a0]+)", lambda match: match[1] + " " * len(match[2]), text)
    text = re.sub(r"(?m)[ \t\u00a0]+(?=\r?$)", "", text)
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
    except yaml.YAMLError:
        raise InputError(f"{origin} is not a YAML file: it holds characters that are not text.") from None
    if len(documents) > 1:
        raise InputError(f"{origin} holds {len(documents)} YAML documents, separated by ---. Keep one.")
    return documents[0] if documents else None


def decode(raw: bytes) -> str:
    """Unicode where it is marked or valid, and otherwise what Windows saves in western languages."""
    if raw.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return raw.decode("utf-16", errors="replace")
    try:
        return raw.decode("utf-8-sig")
    except UnicodeDecodeError:
        return raw.decode("cp1252", errors="replace")
