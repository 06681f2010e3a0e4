"""Linear programs, solved with HiGHS. It runs on one thread, without the GIL, and its limits count work, not time."""

from typing import NamedTuple

import highspy
import numpy as np

from rabbet.binpack.arrays import Floats, Ints


class Solution(NamedTuple):
    objective: float
    amounts: Floats
    duals: Floats


class Program:
    """Minimise cost, with every row at or above its demand and every column between 0 and its upper bound."""

    def __init__(self, demands: Floats) -> None:
        self._highs = highspy.Highs()
        self._highs.setOptionValue("output_flag", False)
        self._highs.setOptionValue("threads", 1)
        self._highs.setOptionValue("presolve", "off")
        self._rows = len(demands)
        nothing = np.zeros(0, dtype=np.int32)
        self._highs.addRows(self._rows, demands, np.full(self._rows, np.inf), 0, nothing, nothing, np.zeros(0))
        self.columns = 0
        self.iterations = 0

    def add_sparse(self, costs: Floats, starts: Ints, rows: Ints, entries: Floats, upper: Floats | None = None) -> None:
        count = len(costs)
        upper = np.full(count, np.inf) if upper is None else upper
        indices = starts.astype(np.int32), rows.astype(np.int32)
        self._highs.addCols(count, costs, np.zeros(count), upper, len(rows), *indices, entries)
        self.columns += count

    def add(self, costs: Floats, columns: Floats, upper: Floats | None = None) -> None:
        """`columns` is column by row."""
        column, rows = columns.nonzero()
        self.add_sparse(costs, np.searchsorted(column, np.arange(len(costs))), rows, columns[column, rows], upper)

    def remove(self, columns: Ints) -> None:
        self._highs.deleteCols(len(columns), columns.astype(np.int32))
        self.columns -= len(columns)

    def rule_out(self, columns: Ints) -> None:
        zeros = np.zeros(len(columns))
        self._highs.changeColsBounds(len(columns), columns.astype(np.int32), zeros, zeros)

    def reduced_costs(self) -> Floats:
        """By column, after `solve`: the least that one unit of it adds to the cost."""
        return np.array(self._highs.getSolution().col_dual)

    def set_demands(self, demands: Floats) -> None:
        for row, demand in enumerate(demands.tolist()):
            self._highs.changeRowBounds(row, demand, np.inf)

    def set_costs(self, columns: Ints, costs: Floats) -> None:
        self._highs.changeColsCost(len(columns), columns.astype(np.int32), costs)

    def solve(self, *, primal: bool = False, iterations: int = 100_000) -> Solution | None:
        """The primal simplex method is the quicker after columns have been added."""
        self._highs.setOptionValue("simplex_strategy", 4 if primal else 1)
        self._highs.setOptionValue("simplex_iteration_limit", iterations)
        self._highs.run()
        self.iterations += self._highs.getInfoValue("simplex_iteration_count")[1]
        if self._highs.getModelStatus() != highspy.HighsModelStatus.kOptimal:
            return None
        solution = self._highs.getSolution()
        duals = np.maximum(np.array(solution.row_dual), 0)
        return Solution(self._highs.getObjectiveValue(), np.array(solution.col_value), duals)

    def whole_number_bound(self, nodes: int, whole_columns: int | None = None) -> float:
        """What branch and bound can prove, within that many nodes, of the least cost in whole numbers.

        With `whole_columns`, only the first so many need be whole.
        """
        count = whole_columns or self.columns
        self._highs.changeColsIntegrality(count, np.arange(count, dtype=np.int32), np.ones(count, dtype=np.uint8))
        self._highs.setOptionValue("mip_max_nodes", nodes)
        # These look for good answers, and only the bound is wanted.
        for heuristic in ("feasibility_jump", "rins", "rens", "root_reduced_cost"):
            self._highs.setOptionValue(f"mip_heuristic_run_{heuristic}", False)
        self._highs.run()
        bound: float = self._highs.getInfo().mip_dual_bound
        return bound * (1 - 1e-6) if np.isfinite(bound) else 0.0

    def best_found(self) -> Floats | None:
        """The best amounts that `whole_number_bound` came across, if any."""
        solution = self._highs.getSolution()
        return np.array(solution.col_value) if solution.value_valid else None
