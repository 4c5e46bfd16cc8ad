"""The ways to solve, and which of them suits a problem."""

from dataclasses import replace

from elmmpi.base.errors import InputError
from elmmpi.solvers.dual import DualProblem, DualSolver
from elmmpi.solvers.iterative.solver import IterativeSolver
from elmmpi.solvers.job import FormName
from elmmpi.solvers.primal import PrimalSolver
from elmmpi.solvers.problem import Problem
from elmmpi.solvers.solver import Solver

SOLVERS: dict[FormName, type[Solver]] = {"primal": PrimalSolver, "dual": DualSolver, "iterative": IterativeSolver}


def solver_for(form: str, method: str, problem: Problem, may_need_all_rows: bool = True) -> type[Solver]:
    """From the config's `form` and `method`. The dual form needs all rows at hand."""
    if form == "dual" and method == "iterative":
        raise InputError("form: dual is for more neurons than rows, and method: iterative for fewer. Remove one.")
    bare = replace(Problem.like(problem), outputs=0, geometry=None)
    primal, dual = (one.stream_flops + one.solve_flops for one in (bare, DualProblem.like(bare)))
    if form == "dual" or (form == "auto" and may_need_all_rows and dual < primal):
        return DualSolver
    return IterativeSolver if method == "iterative" else PrimalSolver
