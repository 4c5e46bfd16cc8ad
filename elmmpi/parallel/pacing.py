"""Long loops that all ranks can leave together: for a checkpoint, a request to stop or an error."""

from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from typing import TypeVar

import numpy as np

from elmmpi.base.errors import Stopped
from elmmpi.parallel.launcher import stop_requested
from elmmpi.parallel.team import Request, Team

T = TypeVar("T")


class Ballot:
    """Asks again and again whether any rank wants a pause. Each answer comes one round late, so nobody waits."""

    def __init__(self, team: Team) -> None:
        self._team = team
        self._votes = np.zeros(1, np.int64)
        self._request: Request = None

    def carried(self, vote: bool) -> bool:
        """All ranks must call this equally often. A rank that has noted an error always votes for the pause."""
        self._team.wait(self._request)
        if self._votes[0]:
            self._votes[0] = 0
            return True
        self._votes[0] = vote or self._team.has_failed
        self._request = self._team.start_sum(self._votes)
        return False


def paced(
    team: Team,
    steps: Generator[T, None, None],
    save: Callable[[], None] = lambda: None,
    is_due: Callable[[], bool] = bool,
) -> Iterator[T]:
    """The steps, with a pause to `save` when that `is_due`, and an end when any rank is told to stop. Collective.

    All ranks must have equally many steps. Errors that they note on the way are raised before anything is saved.
    """
    ballot = Ballot(team)
    with closing(steps):  # so that an error leaves no file open
        for step in steps:
            yield step
            if ballot.carried(stop_requested() or is_due()):
                team.raise_if_any_failed()
                save()
                stop_if_asked(team)
    team.raise_if_any_failed()


def stop_if_asked(team: Team) -> None:
    """Collective."""
    team.defer_error(Stopped() if stop_requested() else None)
    team.raise_if_any_failed()
