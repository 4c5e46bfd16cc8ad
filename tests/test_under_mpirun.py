import re

import pytest

from tests.support import ROOT, launch, python


@pytest.mark.launches
@pytest.mark.parametrize("ranks", [2, 3, 5, 8])
def test_the_mpi_tests_pass(ranks):
    files = ["tests/linalg/test_tree.py", "tests/parallel/test_team.py"]
    files += ["tests/training/commands/test_sequences.py"] * (
        ranks in (3, 5)
    )  # each command takes any number of those ranks
    options = ["-x", "-q", "--only-mpi", "--assert=plain", "-p", "no:cacheprovider", "-p", "pytest_mpi"]
    ran = launch(
        python(ranks, "-m", "mpi4py", "-m", "pytest", *options, *files),
        ROOT,
        {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"},
        timeout=280,
    )
    assert ran.status == 0, ran.out + ran.err
    assert len(re.findall(r"\d+ passed", ran.out)) == ranks, ran.out
