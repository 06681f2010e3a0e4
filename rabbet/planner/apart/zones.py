"""Gives new nodes different zones where the price is the same, so that their replicas do not share one.

The zone is only the first choice. The NodeClaim allows the others, so a zone without capacity delays nothing.
"""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence

import numpy as np

from rabbet.api import names
from rabbet.planner.assign.items import PlannedNode
from rabbet.planner.new_nodes.pack import launch_options_of
from rabbet.planner.offerings.table import OfferingTable, Size
from rabbet.scheduling.replicas import ReplicaKey, replica_key


def across_zones(
    table: OfferingTable,
    planned: Sequence[PlannedNode],
    totals: Mapping[ReplicaKey, int],
    on_existing: Mapping[ReplicaKey, Counter[str]],
) -> tuple[PlannedNode, ...]:
    """Each node goes where its workloads have least. `on_existing` counts replicas by zone."""
    counts = defaultdict(Counter, {key: each.copy() for key, each in on_existing.items()})
    replicas = [Counter(key for key in map(replica_key, node.pods) if key and key in totals) for node in planned]
    known: dict[tuple[int, int, Size], dict[str, int]] = {}
    choices = []
    for node, own in zip(planned, replicas, strict=True):
        kind = (node.offering, node.offerings(table), node.load)
        if not any(count < totals[key] for key, count in own.items()):
            choices.append({table.describe(node.offering)[2].zone: node.offering})
        else:
            choices.append(known.get(kind) or known.setdefault(kind, _as_cheap(table, node)))
    nodes = list(planned)
    for at in sorted(range(len(nodes)), key=lambda at: len(choices[at]) > 1):
        zone = min(choices[at], key=lambda zone: _crowding(replicas[at], zone, counts, totals))
        for key, count in replicas[at].items():
            counts[key][zone] += count
        if len(choices[at]) > 1:
            nodes[at] = nodes[at]._replace(offering=choices[at][zone], prefers_zone=True)
    return tuple(nodes)


def _crowding(
    own: Counter[ReplicaKey], zone: str, counts: Mapping[ReplicaKey, Counter[str]], totals: Mapping[ReplicaKey, int]
) -> tuple[int, float]:
    """The workloads that would be wholly in the zone, and the share that it has of each."""
    whole = sum(counts[key][zone] + count == totals[key] for key, count in own.items())
    return whole, sum(counts[key][zone] / totals[key] for key in own)


def _as_cheap(table: OfferingTable, node: PlannedNode) -> dict[str, int]:
    """The node's offering and, by zone, those that differ from it in nothing else."""
    pool_offerings, _, listed = table.describe(node.offering)
    found = {listed.zone: node.offering}
    if listed.capacity_type not in (names.ON_DEMAND, names.SPOT):
        return found
    start, zones = pool_offerings.span.start, launch_options_of(table, node).zones
    is_paid_alike = table.prepaid.like(node.offering)
    for offering in (
        np.flatnonzero(pool_offerings.type_of == pool_offerings.type_of[node.offering - start]) + start
    ).tolist():
        other = table.describe(offering)[2]
        is_alike = other.capacity_type == listed.capacity_type and table.price[offering] == table.price[node.offering]
        is_alike &= table.prepaid.scope_of(offering) == table.prepaid.scope_of(node.offering)
        if is_alike and other.zone in zones and table.is_available[offering] and is_paid_alike[offering]:
            found.setdefault(other.zone, offering)
    return found
