"""What `convert` notes about the order and the groups of a file's rows, in the attributes of its root."""

from dataclasses import asdict, dataclass
from typing import Self

import h5py

from elmmpi.data.hdf5.opening import attribute


@dataclass(frozen=True)
class Marks:
    group: str = ""
    """The column that tells groups apart."""
    series: bool = False
    """Whether the rows were said to be steps, so that those without a target have stayed."""
    lost: float = 0.0
    """The share of rows that are missing between the others: skipped, or drawn for the test."""

    @classmethod
    def of(cls, file: h5py.File) -> Self:
        return cls(attribute(file, "group"), bool(file.attrs.get("series")), float(file.attrs.get("lost", 0)))

    def write(self, file: h5py.File) -> None:
        file.attrs.update({name: value for name, value in asdict(self).items() if value})
