import csv
import json

import h5py
import numpy as np
import pytest
from sklearn import metrics

import elmmpi
from elmmpi.__main__ import COMMANDS
from elmmpi.model import checked
from elmmpi.model.serving import predict
from elmmpi.model.serving.outputs import would_change, would_lose
from tests.support import classes, targets

pytestmark = pytest.mark.usefixtures("all_cores")


def read_csv(path):
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.reader(file))


@pytest.mark.parametrize("ranks", [1, pytest.param(3, marks=pytest.mark.launches)])
def test_predictions_keep_the_order_of_the_rows(work, ranks):
    work.train()
    for name, rows in (("s10.h5", 50_001), ("s2.h5", 2), ("s1.h5", 777)):
        work.data(name, *classes(rows, seed=rows))
    work.command("predict", "model.h5", "s*.h5", "--out", "p.h5", ranks=ranks).ok()
    expected = work.reference().scores(work.joined("s1.h5", "s2.h5", "s10.h5")[0])
    with h5py.File(work.folder / "p.h5") as file:
        np.testing.assert_allclose(file["scores"], expected, atol=1e-12)
        assert (file["prediction"] == np.array([1, 2, 4])[expected.argmax(axis=1)]).all()


def test_a_model_that_is_read_in_blocks_predicts_the_same_and_is_checked(work, monkeypatch):
    monkeypatch.setattr(predict, "_MOST_VALUES_TO_KEEP", 0)
    monkeypatch.setattr(checked, "_PIECE_VALUES", 20)
    work.config(network=[{"neurons": 13}, {"neurons": 9, "activation": "gaussian"}]).train()
    work.command("predict", "model.h5", "a.h5", "--out", "p.h5").ok()
    with h5py.File(work.folder / "p.h5") as file:
        np.testing.assert_allclose(file["scores"], work.reference().scores(work.rows["a.h5"][0]), atol=1e-12)
    with h5py.File(work.model, "r+") as file:
        file["output/weights"][20, 1] += 1
    work.command("predict", "model.h5", "a.h5", "--out", "q.h5").refused("damaged", "/output/weights")


@pytest.mark.launches
def test_ranks_prepare_the_same_csv_as_one(work):
    work.data("a.h5", *work.rows["a.h5"], id=np.array([f"{row:04}" if row > 150 else "x" for row in range(211)]))
    work.train()
    for ranks in (1, 3):
        ran = work.command("predict", "model.h5", "a.h5", "--keep", "id", "--out", f"{ranks}.csv", ranks=ranks).ok()
        assert ran.err.count("apostrophe") == 1
    one, three = ([line.split(",")[:2] for line in (work.folder / f"{n}.csv").read_text().splitlines()] for n in (1, 3))
    assert one == three and len(one) == 212 and one[-1][0] == "'0210"


def test_labels_stay_text_in_a_csv(work):
    x, y = classes(211, labels=("=1+1", 'a,"b"', "01", "-1"))
    work.data("a.h5", None, y, inputs=x)
    work.config(data__train__x="inputs").train()
    assert work.command("predict", "model.h5", "a.h5", "--out", "p.csv").ok().err.count("--verbatim") == 1
    header, *rows = read_csv(work.folder / "p.csv")
    assert header == ["prediction", "score_-1", "score_01", "score_=1+1", 'score_a,"b"']
    assert {row[0] for row in rows} == {"'=1+1", 'a,"b"', "'01", "-1"}
    np.testing.assert_allclose(np.array([row[1:] for row in rows], float), work.reference().scores(x), atol=1e-12)
    work.command("predict", "model.h5", "a.h5", "--out", "p.csv", "--verbatim").ok()
    assert {row[0] for row in read_csv(work.folder / "p.csv")[1:]} == set(y)


@pytest.mark.parametrize(
    ("texts", "as_label", "as_kept"),
    [
        (
            [
                "=A1",
                "-x",
                "-1+1",
                "-E5",
                "@a",
                " +b",
                "007",
                "+49170",
                "1E5",
                "1" * 16,
                "10-19",
                "3/4",
                "SEPT2",
                "1-Mar",
            ],
            True,
            True,
        ),
        (
            ["1.10", "5%", "(5)", "$5", "1,000", "-1e-05", "-1,5", "-5%", "1" * 12, "Jan 5, 2020", "12:30", "9 am"],
            True,
            False,
        ),
        (["cat", "17", "-1", "0", "2.5", "-", "", "A1", "True", "mayor 2", "3rd"], False, False),
    ],
)
def test_what_a_spreadsheet_would_alter_is_known(texts, as_label, as_kept):
    assert {(would_change(text), would_lose(text)) for text in texts} == {(as_label, as_kept)}


def test_a_skipped_row_keeps_its_place(work):
    work.train()
    x = work.rows["a.h5"][0][:3].copy()
    x[1, 2] = np.nan
    work.data("b.h5", x)
    work.command("predict", "model.h5", "b.h5", "--out", "p.h5").refused("X[1, 2] is NaN", "--missing skip")
    assert not [path for path in work.folder.iterdir() if "p.h5" in path.name]
    for out in ("p.h5", "p.csv"):
        work.command("predict", "model.h5", "b.h5", "--out", out, "--missing", "skip").ok()
    with h5py.File(work.folder / "p.h5") as file:
        assert file["skipped"][...].tolist() == np.isnan(file["scores"][:, 0]).tolist() == [False, True, False]
    assert [bool(row[0]) for row in read_csv(work.folder / "p.csv")[1:]] == [True, False, True]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["b.h5", "--out", "p.h5"], "4 columns, but the model model.h5 has 5"),
        (["a.h5", "--out", "a.h5"], "also an input"),
        (["a.h5", "--out", "model.h5"], "also an input"),
        (["a.h5", "--fill", "0", "--out", "p.h5"], "do not apply"),
        (["a.h5", "--out", "b.h5"], "no predictions"),
        (["a.h5", "--out", "p.xlsx"], "must end in"),
        (["a.h5", "--out", "no/p.h5"], "no folder"),
    ],
)
def test_bad_requests_change_nothing(work, words, message):
    work.train()
    work.data("b.h5", np.zeros((3, 4)))
    before = work.contents()
    work.command("predict", "model.h5", *words).refused(message)
    assert work.contents() == before


@pytest.mark.parametrize("ranks", [1, pytest.param(3, marks=pytest.mark.launches)])
def test_class_metrics_match_scikit_learn(work, ranks):
    work.train()
    x, y = classes(500, seed=5)
    work.data("b.h5", x, y)
    found = json.loads(work.command("evaluate", "model.h5", "b.h5", "--json", ranks=ranks).ok().out)
    guess = work.reference().classes[work.reference().scores(x).argmax(axis=1)]
    assert found["error"] == pytest.approx(1 - metrics.accuracy_score(y, guess))
    assert found["balanced_accuracy"] == pytest.approx(metrics.balanced_accuracy_score(y, guess))
    assert found["precision"] == pytest.approx(metrics.precision_score(y, guess, average=None))
    assert found["recall"] == pytest.approx(metrics.recall_score(y, guess, average=None))
    assert found["confusion"] == metrics.confusion_matrix(y, guess).tolist()


def test_weighted_regression_metrics_match_scikit_learn(work):
    x, y = targets(300)
    work.data("a.h5", x, y, w=(weight := np.arange(300) % 4))
    work.config(task="regression").train()
    found = json.loads(work.command("evaluate", "model.h5", "a.h5", "--json", "--weight", "w").ok().out)
    guess = work.reference().scores(x)
    assert found["rmse"] ** 2 == pytest.approx(metrics.mean_squared_error(y, guess, sample_weight=weight))
    assert found["mae"] == pytest.approx(metrics.mean_absolute_error(y, guess, sample_weight=weight))
    assert found["r2"] == pytest.approx(metrics.r2_score(y, guess, sample_weight=weight))
    assert "RMSE" in work.command("evaluate", "model.h5", "a.h5").ok().out


def test_info_describes_each_kind_of_file(work):
    work.train()
    assert "23 neurons" in work.command("info", "model.h5").ok().out
    assert "a.h5, 211 rows" in work.command("info", "model.state").ok().out
    assert "(211, 5), float64" in work.command("info", "a.h5").ok().out
    work.command("info", ".").refused("no elmmpi state")


@pytest.mark.parametrize("command", COMMANDS)
def test_help_has_an_example(work, command):
    assert f"-m elmmpi.{command} " in work.command(command, "--help").ok().out.partition("Example:")[2]


def test_each_unseen_class_counts_in_the_balanced_accuracy(work):
    x, y = np.repeat(np.eye(5), 10, axis=0), np.arange(50) // 10
    work.data("a.h5", x[:20], y[:20])
    work.data("b.h5", x, y)
    work.config(data__test="b.h5").train()
    found = json.loads(work.command("evaluate", "model.h5", "b.h5", "--json").ok().out)
    assert found["balanced_accuracy"] == elmmpi.load(work.model).record["metrics"]["test"]["balanced_accuracy"] == 0.4
