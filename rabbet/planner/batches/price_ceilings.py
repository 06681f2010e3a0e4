"""Leaves out of a batch the instance types that are too expensive to matter, which for a few pods is most of them.

A NodeClaim lists only so many types. If that many could each hold all the pods, no dearer one is chosen or listed.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence

import numpy as np

from rabbet.api import names
from rabbet.api.core.workloads import DaemonSet
from rabbet.api.resources import Resources
from rabbet.planner.assign.pod_groups import PodGroup, topology_terms
from rabbet.planner.batches.pool_index import Choice, PoolIndex
from rabbet.planner.batches.units import Unit
from rabbet.planner.offerings.table import PoolOfferings, allowed_by


def price_ceilings(units: Iterable[Unit], index: PoolIndex, daemon_sets: Sequence[DaemonSet]) -> dict[str, float]:
    """By NodePool: an instance type is needed only if it has an offering at no more than this price."""
    sharing: dict[Choice, list[PodGroup]] = defaultdict(list)
    for unit in units:
        for choice in unit.choices:
            sharing[choice] += unit.groups
    daemons = Resources.total(each.pod.constraints.requests for each in daemon_sets)
    examples = {place: index.pools[place].by_placement() for place in {choice.pool for choice in sharing}}
    ceilings: dict[str, float] = {}
    for choice, groups in sharing.items():
        name = index.pools[choice.pool].state.pool.name
        ceilings[name] = max(ceilings.get(name, 0.0), _ceiling(examples[choice.pool], groups, daemons))
    return {name: price for name, price in ceilings.items() if price < math.inf}


def minds_only_its_node(group: PodGroup) -> bool:
    """Whether requests and node labels alone tell which instance types and zones suit the pods."""
    constraints = group.constraints
    is_local = all(key == names.HOSTNAME for key, _ in topology_terms(constraints))
    return is_local and not (group.mounts or constraints.host_ports or constraints.os)


def _ceiling(by_placement: Sequence[PoolOfferings], groups: Sequence[PodGroup], daemons: Resources) -> float:
    if len(by_placement) != 1 or by_placement[0].min_values or not all(map(minds_only_its_node, groups)):
        return math.inf
    (offerings,) = by_placement
    catalog, entries = offerings.catalog, offerings.entries
    demand = Resources.total([daemons, *(pod.constraints.requests for group in groups for pod in group.pods)])
    holds = catalog.credit_price == 0
    for resource, amount in demand.items():
        holds &= catalog.allocatable(resource) >= amount
    suits = holds[catalog.type_of] & catalog.is_available & (catalog.free < 0) & ~(catalog.is_special | catalog.is_tiny)
    for requirement in {each for group in groups for selector in group.node_selectors() for each in selector}:
        if names.LEGACY_LABELS.get(requirement.key, requirement.key) in catalog.keys:
            suits &= allowed_by(requirement, offerings.column(requirement.key))
    entries = entries[suits[entries]]
    starts = np.diff(catalog.type_of[entries], prepend=-1).nonzero()[0]
    most = offerings.pool_state.traits.max_instance_types
    if len(starts) < most:
        return math.inf
    return float(np.sort(np.minimum.reduceat(catalog.price[entries], starts))[most - 1])
