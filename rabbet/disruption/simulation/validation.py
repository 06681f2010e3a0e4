"""Validates a command: do the pods that it has yet to evict still fit the real nodes? It never launches."""

from collections.abc import Mapping, Sequence
from dataclasses import replace as with_fields
from itertools import chain

from msgspec.structs import replace

from rabbet.api import names
from rabbet.api.core.pod import Pod
from rabbet.api.karpenter.pod_reservation import owner_of
from rabbet.disruption.blocker_codes import BlockerCode
from rabbet.disruption.blockers import Blocker
from rabbet.disruption.command import CommandRecord, Method
from rabbet.disruption.inputs import DisruptionInputs
from rabbet.disruption.simulation.reschedule import Rescheduler
from rabbet.scheduling.evictability import is_movable
from rabbet.scheduling.reservations import reservation_on, reserved_nodes
from rabbet.scheduling.snapshot import StateNode


class Validation:
    """Checks commands under way against a fresh snapshot."""

    def __init__(self, inputs: DisruptionInputs, commands: Sequence[CommandRecord]) -> None:
        """`commands` are all that may be asked about. The capacity that one is found to need is kept from the next."""
        claims = {name for command in commands for name in command.sources}
        hosts = inputs.snapshot.hosts
        sources = {host.name for host in hosts if host.claim and host.claim.name in claims}
        moving = [pod for pod in inputs.snapshot.pending if pod.node_name in sources]
        theirs = {name for command in commands for name in (*command.replacements, *command.destinations)}
        owners = {owner_of(pod) for pod in chain(moving, *(host.pods for host in hosts)) if pod.node_name in sources}
        self._hosts: dict[str, StateNode] = {}
        for host in hosts:
            if host.claim and host.claim.name in theirs:
                # A reservation names no pod, so the snapshot may have given this one to a like pod of another command.
                guests = (pod for pod in host.pods if pod.node_name not in ("", host.name))
                rivals = {pod.meta.key for pod in guests if pod.node_name not in sources and owner_of(pod) in owners}
                host = replace(host, pods=tuple(pod for pod in host.pods if pod.meta.key not in rivals))
            # The snapshot shows these pods in the capacity that is reserved for them, which is what is in question.
            if host.claim and host.claim.reservation and host.name not in sources:
                moving += (pod for pod in host.pods if pod.node_name in sources)
                host = replace(host, pods=tuple(pod for pod in host.pods if pod.node_name not in sources))
            elif host.name in sources:
                moving += host.pods
            self._hosts[host.name] = host
        snapshot = replace(inputs.snapshot, hosts=tuple(self._hosts.values()))
        self._rescheduler = Rescheduler(with_fields(inputs, snapshot=snapshot), moving)

    def unreserved(self, command: CommandRecord, pods: Mapping[str, Sequence[Pod]]) -> dict[str, list[Pod]] | Blocker:
        """The pods that fit only outside their reservations, by the NodeClaim that can take them.

        `pods` are by node.
        """
        if not pods.keys() <= self._hosts.keys():
            return Blocker(BlockerCode.NO_CAPACITY, "one of its nodes has gone")
        sources = [replace(self._hosts[name], pods=tuple(each)) for name, each in pods.items()]
        hints = self._reserved(command, [pod for host in sources for pod in host.pods])
        found = self._rescheduler.reschedule(Method.DRIFTED, sources, hints, may_launch=False)
        if isinstance(found, Blocker):
            return found
        self._rescheduler.take(found)
        return {
            claim.name: others
            for name, placed in found.existing.items()
            if (claim := self._hosts[name].claim)
            if (others := [pod for pod in placed if pod.owner_kind and hints.get(pod.meta.key) != name])
        }

    def _reserved(self, command: CommandRecord, pods: Sequence[Pod]) -> dict[str, str]:
        now = self._rescheduler.inputs.now
        reserved = [
            (host, reservation)
            for host in self._hosts.values()
            if host.claim and host.is_open and (reservation := reservation_on(host, now))
            if reservation.plan == command.id or host.claim.name in (*command.replacements, *command.destinations)
        ]
        moving = (pod for pod in pods if is_movable(pod) and names.SURGING not in pod.meta.annotations)
        return reserved_nodes(reserved, moving)
