import os
import shutil
from concurrent.futures import ThreadPoolExecutor

import h5py
import numpy as np
import pytest
from sklearn.linear_model import Ridge

import elmmpi
from elmmpi.model import model_file
from tests.support import ROOT, Workspace, flip_a_bit, images

SAMPLES = ["format-1", "release-0.2.0/images"]


def test_a_loaded_model_follows_the_documented_layout(work):
    work.config(neurons=1100).train()
    x, model, reference = np.random.default_rng(1).standard_normal((2100, 5)), elmmpi.load(work.model), work.reference()
    work.model.unlink()
    np.testing.assert_allclose(model.transform(x), reference.hidden(x), atol=1e-13)
    with ThreadPoolExecutor(4) as pool:
        for scores in pool.map(model.scores, [x] * 4):
            np.testing.assert_allclose(scores, reference.scores(x), atol=1e-12)
    assert (model.predict(x.tolist()) == reference.classes[reference.scores(x).argmax(axis=1)]).all()
    assert model.predict(x[:0]).shape == (0,) and isinstance(model, elmmpi.Model)


@pytest.mark.parametrize(
    ("x", "message"),
    [
        (np.zeros((3, 4)), "rows of 5 inputs"),
        (np.zeros(5), "X.None"),
        ([[0, 0, np.nan, 0, 0]], r"X\[0, 2\] is NaN"),
        ([list("abcde")], "real numbers"),
    ],
)
def test_bad_rows_are_refused(work, x, message):
    with pytest.raises(ValueError, match=message):
        elmmpi.fit(work.path).predict(x)


def test_others_can_read_the_model(work):
    before = os.umask(0o022)
    try:
        work.config(data__test="a.h5").train()
    finally:
        os.umask(before)
    assert work.model.stat().st_mode & 0o777 == 0o644


def flip_in(name):
    def damage(path):
        with h5py.File(path) as file:
            offset = file[name].id.get_offset()
        flip_a_bit(path, (offset + 9.5) / path.stat().st_size)

    return damage


def edit(change):
    def damage(path):
        with h5py.File(path, "r+") as file:
            change(file)

    return damage


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda path: os.truncate(path, 3000), "may be damaged"),
        (lambda path: path.write_text("hello"), "not an HDF5 file"),
        (lambda path: path.unlink(), "does not exist"),
        (flip_in("hidden/0/weights"), "checksum"),
        (flip_in("output/weights"), "checksum"),
        (edit(lambda file: file.attrs.modify("format_version", model_file.VERSION + 1)), "newer"),
        (edit(lambda file: file.pop("output/bias")), "damaged"),
        (edit(lambda file: file["hidden/0"].attrs.modify("activation", "swish")), "swish"),
        (edit(lambda file: file.attrs.pop("format")), "not an elmmpi model"),
    ],
)
def test_a_damaged_or_newer_model_is_refused(work, damage, message):
    work.train()
    damage(work.model)
    work.command("predict", work.model, "a.h5", "--out", "p.h5").refused(message)
    with pytest.raises(elmmpi.InputError, match=message):
        elmmpi.load(work.model)


@pytest.mark.parametrize("sample", [*SAMPLES, "release-0.2.0/iterative", "release-0.2.0/solve"])
def test_files_of_every_released_format_still_open(tmp_path, sample):
    """Each sample holds a finished run, and an unfinished growth to 30 neurons beside it."""
    work = Workspace(shutil.copytree(ROOT / "tests" / "samples" / sample, tmp_path / "moved"))
    with h5py.File(work.folder / "a.h5") as file:
        x, scores = file["X"][...], file["scores"][...]
        is_text = h5py.check_string_dtype(file["y"].dtype)
        work.rows["a.h5"] = x, file["y"].asstr()[...].astype(str) if is_text else file["y"][...]
    np.testing.assert_allclose(elmmpi.load(work.model).scores(x), scores, atol=1e-12)
    assert "Resuming" in work.run("grow", "--to", 30).ok().err
    work.assert_exact()


def test_a_run_with_groups_faded_files_and_a_ridge_for_each_target_still_opens(tmp_path):
    work = Workspace(shutil.copytree(ROOT / "tests" / "samples" / "release-0.2.0" / "judged", tmp_path / "moved"))
    with h5py.File(work.folder / "a.h5") as old, h5py.File(work.folder / "b.h5") as new:
        x, y = (np.vstack([old[name], new[name]]) for name in "Xy")
        stored = {name: new[name][...] for name in new}
    model = elmmpi.load(work.model)
    np.testing.assert_allclose(model.novelty(x), stored["novelty"], rtol=1e-9)
    np.testing.assert_allclose(model.predict_interval(x), stored["intervals"], rtol=1e-9)
    np.testing.assert_allclose(elmmpi.load(work.folder / "pruned.h5").scores(x), stored["pruned"], rtol=1e-9)
    work.run("grow", "--to", 20).ok()
    h = work.reference().hidden(x)
    direct = Ridge(stored["ridges"]).fit(h, y, np.repeat([0.5, 1], 60))
    np.testing.assert_allclose(elmmpi.load(work.model).scores(x), direct.predict(h), rtol=1e-9)


@pytest.mark.parametrize("sample", SAMPLES)
def test_the_recipes_of_every_released_format_still_apply(tmp_path, sample):
    work = Workspace(shutil.copytree(ROOT / "tests" / "samples" / sample, tmp_path / "moved"))
    work.command("predict", "table-model.h5", "table.csv", "--out", "p.h5").ok()
    work.command("convert", "table.csv", "--like", "table.h5", "--out", "again.h5").ok()
    with h5py.File(work.folder / "table.h5") as first, h5py.File(work.folder / "again.h5") as again:
        x = first["X"][...]
        assert np.array_equal(again["X"], x)
    with h5py.File(work.folder / "p.h5") as file:
        np.testing.assert_allclose(file["scores"], work.reference("table-model.h5").scores(x), atol=1e-12)


@pytest.mark.parametrize(
    ("name", "change"),
    [
        ("quantiles/knots", lambda part: part[1:]),
        ("quantiles/knots", lambda part: part[:, ::-1]),
        ("quantiles/knots", lambda part: part[:, 0]),
        ("quantiles/values", lambda part: part[:, 1:]),
        ("quantiles/values", lambda part: part * np.nan),
        ("quantiles/values", lambda part: part.astype("S")),
        ("quantiles/values", None),
        ("convolution/shape", lambda part: part + 1),
        ("convolution/shape", lambda part: -part),
        ("convolution/shape", lambda part: part.astype(float)),
        ("convolution/axes", lambda part: part + 1),
        ("convolution/axes", lambda part: part * 0),
        ("convolution/filters", lambda part: part[:, :1]),
        ("convolution/filters", lambda part: part[..., 0]),
        ("convolution/filters", lambda part: part[..., :0]),
        ("convolution/bias", lambda part: part[1:]),
        ("convolution/bias", lambda part: part[0]),
        ("convolution/pool", lambda part: part + 9),
        ("convolution/stride", lambda part: part * 0),
        ("convolution/stride", lambda part: part + 1),
        ("convolution/stride", None),
    ],
)
def test_a_model_whose_steps_do_not_fit_is_refused(work, name, change):
    work.data("a.h5", *images(40, (7, 6, 2)))
    work.config(data__convolve={"filters": 3}, data__scale="quantile").train()
    with h5py.File(work.model, "r+") as file:
        part = file["input"].pop(name)[...]
        if change:
            file["input"][name] = change(part)
    work.command("predict", work.model, "a.h5", "--out", "p.h5").refused("model.h5", "damaged")
