"""Titles, headers, units and first rows, and telling them apart."""

import numpy as np
import pandas as pd
import pytest

from tests.support import code


@pytest.mark.parametrize(
    "names", [range(4), [0, 1, 2, "label"], range(2015, 2021), range(900, 1000, 2), range(4000, 3900, -4)]
)
@pytest.mark.parametrize("index", [False, True])
def test_numbers_can_be_a_header(desk, names, index):
    table = pd.DataFrame(np.sort(np.random.default_rng(0).random((30, len(names)))), columns=list(names))
    table.to_csv(desk.folder / "t.csv", index=index)
    desk.convert().ok()
    assert np.array_equal(desk.read("X"), table) and desk.read("X_names").tolist() == list(map(str, names))


@pytest.mark.parametrize(
    "text",
    [
        "id,a,y,,\n7,1,u,,\n8,2,v,check,this\n9,3,u,,\n6,4,v,,\n",
        "id,a,y,,\nC53,NA,,,\n54,2,v,check,this\n55,3,u,,\n56,4,v,,\n",
        "id,a,y,,\nk,u,u,,\nl,u,v,check,this\nm,v,u,,\nn,u,v,,\n",
    ],
)
def test_notes_beside_the_rows_and_an_odd_first_id_cost_no_row(desk, text):
    desk.write(text).convert("--drop", "id", "--fill", 0).ok()
    assert len(desk.read("X")) == 4


def test_frames_that_pandas_numbered_one_by_one_have_a_header(desk):
    values = np.random.default_rng(0).random((9, 4))
    desk.write(pd.DataFrame(values, columns=[0, 1, 2, 0]).to_csv(index=False)).convert().ok()
    assert np.array_equal(desk.read("X"), values)


@pytest.mark.parametrize(
    ("first", "later", "x"),
    [
        ("a,b,y\nred,round,1\nblue,flat,2\n", "red,flat\n", [["red", "flat"]]),
        ("a;y\n1,5;1\n2,5;2\n", "3,5\n4,25\n", [[3.5], [4.25]]),
        ("0,1,y\n1,2,1\n3,4,2\n", "1,0\n0.5,0.25\n", [[0.25, 0.5]]),
        ("a,y\nNew York,1\nSan Jose,2\n", "San Jose\nNew York\n", [["San Jose"], ["New York"]]),
        ("id,400,y\n7,2,1\n8,4,2\n", "id,350,400,450,500\n9,1,2,3,4\n", [[9, 2]]),
        ("a,b,y\n1,2,L\n3,4,B\n", "4,5,B\n3,1,L\n", [[4, 5], [3, 1]]),
        ("a,b,y\nu,2,L\nv,4,B\n", "v,5,L\n", [["v", 5]]),
        ("a,b,y\n1,2,1\n3,4,2\n", "a,b\ncm,kg\n1.5,2\n", [[1.5, 2]]),
        ("a,b,y\n1,2,1\n3,4,2\n", "a,b\n1.5,2,3\n2.5,3,5\n", None),
    ],
)
def test_an_earlier_table_settles_what_a_short_one_leaves_open(desk, first, later, x):
    desk.write(first).convert("--y", "y").ok()
    ran = desk.write(later, "u.csv").convert("--like", "t.h5", source="u.csv", out="u.h5")
    if x is None:
        ran.refused("2 names for 3 columns")
    else:
        assert ran.ok() and desk.raw("u.h5").tolist() == [
            [code(one) if isinstance(one, str) else one for one in row] for row in x
        ]


DECIMALS = "".join(f"{row * 3 % 7 + 0.1:.2f},{5.3 - row % 3:.2f},{9.7 + row % 5:.2f}\n" for row in range(20))
COUNTRIES = "".join(f"{letter}land,{row}.5,{row % 3}\n" for row, letter in enumerate("ABCDEFGHIJKLMNOPQRST"))
COLOURS = "".join(f"{['red', 'blue'][row % 2]},{row % 7 + 3},{row % 4},{row * 5 % 9}\n" for row in range(20))
COUNTS = "".join(f"{90 + row * 7 % 11},{50 - row % 3},{70 + row % 5},{20 + row * 3 % 7}\n" for row in range(20))
DATES = "".join(f"2024-01-{day + 1:02},{line}\n" for day, line in enumerate(DECIMALS.splitlines()))
RATINGS = "".join(f"{','.join(map(str, row))}\n" for row in np.random.default_rng(0).integers(1, 6, (40, 5)))
SAMPLES = "".join(f"S{row},{line}\n" for row, line in enumerate(DECIMALS.splitlines()))
MESSAGES = "".join(
    f"{['spam', 'ham'][row % 2]},call {letter} now\n" for row, letter in enumerate("ABCDEFGHIJKLMNOPQRST")
)


@pytest.mark.parametrize(
    ("text", "answers"),
    [
        ("Sales,north,draft\na,b,c\n" + DECIMALS, {"--skip-lines 1": (20, "a"), "--units 1": (20, "Sales")}),
        ("# my run,two,three\nt,V,A\n" + DECIMALS, {"--skip-lines 1": (20, "t"), "--units 1": (20, "my run")}),
        ("a,b,c\nlost,lost,lost\n" + DECIMALS, {"--units 1": (20, "a")}),
        ("a,b,c\n-,-,-\n" + DECIMALS, {"--units 1": (20, "a"), "--units 0": (21, "a")}),
        ("a,b,c\ns,m,kg\nfoo,bar,baz\n" + DECIMALS, {"--units 2": (20, "a")}),
        ("Sales, north, draft\n0,5,10\n" + DECIMALS, {"--units 0": (21, "Sales")}),
        ("Albania,,\n" + COUNTRIES, {"--skip-lines 1": (20, None), "--skip-lines 0": (21, None)}),
        ("Exported by,Kim,\n" + DECIMALS, {"--header": (20, "Exported by"), "--no-header": (20, None)}),
        ("0,5,10\n" + DECIMALS, {"--header": (20, "0"), "--no-header": (21, None)}),
        ("green,0,1,2\n" + COLOURS, {"--header": (20, "green"), "--no-header": (21, None)}),
        ("spam,text\n" + MESSAGES, {"--header": (20, "spam"), "--no-header": (21, None)}),
        ("class,475,560,668\n" + COLOURS, {"--header": (20, "class"), "--no-header": (21, None)}),
        ("0,1,0\n" + DECIMALS, {"--header": (20, "0"), "--no-header": (21, None)}),
        ("1,3,4,7\n" + COUNTS, {"--header": (20, "1"), "--no-header": (21, None)}),
        ("1,2,3,4,5\n" + RATINGS, {"--header": (40, "1"), "--no-header": (41, None)}),
        ("1,2,3,4\n" + "".join(f"{row},{row % 5},3,{row % 7}\n" for row in range(2, 22)), {"--no-header": (21, None)}),
        ("10,20,30,40\n" + "8.5,21.5,29.5,42.5\n11.5,19.5,33.5,38.5\n" * 9, {"--no-header": (19, None)}),
        ("20.5,21.2,22.9\n" + COUNTS.replace(",2", ".2").replace(",3", ".3"), {"--header": (20, "20.5")}),
        ("1.0,2.0,3.0\n" + DECIMALS, {"--header": (20, "1.0"), "--no-header": (21, None)}),
        (",0.5,0.1,1.5\n" + SAMPLES, {"--header": (20, "0.5"), "--no-header": (21, None)}),
        (",a,a,b\n,mean,std,mean\nid,,,\n" + SAMPLES, {"--units 2": (20, "a")}),
        ("pink,tiny,yes\n" + "red,big,yes\nblue,small,no\n" * 20, {"--no-header": (41, None)}),
        ("# a b\n\n1 2\n3 4\n5 7\n", {"--header": (3, "a"), "--no-header": (3, None)}),
        ("Time,T,600\nelapsed,left,right\n" + DECIMALS, {"--units 1": (20, "Time"), "--skip-lines 1": (20, "elapsed")}),
        (",1.5,2.5\n2,0.3,0.7\n3,0.6,1.4\n4,0.9,2.1\n", {"--no-header": (4, None)}),
        ("widow,,other\n" + "single,1.5,yes\nmarried,2.5,no\n" * 20, {"--no-header": (41, None)}),
        ("Clerk,Kim,Lee\nTill,A,B\na,b,c\n" + DECIMALS, {"--skip-lines 2": (20, "a"), "--units 2": (20, "Clerk")}),
        ("shop,sales,costs\n,2019,2020\n" + COUNTRIES, {"--units 1": (20, "shop")}),
        ("# a note\nname colour\n" + "".join(f"{name} red\n" for name in "ABCDEFGHIJ"), {"--no-header": (11, None)}),
        ("town,2020\n" + "Oslo,693494\nBern,134794\n", {"--header": (2, "town"), "--no-header": (3, None)}),
        ("Survey,May\na,b\n" + "u,v\nw,x\n" * 10, {"--skip-lines 1": (20, "a"), "--units 0": (21, "Survey")}),
    ],
    ids=lambda case: case[:20] if isinstance(case, str) else "",
)
def test_a_first_line_in_doubt_gets_a_question_and_each_answer_is_followed(desk, text, answers):
    desk.write(text).convert("--fill", 0).refused("could be", *answers)
    for answer, (rows, first_name) in answers.items():
        out = desk.convert("--fill", 0, *answer.split()).ok().out
        assert len(desk.read("X")) == rows
        assert desk.read("X_names")[0] == first_name if first_name else "no header" in out


@pytest.mark.parametrize(
    ("text", "words", "rows"),
    [
        ("Sales,north,draft\na,b,c\n" + DECIMALS, ["--y", "c"], 20),
        ("Sales, north, draft\n2019,2020,2021\n" + DECIMALS, ["--y", "2021"], 20),
        ("# a b c\n0 5 10\n" + DECIMALS.replace(",", " "), ["--y", "c"], 21),
        ("Survey,May,\na,b,c\n" + "u,v,w\nx,y,z\n" * 10, ["--y", -1], 20),
        ("Date,0.5,1.5,2.5\n" + DATES, ["--drop", 0], 20),
        ("0,0,1,2\n" + COUNTS, [], 20),
        ("0,1,2,3\n" + COLOURS, [], 20),
        (",,a,b\n" + COLOURS, ["--y", "b"], 20),
        ("a,b,c\nкг,см,руб\n" + DECIMALS, ["--y", "c"], 20),
        ("a|b|c\n--+--+--\n" + DECIMALS.replace(",", "|"), [], 20),
        ("% Model: plate\n% Version: 5.6\n" + DECIMALS.replace(",", " "), [], 20),
        ("10,20,30,40\n" + "".join(f"{10 + t / 8},{20 + t / 9},{30 - t / 7},{40 + t}\n" for t in range(1, 21)), [], 21),
        ("rare,39,77516,odd,yes\n" + "u,41,2065,p,yes\nv,63,20278,q,no\n" * 20, [], 41),
        ("a,b,c\n" + "1.5,2.5,\n" * 150 + DECIMALS * 20, ["--fill", 0], 550),
        ("Clerk,Kim\nname,colour\n" + "".join(f"{name},red\n" for name in "ABCDEFGHIJ"), ["--y", "colour"], 10),
        ("Averages,5\nGain,100\nWavelength,Absorbance\n400,0.25\n401,0.5\n402,0.35\n403,0.3\n", [], 4),
        (",0.5,0.1,1.5\n" + SAMPLES.replace("S", ""), [], 20),
        ("Time,600\nelapsed,absorbance\n0.5,1.2\n1.0,2.3\n1.5,0.4\n", ["--header", "--units", 1], 3),
        ("10.00,20.00,30.00\n" + "10.43,19.12,31.70\n9.71,20.55,29.14\n" * 9, [], 19),
        ("id,a,b,c\ncontrol,,,\n" + SAMPLES, ["--fill", 0], 21),
        ("Model,Q1,\nRate,50,Hz\na,b,c\nTS,RN,mV\n" + DECIMALS, ["--units", 1], 20),
        ("Colours,,,\n" + COLOURS, [], 20),
        ("Countries,,\n\n" + COUNTRIES, [], 20),
        ("Albania,NA,NA\n" + COUNTRIES, ["--fill", 0], 21),
        ("ham,see you then\n" + MESSAGES, [], 21),
        ("low,5more\n" + "low,2\nhigh,3\nhigh,4\nlow,5more\n" * 5, ["--text", 1], 21),
    ],
    ids=lambda case: case[:20] if isinstance(case, str) else "",
)
def test_a_first_line_that_shows_what_it_is_costs_no_row_and_adds_none(desk, text, words, rows):
    desk.write(text).convert(*words).ok()
    assert len(desk.read("X")) == rows


@pytest.mark.parametrize(("header", "y"), [("id,a,b,c", "c"), ("id,2019,2020,2021", -1)])
def test_a_first_row_of_readings_below_the_limit_is_neither_units_nor_a_header(desk, header, y):
    desk.write(f"{header}\nBlank,ND,<LOD,n.d.\n{SAMPLES}").convert("--y", y).refused("line 2", "units or a row")


def test_units_are_counted_only_below_a_header(desk):
    desk.write(DECIMALS).convert("--units", 1).refused("no header", "--skip-lines")


def test_numbers_that_are_not_the_names_of_an_earlier_table_may_be_a_row(desk):
    desk.write("a,b,c\n" + DECIMALS).convert().ok()
    later = desk.write("1990,2000,2010\n1975,0,2008\n", "u.csv")
    later.convert("--like", "t.h5", source="u.csv", out="u.h5").refused("could be a header or a row")
