from html.parser import HTMLParser

import h5py
import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import confusion_matrix

import elmmpi
from elmmpi.estimators import ELMRegressor
from elmmpi.model.record import describe_pilots
from tests.support import classes, targets


class Page(HTMLParser):
    def __init__(self, work):
        super().__init__()
        self.tags, self.sources, self.rows, self.text = set(), [], [], []
        work.command("report", "model.h5", "--out", "r.html").ok()
        self.feed((work.folder / "r.html").read_text())

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.sources += [value for key, value in attributes if key in ("src", "href")]
        self.rows += [[]] * (tag == "tr")

    def handle_data(self, text):
        self.text.append(text)
        for row in self.rows[-1:]:
            row.append(text)


def test_the_page_has_the_confusion_matrix_and_labels_stay_text(work):
    labels = ("</td><script>a()</script>", "<i>$x^$", 'a"&amp;')
    x, y = classes(90, labels=labels)
    work.data("a.h5", x, y)
    work.config(data__test="a.h5", solver={}).train()
    page, counts = Page(work), confusion_matrix(y, elmmpi.load(work.model).predict(x))
    assert not {"script", "i", "link"} & page.tags
    assert len(page.sources) == 3 and all(source.startswith("data:image/svg") for source in page.sources)
    for label, row in zip(labels, counts, strict=True):
        assert [label, *(str(count or "·") for count in row)] in [cells[:4] for cells in page.rows]
    assert f"{1 - np.trace(counts) / 90:.2%}" in page.text and any("neurons: 23" in text for text in page.text)


def test_the_page_says_what_the_pilots_found_and_column_names_stay_text(work):
    x, y = targets(150, outputs=1)
    names = ["</td><script>a()</script>$x^$", "b", "c", "d", "e"]
    ELMRegressor(9, init="auto", ridge=1.0, calibrate=False).fit(pd.DataFrame(x, columns=names), y).save(work.model)
    page, pilots = Page(work), elmmpi.load(work.model).record["pilots"]
    assert "script" not in page.tags and len(page.sources) == 2
    assert [f"1. {names[0]}", f"{pilots['importance'][0]:.1%}"] in page.rows
    assert ["Pilots", describe_pilots(pilots, names)] in page.rows


def test_the_residuals_are_those_of_the_test_rows(work):
    x, y = targets(1100, outputs=1)
    work.data("a.h5", x, y)
    work.config(task="regression", data__test="a.h5", layout__chunk_rows=100).train()
    sample = elmmpi.load(work.model).record["residuals"]["test"]
    scores = work.reference().scores(x)[:, 0]
    errors = (y[:, 0] - scores)[np.argsort(scores)].reshape(25, -1)
    np.testing.assert_allclose(np.ravel(sample["prediction"]), np.sort(scores).reshape(25, -1).mean(axis=1))
    np.testing.assert_allclose(np.hstack([sample["mean"], sample["deviation"]]).T, [errors.mean(1), errors.std(1)])
    assert "target 0: the mean error and its deviation, on 1,100 of the test rows." in Page(work).text


@pytest.mark.parametrize("task", ["regression", "multilabel"])
def test_a_model_with_nothing_but_its_weights_gets_a_page_that_replaces_only_a_report(work, task):
    work.data("a.h5", work.rows["a.h5"][0], work.rows["a.h5"][0][:, :2] > 0)
    work.config(task=task, data__validation="a.h5").train()
    assert "Metrics" in Page(work).text
    with h5py.File(work.model, "r+") as file:
        del file["run"], file["calibration"]
    assert "Metrics" not in Page(work).text
    work.command("report", "model.h5", "--out", "config.yaml").refused("no report")
