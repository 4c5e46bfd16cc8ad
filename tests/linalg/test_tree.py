"""The tree against direct solves and against the paper's own formulas. Each test runs alone and under mpirun."""

import numpy as np
import pytest
from numpy.linalg import inv

from elmmpi.linalg.backends.cpu import Backend
from elmmpi.linalg.schur import System, TreeSolver
from elmmpi.linalg.tiles import substitution
from elmmpi.linalg.tiles.cholesky import Breakdown
from elmmpi.linalg.tiles.grid import Tiling, Upper
from elmmpi.linalg.tiles.schedule import build_tree
from elmmpi.linalg.tiles.tiled import BlockVector
from elmmpi.parallel.world import open_team

RIDGE = 0.3


@pytest.fixture(params=["alone", pytest.param("launched", marks=pytest.mark.mpi)])
def team():
    with open_team() as found:
        yield found


def problem(size):
    rng = np.random.default_rng(size)
    h = np.tanh(rng.standard_normal((90, 4)) @ rng.standard_normal((4, size)))
    return h.T @ h, h.T @ rng.standard_normal((90, 3))


def supply(dense):
    def put(matrix, orders):
        for i, j in (tile for grid, part in orders for tile in grid.owned(matrix.team.rank, part)):
            matrix.tiles[i, j] = np.array(dense[matrix.tiling.of(i), matrix.tiling.of(j)], order="F")

    return put


def system_of(team, gram, rhs, widest, old=0):
    size = len(gram)
    vector = BlockVector.of(team, Tiling.cut(size, min(team.size, size), widest, [old]), rhs)
    return System(np.zeros((size, 1)), np.zeros((size, 1)), None, vector, gram.diagonal(), 1.0)


def solve_all(team, gram, rhs, widest, old=0):
    """The weights of every node by its tiles, the root, and what it has solved."""
    system, seen = system_of(team, gram, rhs, widest, old), []
    stored = np.linalg.cholesky(gram[:old, :old] + RIDGE * np.eye(old)).T
    unseen = gram.copy()
    unseen[:old, :old] = np.nan  # growth must not need the old block

    class Watched(TreeSolver):
        def _solve_node(self, factor, node, weights):
            super()._solve_node(factor, node, weights)
            seen.append((node.tiles, weights[node.tiles].copy()))

    root = build_tree(system.rhs.tiling, team.size, old)
    whole = Watched(Backend(), system, RIDGE, supply(unseen), supply(stored)).solve(team, root)
    seen = team.collect(seen)
    return {tiles: np.vstack([part for at, part in seen if at == tiles]) for tiles, _ in seen}, root, whole


@pytest.mark.parametrize(
    ("size", "widest", "old"), [(1, 1, 0), (3, 9, 0), (37, 3, 0), (41, 50, 0), (37, 4, 36), (37, 4, 11), (20, 3, 20)]
)
def test_every_node_holds_the_optimum_of_its_subnetwork(team, size, widest, old):
    gram, rhs = problem(size)
    seen, root, whole = solve_all(team, gram, rhs, widest, old)
    assert set(seen) == {node.tiles for node in root.bottom_up()}
    matrix = gram + RIDGE * np.eye(size)
    for tiles, weights in seen.items():
        own = whole.factor.tiling.of(tiles)
        np.testing.assert_allclose(weights, np.linalg.solve(matrix[own, own], rhs[own]), atol=1e-10)
    for rows, columns, tile in whole.factor.placed():
        found = np.triu(tile) if rows == columns else tile
        np.testing.assert_allclose(found, np.linalg.cholesky(matrix).T[rows, columns], atol=1e-10)


def test_the_factor_is_spread_over_all_ranks(team):
    _, root, whole = solve_all(team, *problem(80), widest=2)
    assert 0 < len(whole.factor.tiles) <= 1.4 * len(list(Upper(root.tiles))) / team.size


@pytest.mark.parametrize("old", [0, 13])
def test_a_join_is_the_papers_map(team, old):
    gram, rhs = problem(29)
    old = old or 14 * (team.size == 1)  # one rank has a join only in growth
    seen, root, whole = solve_all(team, gram, rhs, 4, old)
    (w1, w2), weights = (seen[child.tiles] for child in root.children), whole.weights.whole()
    k, matrix = len(w1), gram + RIDGE * np.eye(29)
    a, b, c = matrix[:k, :k], matrix[:k, k:], matrix[k:, k:]
    s_c, s_a = a - b @ inv(c) @ b.T, c - b.T @ inv(a) @ b
    e, d = inv(np.eye(k) - inv(a) @ b @ inv(c) @ b.T), np.eye(29 - k) + inv(c) @ b.T @ inv(s_c) @ b

    eq13 = np.block([[e, -inv(s_c) @ b], [-inv(c) @ b.T @ e, d]]) @ np.vstack([w1, w2])
    eq17 = np.block([[inv(s_c) @ a, -inv(s_c) @ b], [-inv(s_a) @ b.T, inv(s_a) @ c]]) @ np.vstack([w1, w2])
    eq24 = np.vstack([e, -inv(c) @ b.T @ e]) @ w1 - np.vstack([inv(s_c) @ b, -d]) @ w2
    for expected in (eq13, eq17, eq24):
        np.testing.assert_allclose(weights, expected, atol=1e-9)
    assert not np.allclose(weights, np.vstack([w1, w2]), atol=1e-2)


@pytest.mark.parametrize("where", [0, 17, 36])
def test_a_breakdown_anywhere_reaches_all_ranks(team, where):
    gram, rhs = problem(37)
    gram[where, where] = -1
    with pytest.raises(Breakdown):
        solve_all(team, gram, rhs, 2)


def test_targets_in_batches_give_the_same_weights(team, monkeypatch):
    monkeypatch.setattr(substitution, "BATCH_VALUES", 1)
    gram, rhs = problem(37)
    weights = solve_all(team, gram, rhs, 3, old=11)[2].weights.whole()
    np.testing.assert_allclose(weights, np.linalg.solve(gram + RIDGE * np.eye(37), rhs), atol=1e-10)


@pytest.mark.parametrize("rows", [1, 5, 11])
def test_a_paused_elimination_goes_on_and_can_be_finished_from_its_copy(team, rows):
    (gram, rhs), copy, left = problem(37), np.zeros((37, 37)), []
    system = system_of(team, gram, rhs, 3)

    def pace(steps, factor, pause):
        for done, _ in enumerate(steps, 1):
            if done == rows:
                left.append(pause())
                for down, across, tile in factor.placed():
                    copy[down, across] = tile
            yield

    tree = TreeSolver(Backend(), system, RIDGE, supply(gram), pace=pace)
    first = tree.solve(team, build_tree(system.rhs.tiling, team.size))
    second = TreeSolver(Backend(), system, RIDGE, None).resume(team, supply(team.sum(copy)), left[0])
    for solved in (first, second):
        np.testing.assert_allclose(solved.weights.whole(), np.linalg.solve(gram + RIDGE * np.eye(37), rhs), atol=1e-10)
