"""Verifies a plan: runs its pods through the scheduling filters in bind order, and takes off those that fail."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from rabbet.api.core.pod import Pod
from rabbet.planner.assign.items import Item, Part, PlannedNode
from rabbet.planner.new_nodes.pack import cheapest_like
from rabbet.planner.offerings.limits import RemainingLimits
from rabbet.planner.offerings.table import ATTACHMENTS, OfferingTable
from rabbet.scheduling.bind_order import Placement, binding_order
from rabbet.scheduling.filters import Filters
from rabbet.scheduling.refusal import Refusal
from rabbet.scheduling.snapshot import Snapshot, StateNode


class PartialPlan(NamedTuple):
    """What the rounds so far have placed: pods on existing nodes, and planned nodes."""

    on_existing: tuple[Placement, ...] = ()
    planned: tuple[PlannedNode, ...] = ()

    @property
    def placed(self) -> set[int]:
        """The ids of its pods."""
        return {id(pod) for pod, _ in self.on_existing} | {id(pod) for node in self.planned for pod in node.pods}

    def with_more(
        self,
        on_existing: Iterable[Placement],
        on_planned: Iterable[tuple[Pod, str, Item]],
        planned: Iterable[PlannedNode],
    ) -> "PartialPlan":
        added: dict[str, list[Part]] = {}
        for pod, host, item in on_planned:
            added.setdefault(host, []).append((item, [pod]))
        grown = (
            PlannedNode(d.offering, (*d.parts, *added.get(_name(index), ()))) for index, d in enumerate(self.planned)
        )
        return PartialPlan((*self.on_existing, *on_existing), (*grown, *planned))

    def without(self, table: OfferingTable, gone: set[int]) -> "PartialPlan":
        """The plan less the pods with these ids. Nodes that lose some are made smaller."""
        planned = (_without(table, node, gone) for node in self.planned)
        return PartialPlan(
            tuple(each for each in self.on_existing if id(each[0]) not in gone), tuple(filter(None, planned))
        )

    def planned_by_name(self) -> dict[str, PlannedNode]:
        """The planned nodes, by the name that each has in a snapshot."""
        return {_name(index): node for index, node in enumerate(self.planned)}

    def applied(self, snapshot: Snapshot, table: OfferingTable) -> Snapshot:
        """The snapshot as it will be when the nodes have joined and the pods are bound."""
        if not self.on_existing and not self.planned:
            return snapshot
        added: dict[str, list[Pod]] = {}
        for pod, name in self.on_existing:
            added.setdefault(name, []).append(pod)
        hosts = [replace(h, pods=(*h.pods, *added[h.name])) if h.name in added else h for h in snapshot.hosts]
        hosts += [_host(table, index, node, node.pods) for index, node in enumerate(self.planned)]
        return replace(snapshot, hosts=tuple(hosts))


def verify(
    snapshot: Snapshot, table: OfferingTable, partial_plan: PartialPlan
) -> tuple[PartialPlan, list[tuple[Pod, Refusal]]]:
    """The part of the plan that the filters accept, and the pods that they refuse."""
    refused: list[tuple[Pod, Refusal]] = []
    # Dropping or changing a node changes the domains that spread goes by, so what remains is verified again.
    while partial_plan.on_existing or partial_plan.planned:
        empty = tuple(_host(table, index, node, ()) for index, node in enumerate(partial_plan.planned))
        placements = [
            (pod, host.name) for host, node in zip(empty, partial_plan.planned, strict=True) for pod in node.pods
        ]
        filters = Filters(replace(snapshot, hosts=snapshot.hosts + empty))
        waiting = binding_order(filters, [*partial_plan.on_existing, *placements]).waiting
        if not waiting:
            break
        refused += [(pod, refusal) for pod, _, refusal in waiting]
        partial_plan = partial_plan.without(table, {id(pod) for pod, _, _ in waiting})
    return partial_plan, refused


def _name(index: int) -> str:
    return f"(new node {index})"


def _host(table: OfferingTable, index: int, node: PlannedNode, pods: Iterable[Pod]) -> StateNode:
    pool_offerings, instance_type, _ = table.describe(node.offering)
    daemons = [daemon_set.pod for daemon_set, runs in table.daemons if runs[node.offering]]
    return StateNode.planned(
        _name(index),
        pool_offerings.pool,
        instance_type,
        labels=table.labels(node.offering),
        pods=(*daemons, *pods),
        # One more pod could leave it fewer instance types than the NodePool's minValues.
        is_open=not pool_offerings.min_values,
    )


def _without(table: OfferingTable, node: PlannedNode, gone: set[int]) -> PlannedNode | None:
    if not any(id(pod) in gone for pod in node.pods):
        return node
    parts: list[Part] = []
    for item, pods in node.parts:
        for start in range(0, len(pods), item.pods):
            if kept := [pod for pod in pods[start : start + item.pods] if id(pod) not in gone]:
                parts.append((item if len(kept) == item.pods else _remnant(table, item, kept), kept))
    if not parts:
        return None
    node = PlannedNode(node.offering, tuple(parts))
    if table.pool_offerings(node.offering).min_values:
        return node
    capacity = RemainingLimits(table).capacity
    no_larger = (capacity <= capacity[:, node.offering, None]).all(axis=0)
    return cheapest_like(table, node, np.logical_and(table.is_available, no_larger))


def _remnant(table: OfferingTable, bundle: Item, pods: list[Pod]) -> Item:
    # Attachments are not among the requests, so it keeps the whole bundle's.
    size = tuple(
        whole if name.startswith(ATTACHMENTS) else sum(pod.constraints.requests.of(name) for pod in pods)
        for name, whole in zip(table.resources, bundle.size, strict=True)
    )
    return bundle._replace(size=size, pods=len(pods))
