import math

import pytest
import yaml

from elmmpi.model.record import Pilots, describe_pilots
from tests.support import classes, targets


@pytest.mark.parametrize(
    ("loss", "importance", "ending"),
    [
        (1.2, [0.298, 0.002, 0.7], "40% less loss than a plain layer; what matters most: c (70%), a (30%)"),
        (2.0, None, "no clear gain over a plain layer"),
    ],
)
def test_the_pilots_line_leaves_out_what_is_nil(loss, importance, ending):
    pilots = Pilots(count=84, rows=4096, choice="relu", loss=loss, usual_loss=2.0, importance=importance)
    assert describe_pilots(pilots, "abc") == f"chose relu; 84 tried on 4,096 rows, {ending}"


def test_a_run_says_once_what_the_pilots_chose_and_info_repeats_it(work):
    work.data("a.h5", *targets(120, outputs=1))
    ran = work.config(task="regression", network__init="auto").train()
    (line,) = (line for line in (ran.err + ran.out).splitlines() if line.startswith("Pilots"))
    assert "what matters most: column 0" in line and line in work.command("info", "model.h5").ok().out.splitlines()


@pytest.mark.parametrize(
    ("data", "steps"),
    [
        ({}, []),
        ({"data__scale": "quantile"}, ["scaled by quantiles"]),
        (
            {"data__convolve": {"filters": 2, "size": 3, "pool": 3, "stride": 3}},
            ["convolved with 2 filters of 3×3, pooled to 8 values; then scaled"],
        ),
    ],
)
def test_info_names_the_input_steps(work, data, steps):
    x, y = classes(50, inputs=36)
    work.data("a.h5", x.reshape(-1, 6, 6), y)
    work.config(**data).train()
    lines = work.command("info", "model.h5").ok().out.splitlines()
    assert [line[9:] for line in lines if line.startswith("Steps")] == steps and "36 inputs" in lines[0]


@pytest.mark.parametrize(
    ("shape", "more", "has_hint"), [((5,), {}, False), ((64,), {}, True), ((8, 8), {"image_shape": [8, 8]}, False)]
)
def test_the_starter_config_learns_its_layer_and_knows_images(work, shape, more, has_hint):
    x, y = classes(90, inputs=math.prod(shape))
    work.data("a.h5", x.reshape(-1, *shape), y)
    work.path.write_text(text := work.command("info", "a.h5").ok().out)
    assert yaml.safe_load(text)["network"] == {"neurons": 100, **more}
    assert ("add image_shape: [8, 8]" in text) == has_hint
    assert "Pilots   chose" in work.train().err
