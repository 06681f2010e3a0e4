"""Costs that no packing can be below."""

from rabbet.planner.packing.exact import exact, subsets
from rabbet.planner.packing.problem import Floats, Problem
from rabbet.planner.packing.rates import RateModel


def lower_bound(problem: Problem, duals: Floats | None, improve: bool) -> float:
    if subsets(problem) <= (1024 if improve else 16):
        return problem.cost(exact(problem))
    return RateModel(problem).bound(problem)
