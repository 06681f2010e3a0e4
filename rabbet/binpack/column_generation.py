"""Column generation: an LP chooses how often to use each known pattern, and its duals suggest better patterns.

Left alone the duals swing wildly and the search crawls, so each is kept in a box around its recent value.
"""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from rabbet.binpack.arrays import Floats, Ints, Mask
from rabbet.binpack.deadline import IsOverdue, never
from rabbet.binpack.fill import fill
from rabbet.binpack.highs import Program
from rabbet.binpack.knapsack import WIDE, best_loads
from rabbet.binpack.problem import EPSILON, Packing, Pattern, Problem

_ROUNDS = 30
_EXACT_WORK = 1_000_000
_NARROW = 200
_CELLS_A_ROUND = 30_000
_COLUMNS_A_ROUND = 100
_BOX = 0.15
_BOX_SHRINKAGE = 0.95
_NOISE = 0.04
_GAINFUL = 1 + 1e-5


class LpSolution(NamedTuple):
    """A solution of the master problem."""

    patterns: list[Pattern]
    amounts: Floats
    """How many nodes of each pattern, in fractions."""
    duals: Floats
    cost: float

    def offerings(self, problem: Problem) -> Mask:
        """The offerings that the LP uses."""
        offerings = np.zeros(len(problem.price), dtype=np.bool_)
        offerings[[self.patterns[index].offering for index in (self.amounts > 1e-6).nonzero()[0]]] = True
        return offerings


class MasterProblem:
    """The LP that chooses how many nodes follow each known pattern."""

    def __init__(self, problem: Problem, start: Packing, values: Floats, is_overdue: IsOverdue = never) -> None:
        """`values` are a guess at the duals."""
        self._problem, self._centre, self._is_overdue = problem, values, is_overdue
        self._random = np.random.default_rng(0)
        self._program = Program(problem.counts.astype(np.float64))
        self._patterns: dict[Pattern, None] = {}
        self._returns = np.ones(len(problem.price))
        """By offering: the value per dollar of its latest best pattern."""
        items = np.arange(len(values))
        # Stabilisation: an item can be covered directly at the top of its box, or in surplus at the bottom.
        self._program.add_sparse(values, items, items, np.ones(len(items)))
        self._program.add_sparse(values, items, items, -np.ones(len(items)), problem.counts.astype(np.float64))
        self._add(pattern for pattern, _ in start)

    def search(self, good_enough: float, iterations: int) -> LpSolution | None:
        """Adds columns until the LP costs `good_enough`, none improves it, or the simplex iterations are spent."""
        program, boxes = self._program, np.arange(2 * len(self._centre))
        width, idle, cost = _BOX, 0, np.inf
        for _ in range(_ROUNDS):
            program.set_costs(boxes, np.concatenate([self._centre * (1 + width), -self._centre * (1 - width)]))
            solution = program.solve(primal=True)
            if solution is None:
                return None
            traded = (solution.amounts[boxes] * np.tile(self._centre, 2)).sum() / solution.objective
            is_good = traded < 1e-3 and solution.objective <= good_enough
            if is_good or program.iterations > iterations or self._is_overdue():
                break
            is_gaining, cost = traded > 1e-3 or solution.objective < cost * (1 - 1e-4), solution.objective
            self._price(solution.duals)
            idle = 0 if is_gaining else idle + 1
            if idle == 3:
                break
            self._centre = np.maximum((self._centre + solution.duals) / 2, self._centre.max() * 1e-4)
            width *= _BOX_SHRINKAGE
        program.remove(boxes)
        return self._relaxation()

    def search_exactly(self, relaxation: LpSolution) -> LpSolution:
        """Continues with knapsack pricing, which is slower but gives duals that can prove a lower bound."""
        problem, work, width = self._problem, 0, _NARROW
        while work < _EXACT_WORK and not self._is_overdue():
            improved = 0
            for offering in np.argsort(-self._returns, kind="stable").tolist():
                found = best_loads(problem, offering, relaxation.duals, width)
                added = self._add(
                    Pattern.of(offering, load) for load in found.loads if self._is_feasible(offering, load)
                )
                self._returns[offering] = found.ceiling / max(problem.price[offering], EPSILON) + bool(added)
                work, improved = work + found.work, improved + bool(added)
                if improved == 3 or work > _EXACT_WORK:
                    break
            if improved:
                relaxation = self._relaxation() or relaxation
            elif width < WIDE:
                width = WIDE
            else:
                break
        return relaxation

    def _is_feasible(self, offering: int, load: Ints) -> bool:
        return bool(self._problem.opens[offering][load > 0].any()) and self._problem.may_share(load)

    def _relaxation(self) -> LpSolution | None:
        solution = self._program.solve()
        return solution and LpSolution(list(self._patterns), solution.amounts, solution.duals, solution.objective)

    def _price(self, duals: Floats) -> None:
        """The pricing step: fills a node around each item, and adds the patterns whose value is above their price."""
        problem, random = self._problem, self._random
        nodes = int(np.clip(_CELLS_A_ROUND // len(duals), 150, 150 if problem.groups else 300))
        firsts = np.resize(random.permutation(len(duals)), nodes)
        score = self._returns[:, None] + 0.03 * random.gumbel(size=(len(problem.price), nodes))
        offerings = np.where(problem.opens[:, firsts], score, -np.inf).argmax(axis=0)
        profit = duals * (1 + _NOISE * random.uniform(-1.7, 1.7, (nodes, len(duals)))) + EPSILON**2
        taken = fill(problem, offerings, firsts, problem.counts, profit, stride=0.7)
        returns = np.einsum("kc,c->k", taken, duals) / np.maximum(problem.price[offerings], EPSILON)
        best = np.zeros(len(problem.price))
        np.maximum.at(best, offerings, returns)
        self._returns = np.minimum(np.where(best > 0, best, self._returns + 0.01), best.max())
        order = np.argsort(-returns, kind="stable")
        order = order[returns[order] > _GAINFUL]
        # The best for each first item, so that the columns of one round do not all improve the same rows.
        order = order[np.sort(np.unique(firsts[order] * len(best) + offerings[order], return_index=True)[1])]
        self._add(Pattern.of(offerings[node], taken[node]) for node in order[:_COLUMNS_A_ROUND])

    def _add(self, patterns: Iterable[Pattern]) -> int:
        new = [pattern for pattern in dict.fromkeys(patterns) if pattern not in self._patterns]
        if new:
            self._patterns |= dict.fromkeys(new)
            rows, entries = np.array([entry for pattern in new for entry in pattern.load]).T
            starts = np.cumsum([0, *(len(pattern.load) for pattern in new[:-1])])
            costs = self._problem.price[[pattern.offering for pattern in new]]
            self._program.add_sparse(costs, starts, rows, entries.astype(np.float64))
        return len(new)


def round_down(problem: Problem, relaxation: LpSolution) -> Packing:
    """Rounds the LP solution: its whole nodes, then the nearly whole ones, as far as there are items for them."""
    left, packing = problem.counts.copy(), []
    whole = np.floor(relaxation.amounts + 1e-6)
    fractions = relaxation.amounts - whole
    wanted = [(index, int(whole[index])) for index in np.argsort(-whole, kind="stable")[: (whole > 0).sum()]]
    wanted += [(index, 1) for index in np.argsort(-fractions, kind="stable")[: (fractions > 0.6).sum()]]
    for index, most in wanted:
        items, counts = np.array(relaxation.patterns[index].load).T
        if nodes := min(most, int((left[items] // counts).min())):
            left[items] -= counts * nodes
            packing.append((relaxation.patterns[index], nodes))
    return packing
