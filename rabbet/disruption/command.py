"""A disruption command: some nodes go, some may be launched, and every evicted pod has a place."""

from collections.abc import Mapping
from datetime import datetime
from enum import StrEnum
from typing import Annotated, Literal

import msgspec
from msgspec import Struct

from rabbet.api import names
from rabbet.api.annotations import JsonAnnotation
from rabbet.api.core.pod import Pod
from rabbet.api.karpenter.nodeclaim import NodeClaim
from rabbet.disruption.budgets import Reason
from rabbet.planner.result import NewNode
from rabbet.scheduling.snapshot import StateNode


class Method(StrEnum):
    """A disruption method."""

    EMPTY = "Empty"
    EXPIRED = "Expired"
    DRIFTED = "Drifted"
    UNDERUTILIZED = "Underutilized"

    @property
    def budget_reason(self) -> Reason:
        """The reason that budgets count it under.

        Budgets cannot name expiry, and whoever limits drift means to limit the replacing of healthy nodes.
        """
        return Reason.DRIFTED if self is Method.EXPIRED else Reason(self.value)

    @property
    def is_replacement(self) -> bool:
        """Whether the node has to go, whatever that costs."""
        return self in (Method.EXPIRED, Method.DRIFTED)


class Command(Struct, frozen=True):
    """One disruption: the nodes to remove, the nodes to launch, and where each pod goes."""

    method: Method
    sources: tuple[StateNode, ...]
    """The nodes to remove. Where they drain one at a time, it is in this order."""
    existing: Mapping[str, tuple[Pod, ...]] = {}
    """The pods that go to existing nodes, by node name."""
    nodes: tuple[NewNode, ...] = ()
    saving: float = 0.0
    """Dollars an hour. It can be negative for drift and expiry."""
    is_steered: bool = False
    """Whether every pod can be kept to its planned node."""
    delayed: tuple[Pod, ...] = ()
    """The pods whose successors can be scheduled only once the nodes have gone, and their topology domain with them."""
    scores: Mapping[str, float] = {}
    """By Balanced NodePool: the share of its cost that is saved, over the share of its disruption that is caused."""

    @property
    def pods(self) -> list[Pod]:
        return [pod for pods in (*self.existing.values(), *(node.pods for node in self.nodes)) for pod in pods]


class CommandRecord(Struct, frozen=True, rename="camel"):
    """The value of `rabbet.sh/move` on each NodeClaim that a command removes. With it a new leader can carry on."""

    id: str
    """Also the plan id of the command's reservations."""
    method: Method
    started: Annotated[datetime, msgspec.Meta(tz=True)]
    sources: tuple[str, ...]
    """Names of NodeClaims, as are the next two."""
    replacements: tuple[str, ...] = ()
    destinations: tuple[str, ...] = ()
    pools: tuple[str, ...] = ()
    """Of the replacements."""
    saving_per_hour: float = 0.0
    is_steered: bool = False
    to_buy: int = 0
    """How many replacements it takes. Unlike their names, this is known before they are launched."""
    v: Literal[1] = 1


COMMAND = JsonAnnotation(names.MOVE, CommandRecord)


def command_of(claim: NodeClaim) -> CommandRecord | None:
    """The command recorded on a NodeClaim.

    None too if it is corrupt or from a later release; it is then rolled back.
    """
    record = COMMAND.read(claim.meta)
    return record if record and claim.name in record.sources else None
