"""Local search: repacks the items of a few nodes, wasteful ones first, and keeps the result if it is cheaper."""

from collections import Counter

import numpy as np

from rabbet.binpack.deadline import IsOverdue, never
from rabbet.binpack.exact import exact, subsets
from rabbet.binpack.greedy import Guide, greedy
from rabbet.binpack.problem import EPSILON, Packing, Pattern, Problem, renumbered
from rabbet.binpack.shadow_prices import ShadowPriceModel

_EXACT_SUBSETS = 200


def local_search(
    problem: Problem,
    packing: Packing,
    model: ShadowPriceModel,
    guide: Guide,
    good_enough: float,
    work: int,
    is_overdue: IsOverdue = never,
) -> Packing:
    """Improves the packing until it costs `good_enough`. `work` is in steps of the greedy fill."""
    random = np.random.default_rng(0)
    nodes = Counter[Pattern]()
    for pattern, count in packing:
        nodes[pattern] += count
    values, price = guide.values.tolist(), problem.price.tolist()
    wastes: dict[Pattern, float] = {}
    cost, tried = problem.cost(packing), set()
    while work > 0 and cost > good_enough and not is_overdue():
        patterns = list(nodes)
        for pattern in patterns:
            if pattern not in wastes:
                wastes[pattern] = (
                    max(price[pattern.offering] - sum(values[i] * n for i, n in pattern.load), 0) + EPSILON
                )
        waste = np.array([wastes[pattern] for pattern in patterns])
        # Wasteful nodes have free capacity, and others, taken at random, have the items that might fill it.
        picks = [*random.choice(len(patterns), random.integers(1, 4), p=waste**2 / (waste**2).sum())]
        picks += [*random.integers(len(patterns), size=random.integers(1, 4))]
        old = [(patterns[i], min(count, nodes[patterns[i]])) for i, count in sorted(Counter(picks).items())]
        part, items = problem.part(problem.packed(old))
        work -= 10
        if subsets(part) <= _EXACT_SUBSETS:
            if tuple(old) in tried:
                continue
            tried.add(tuple(old))
            new = exact(part)
            work -= subsets(part) // 3
        else:
            is_guided = guide.offerings.any() and random.random() < 0.5
            new = greedy(part, model, Guide(guide.values[items], guide.offerings) if is_guided else None, random=random)
            work -= sum(len(pattern.load) + 8 for pattern, _ in new) * 2
        saving = problem.cost(old) - problem.cost(new)
        if saving > -EPSILON:
            nodes.subtract(dict(old))
            for pattern, count in renumbered(new, items):
                nodes[pattern] += count
            nodes, cost = +nodes, cost - saving
    return list(nodes.items())
