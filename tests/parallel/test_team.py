import numpy as np
import pytest

from elmmpi.base.errors import InputError, Stopped
from elmmpi.parallel import team as team_module
from elmmpi.parallel.pacing import Ballot
from elmmpi.parallel.world import open_team

pytestmark = pytest.mark.mpi


def test_large_values_travel_in_pieces(monkeypatch):
    monkeypatch.setattr(team_module, "_PIECE_BYTES", 808)
    with open_team() as team:
        values = np.arange(1000.0).reshape(40, 25)
        assert (team.sum(np.asfortranarray(values * (team.rank + 1))) == values * sum(range(team.size + 1))).all()
        assert (team.broadcast(values + team.rank, team.size - 1) == values + team.size - 1).all()
        assert [part[0, 0] for part in team.collect([values + team.rank])] == list(range(team.size))


def test_one_ranks_error_is_raised_on_all_and_outranks_a_stop():
    with open_team() as team, pytest.raises(InputError, match="the last"), team.together():
        raise InputError("the last") if team.rank == team.size - 1 else Stopped()


def test_a_ballot_is_carried_on_all_ranks_in_the_same_round():
    with open_team() as team:
        ballot = Ballot(team)
        answers = [ballot.carried(round_ == 2 and team.rank == 1) for round_ in range(6)]
    assert answers == [False, False, False, True, False, False]
