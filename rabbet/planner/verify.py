"""Has the checker bind a whole layout in the binder's order, and takes off whatever it refuses."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from rabbet.api import names
from rabbet.api.core.pod import Pod
from rabbet.planner.assign.items import Cargo, Draft, Part
from rabbet.planner.new_nodes.pack import cheapest_like
from rabbet.planner.offerings.limits import Headroom
from rabbet.planner.offerings.table import ATTACHMENTS, Market
from rabbet.planner.result import Refusal
from rabbet.scheduling.bind_order import Placement, binding_order
from rabbet.scheduling.filters import Checker
from rabbet.scheduling.snapshot import Host, Snapshot


class Layout(NamedTuple):
    seated: tuple[Placement, ...] = ()
    drafts: tuple[Draft, ...] = ()

    def with_more(
        self, seated: Iterable[Placement], riders: Iterable[tuple[Pod, str, Cargo]], drafts: Iterable[Draft]
    ) -> "Layout":
        added: dict[str, list[Part]] = {}
        for pod, host, cargo in riders:
            added.setdefault(host, []).append((cargo, [pod]))
        grown = (Draft(d.offer, (*d.parts, *added.get(_name(index), ()))) for index, d in enumerate(self.drafts))
        return Layout((*self.seated, *seated), (*grown, *drafts))

    def named_drafts(self) -> dict[str, Draft]:
        """By the name that each has as a host."""
        return {_name(index): draft for index, draft in enumerate(self.drafts)}

    def applied(self, snapshot: Snapshot, market: Market) -> Snapshot:
        """The snapshot as it will be when the nodes have joined and the pods are bound."""
        if not self.seated and not self.drafts:
            return snapshot
        added: dict[str, list[Pod]] = {}
        for pod, name in self.seated:
            added.setdefault(name, []).append(pod)
        hosts = [replace(h, pods=(*h.pods, *added[h.name])) if h.name in added else h for h in snapshot.hosts]
        hosts += [_host(market, index, draft, draft.pods) for index, draft in enumerate(self.drafts)]
        return replace(snapshot, hosts=tuple(hosts))


def replay(snapshot: Snapshot, market: Market, layout: Layout) -> tuple[Layout, list[tuple[Pod, Refusal]]]:
    """What the checker accepts of the layout, and the pods that it does not."""
    refused: list[tuple[Pod, Refusal]] = []
    # Dropping or changing a node changes the domains that spread goes by, so what remains is replayed again.
    while layout.seated or layout.drafts:
        empty = tuple(_host(market, index, draft, ()) for index, draft in enumerate(layout.drafts))
        placements = [(pod, host.name) for host, draft in zip(empty, layout.drafts, strict=True) for pod in draft.pods]
        checker = Checker(replace(snapshot, hosts=snapshot.hosts + empty))
        waiting = binding_order(checker, [*layout.seated, *placements]).waiting
        if not waiting:
            break
        refused += [(pod, refusal) for pod, _, refusal in waiting]
        gone = {id(pod) for pod, _, _ in waiting}
        drafts = (_without(market, draft, gone) for draft in layout.drafts)
        layout = Layout(tuple(each for each in layout.seated if id(each[0]) not in gone), tuple(filter(None, drafts)))
    return layout, refused


def _name(index: int) -> str:
    return f"(new node {index})"


def _host(market: Market, index: int, draft: Draft, pods: Iterable[Pod]) -> Host:
    aisle, instance_type, _ = market.describe(draft.offer)
    daemons = [daemon_set.pod for daemon_set, runs in market.daemons if runs[draft.offer]]
    return Host(
        _name(index),
        {**market.labels(draft.offer), names.HOSTNAME: _name(index)},
        instance_type.allocatable,
        aisle.pool.taints,
        (*daemons, *pods),
        instance_type.attach_limits,
        # One more pod could leave it fewer types than the pool's minValues.
        is_open=not aisle.min_values,
        is_starting=True,
    )


def _without(market: Market, draft: Draft, gone: set[int]) -> Draft | None:
    if not any(id(pod) in gone for pod in draft.pods):
        return draft
    parts: list[Part] = []
    for cargo, pods in draft.parts:
        for start in range(0, len(pods), cargo.pods):
            if kept := [pod for pod in pods[start : start + cargo.pods] if id(pod) not in gone]:
                parts.append((cargo if len(kept) == cargo.pods else _remnant(market, cargo, kept), kept))
    if not parts:
        return None
    draft = Draft(draft.offer, tuple(parts))
    if market.aisles[market.aisle_of[draft.offer]].min_values:
        return draft
    capacity = Headroom(market).capacity
    no_larger = (capacity <= capacity[:, draft.offer, None]).all(axis=0)
    return cheapest_like(market, draft, np.logical_and(market.is_available, no_larger))


def _remnant(market: Market, bundle: Cargo, pods: list[Pod]) -> Cargo:
    # Attachments are not among the requests, so it keeps the whole bundle's.
    size = tuple(
        whole if name.startswith(ATTACHMENTS) else sum(pod.needs.requests.of(name) for pod in pods)
        for name, whole in zip(market.resources, bundle.size, strict=True)
    )
    return bundle._replace(size=size, pods=len(pods))
