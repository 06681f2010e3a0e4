"""Every packing method and every bound, against brute force on small problems."""

import itertools
import sys
import threading
from functools import cache

import numpy as np
import pytest

from rabbet.binpack import solve
from rabbet.binpack.column_generation import MasterProblem
from rabbet.binpack.exact import exact
from rabbet.binpack.first_fit import first_fit
from rabbet.binpack.greedy import Guide, greedy
from rabbet.binpack.highs import Program
from rabbet.binpack.knapsack import best_loads
from rabbet.binpack.local_search import local_search
from rabbet.binpack.lower_bounds import lower_bound
from rabbet.binpack.lp_relaxation import solve_relaxation
from rabbet.binpack.problem import UNLIMITED, Group, Problem, undominated
from rabbet.binpack.shadow_prices import ShadowPriceModel, item_values


def random_problem(seed, items=4, most=3):
    random = np.random.default_rng(seed)
    sizes = np.column_stack([random.integers(0, 9, (items, 2)), np.ones(items)])
    capacity = np.vstack(
        [np.column_stack([random.integers(4, 25, (4, 2)), random.integers(2, 9, 4)]), [[9, 9, 3]]]
    ).astype(float)
    price = capacity[:, :2].sum(axis=1) * random.uniform(0.7, 1.3, 5)
    admits = (capacity[:, None] >= sizes).all(axis=2) & (random.random((5, items)) < 0.85)
    admits[-1] = True
    opens = admits & (random.random(admits.shape) < 0.9)
    opens[-1] = True
    caps = random.choice([1, 2, UNLIMITED, UNLIMITED, UNLIMITED], items)
    groups = []
    if random.random() < 0.5:
        groups.append(Group(np.arange(3), np.array([1, 1, 0]), np.array([2, UNLIMITED, 0])))
        caps[0] = min(caps[0], 2)
    return Problem(sizes, random.integers(1, most + 1, items), caps, capacity, price, admits, opens, groups)


def is_node(problem, offering, load):
    present = load > 0
    return (
        (load @ problem.sizes <= problem.capacity[offering]).all()
        and problem.admits[offering, present].all()
        and problem.opens[offering, present].any()
        and (load <= problem.caps).all()
        and all((load[i] @ weights <= limits[present[i]]).all() for i, weights, limits in problem.groups)
    )


def loads_within(counts):
    return (np.array(load) for load in itertools.product(*(range(count + 1) for count in counts)) if any(load))


def optimum(problem):
    nodes = []
    for load in loads_within(problem.counts):
        prices = [price for offering, price in enumerate(problem.price) if is_node(problem, offering, load)]
        nodes += [(load.tolist(), min(prices))] if prices else []

    @cache
    def best(left):
        rests = ((tuple(a - b for a, b in zip(left, load, strict=True)), price) for load, price in nodes)
        return min((price + best(rest) for rest, price in rests if min(rest) >= 0), default=0)

    return best(tuple(problem.counts.tolist()))


def assert_valid(problem, packing):
    assert (problem.packed(packing) == problem.counts).all()
    for pattern, nodes in packing:
        assert nodes > 0
        assert is_node(problem, pattern.offering, problem.packed([(pattern, 1)]))


@pytest.mark.parametrize("seed", range(30))
def test_no_method_beats_the_optimum_and_no_bound_exceeds_it(seed):
    problem = random_problem(seed)
    best, model = optimum(problem), ShadowPriceModel(problem)
    guide = Guide(item_values(problem, problem.counts, model.prices(problem, problem.counts)), problem.price > 0)
    start = first_fit(problem)
    for packing in (start, greedy(problem, model), local_search(problem, start, model, guide, 0, 100), exact(problem)):
        assert_valid(problem, packing)
        assert problem.cost(packing) >= best - 1e-6
    assert problem.cost(exact(problem)) == pytest.approx(best)
    assert 0 < model.bound(problem) <= best + 1e-6
    assert model.bound(problem) - 1e-3 <= model.whole_node_bound(problem) <= best
    assert 0 < solve_relaxation(problem).bound <= best + 1e-6


@pytest.mark.parametrize("seed", range(15))
@pytest.mark.parametrize("width", [2, 1000])
def test_no_load_is_worth_more_than_the_knapsack_ceiling(seed, width):
    problem = random_problem(seed)
    problem = Problem(
        problem.sizes, problem.counts, problem.caps, problem.capacity, problem.price, problem.admits, problem.admits
    )
    values = np.random.default_rng(seed).uniform(0, 20, 4)
    for offering, price in enumerate(problem.price):
        best = max(
            [price, *(load @ values for load in loads_within(problem.counts) if is_node(problem, offering, load))]
        )
        found = best_loads(problem, offering, values, width)
        assert found.ceiling >= best - 1e-9
        assert all(is_node(problem, offering, load) for load in found.loads)
        assert width == 2 or found.ceiling == pytest.approx(best, rel=1e-4)


@pytest.mark.parametrize("seed", range(6))
def test_the_whole_search_stays_valid_and_above_its_bound(seed):
    problem = random_problem(seed, items=7, most=60)
    packing, duals = solve.solve(problem, improve=True)
    assert_valid(problem, packing)
    cost = problem.cost(packing)
    assert lower_bound(problem, cost, duals, improve=True) <= cost <= problem.cost(first_fit(problem))
    relaxation = MasterProblem(problem, packing, np.ones(7)).search(0, 10_000)
    assert relaxation.cost <= cost + 1e-6


def test_very_many_kinds_of_item_are_packed_in_slices(monkeypatch):
    monkeypatch.setattr(solve, "_SLICE_ITEMS", 10)
    problem = random_problem(1, items=35, most=9)
    assert_valid(problem, solve.solve(problem, improve=False).packing)


@pytest.mark.parametrize("count", [60, 13_000])
def test_an_offering_is_dropped_only_for_one_that_is_as_good_in_every_way(count):
    random = np.random.default_rng(count)
    merits, masks = random.integers(0, 6, (2, count)).astype(float), random.random((2, count)) < 0.5
    price = merits.sum(axis=0) + masks.sum(axis=0) + random.integers(0, 3, count)
    kept = undominated(price, merits, list(masks))
    traits = np.vstack([-price, merits, masks])
    covers = (traits[:, kept, None] >= traits[:, None]).all(axis=0)
    assert covers.any(axis=0).all()
    assert (covers[:, kept].sum(axis=0) == 1).all()


def test_other_threads_run_while_the_solver_does():
    random = np.random.default_rng(0)
    program = Program(random.uniform(1, 2, 150))
    program.add(random.uniform(1, 2, 600), random.uniform(0, 1, (600, 150)))
    solver = threading.Thread(target=program.solve)
    interval = sys.getswitchinterval()
    # With no forced switches, this thread comes back before the other ends only if that lets go of the interpreter.
    sys.setswitchinterval(1000)
    try:
        solver.start()
        iterations_when_back = program.iterations
    finally:
        sys.setswitchinterval(interval)
    solver.join()
    assert iterations_when_back == 0 < program.iterations
