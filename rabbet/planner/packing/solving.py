"""Chooses the methods for a problem, and how much work each may do."""

from typing import NamedTuple

from rabbet.planner.packing.exact import exact, subsets
from rabbet.planner.packing.first_fit import first_fit
from rabbet.planner.packing.greedy import greedy
from rabbet.planner.packing.problem import Floats, Packing, Problem
from rabbet.planner.packing.rates import RateModel


class Solved(NamedTuple):
    packing: Packing
    duals: Floats | None = None
    """What each item was found to cost, if the search went that far."""


def solve(problem: Problem, improve: bool) -> Solved:
    if subsets(problem) <= (1024 if improve else 128):
        return Solved(exact(problem))
    return Solved(min(greedy(problem, RateModel(problem)), first_fit(problem), key=problem.cost))
