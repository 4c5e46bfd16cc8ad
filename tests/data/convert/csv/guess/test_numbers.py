"""Numbers as people write them, and their decimal mark."""

import pytest

from elmmpi.data.cells import COMMA, POINT, Notation


@pytest.mark.parametrize(
    ("notation", "cell", "value"),
    [
        (POINT, "1,234.5", 1234.5),
        (POINT, "($1,200)", -1200),
        (POINT, "−12.5%", -0.125),
        (POINT, "1.5D+02", 150),
        (COMMA, "20,50 kr", 20.5),
        (COMMA, "R$ 12,50", 12.5),
        (POINT, "$ -", 0),
        (POINT, "USD5", None),
        (POINT, "1'234", 1234),
        (COMMA, "1.234", 1234),
        (COMMA, "1\u202f234,5 €", 1234.5),
        (Notation(), "1,234", None),
        (Notation(), "1,234.5", 1234.5),
        (POINT, "1,5", None),
        (COMMA, "1.5", None),
        (POINT, "1_0", None),
        (POINT, "1.2.3", None),
        (POINT, "--1", None),
    ],
)
def test_a_dressed_number_has_its_value_or_is_none(notation, cell, value):
    assert notation.number(cell) == value


@pytest.mark.parametrize("separator", [";", "\t"])
@pytest.mark.parametrize(
    ("first", "last", "expected"),
    [
        ("7", "1.500", None),
        ("1,500", "7", None),
        ("7", "2,5", [7, 2.5]),
        ("7", "2.5", [7, 2.5]),
        ("1.500", "2,5", [1500, 2.5]),
        ("1,500", "0,125", [1.5, 0.125]),
        ("1,500", "1,000,000", [1500, 1e6]),
    ],
)
def test_the_decimal_mark_is_found_however_late_it_shows(desk, small_blocks, separator, first, last, expected):
    cells = [first, *map(str, range(80)), last]
    desk.write(
        f"x{separator}y\n" + "".join(f"{cell}{separator}St. {'ab'[row % 2]}\n" for row, cell in enumerate(cells))
    )
    if expected is None:
        desk.convert("--y", -1).refused("column 0 (x)", "decimals or thousands")
    else:
        desk.convert("--y", -1).ok()
        assert desk.read("X")[[0, -1], 0].tolist() == expected


@pytest.mark.parametrize(
    ("form", "count", "are_categories"), [("iOS 1{}.2", 7, True), ("Rs {}.50", 20, False), ("{}.5 kg", 7, False)]
)
def test_amounts_are_refused_but_names_with_a_number_are_categories(desk, form, count, are_categories):
    ran = desk.write("a,b\n" + "".join(f"{form.format(row % count)},{row}\n" for row in range(20))).convert()
    if are_categories:
        assert ran.ok() and desk.read("X").shape == (20, count + 1)
    else:
        ran.refused("line 2, column 0 (a)", "--text")
