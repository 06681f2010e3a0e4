from rabbet.binpack import swaps
from rabbet.binpack.deadline import never
from rabbet.binpack.first_fit import first_fit
from rabbet.binpack.shadow_prices import ShadowPriceModel, item_values
from tests.binpack.test_solve import assert_valid, random_problem


def test_swaps_keep_every_constraint_and_never_cost_more(monkeypatch):
    monkeypatch.setattr(swaps, "_MOST_STEPS", 300)
    improved = 0
    for seed in range(16):
        problem = random_problem(seed, items=8, most=12)
        values = item_values(problem, problem.counts, ShadowPriceModel(problem).prices(problem, problem.counts))
        start = first_fit(problem)
        packing = swaps.swap_search(problem, start, values, 0, never)
        assert_valid(problem, packing)
        assert problem.cost(packing) <= problem.cost(start)
        improved += problem.cost(packing) < problem.cost(start)
    assert improved >= 8
