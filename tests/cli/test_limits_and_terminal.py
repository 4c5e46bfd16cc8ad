"""Absurd input is refused before it is acted on, and the terminal gets neither a traceback nor a file's codes."""

import resource
import tracemalloc

import numpy as np
import pytest

from elmmpi.solvers.gram import RowAdder
from tests.support import classes, finish, launch, python, start


@pytest.mark.parametrize("form", ["primal", "auto"])
@pytest.mark.parametrize("neurons", [10**10, 10**18])
@pytest.mark.parametrize("command", ["train", "grow", "plan"])
def test_absurd_networks_are_refused_with_their_figures(work, command, neurons, form):
    work.config(solver__form=form).train()
    words = ["--to", neurons] if command == "grow" else ["--set", f"network.neurons={neurons}"]
    tracemalloc.start()
    ran = work.run(command, *words, *["--memory", "4G"] * (command == "plan"))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    ran.refused("Not enough memory", f"{neurons:,}")
    assert peak < 20e6


@pytest.mark.parametrize("words", [["grow", "--to", 10**30], ["plan", "--ranks", 10**12], ["plan", "--link", 10**400]])
def test_absurd_options_are_refused(work, words):
    work.run(*words).refused("beyond the limit")


def test_running_out_of_memory_gets_one_message(work, monkeypatch):
    monkeypatch.setattr(RowAdder, "add", lambda *_: np.empty(2**50))
    work.run("train").refused("Out of memory", status=1)


SHORT_OF_MEMORY = """
import sys, numpy
from elmmpi.__main__ import main
from elmmpi.parallel.launcher import launched_rank
from elmmpi.solvers.gram import RowAdder
if launched_rank():
    RowAdder.add = lambda *_: numpy.empty(2**50)
sys.exit(main(sys.argv[1:]))"""


@pytest.mark.launches
def test_one_rank_that_runs_out_of_memory_ends_all_with_a_message(work):
    ran = launch(python(2, "-c", SHORT_OF_MEMORY, "train", work.path))
    assert ran.status and "Traceback" not in ran.err and "rank 1: Out of memory" in ran.err, ran.err


def test_a_limit_on_the_address_space_is_seen_before_the_work(work):
    work.config(neurons=16_000, solver__form="primal")
    process = start(
        python(1, "-m", "elmmpi.train", work.path),
        env={"OPENBLAS_NUM_THREADS": "1"},
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_AS, (2**30, 2**30)),
    )
    finish(process).refused("Not enough memory", "ulimit -v")


@pytest.mark.parametrize("words", [["info", "model.h5"], ["evaluate", "model.h5", "a.h5"]])
def test_a_full_standard_output_gets_one_message(work, words):
    work.train()
    with open("/dev/full", "w") as full:
        ran = finish(start(python(1, "-m", "elmmpi", *words), work.folder, stdout=full))
    assert "Exception" not in ran.refused("standard output", status=1).err


@pytest.mark.parametrize(
    "words", [["train", "n" * 5000], ["info", "n" * 5000], ["report", "model.h5", "--out", "n" * 300]]
)
def test_a_path_that_the_system_refuses_gets_one_message(work, words):
    work.train()
    ran = work.command(*words)
    ran.refused("too long", status=ran.status or 2)


def test_control_characters_from_a_file_are_spelt_out(work):
    labels, names = ("\x1b[31mred", "two\nlines", "bell\a\x9b"), np.array([*"abcd", "e\x1b[2J\r"])
    work.data("a\x1b.h5", *classes(90, labels=labels), X_names=names, **{"more\x1b]0;": [1]})
    work.data("other.h5", *classes(9, labels=labels), X_names=np.array([*"abcde"]))
    work.config("a\x1b.h5")
    commands = [
        ["train", "config.yaml"],
        ["plan", "config.yaml"],
        *(["info", name] for name in ("a\x1b.h5", "model.h5", "model.state")),
        *(["evaluate", "model.h5", name] for name in ("a\x1b.h5", "other.h5")),
        ["info", "model.h5", "\x1b"],
    ]
    printed = "".join(ran.out + ran.err for ran in (work.command(*words) for words in commands))
    assert all(line.isprintable() for line in printed.split("\n"))
    assert "\\x1b[31mred" in printed and "e\\x1b[2J\\r" in printed and "two\nlines" not in printed
