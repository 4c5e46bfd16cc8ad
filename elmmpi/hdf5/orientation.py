"""Along which axis the rows run. MATLAB, Julia, R and Fortran write the axes in the reverse of C's order."""

from collections.abc import Sequence

from elmmpi.hdf5.columns import Columns, Frame
from elmmpi.settings.errors import InputError

Reading = tuple[Frame, ...]
"""x, and the frames that go with it, all with equally many rows."""


def readings(frames: Sequence[Frame], transposed: bool | None) -> dict[bool, Reading]:
    """The ways to read the frames in which their shapes fit together, by whether they are transposed."""
    first = frames[0].parts[0]
    is_open = transposed is None and first.can_turn and max(first.stored.shape) > 1
    ways = (False, True) if is_open else (bool(transposed),)
    options = {way: _turned(frames, way) for way in ways}
    if fitting := {way: reading for way, reading in options.items() if not _misfits(reading)}:
        return fitting
    x, other = options[ways[0]][0].parts[0].stored, _misfits(options[ways[0]])[0].stored
    elsewhere = f" in {other.path}" if other.path != x.path else ""
    raise InputError(
        f"{x.path}: {x.name} has {x.rows} rows (its shape is {x.shape}), but {other.name}{elsewhere} has "
        f"{other.rows} (its shape is {other.shape})."
    )


def choose(options: dict[bool, Reading], from_matlab: bool, width: int | None, habit: bool | None) -> bool | None:
    """Which to take, or None where there is doubt. `width` and `habit` are those of the other files, if known."""
    ways = [way for way, reading in options.items() if reading[0].width == width] or list(options)
    if len(ways) == 1:
        return ways[0]
    if habit == from_matlab:  # the files are written alike
        return habit
    plain, turned = (options[way][0].parts[0].stored.rows for way in (False, True))
    if plain > turned or not plain:
        return False
    return True if from_matlab and turned > plain else None


def doubt(options: dict[bool, Reading]) -> InputError:
    x = options[False][0].parts[0].stored
    return InputError(
        f"{x.path}: {x.name} has the shape {x.shape}, so its rows could run along its first axis or its last. Set "
        "`transposed: false` for the first or `true` for the last; with a model, --no-transposed or --transposed."
    )


def _turned(frames: Sequence[Frame], transposed: bool) -> Reading:
    rows = frames[0].parts[0].turned(transposed).stored.rows

    def turn(columns: Columns) -> Columns:
        # A vector lies either way, whatever the matrix beside it does.
        is_vector = sorted(columns.stored.shape) == sorted([1, rows])
        return columns.turned(columns.stored.shape[0] != rows if is_vector and rows > 1 else transposed)

    return tuple(frame.changed(turn) for frame in frames)


def _misfits(reading: Reading) -> list[Columns]:
    rows = reading[0].parts[0].stored.rows
    return [columns for frame in reading for columns in frame.parts if columns.stored.rows != rows]
