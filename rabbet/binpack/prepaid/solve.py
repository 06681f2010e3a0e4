"""Packs for the lowest bill: a node is free while an allowance lasts, and costs its whole price after that."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from rabbet.binpack.arrays import Ints
from rabbet.binpack.deadline import IsOverdue, never
from rabbet.binpack.greedy import Limits, greedy
from rabbet.binpack.prepaid.allowances import Allowances
from rabbet.binpack.prepaid.node_mix import Mix, NodeMix
from rabbet.binpack.prepaid.rounds import in_rounds, marked_down
from rabbet.binpack.problem import EPSILON, Packing, Problem, renumbered
from rabbet.binpack.shadow_prices import ShadowPriceModel
from rabbet.binpack.solve import solve

_GOOD_ENOUGH = 0.012
"""The search ends once the bill is above the LP's by this share of the nodes' price."""
_FEW_NODES = 30
_REPACKINGS = 40


def solve_with(problem: Problem, allowances: Allowances, improve: bool, is_overdue: IsOverdue = never) -> Packing:
    # One that covers every offering favours none.
    selective = allowances.only(~np.asarray(allowances.covers.all(axis=1)))
    if not len(selective.left):
        return solve(problem, improve, is_overdue).packing
    bill, mixes = partial(allowances.bill, problem), NodeMix(problem, allowances)
    best, relaxed = solve(problem, False, is_overdue).packing, mixes.relaxed
    cost = problem.cost(best)
    enough = (relaxed.bound if relaxed else 0) + _GOOD_ENOUGH * cost

    def is_open() -> bool:
        return bill(best) > enough and not is_overdue()

    if relaxed and len(problem.counts) + relaxed.nodes.sum() > 2 * _FEW_NODES:
        best = min(_by_scope(problem, mixes.scope_of, relaxed, improve, is_overdue), best, key=bill)
        if not is_open():
            return best
    best = min(in_rounds(problem, selective, cost, improve, is_overdue), best, key=bill)
    # With few nodes, one of them is a large part of an allowance, and which sizes add up to it decides the bill.
    if not improve or sum(nodes for _, nodes in best) > _FEW_NODES:
        return best
    if is_open() and (mix := mixes.whole(bill(best))):
        enough = mix.bound + _GOOD_ENOUGH * cost
        best = min(best, *_filled(problem, selective, np.rint(mix.nodes).astype(np.int64), is_overdue), key=bill)
    random = np.random.default_rng(0)
    for _ in range(_REPACKINGS):
        if is_open():
            best = min(_partly_repacked(problem, selective, best, random), best, key=bill)
    return best


def _partly_repacked(
    problem: Problem, allowances: Allowances, packing: Packing, random: np.random.Generator
) -> Packing:
    """The packing with the items of a few nodes, taken at random, packed again."""
    nodes = [(pattern, 1) for pattern, count in packing for _ in range(count)]
    kept = [nodes[index] for index in random.permutation(len(nodes))[random.integers(2, 6) :]]
    return _completed(problem, allowances, kept, False, never)


def _completed(
    problem: Problem, allowances: Allowances, kept: Packing, improve: bool, is_overdue: IsOverdue
) -> Packing:
    rest, items = problem.part(problem.counts - problem.packed(kept))
    if not len(items):
        return kept
    return kept + renumbered(
        in_rounds(rest, allowances.after_all(kept), problem.cost(kept), improve, is_overdue), items
    )


def _filled(problem: Problem, allowances: Allowances, mix: Ints, is_overdue: IsOverdue) -> Iterator[Packing]:
    """Fills so many nodes of each offering. Keeps them all, or else the covered ones, and packs the other items."""
    usage = np.column_stack([np.eye(len(mix))[:, mix > 0], mix == 0])
    limits = Limits(usage, np.append(mix[mix > 0], 0.0), np.zeros(len(problem.counts), dtype=np.int64))
    marked = marked_down(problem, allowances)
    filled = greedy(marked, ShadowPriceModel(marked), limits=limits)
    for kept in (filled, [each for each in filled if allowances.covers[:, each[0].offering].any()]):
        yield _completed(problem, allowances, kept, True, is_overdue)


def _by_scope(problem: Problem, scope_of: Ints, mix: Mix, improve: bool, is_overdue: IsOverdue) -> Packing:
    """Packs each scope's share of the items onto its own offerings."""
    shares = mix.shares * (problem.counts / np.maximum(mix.shares.sum(axis=0), EPSILON))
    counts = np.diff(np.rint(shares.cumsum(axis=0)).astype(np.int64), axis=0, prepend=0)
    packing: Packing = []
    for scope, own in enumerate(counts):
        offerings = (scope_of == scope).nonzero()[0]
        part, items = problem.part(own * problem.opens[offerings].any(axis=0))
        if len(items):
            solved = renumbered(solve(part.on(offerings), improve, is_overdue).packing, items)
            packing += [(each._replace(offering=int(offerings[each.offering])), nodes) for each, nodes in solved]
    rest, items = problem.part(problem.counts - problem.packed(packing))
    return packing + (renumbered(solve(rest, improve, is_overdue).packing, items) if len(items) else [])
