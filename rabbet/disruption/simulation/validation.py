"""Validates a command: do the pods that it has yet to evict still fit the real nodes? It never launches."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace as with_fields
from datetime import datetime
from itertools import chain
from typing import NamedTuple

from msgspec.structs import replace

from rabbet.api import names
from rabbet.api.core.pod import Pod
from rabbet.api.core.pod_constraints import PodTerm
from rabbet.api.karpenter.pod_reservation import owner_of
from rabbet.disruption.blocker_codes import BlockerCode
from rabbet.disruption.blockers import Blocker
from rabbet.disruption.command import CommandRecord, Method, command_of
from rabbet.disruption.inputs import DisruptionInputs
from rabbet.disruption.simulation.reschedule import Rescheduler
from rabbet.scheduling.evictability import is_movable, may_select
from rabbet.scheduling.reservations import is_kept, reservation_on, reserved_nodes
from rabbet.scheduling.snapshot import StateNode
from rabbet.scheduling.topology_counts import as_term


class Fit(NamedTuple):
    """Where a command's pods fit."""

    unreserved: Mapping[str, list[Pod]]
    """The pods that fit only outside their reservations, by the NodeClaim that can take them."""
    delayed: frozenset[str] = frozenset()
    """The uids of the pods whose successors can be scheduled only once the nodes have gone."""


class Misfit(NamedTuple):
    """Why a command's pods do not all fit."""

    why: str
    may_pass: bool = False
    """Pods that they depend on are on their way, so it is worth waiting."""
    is_plan_at_fault: bool = False
    """No change in load can explain it."""


class Validation:
    """Checks commands under way against the cluster as kube-scheduler sees it now."""

    def __init__(self, inputs: DisruptionInputs, commands: Sequence[CommandRecord]) -> None:
        """`commands` are all that may be asked about. The capacity that one is found to need is kept from the next."""
        hosts = inputs.snapshot.hosts
        claims = {name for command in commands for name in command.sources}
        sources = {host.name for host in hosts if host.claim and host.claim.name in claims}
        theirs = {name for command in commands for name in (*command.replacements, *command.destinations)}
        bound: dict[str, list[Pod]] = defaultdict(list)
        for pod in chain(inputs.snapshot.pending, *(host.pods for host in hosts)):
            bound[pod.node_name].append(pod)
        moving = [pod for name in sources for pod in bound[name]]
        owners = {owner_of(pod) for pod in moving}
        self._hosts: dict[str, StateNode] = {}
        for host in hosts:
            # The snapshot shows these pods in the capacity that is reserved for them, which is what is in question.
            guests = [pod for pod in host.pods if pod.node_name != host.name and pod.node_name not in sources]
            if host.claim and host.claim.name in theirs:
                # A reservation names no pod, so the snapshot may have given this one to a like pod of another command.
                guests = [pod for pod in guests if not pod.node_name or owner_of(pod) not in owners]
            shown = (_uncounted(pod, inputs.now) if pod.node_name or is_kept(host) else pod for pod in guests)
            self._hosts[host.name] = replace(host, pods=(*bound[host.name], *shown))
        snapshot = replace(inputs.snapshot, hosts=tuple(self._hosts.values()))
        self._rescheduler = Rescheduler(with_fields(inputs, snapshot=snapshot), moving)

    def check(self, command: CommandRecord, pods: Mapping[str, Sequence[Pod]]) -> Fit | Misfit:
        """Whether the command's pods, which are by node, could be evicted now."""
        if not pods.keys() <= self._hosts.keys():
            return Misfit("one of its nodes has gone")
        sources = [replace(self._hosts[name], pods=tuple(each)) for name, each in pods.items()]
        moving = [pod for host in sources for pod in host.pods if is_movable(pod)]
        hints = self._reserved(command, moving)
        found = self._rescheduler.reschedule(Method.DRIFTED, sources, hints, may_launch=False)
        if isinstance(found, Blocker):
            terms = {term for pod in moving for term in _terms_of(pod)}
            on_their_way = self._on_their_way(command) if terms else ()
            may_pass = found.code is BlockerCode.PDB or any(may_select(t, pod) for pod in on_their_way for t in terms)
            return Misfit(found.message, may_pass, not terms and not self._has_new_pods(command))
        if found.delayed and not command.method.is_replacement:
            return Misfit(f"pod {found.delayed[0].meta.key} has to stay in its topology domain")
        self._rescheduler.take(found)
        unreserved = {
            claim.name: others
            for name, placed in found.existing.items()
            if (claim := self._hosts[name].claim)
            if (others := [pod for pod in placed if pod.owner_kind and hints.get(pod.meta.key) != name])
        }
        return Fit(unreserved, frozenset(pod.meta.uid for pod in found.delayed))

    def _on_their_way(self, command: CommandRecord) -> Iterator[Pod]:
        """The pods that the command's plan may have counted where they have yet to arrive.

        Later commands' pods are among them only once evicted, so that no two commands wait for each other.
        """
        for host in self._hosts.values():
            other = command_of(host.claim) if host.claim else None
            if not host.is_leaving:
                yield from (pod for pod in host.pods if not pod.node_name)
            elif other is None or (other.started, other.id) < (command.started, command.id):
                yield from (pod for pod in host.pods if is_movable(pod) or pod.meta.is_deleting)
            elif other.id != command.id:
                yield from (pod for pod in host.pods if pod.meta.is_deleting)

    def _has_new_pods(self, command: CommandRecord) -> bool:
        pods = (pod for host in self._hosts.values() for pod in host.pods if not pod.belongs_to_node)
        return any(pod.meta.created_at and pod.meta.created_at > command.started for pod in pods)

    def _reserved(self, command: CommandRecord, pods: Sequence[Pod]) -> dict[str, str]:
        now = self._rescheduler.inputs.now
        reserved = [
            (host, reservation)
            for host in self._hosts.values()
            if host.claim and host.is_open and (reservation := reservation_on(host, now))
            if reservation.plan == command.id or host.claim.name in (*command.replacements, *command.destinations)
        ]
        moving = (pod for pod in pods if names.SURGING not in pod.meta.annotations)
        return reserved_nodes(reserved, moving)


def _uncounted(pod: Pod, now: datetime) -> Pod:
    """A stand-in for a pod that is not there yet. Like a terminating one, it takes capacity and adds no skew."""
    return replace(pod, meta=replace(pod.meta, deleted_at=now))


def _terms_of(pod: Pod) -> list[PodTerm]:
    """The terms that select the pods on whose places its own depends."""
    constraints = pod.constraints
    spreads = (as_term(each, pod.meta.namespace) for each in constraints.spreads if each.is_required)
    return [*spreads, *constraints.affinity, *constraints.anti_affinity]
