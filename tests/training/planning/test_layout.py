import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from elmmpi.base import spans
from elmmpi.linalg.tiles.grid import Upper, factor_grid, sums_grid
from elmmpi.linalg.tiles.schedule import Schedule, build_tree
from elmmpi.solvers.choice import solver_for
from elmmpi.solvers.dual import DualProblem, DualSolver
from elmmpi.solvers.primal import PrimalSolver
from elmmpi.solvers.problem import Problem
from elmmpi.training.config.schema import LayoutSettings, Output
from elmmpi.training.planning import costs
from elmmpi.training.planning.layout import choose_layout
from elmmpi.training.planning.machine import Machine

some_spans = st.lists(st.tuples(st.integers(0, 40), st.integers(0, 40)), max_size=5)


def members(found):
    return [index for start, stop in found for index in range(start, stop)]


@given(some_spans, some_spans, st.integers(1, 7))
def test_spans_behave_like_sets(first, second, parts):
    tidy = spans.union(first)
    assert members(tidy) == sorted(set(members(first)))
    assert members(spans.without(tidy, second)) == sorted(set(members(first)) - set(members(second)))
    shares = [members(share) for share in spans.split(tidy, parts)]
    assert [index for share in shares for index in share] == members(tidy)
    assert max(map(len, shares)) - min(map(len, shares)) <= 1


@given(st.integers(1, 200), st.integers(1, 12), st.integers(1, 50), st.integers(0, 200))
def test_every_tile_is_summed_once_from_columns_that_are_sent_and_the_tree_covers_them(size, ranks, widest, old):
    old, blocks = min(old, size), min(ranks, size)
    tiling, grid = sums_grid(size, blocks, widest, [old])
    assert old in tiling.edges and 0 < min(np.diff(tiling.edges)) <= max(np.diff(tiling.edges)) <= widest
    schedules = [Schedule(tiling, grid, rank, [(0, old)]) for rank in range(ranks)]
    summed = sorted((i, j) for schedule in schedules for i, row in schedule.work.items() for j in row)
    assert summed == [(i, j) for i, j in Upper(range(tiling.count)) if tiling.edges[j] >= old]
    expected = [(tile, rank, tile in s.held) for rank, s in enumerate(schedules) for tile in s.held + s.passing]
    assert sorted(expected) == sorted(send for schedule in schedules for send in schedule.sends)
    root = build_tree(tiling, ranks, old)
    leaves = [tile for node in root.bottom_up() if not node.children for tile in node.tiles]
    assert leaves == list(range(tiling.count)) and root.ranks == range(ranks)


@pytest.mark.parametrize(
    ("size", "ranks", "old", "slack"),
    [(4000, 2, 0, 1.01), (9000, 3, 0, 1.01), (64_000, 64, 0, 1.01), (6000, 12, 4000, 1.25)],
)
def test_streaming_work_is_even_also_in_growth(size, ranks, old, slack):
    tiling, grid = choose_layout(Problem(10**4, size, 10, 1), ranks, LayoutSettings()).tiles([old])
    load = np.array([Schedule(tiling, grid, rank, [(0, old)]).products for rank in range(ranks)])
    assert load.sum() == size**2 - old**2 and load.max() <= slack * load.mean()


def test_a_rank_of_thousands_needs_few_columns_also_in_growth():
    tiling, grid = choose_layout(Problem(10**8, 10**6, 1000, 1000), 4096, LayoutSettings()).tiles([600_000])
    for rank in (0, 65, 2000, 4095):
        schedule = Schedule(tiling, grid, rank, [(0, 600_000)])
        assert schedule.width(schedule.held + schedule.passing) < 1.02 * 2 * 10**6 / 64
        assert schedule.products == pytest.approx((10**12 - 600_000**2) / 4096, rel=0.02)


def test_a_join_gives_tiles_to_the_ranks_of_both_sides():
    grid = factor_grid(range(4, 12), range(16))
    assert {grid.owner(i, j) for i, j in Upper(range(8, 16))} == set(range(4, 12))


def test_columns_are_recomputed_where_the_link_is_slower_than_making_them():
    def recomputes(inputs, gigabits, hosts=2, kind=Problem, **settings):
        problem, machine = kind(200_000, 2000, inputs, 1), Machine(hosts=hosts, link_bytes=gigabits * 1e9 / 8)
        return choose_layout(problem, 2, LayoutSettings(row_shards=1, **settings), machine=machine).recomputes

    assert recomputes(16, 1) and recomputes(16, 100, recompute=True)
    assert not any([recomputes(16, 100), recomputes(5000, 1), recomputes(16, 1, hosts=1)])
    assert not recomputes(16, 1, recompute=False) and not recomputes(16, 1, kind=DualProblem, recompute=True)


@given(st.integers(3, 7), st.integers(0, 12), st.sampled_from([1e8, 1e10, 1e12]))
def test_checkpoints_take_little_time_at_any_size_unless_their_interval_is_given(digits, doublings, storage):
    machine = Machine(hosts=2**doublings, storage_bytes=storage)
    layout = choose_layout(Problem(10**9, 10**digits, 100, 10), machine.hosts, LayoutSettings())
    phases = costs.seconds(layout, machine, Output(model="model.h5"))
    assert phases["checkpoints"] < 0.05 * sum(phases.values())
    assert Output(model="model.h5", checkpoint_seconds=600).checkpoint_interval(10**digits) == 600


def test_memory_falls_with_the_ranks_and_does_not_follow_the_rows():
    def memory(rows, ranks):
        return choose_layout(Problem(rows, 10**6, 100, 1), ranks, LayoutSettings(row_shards=1, lean=True)).memory

    assert memory(10**7, 1024) == memory(10**10, 1024) < 1.3 * 4e12 / 1024
    assert memory(10**7, 1024) < 0.3 * memory(10**7, 256)


def test_a_small_network_with_many_rows_is_spread_by_rows():
    def shards(rows, neurons, ranks, hosts):
        problem = Problem(rows, neurons, 16, 1)
        return choose_layout(problem, ranks, LayoutSettings(), machine=Machine(hosts=hosts)).shards

    assert shards(2 * 10**6, 512, 2, hosts=2) == 2
    assert shards(10**9, 4096, 256, hosts=8) == 128
    assert shards(60_000, 4000, 8, hosts=1) == shards(1000, 100, 8, hosts=2) == 1


def test_the_dual_form_is_for_more_neurons_than_rows():
    chosen = [solver_for("auto", "direct", Problem(7494, neurons, 16, 1)) for neurons in (100_000, 7000)]
    assert chosen == [DualSolver, PrimalSolver]
