"""The state folder. Files in bundles never change, and replacing the manifest is the one step that commits anything."""

import json
import re
import shutil
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import xxhash
from pydantic import ConfigDict, TypeAdapter, ValidationError

from elmmpi.base.errors import InputError
from elmmpi.base.writing import remove_leftovers, replacing, writing
from elmmpi.data.scan import Findings
from elmmpi.data.series.window import Window
from elmmpi.data.summaries import Content
from elmmpi.linalg.tiles.bundle import Bundle, BundleName, Damaged, open_bundle, unknown_field
from elmmpi.model.record import Request
from elmmpi.solvers.job import Factoring, Job, SecondSums, Tuning

T = TypeVar("T")
_STORED_NAMES = {
    "cg": "descent",
    "column_info": "heading",
    "gradient_pass": "sweep",
    "gradient_sums": "pulled",
    "leverage_pass": "draw",
    "mean_diagonal": "spread",
    "row_sample": "picks",
    "side_sums": "margins",
    "steps": "scaling",
    "subtracted": "peaks",
    "target": "aim",
}

FORMAT, VERSION = "elmmpi-state", 3
MANIFEST = "manifest.json"
_BUNDLE = re.compile(r"(scan|sums|factor|targets|second)-[0-9a-f]{12}")


@dataclass(frozen=True)
class SolvedTargets:
    """Where each target has its own ridge: what goes with the weights of those that are solved. (c,) each."""

    ridges: np.ndarray
    """NaN for the others."""
    bias: np.ndarray
    errors: np.ndarray
    rounding_error: float | None = None


@dataclass(frozen=True)
class ScanRecord:
    """A scan that has not finished."""

    stamps: dict[str, str]
    """Of its files, by path and in order."""
    findings: Findings
    window: Window | None = None


def migrated(job: Job) -> Job:
    """From formats 1 and 2, whose layers could be made of any row, and took no notice of a column that woke."""
    run = job.run
    if run.dormant is not None:
        return job
    contents = sum((file.content for file in (*run.files, *run.forgotten)), Content())
    weight = contents.totals[0] if contents.totals else sum(weight for _, weight in contents.labels)
    has_only_its_first_rows = weight <= (1 + 1e-9) * run.inputs.weight
    files = run.files
    if any(group.design.init in ("pairs", "patches") for group in run.groups):
        files = tuple(replace(file, spared=[]) for file in files)
    return replace(job, run=replace(run, files=files, dormant=run.ignored & has_only_its_first_rows))


def to_plain(record: object) -> Any:
    """A record as dicts, lists, scalars and arrays."""
    record = record.to_store() if isinstance(record, Job) else record
    return _adapter(type(record)).dump_python([record], by_alias=True)[0]  # type: ignore[arg-type]


def from_plain(kind: type[T], plain: Any, origin: object) -> T:
    try:
        return _adapter(kind).validate_python([plain])[0]  # type: ignore[arg-type]
    except ValidationError as error:
        fault = min(error.errors(), key=lambda fault: fault["type"] == "missing")
        raise unknown_field(origin, ".".join(map(str, fault["loc"][1:]))) from None


@cache
def _adapter(kind: Any) -> TypeAdapter[Any]:
    # Inside a list, because pydantic takes no config for a dataclass itself.
    config = ConfigDict(
        arbitrary_types_allowed=True, extra="forbid", alias_generator=lambda name: _STORED_NAMES.get(name, name)
    )
    return TypeAdapter(list[kind], config=config)


@dataclass(frozen=True)
class Finished:
    run_id: str
    requests: tuple[Request, ...]
    """The commands that made it, oldest first."""
    seconds: float
    """That all of them took."""
    sums: BundleName
    factor: BundleName
    damping: float
    """What was added to the diagonal for the factor, or 0 if none is kept."""
    model: str
    """Its path from the state."""


@dataclass(frozen=True)
class Unfinished:
    request: Request
    seconds: float
    scan: BundleName | None = None
    sums: BundleName | None = None
    factor: BundleName | None = None
    factoring: Factoring | None = None
    targets: BundleName | None = None
    """Has the matrix 'weights' and `SolvedTargets`."""
    second: BundleName | None = None
    fitted: BundleName | None = None
    """For the command `sums`: those from before the held-out rows."""

    @property
    def holds_work(self) -> bool:
        return bool(self.scan or self.sums)


@dataclass(frozen=True)
class Manifest:
    """The last finished run stays whole while the next one checkpoints beside it."""

    finished: Finished | None = None
    unfinished: Unfinished | None = None

    @property
    def bundles(self) -> list[BundleName]:
        parts = (part for run in vars(self).values() if run for part in vars(run).values())
        return [part for part in parts if isinstance(part, BundleName)]


@dataclass(frozen=True)
class Snapshot:
    """Sums on disk: the matrices 'gram' and 'hidden', 'cross' if it is large and, in the dual form, 'rows'."""

    job: Job
    bundle: Bundle


@dataclass(frozen=True)
class StateFolder:
    """None of its methods is collective."""

    path: Path

    def manifest(self) -> Manifest:
        file = self.path / MANIFEST
        try:
            content = json.loads(file.read_bytes())
            if content["format"] == FORMAT and content["format_version"] > VERSION:
                raise InputError(
                    f"{self.path} has state format {content['format_version']}, which is newer than the {VERSION} "
                    "that this elmmpi reads. Upgrade elmmpi."
                )
            if content.pop("checksum") != _checksum(content):
                raise Damaged(file, "does not match its checksum")
        except (FileNotFoundError, NotADirectoryError):
            return Manifest()
        except InputError:
            raise
        except (OSError, ValueError, KeyError, TypeError):
            raise Damaged(file, "cannot be read") from None
        return from_plain(Manifest, {key: content[key] for key in content.keys() - {"format", "format_version"}}, file)

    def commit(self, manifest: Manifest) -> None:
        """It deletes no bundle: `remove_unused` does."""
        if manifest == Manifest():
            with writing(self.path / MANIFEST):
                (self.path / MANIFEST).unlink(missing_ok=True)
            return
        content = {"format": FORMAT, "format_version": VERSION, **to_plain(manifest)}
        with writing(self.path):
            self.path.mkdir(exist_ok=True)
        with replacing(self.path / MANIFEST) as temporary:
            temporary.write_text(json.dumps(content | {"checksum": _checksum(content)}, indent=1))

    def bundle_folders(self) -> set[str]:
        return {entry.name for entry in self.path.glob("*") if _BUNDLE.fullmatch(entry.name)}

    def remove_unused(self, manifest: Manifest, spared: Collection[str] = ()) -> None:
        """Delete the bundles that the manifest does not name, unless they are `spared`."""
        for folder in self.bundle_folders().difference(spared, (name.folder for name in manifest.bundles)):
            shutil.rmtree(self.path / folder, ignore_errors=True)
        named = {self.path / name.folder / name.record for name in manifest.bundles}
        for outdated in {path for record in named for path in record.parent.glob("record*.npz")} - named:
            with suppress(OSError):
                outdated.unlink()
        remove_leftovers(self.path / MANIFEST)

    def snapshot(self, name: BundleName) -> Snapshot:
        bundle, record = open_bundle(self.path, name)
        return Snapshot(migrated(from_plain(Job, record, bundle.path)), bundle)

    def result(self, finished: Finished) -> Snapshot:
        """A finished run's sums. Tuning that came after the solve is recorded with the factor."""
        snapshot = self.snapshot(finished.sums)
        try:
            factor, tuning = open_bundle(self.path, finished.factor)
        except Damaged:
            return snapshot  # the factor and that tuning can be made again
        run = replace(snapshot.job.run, tuning=from_plain(Tuning, tuning, factor.path)) if tuning else snapshot.job.run
        return replace(snapshot, job=replace(snapshot.job, run=run))

    def scan(self, name: BundleName) -> ScanRecord:
        return from_plain(ScanRecord, open_bundle(self.path, name)[1], self.path / name.folder)

    def targets(self, name: BundleName) -> tuple[Bundle, SolvedTargets]:
        bundle, record = open_bundle(self.path, name)
        return bundle, from_plain(SolvedTargets, record, bundle.path)

    def second(self, name: BundleName) -> tuple[Bundle, SecondSums]:
        bundle, record = open_bundle(self.path, name)
        return bundle, from_plain(SecondSums, record, bundle.path)

    def bundle(self, name: BundleName) -> Bundle:
        return open_bundle(self.path, name)[0]


def _checksum(content: Any) -> str:
    return xxhash.xxh3_64_hexdigest(json.dumps(content, sort_keys=True).encode())
