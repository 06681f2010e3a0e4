"""Turns verified nodes into a plan's result: each NodeClaim's requirements, and a lower bound on the cost."""

from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np

from rabbet.api.requirements import Requirements
from rabbet.api.resources import Resources
from rabbet.binpack.arrays import Floats, Ints, Mask
from rabbet.binpack.lower_bounds import lower_bound
from rabbet.binpack.prepaid.lower_bound import bound_with
from rabbet.planner.assign.items import Item, PlannedNode
from rabbet.planner.new_nodes.flexibility import claim_requirements, essential, launch_options_for, present, shortlist
from rabbet.planner.new_nodes.problem import build_problem
from rabbet.planner.offerings.limits import RemainingLimits
from rabbet.planner.offerings.prepaid import RemainingPrepaid
from rabbet.planner.offerings.table import ATTACHMENTS, OfferingTable, Size
from rabbet.planner.result import NewNode


def new_nodes(table: OfferingTable, planned: Sequence[PlannedNode]) -> list[NewNode]:
    claims = _RequirementsBuilder(table)
    loads = [node.load for node in planned]
    alternatives = [claims.reserve(node, node.load_with_headroom) for node in planned]
    requests: dict[tuple[int, Size], Resources] = {}
    nodes, prepaid = [], RemainingPrepaid(table.prepaid)
    for node, load, each in zip(planned, loads, alternatives, strict=True):
        offering, requirements, is_relaxed = claims.settle(each)
        if (offering, load) not in requests:
            requests[offering, load] = _requests(table, offering, load)
        pool_offerings, instance_type, listed = table.describe(offering)
        labels, asked, pods = table.labels(offering), requests[offering, load], tuple(node.pods)
        paid = prepaid.take(offering)
        committed = table.prepaid.scope_of(offering) if paid else {}
        nodes.append(
            NewNode(
                pool_offerings.pool,
                instance_type,
                listed,
                labels,
                requirements,
                asked,
                pods,
                is_relaxed,
                paid,
                committed,
                prefers_zone=node.prefers_zone,
            )
        )
    return nodes


def _requests(table: OfferingTable, offering: int, load: Size) -> Resources:
    own = {name: n for name, n in zip(table.resources, load, strict=True) if n and not name.startswith(ATTACHMENTS)}
    return Resources.total(
        [Resources(own), *(each.pod.constraints.requests for each, runs in table.daemons if runs[offering])]
    )


class _Alternatives:
    """What could be launched for a node. Nodes that fit the same offerings share one."""

    def __init__(self, table: OfferingTable, first: int, suits: Mask, accepted: Mask, cpu_millis: int) -> None:
        self.pool = int(table.pool_of[first])
        self.options = launch_options_for(table, first, suits, accepted, cpu_millis)
        self.needed = essential(self.options, first)
        self.claims: dict[bytes, tuple[int, Requirements, bool]] = {}


class _RequirementsBuilder:
    """Builds each node's requirements, so that a NodePool stays within its limits whichever types are launched."""

    def __init__(self, table: OfferingTable) -> None:
        self._table, self._limits = table, RemainingLimits(table)
        self._by_load: dict[tuple[int, int, int, Size], _Alternatives] = {}
        self._by_holders: dict[tuple[int, int, int, bytes, int], _Alternatives] = {}
        self._unsettled: Counter[int] = Counter()

    def reserve(self, node: PlannedNode, load: Size) -> _Alternatives:
        """Charges the least that the node needs. Every node is reserved before any is settled."""
        table = self._table
        offerings, unpinned = node.offerings(table), node.unpinned(table)
        found = self._by_load.get((node.offering, offerings, unpinned, load))
        if found is None:
            holding = table.holding(load)
            suits = table.masks[offerings] & holding
            cpu_millis = node.load[0] if table.credit_price[suits].any() else 0
            key = (node.offering, offerings, unpinned, np.packbits(holding).tobytes(), cpu_millis)
            found = self._by_holders.get(key) or _Alternatives(
                table, node.offering, suits, table.masks[unpinned], cpu_millis
            )
            self._by_load[node.offering, offerings, unpinned, load] = self._by_holders[key] = found
        if self._limits.resources:
            self._limits.left[found.pool] -= self._largest(found.needed)
            self._unsettled[found.pool] += 1
        return found

    def settle(self, each: _Alternatives) -> tuple[int, Requirements, bool]:
        """The first choice, the NodeClaim's requirements, and whether they relax `minValues`."""
        options, limits = each.options, self._limits
        if not limits.resources and each.claims:
            return next(iter(each.claims.values()))
        charged = self._largest(each.needed)
        ceiling = charged + np.maximum(limits.left[each.pool], 0) / max(self._unsettled[each.pool], 1)
        within = np.logical_and.reduce(limits.capacity[:, options.offerings] <= ceiling[:, None])
        listed = shortlist(self._table, options, each.needed, within)
        limits.left[each.pool] -= self._largest(listed) - charged
        self._unsettled[each.pool] -= 1
        if within.tobytes() not in each.claims:
            is_listed = present(options.types(listed), len(options.pool_offerings.catalog.types))[
                options.types(options.offerings)
            ]
            each.claims[within.tobytes()] = (int(options.offerings[is_listed][0]), *claim_requirements(options, listed))
        return each.claims[within.tobytes()]

    def _largest(self, offerings: Ints) -> Floats:
        largest: Floats = self._limits.capacity[:, offerings].max(axis=1)
        return largest


def bound_for(
    table: OfferingTable, planned: Sequence[PlannedNode], duals: Mapping[Item, float], improve: bool
) -> tuple[float, float]:
    """Lower bounds on the cost of the same pods in any domains, spread as much and with NodePool weights obeyed.

    The first is on instance prices. The second is on the bill: with extras, and less what is prepaid. It is 0 unless
    burstable or prepaid offerings are on offer, which leave the first far from what the planner minimises.
    """
    if not planned:
        return 0.0, 0.0
    copies: Counter[Item] = Counter()
    lowest_weight: dict[Item, int] = {}
    for node in planned:
        weight = int(table.weight[node.offering])
        for item, pods in node.parts:
            copies[item] += len(pods) // item.pods
            lowest_weight[item] = min(lowest_weight.get(item, weight), weight)
    at_least = {weight: table.number(table.weight >= weight) for weight in set(lowest_weight.values())}
    variants: dict[tuple[Item, bool], list[Item]] = {}
    for item in copies:
        free = item._replace(offerings=table.intersect(item.unpinned, at_least[lowest_weight[item]]), priority=0)
        variants.setdefault((free, item.offerings != item.unpinned), []).append(item)
    items: list[Item] = []
    counts, values = [], []
    for (free, is_pinned), pinned in variants.items():
        count = sum(copies[item] for item in pinned)
        if is_pinned and len(pinned) > 1 and (most := _most_together(table, pinned, copies)) < count:
            own = len(items)
            free = free._replace(weights=free.weights | {(own, 1)}, limits=free.limits | {(own, most)})
        items.append(free)
        counts.append(count)
        values.append(sum(duals.get(item, 0) * copies[item] for item in pinned) / count)
    launched = [node.offering for node in planned]
    usable = table.is_available if table.is_special[launched].any() else table.is_available & ~table.is_special
    problem, offerings = build_problem(table, items, counts, usable, 0.0, with_extras=False)
    worth = np.array(values) if duals else None
    bound = lower_bound(problem, float(table.instance_price[launched].sum()), worth, improve)
    if not table.credit_price[offerings].any() and not table.prepaid.exists:
        return bound, 0.0
    usable = usable if table.is_tiny[launched].any() else usable & ~table.is_tiny
    allowances = table.prepaid.as_allowances()
    problem, offerings = build_problem(table, items, counts, usable, 0.0, rounds_down=True, allowances=allowances)
    price = table.price_with(np.array(launched), np.array([node.load[0] for node in planned], dtype=np.float64))
    if table.prepaid.exists:
        paid = sum(map(RemainingPrepaid(table.prepaid).take, launched))
        return bound, bound_with(problem, allowances.of(offerings), float(price.sum()) - paid, paid, improve)
    return bound, lower_bound(problem, float(price.sum()), worth, improve)


def _most_together(table: OfferingTable, items: list[Item], copies: Mapping[Item, int]) -> int:
    """How many of them, at most, were given the domains of any one node."""
    return max(
        sum(copies[other] for other in items if table.overlap(item.offerings, other.offerings)) for item in items
    )
