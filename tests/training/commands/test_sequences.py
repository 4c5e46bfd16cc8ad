"""Random sequences of commands, each on its own number of ranks, against a direct solve after every step."""

import contextlib
import random
import shutil
import tempfile
from pathlib import Path

import numpy as np
import pytest

from elmmpi.parallel.world import open_team
from elmmpi.training.commands.grow import grow
from elmmpi.training.commands.merge import merge
from elmmpi.training.commands.update import update
from elmmpi.training.config.loading import load_config
from elmmpi.training.flow import train
from tests.support import Workspace, classes, targets


class Story:
    """All ranks draw the same choices, and a leading part of them runs each command."""

    def __init__(self, seed, team, folder):
        self.rng, self.team, self.work = random.Random(seed), team, Workspace(folder)
        self.task = self.rng.choice(["classification", "regression"])
        self.files, self.spare, self.model = ["0.h5"], [f"{index}.h5" for index in range(1, 9)], "model-0.h5"
        self.ridge, self.intercept, self.size, self.step = 0.1, self.rng.random() < 0.7, self.rng.randint(1, 60), 0
        self.network = [{"neurons": self.size, "seed": 0}]
        for index in range(9):
            rows = self.rng.randint(15, 40)
            labelled = classes(rows, seed=index, labels=(1, 2, 4, 10 + index % 3))
            x, y = labelled if self.task == "classification" else targets(rows, seed=index)
            self.work.rows[f"{index}.h5"] = x, y
            if team.is_root:
                self.work.data(f"{index}.h5", x, y, w=self.weight(x))
        team.barrier()

    @staticmethod
    def weight(x):
        return np.floor(2 * abs(x[:, -1]))

    def run(self, command, *arguments, model=None, network=None, state=True):
        ranks = self.rng.randint(1, self.team.size)
        layout = {
            "chunk_rows": self.rng.choice([7, 16, 100]),
            "tile_size": self.rng.choice([9, 20, 100]),
            "row_shards": self.rng.choice([shards for shards in (1, 1, 2, 3, 4) if ranks % shards == 0]),
            "lean": state and self.rng.random() < 0.5,
        }
        config = {
            "task": self.task,
            "data": {"train": {"file": self.files, "weight": "w"}, "scale": {"offset": 0.1, "scale": 1.5}},
            "network": network or self.network,
            "solver": {"ridge": self.ridge, "intercept": self.intercept},
            "layout": layout,
            "output": {"model": model or self.model, "state": state},
        }
        if self.team.rank < ranks:
            with self.team.subteam(range(ranks)) as crew:
                command(crew, load_config(config), *arguments)
        self.team.barrier()

    def grow(self):
        self.size += self.rng.choice([1, 9, 50])
        self.run(grow, self.size)

    def add_group(self):
        self.network = [{**group, "neurons": 1} for group in self.network]
        self.network.append({"neurons": 6, "activation": "relu", "seed": 100 + self.step})
        self.size += 6
        self.run(grow)

    def shrink(self):
        self.size = self.rng.randint(1, self.size)
        self.run(update, (), self.size)

    def add_rows(self):
        self.files.insert(self.rng.randint(0, len(self.files)), self.spare.pop())
        self.run(update)

    def forget(self):
        if len(self.files) == 1:
            self.add_rows()
        self.run(update, [self.files.pop(self.rng.randrange(len(self.files)))])

    def new_ridge(self):
        self.ridge, self.intercept = self.rng.choice([0.01, 1, 30]), self.rng.random() < 0.7
        self.run(update)

    def merge(self):
        other = {"neurons": self.rng.choice([1, 20, 130]), "activation": "sigmoid", "seed": self.step}
        self.run(train, model=f"other-{self.step}.h5", network=[other], state=self.rng.random() < 0.7)
        parts, self.model = [Path(self.model), Path(f"other-{self.step}.h5")], f"model-{self.step}.h5"
        self.rng.shuffle(parts)
        self.size += other["neurons"]
        self.run(merge, parts)

    def check(self):
        reference, (x, y) = self.work.reference(self.model), self.work.joined(*self.files)
        assert (len(reference.weights), reference.ridge) == (self.size, self.ridge)
        assert reference.classes is None or reference.classes.tolist() == sorted(set(y[self.weight(x) > 0]))
        assert reference.distance(x, y, self.intercept, self.weight(x)) < 1e-9
        self.team.barrier()


@pytest.mark.parametrize("seed", [*range(25), *(pytest.param(seed, marks=pytest.mark.mpi) for seed in range(25, 27))])
def test_any_sequence_ends_at_the_optimum(seed):
    with open_team() as team:
        folder = team.on_root(lambda: Path(tempfile.mkdtemp()))
        story = Story(f"{seed} {team.size}", team, folder)
        with contextlib.chdir(folder):
            story.run(train)
            story.check()
            moves = [
                story.grow,
                story.add_group,
                story.shrink,
                story.add_rows,
                story.forget,
                story.new_ridge,
                story.merge,
            ]
            for story.step in range(1, 8):
                story.rng.choice(moves)()
                story.check()
        team.on_root(lambda: shutil.rmtree(folder))
