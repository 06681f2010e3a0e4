"""Gives each real pod a simulated copy, which lives and moves apart from it.

What a workload does is followed, and what Karpenter does is not: when it evicts a pod, the copy stays where it is and
stands for the successor. When the simulated Rabbet evicts a copy, the real pod gets another.
"""

import itertools
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from random import Random

from msgspec.structs import replace

from provisioner.observer.measurements import Measurements
from provisioner.observer.pods import Pods
from provisioner.simulation.api_server import LATENCY
from provisioner.simulation.controllers import SimulatedContext
from provisioner.simulation.rankings import deletion_rank
from rabbet.api import names
from rabbet.api.core.pod import Pod
from rabbet.api.core.pod_constraints import DEFAULT_SCHEDULER
from rabbet.api.core.replicated import REPLICA_SET, STATEFUL_SET
from rabbet.api.karpenter.pod_reservation import owner_of
from rabbet.kube.kinds import POD
from rabbet.scheduling.evictability import eviction_cost
from rabbet.scheduling.reservations import owner_key_of
from rabbet.state.informers import InformersWithNodePools
from rabbet.state.reserved_owners import ReservedOwners

_SUCCESSOR_SECONDS = 30
"""How long a controller may take to replace a pod, once it can."""
_SCALE_DOWN_SECONDS = 5
"""A ReplicaSet ranks its pods once, and deletes them over some seconds. After a pause this long, it has begun anew."""


def group_of(pod: Pod) -> str:
    """Pods of one group can stand for each other."""
    return "/".join(owner_key_of(pod))


def _is_demand(pod: Pod) -> bool:
    """A pod of another scheduler, such as Fargate's, may get its node without an autoscaler."""
    is_tried = pod.constraints.scheduler_name == DEFAULT_SCHEDULER or pod.is_unschedulable or bool(pod.node_name)
    return pod.is_active and not pod.is_gated and pod.owner_kind != "DaemonSet" and is_tried


class Workloads:
    """The workload controllers of the simulated cluster. `start` it once its nodes exist."""

    def __init__(
        self,
        context: SimulatedContext,
        real: InformersWithNodePools,
        pods: Pods,
        measurements: Measurements,
        is_unmanaged: Callable[[str], bool],
        random: Random,
    ) -> None:
        self._context, self._clock, self._real, self._random = context, context.clock, real, random
        self._pods, self._measurements, self._is_unmanaged = pods, measurements, is_unmanaged
        self._reserved = ReservedOwners(context.informers.claims)
        self._demand = real.pods.index(lambda pod: group_of(pod) if _is_demand(pod) else "")
        copies = context.informers.pods
        # One that is set aside for a surge has left its ReplicaSet, and is the drain's to end.
        self._copies = copies.index(lambda pod: group_of(pod) if pod.is_active and not _is_set_aside(pod) else "")
        self._by_workload = copies.index(lambda pod: pod.workload if pod.is_active else "")
        self._originals: dict[str, Pod] = {}
        """The real pod that each copy stands for, by the copy's uid."""
        self._awaited: dict[str, float] = {}
        """Until when the successor of a displaced real pod is waited for, by its uid."""
        self._stopping_since: dict[str, float] = {}
        self._scale_downs: dict[str, dict[str, int]] = {}
        self._serial = itertools.count()
        pods.real_of = self.real_of

    def real_of(self, copy: Pod) -> Pod | None:
        return self._originals.get(copy.meta.uid)

    def start(self, places: Mapping[str, Sequence[str]]) -> None:
        """`places` has the nodes on which each group's pods are at first."""
        left = {group: list(nodes) for group, nodes in places.items()}
        for real in filter(_is_demand, self._real.pods.all()):
            nodes = left.get(group_of(real))
            if node_name := real.node_name if self._is_unmanaged(real.node_name) else nodes.pop() if nodes else "":
                copy = replace(self._copy(real), node_name=node_name, started_at=real.started_at)
                running = replace(copy, phase="Running", is_ready=real.is_ready, ready_since=real.ready_since)
                self._add(replace(running, meta=replace(copy.meta, created_at=real.meta.created_at)), real)
        self._context.informers.pods.listen(self._copy_changed)
        self._real.pods.listen(self._real_changed)

    def _copy_changed(self, old: Pod | None, new: Pod | None) -> None:
        if old and not (new and new.is_active and not _is_set_aside(new)):
            self._originals.pop(old.meta.uid, None)
            self._clock.once(LATENCY, self._sync, group_of(old))
        elif old and new and _is_set_aside(old):
            self._clock.once(LATENCY, self._sync, group_of(new))

    def _real_changed(self, old: Pod | None, new: Pod | None) -> None:
        """Runs in the informer's thread."""
        if old and not (new and new.is_active):
            self._clock.after(0, self._real_ended, old, new)
        for group in {group_of(pod) for pod in (old, new) if pod and _is_demand(pod)}:
            self._clock.once(LATENCY, self._sync, group)
        if old and _is_demand(old) and not (new and _is_demand(new)) and self._is_displaced(new or old):
            # Most controllers wait for a pod to have gone before they replace it.
            wait = _SUCCESSOR_SECONDS + (0 if old.owner_kind == REPLICA_SET else min(old.grace_seconds, 3600))
            self._awaited[old.meta.uid] = self._clock.seconds + wait
            self._clock.after(wait, self._stop_awaiting, old.meta.uid, group_of(old))

    def _is_displaced(self, pod: Pod) -> bool:
        if not pod.owner_kind or not pod.node_name or pod.phase == "Succeeded":
            return False
        node = self._real.nodes.get(pod.node_name)
        return node is None or (pod.is_evicted and (node.meta.is_deleting or bool(node.taints)))

    def _real_ended(self, old: Pod, new: Pod | None) -> None:
        if new is None:
            if (since := self._stopping_since.pop(old.meta.uid, None)) is not None:
                self._measurements.note_stop(old, self._clock.seconds - since)
        elif old.is_active and new.meta.is_deleting and new.node_name and not new.belongs_to_node:
            self._stopping_since[old.meta.uid] = self._clock.seconds

    def _stop_awaiting(self, uid: str, group: str) -> None:
        self._awaited.pop(uid, None)
        self._sync(group)

    def _sync(self, group: str) -> None:
        unclaimed = {pod.meta.uid: pod for pod in self._demand.get(group)}
        spare: list[Pod] = []
        for copy in self._copies.get(group):
            original = self.real_of(copy)
            if real := unclaimed.pop(original.meta.uid, None) if original else None:
                self._follow(copy, real)
            else:
                spare.append(copy)
        for real in unclaimed.values():
            if stand_in := next((copy for copy in spare if self._can_stand_for(copy, real)), None):
                spare.remove(stand_in)
                self._follow(stand_in, real)
            else:
                self._create(real)
        for copy in spare:
            # A scale-down may have deleted it in another's place, and given that one its part.
            if (current := self._context.informers.pods.get(copy.meta.key)) and not self._is_awaiting(copy):
                self._scale_down(current, group)

    def _is_awaiting(self, copy: Pod) -> bool:
        original = self.real_of(copy)
        return original is not None and original.meta.uid in self._awaited

    def _can_stand_for(self, copy: Pod, real: Pod) -> bool:
        return copy.constraints == real.constraints and (copy.owner_kind == REPLICA_SET or self._is_awaiting(copy))

    def _follow(self, copy: Pod, real: Pod) -> None:
        if self.real_of(copy) is real:
            return
        self._originals[copy.meta.uid] = real
        meta = replace(copy.meta, labels=real.meta.labels, annotations=real.meta.annotations)
        changed = replace(copy, meta=meta, constraints=real.constraints, volume_claims=real.volume_claims)
        if changed != copy:
            self._context.api.put(POD, changed)
        if copy.phase == "Running" and real.is_ready and not copy.is_ready:
            self._pods.start(copy)

    def _copy(self, real: Pod) -> Pod:
        serial, is_taken = next(self._serial), self._context.informers.pods.get(real.meta.key) is not None
        name = f"{real.meta.name}#{serial}" if is_taken else real.meta.name
        # A bare pod's uid is its group.
        uid = f"copy-{serial}" if real.owner_kind else owner_of(real)
        meta = replace(real.meta, name=name, uid=uid, created_at=self._clock.now())
        return Pod(
            meta,
            real.constraints,
            volume_claims=real.volume_claims,
            grace_seconds=real.grace_seconds,
            has_node_name=real.has_node_name,
            gang=real.gang,
        )

    def _add(self, copy: Pod, real: Pod) -> Pod:
        self._originals[copy.meta.uid] = real
        return self._context.api.put(POD, copy)

    def _create(self, real: Pod) -> None:
        context, copy = self._context, self._copy(real)
        if copy.meta.name != real.meta.name and real.owner_kind in (STATEFUL_SET, ""):
            return
        if real.is_mirror or real.has_node_name or real.constraints.scheduler_name != DEFAULT_SCHEDULER:
            if self._is_unmanaged(real.node_name) and context.informers.nodes.get(real.node_name):
                self._pods.bind(self._add(copy, real), real.node_name)
                return
            if real.is_mirror:
                return
        is_steered = context.settings.uses_gates or context.settings.steering
        is_gated = is_steered and self._reserved.has(owner_key_of(real), self._clock.now())
        self._add(replace(copy, is_gated=is_gated, has_only_our_gate=is_gated), real)

    def _scale_down(self, spare: Pod, group: str) -> None:
        """A ReplicaSet chooses by where its pods are, so here it may choose another than it really did."""
        if not spare.is_active:
            return
        last = self.real_of(spare)
        if (real := last and self._real.pods.get(last.meta.key)) and real.is_finished:
            self._pods.remove(spare)
            return
        chosen = spare
        if spare.owner_kind == REPLICA_SET:
            alike = [each for each in self._copies.get(group) if each.constraints == spare.constraints]
            order = self._scale_downs.get(group, {})
            if any(each.meta.uid not in order for each in alike):
                order = self._scale_downs[group] = self._deletion_order(self._copies.get(group))
            self._clock.cancel(self._scale_downs.pop, group)
            self._clock.once(_SCALE_DOWN_SECONDS, self._scale_downs.pop, group)
            chosen = min(alike, key=lambda each: order[each.meta.uid])
        original = self.real_of(chosen)
        self._pods.delete(chosen)
        if chosen.meta.uid != spare.meta.uid and original:
            self._originals[spare.meta.uid] = original

    def _deletion_order(self, copies: Sequence[Pod]) -> dict[str, int]:
        now = self._clock.now()
        neighbours = Counter(pod.node_name for pod in self._by_workload.get(copies[0].workload))

        def rank(pod: Pod) -> tuple[float, ...]:
            age = (now - (pod.ready_since or pod.meta.created_at or now)).total_seconds()
            ranked = deletion_rank(
                is_bound=bool(pod.node_name),
                is_ready=pod.is_ready,
                cost=eviction_cost(pod),
                neighbours=neighbours[pod.node_name],
                age=max(0, age),
            )
            return *ranked, self._random.random()

        return {pod.meta.uid: place for place, pod in enumerate(sorted(copies, key=rank))}


def _is_set_aside(pod: Pod) -> bool:
    return names.SURGING in pod.meta.annotations
