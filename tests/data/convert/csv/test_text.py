"""CSV as people save it."""

import bz2
import csv
import gzip
import io
import re

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.data.convert.drinks import BODY, EXPECTED, GERMAN, HEADER, ROWS, TEXT

FORMS = {
    "plain": TEXT,
    "no header": BODY,
    "tabs": TEXT.replace(",", "\t"),
    "bars": TEXT.replace(",", " | "),
    "aligned": "".join("".join(cell.rjust(9) for cell in line.split(",")) + "\n" for line in TEXT.splitlines()),
    "decimal commas": GERMAN,
    "decimal commas, no header": GERMAN.partition("\n")[2],
    "decimal commas in quotes": re.sub(r"(-?\d+)\.(\d+)", r'"\1,\2"', TEXT),
    "thousands": re.sub(r";1(\d\d\d);", r";1.\1;", GERMAN),
    "thousands in quotes": re.sub(r",1(\d\d\d),", r',"1,\1",', TEXT),
    "Excel's hint": "sep=;\r\n" + GERMAN,
    "BOM and CRLF": "\ufeff" + TEXT.replace("\n", "\r\n"),
    "bare CR": TEXT.replace("\n", "\r"),
    "Windows-1252": TEXT.encode("cp1252"),
    "UTF-16": TEXT.replace(",", "\t").encode("utf-16"),
    "decomposed accents": TEXT.replace("é", "e\u0301"),
    "padding": TEXT.replace(",", " , "),
    "all quoted, with spaces": re.sub(r"[^,\n]+", lambda cell: f'"{cell[0]}"', TEXT).replace(",", ", "),
    "blank lines": "\n\n" + TEXT.replace("b\n", "b\n\n,,,\n  \n") + "\n",
    "no last line end": TEXT.rstrip(),
    "title": "Drinks, as ordered\nExported 2024-01-01\n\n" + TEXT,
    "padded title": "Drinks,,,\n,,,\n" + TEXT,
    "title, no header": "Drinks\n" + BODY,
    "units": HEADER + "ml,,pieces,\n" + BODY,
    "a dash among the units": HEADER + "ml,-,-,-\n" + BODY,
    "types among the units": HEADER + "ml,text,1,text\n" + BODY,
    "a title as wide as the header": "Drinks, hot, cold, all\n" + TEXT,
    "a phrase as wide as the header": "Drinks sold last week\n" + TEXT.replace(",", " "),
    "a comment as wide as the rows, no header": "# drinks last week\n" + BODY.replace(",", " "),
    "settings above the header": "Till,7,,\nClerk,Kim,,\n" + TEXT,
    "a comment as wide as the table": "# made by me, in May, at home, twice\n" + TEXT,
    "a repeating index": "," + HEADER + "".join(f"{row % 2},{line}\n" for row, line in enumerate(BODY.splitlines())),
    "comments": "# made by hand\n# " + TEXT.replace("a\n", "a\n# checked\n", 1),
    "trailing separators": TEXT.replace("\n", ",\n"),
    "trailing separators below the header": HEADER + BODY.replace("\n", ",\n"),
    "empty margin": "".join(f",{line},,\n" for line in TEXT.splitlines()),
    "pandas' index": "," + HEADER + "".join(f"{row},{line}\n" for row, line in enumerate(BODY.splitlines())),
    "R's row names": HEADER + "".join(f'"r{row}",{line}\n' for row, line in enumerate(BODY.splitlines())),
    "joined files": HEADER + BODY.replace("b\n", "b\n" + HEADER, 2),
    "Markdown's fences": f"```csv\n{TEXT}```\n",
    "full-width digits": TEXT.translate(str.maketrans("0123456789", "０１２３４５６７８９")),
    "a title with more commas than the rows": "Drinks, large, small, hot, and cold\n" + TEXT,
    "a comment one cell short, no header": "# drinks, hot, cold\n" + BODY,
    "a title one cell short, no header": "Run 5, Tuesday, noon\n" + BODY,
    "notes as wide as the table": "Made,by,the,till\nRead,by,the,clerk\n\n" + TEXT,
    "phrases above aligned columns": "What we sold in all of May\n% " + TEXT.replace(",", " ") + "# the second run\n",
    "a phrase above aligned columns, no header": "# what we sold in May\n" + BODY.replace(",", " "),
    "decimal commas between spaces": re.sub(r";(1\d+);", r";\1,0;", GERMAN).replace(";", " "),
    "Markdown": (HEADER + "---,:--,---,---\n" + BODY).replace(",", "|"),
    "gzip": gzip.compress(TEXT.encode()),
    "bzip2": bz2.compress(GERMAN.encode("cp1252")),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_reads_like_the_plain_file(desk, small_blocks, form):
    desk.write(FORMS[form]).convert("--y", -1).ok()
    np.testing.assert_array_equal(desk.read("X"), EXPECTED)
    assert desk.read("y").tolist() == [row[-1] for row in ROWS]
    if "no header" not in form:
        assert desk.read("X_names").tolist() == ["size", "drink", "count"]


@pytest.mark.parametrize(
    ("text", "phrases", "option", "x"),
    [
        ("a;y\n1,234;1\n2,500;2\n", ["decimals or thousands"], ["--decimal", ","], [1.234, 2.5]),
        ("a;y\n1.234;1\n2.500;2\n", ["decimals or thousands"], ["--decimal", ","], [1234, 2500]),
        ("u 1,5\nv 2,25\n", ["at its comma or at its spaces"], ["--separator", ","], [1, 0, 0, 1]),
        ("a\ty\n950\t1\n1.200\t2\n", ["column 0 (a): 1.200 could"], ["--decimal", ","], [950, 1200]),
        ("0,1,2\n5,3,1\n7,1,0\n", ["line 1", "header or a row"], ["--header"], [5, 3, 7, 1]),
        ("0,1,2\n5,3,1\n7,1,0\n", ["line 1", "header or a row"], ["--no-header"], [0, 1, 5, 3, 7, 1]),
        ("a,y\n2,1\n4,2\n\nmore,1\n", ["line 5, column 0 (a) is 'more'"], ["--text", "a"], np.eye(3).ravel()),
        ("a,b,y\n1,1.1.1970,1\n2,2.1.1970,2\n", ["b (1.1.1970)"], ["--date", "b=%d.%m.%Y"], [1, 0, 2, 86400]),
        ("a,b,y\n1,2,1\n3,,2\n", ["line 3, column 1 (b) is empty"], ["--fill", "-1"], [1, 2, 3, -1]),
        ("a,b,y\n1,2,1\n3,#DIV/0!,2\n", ["line 3, column 1"], ["--missing", "skip"], [1, 2]),
        ("1,2,1\n3,NA,2\n", ["line 2, column 1", "--missing skip"], ["--missing", "skip"], [1, 2]),
        ("a,b,y\n1,u,1\n3,,2\n", ["line 3, column 1 (b) is empty"], ["--fill", "0"], [1, 1, 3, 0]),
        ("a,y\n1,1\n3,\n4,2\n", ["line 3, column 1 (y) is empty"], ["--missing", "skip"], [1, 4]),
        ("a,y\n1,x\n2,y\n".encode("utf-16-le"), ["--encoding"], ["--encoding", "utf-16-le"], [1, 2]),
    ],
)
def test_doubt_gets_a_message_and_an_option_settles_it(desk, text, phrases, option, x):
    desk.write(text).convert("--y", -1, "--missing", "error").refused(*phrases)
    assert [path.name for path in desk.folder.iterdir()] == ["t.csv"]
    desk.convert("--y", -1, *option).ok()
    assert desk.read("X").ravel().tolist() == list(x)


@pytest.mark.parametrize(
    ("text", "phrase"),
    [
        (TEXT + "1,tea,2\n", "line 26 does not have the 4 cells of the other rows, but 3"),
        (HEADER + "1,5,tea,2,a\n" + BODY, "line 2 does not have the 4 cells"),
        (HEADER + "1,tea,2x,a\n" + BODY, "line 2, column 2 (count) is '2x'"),
        ("1.5,tea,2x,a\n" + BODY, "header or a row"),
        ("1x,tea,2x,a\n" + BODY, "header or a row"),
        (HEADER + ",tea,,a\n" + BODY, "line 2, column 0 (size) is empty"),
        (TEXT + "Total,,5,\n", "line 26, column 0 (size) is 'Total'"),
        (TEXT + '1,tea,2,"a\n3,tea,4,b\n', "line 26: a quote is not closed"),
        (TEXT + '1,",2,a\n3,",4,b\n', "line 26: a quote is not closed, or is stray (it would join"),
        (TEXT + '1,tea,2,"\n3,tea,4,"\n', "up to line 27"),
        (TEXT + '1,"big,2,a\n3,7",4,b\n', "up to line 27"),
        (HEADER + "#1,tea,,a\n" + BODY, "line 2, column 0 (size) is '#1'"),
        ("?,tea,,a\n" + BODY, "line 1, column 0"),
        (TEXT + '1,"tea,2,a\n2,tea,2,a\n3,"tea,4,b\n', "line 26: a quote is not closed"),
        (BODY.replace("\n", ",\n") + "1,tea,2,a,7\n", "line 25 has '7' in a column that has no name"),
        ("x,y\n" + "1,0\n2,1\n" * 40 + "3,--\n", "line 82, column 1 (y) is '--'"),
        ("id,x,y\n1,1,5,0\n2,2,5,1\n", "decimal marks"),
        ("x\n1,5\n2,25\n", "decimal marks"),
        ('v,a,y\n"1,2",1.234,1\n"3,4",2.345,0\n', "decimals or thousands"),
        ("a,y\n1.5,1\n2.5,0\nlost,1\nunknown,0\nlost,1\n", "line 4, column 0 (a) is 'lost'"),
        ("A1,,\nA2,1.5,2\nA3,2.5,3\n", "line 1, column 1"),
        ("K,spades,win\n" + "1,spades,win\n2,clubs,loss\n" * 3, "header or a row"),
        ("1.5,\n2.5,3\n3.5,1\n", "line 1, column 1"),
        ("red,,\nblue,1.5,3\nred,2.5,1\n", "line 1, column 1"),
        ("a,y\n#DIV/0!,#DIV/0!\n1.5,2\n2.5,3\n3.5,1\n", "line 2, column 0"),
        ("3,0,7\n" + "0.5,0.25,1.5\n" * 9, "header or a row"),
        ("rare,1,2,3\n" + "u,4,1,1\nv,5,8,2\n" * 9, "header or a row"),
        ("0,1\n" + "0.5,0.25\n" * 9, "header or a row"),
        (TEXT + "1,te\0\0,2,a\n", "line 26 has a NUL byte"),
        ("a,y\n" + "".join(f"{row}.5 kg,1\n" for row in range(20)), "line 2, column 0 (a) is '0.5 kg'"),
        ("rare,1.5,3.5\n" + "u,1.5,2.5,1\nv,2.5,3.5,0\n" * 9, "line 1 does not have the 4 cells"),
        (HEADER, "no rows"),
        ("\n", "is empty"),
        (gzip.compress(TEXT.encode())[:-20], "cannot be read"),
        (b"PK\x03\x04", "save the sheet as CSV"),
    ],
)
def test_a_damaged_file_is_refused_with_its_place(desk, small_blocks, text, phrase):
    desk.write(text).convert("--y", -1, "--missing", "error").refused(phrase)


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["1", "2"] * 40 + ["01"], ["1", "2"] * 40 + ["01"]),
        (["u", "v"] * 40 + ["a longer label" * 20], ["u", "v"] * 40 + ["a longer label" * 20]),
        (["TRUE", "FALSE"], ["TRUE", "FALSE"]),
        (["+1", "-1", str(2**59 + 1)], [1, -1, 2**59 + 1]),
        (["1", "2"] * 40 + ["2.5"], [1.0, 2.0] * 40 + [2.5]),
        (["NA", "EU", "None"], ["NA", "EU", "None"]),
    ],
)
def test_targets_stay_as_written_wherever_their_kind_shows(desk, small_blocks, cells, expected):
    desk.write("x,y\n" + "".join(f"{row},{cell}\n" for row, cell in enumerate(cells))).convert("--y", "y").ok()
    assert repr(desk.read("y").tolist()) == repr(expected)


@pytest.mark.parametrize(
    ("text", "words", "x"),
    [
        ("v;a;y\n1.2;1,250;1\n1.3;2,5;0\n1.4;3;0\n", ["--drop", "v"], [1.25, 2.5, 3]),
        ('v,a,y\n"1,2",1.234,1\n"3,4",2.345,0\n', ["--drop", 0], [1.234, 2.345]),
        ("a y\n1,5 2,5\n3,5 4,5\n", [], [1.5, 3.5]),
        ("a,a,a.1,y\n1,2,3,0\n", [], [1, 2, 3]),
        ("PAR1,b,y\nTrue,false,0\nFalse,NA,1\n", ["--fill", 2], [1, 0, 0, 2]),
        ("1,2,3\n4,5,6\n", [], [1, 2, 4, 5]),
        ("a;b;y\nu;v;1,5\nu;w;2,25\nu;v;3,75\n", [], [1, 1, 0, 1, 0, 1, 1, 1, 0]),
        ("Log,,\nSamples:,20,\n,,\nid,a,y\nu,1,2\nv,3,4\nw,5,9\n", ["--drop", 0], [1, 3, 5]),
        ("id,2019,2020,2021\nu,4469,7935,2\nv,1,30000,4\n", ["--drop", 0], [4469, 7935, 1, 30000]),
        (
            "1,A/5 211,7.25,S\n2,1138,53.5,S\n3,3734,8.5,S\n4,3308,8.25,Q\n",
            ["--drop", 0, "--drop", 1],
            [7.25, 53.5, 8.5, 8.25],
        ),
        ("Re:,3,1\nHi,4,0\nHi,5,1\n", ["--drop", 0], [3, 4, 5]),
        ("ids,y\n" + "1|7|3,u\n5|9|4,v\n" * 2, [], [1, 0, 0, 1] * 2),
        ("p,y\n70 80 82 7,0\n15 15 14 1,2\n", [], [0, 1, 1, 0]),
        ('18.0  8  307.0\t"a car"\n15.0  6  150.5\t"a bus"\n', [], [18, 8, 307, 15, 6, 150.5]),
        ('a,t,b,y\n1,"ok",5,1\n2,"Good, cheap, fast\n2, maybe",4,1\n3,"no",1,0\n', ["--drop", "t"], [1, 5, 2, 4, 3, 1]),
        ("u,v\n" + "u,w\nx,v\nu,v\n" * 2, ["--header"], [1, 0, 0, 1, 1, 0] * 2),
        ("u,v\nx,w\n" * 4, [], [1, 0, 0, 1] * 4),
        ("10%,50%,90%\n1,2,3.5\n", [], [1, 2]),
        ("1,2\n3,4\n5,6\n", ["--skip-lines", 2], [5]),
        ("a,y\n1,5,0\n2,7,1\n", ["--decimal", "."], [5, 7]),
        ("a,y\n1,TRUE\n2,NA\n4,FALSE\n", ["--missing", "skip"], [1, 4]),
        (
            "a,b,c,y\n1,0,0,u\n0,0,1,u\n1,0,0,u\n0,1,1,u\n2,0,0,average\n",
            ["--drop", "b", "--drop", "c"],
            [1, 0, 1, 0, 2],
        ),
    ],
)
def test_small_oddities_read_right(desk, text, words, x):
    desk.write(text).convert("--y", -1, *words).ok()
    assert desk.read("X").ravel().tolist() == x


@settings(max_examples=25)
@given(
    st.lists(st.text('ab ,;"\n=é', max_size=30).map(lambda text: f"w{text}w"), min_size=14, max_size=30),
    st.sampled_from(",;\t"),
    st.integers(0, 2**32 - 1),
)
def test_what_pythons_csv_module_writes_comes_back(desk, small_blocks, words, separator, seed):
    rng = np.random.default_rng(seed)
    numbers, text = rng.standard_normal((len(words), 2)) * 10.0 ** rng.integers(-30, 30), io.StringIO()
    rows = [[*pair, word] for pair, word in zip(numbers.tolist(), words, strict=True)]
    csv.writer(text, delimiter=separator).writerows([["a", "b", "y"], *rows])
    desk.write(text.getvalue()).convert("--y", "y").ok()
    assert desk.read("y").tolist() == words and (desk.read("X") == numbers).all()


@pytest.mark.parametrize(("late", "expected"), [("red", [[1, 7]]), ("2,5", [[2.5, 7]]), ("TRUE", [[1, 7]])])
def test_a_column_that_is_empty_at_first_shows_its_kind_later(desk, small_blocks, late, expected):
    desk.write("a;b\n" + ";1\n;2\n" * 40 + f"{late};7\n").convert("--fill", 0).ok()
    assert desk.read("X")[-1:].tolist() == expected


@pytest.mark.parametrize("end", ["\n", "\r\n"])
@pytest.mark.parametrize("header", [[], ["a,b"]])
def test_a_lone_percent_sign_is_a_comment(desk, header, end):
    lines = ["%", "% Notes", "%", *header, "1.5,2", "2.5,7", "%", "0.5,3", "4.5,1", "%", "%"]
    desk.write(end.join(lines) + end).convert().ok()
    assert desk.read("X").tolist() == [[1.5, 2], [2.5, 7], [0.5, 3], [4.5, 1]]


@pytest.mark.parametrize("padding", ["\u00a0", " \u00a0", "\u202f "])
def test_no_break_spaces_pad_a_quoted_cell_but_stay_inside_one(desk, padding):
    desk.write(f'n,y\n1.5,red\n2.5,{padding}"red"\n{padding}"3.5",red\n').convert("--y", "y").ok()
    assert (desk.read("X")[:, 0].tolist(), desk.read("y").tolist()) == ([1.5, 2.5, 3.5], ["red"] * 3)
    desk.write(f'n,y\n1.5,{padding}"a,b"\n2.5,"a,{padding}""b"""\n').convert("--y", "y").ok()
    assert desk.read("y").tolist() == ["a,b", f'a,{padding}"b"']
