"""Has the checker bind a whole layout in the binder's order, and takes off whatever it refuses."""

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
    on_existing: tuple[Placement, ...] = ()
    drafts: tuple[PlannedNode, ...] = ()

    def with_more(
        self,
        on_existing: Iterable[Placement],
        on_planned: Iterable[tuple[Pod, str, Item]],
        drafts: Iterable[PlannedNode],
    ) -> "PartialPlan":
        added: dict[str, list[Part]] = {}
        for pod, host, item in on_planned:
            added.setdefault(host, []).append((item, [pod]))
        grown = (PlannedNode(d.offer, (*d.parts, *added.get(_name(index), ()))) for index, d in enumerate(self.drafts))
        return PartialPlan((*self.on_existing, *on_existing), (*grown, *drafts))

    def named_drafts(self) -> dict[str, PlannedNode]:
        """By the name that each has as a host."""
        return {_name(index): draft for index, draft in enumerate(self.drafts)}

    def applied(self, snapshot: Snapshot, offering_table: OfferingTable) -> Snapshot:
        """The snapshot as it will be when the nodes have joined and the pods are bound."""
        if not self.on_existing and not self.drafts:
            return snapshot
        added: dict[str, list[Pod]] = {}
        for pod, name in self.on_existing:
            added.setdefault(name, []).append(pod)
        hosts = [replace(h, pods=(*h.pods, *added[h.name])) if h.name in added else h for h in snapshot.hosts]
        hosts += [_host(offering_table, index, draft, draft.pods) for index, draft in enumerate(self.drafts)]
        return replace(snapshot, hosts=tuple(hosts))


def verify(
    snapshot: Snapshot, offering_table: OfferingTable, partial_plan: PartialPlan
) -> tuple[PartialPlan, list[tuple[Pod, Refusal]]]:
    """What the checker accepts of the layout, and the pods that it does not."""
    refused: list[tuple[Pod, Refusal]] = []
    # Dropping or changing a node changes the domains that spread goes by, so what remains is replayed again.
    while partial_plan.on_existing or partial_plan.drafts:
        empty = tuple(_host(offering_table, index, draft, ()) for index, draft in enumerate(partial_plan.drafts))
        placements = [
            (pod, host.name) for host, draft in zip(empty, partial_plan.drafts, strict=True) for pod in draft.pods
        ]
        filters = Filters(replace(snapshot, hosts=snapshot.hosts + empty))
        waiting = binding_order(filters, [*partial_plan.on_existing, *placements]).waiting
        if not waiting:
            break
        refused += [(pod, refusal) for pod, _, refusal in waiting]
        gone = {id(pod) for pod, _, _ in waiting}
        drafts = (_without(offering_table, draft, gone) for draft in partial_plan.drafts)
        partial_plan = PartialPlan(
            tuple(each for each in partial_plan.on_existing if id(each[0]) not in gone), tuple(filter(None, drafts))
        )
    return partial_plan, refused


def _name(index: int) -> str:
    return f"(new node {index})"


def _host(offering_table: OfferingTable, index: int, draft: PlannedNode, pods: Iterable[Pod]) -> StateNode:
    pool_offerings, instance_type, _ = offering_table.describe(draft.offer)
    daemons = [daemon_set.pod for daemon_set, runs in offering_table.daemons if runs[draft.offer]]
    return StateNode.planned(
        _name(index),
        pool_offerings.pool,
        instance_type,
        labels=offering_table.labels(draft.offer),
        pods=(*daemons, *pods),
        # One more pod could leave it fewer instance types than the NodePool's minValues.
        is_open=not pool_offerings.min_values,
    )


def _without(offering_table: OfferingTable, draft: PlannedNode, gone: set[int]) -> PlannedNode | None:
    if not any(id(pod) in gone for pod in draft.pods):
        return draft
    parts: list[Part] = []
    for item, pods in draft.parts:
        for start in range(0, len(pods), item.pods):
            if kept := [pod for pod in pods[start : start + item.pods] if id(pod) not in gone]:
                parts.append((item if len(kept) == item.pods else _remnant(offering_table, item, kept), kept))
    if not parts:
        return None
    draft = PlannedNode(draft.offer, tuple(parts))
    if offering_table.offerings_by_pool[offering_table.pool_offerings_of[draft.offer]].min_values:
        return draft
    capacity = RemainingLimits(offering_table).capacity
    no_larger = (capacity <= capacity[:, draft.offer, None]).all(axis=0)
    return cheapest_like(offering_table, draft, np.logical_and(offering_table.is_available, no_larger))


def _remnant(offering_table: OfferingTable, bundle: Item, pods: list[Pod]) -> Item:
    # Attachments are not among the requests, so it keeps the whole bundle's.
    size = tuple(
        whole if name.startswith(ATTACHMENTS) else sum(pod.constraints.requests.of(name) for pod in pods)
        for name, whole in zip(offering_table.resources, bundle.size, strict=True)
    )
    return bundle._replace(size=size, pods=len(pods))
