"""Consolidation within what is prepaid. It takes nothing off the bill, but frees capacity for other pods."""

from collections.abc import Iterable

from rabbet.api import names
from rabbet.disruption.command import Command
from rabbet.scheduling.prepaid import Billed
from rabbet.scheduling.snapshot import Snapshot

_ROUNDING = 1e-6


class FreeingPrepaid:
    """Judges, by list price, the commands whose nodes are all reserved or all under commitments."""

    def __init__(self, snapshot: Snapshot) -> None:
        self._prepaid, self._hosts = snapshot.prepaid, {host.name: host for host in snapshot.hosts}
        managed = [host for host in snapshot.hosts if host.claim and not host.is_leaving]
        self._has_billed_nodes = sum(host.price or 0 for host in managed) > self._prepaid.paid_for(managed) + _ROUNDING

    def applies_to(self, nodes: Iterable[Billed]) -> bool:
        """A commitment is worth freeing only while some node is billed, since it holds no capacity."""
        kinds = {self._prepaid.kind_of(node.labels) for node in nodes}
        return len(kinds) == 1 and (names.RESERVED in kinds or (all(kinds) and self._has_billed_nodes))

    def freed_by(self, command: Command) -> float:
        """Dollars an hour at list price. 0 if the command raises the bill, or involves any other node."""
        nodes: list[Billed] = [*command.sources, *command.nodes, *(self._hosts[name] for name in command.existing)]
        if command.saving < -_ROUNDING or not self.applies_to(nodes):
            return 0.0
        return sum(host.price or 0 for host in command.sources) - sum(node.price for node in command.nodes)
