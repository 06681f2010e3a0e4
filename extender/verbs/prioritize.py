"""The `prioritize` verb: nodes that will stay outrank those about to be disrupted, then the best fit wins.

What is known of a node is worked out as it changes, so that a call has little left to do.
"""

from collections.abc import Iterable
from datetime import UTC, datetime, timedelta
from math import sqrt

from msgspec import Struct

from extender.verbs.protocol import HostPriority
from rabbet.api.core.node import Node
from rabbet.api.core.pod import Pod
from rabbet.api.karpenter.nodeclaim import CONSOLIDATABLE, DRIFTED, NodeClaim
from rabbet.api.meta import is_true
from rabbet.api.resources import CPU, MEMORY, Resources
from rabbet.kube.workqueue import WorkQueue
from rabbet.state.informers import Informers
from rabbet.state.state_nodes import is_leaving

# A node that runs out of CPU or memory strands what it has of the other, and only evictions can win that back. So a pod
# should go where the free capacity has the same ratio of CPU to memory as its requests.
_WIDE_BELOW = 0.5
_FIT_EXPONENT = 4


class FreeResources(Struct, frozen=True, gc=False):
    """The CPU and memory that a node has left."""

    cpu_millis: float
    memory_bytes: float
    fullness: float
    """The larger of the shares of the node's CPU and memory that are taken."""

    @classmethod
    def on(cls, allocatable: Resources, asked: Resources) -> "FreeResources":
        cpu, memory = (max(0, allocatable.of(name) - asked.of(name)) for name in (CPU, MEMORY))
        return cls(cpu, memory, 1 - min(cpu / max(1, allocatable.of(CPU)), memory / max(1, allocatable.of(MEMORY))))

    @property
    def is_wide(self) -> bool:
        return self.fullness < _WIDE_BELOW

    def fit(self, cpu_millis: float, memory_bytes: float) -> int:
        """From 0 to 5, for a pod with those requests: higher on a fuller node, and the less it would strand."""
        cpu_left, memory_left = self.cpu_millis - cpu_millis, self.memory_bytes - memory_bytes
        if cpu_left < 0 or memory_left < 0:
            # The scheduler has seen free capacity that we have not, so we know nothing of its ratio.
            return 0
        # Capacity is valued at the geometric mean of the two. A pod takes its own mean, or more if the ratios differ.
        own = sqrt(cpu_millis * memory_bytes)
        taken = sqrt(self.cpu_millis * self.memory_bytes) - sqrt(cpu_left * memory_left)
        likeness = own / taken if 0 < own < taken else 1
        return round(5 * self.fullness * likeness**_FIT_EXPONENT)


def scores(free_by_node: Iterable[FreeResources | None], cpu_millis: float, memory_bytes: float) -> list[int]:
    """The nodes' scores. 0 for a node that is about to go, which is given as None.

    The best of the others gets 10, and the rest 5 or more.

    The scheduler multiplies these by ten, and itself gives an empty node up to 100 more than a full one. So no node
    that is about to go wins for being emptier.
    """
    fits = [free.fit(cpu_millis, memory_bytes) if free else None for free in free_by_node]
    offset = 10 - max(filter(None, fits), default=0)
    return [0 if fit is None else fit + offset for fit in fits]


_SOON = timedelta(minutes=15)
_BATCH_SECONDS = 0.25
_UNKNOWN = FreeResources(0, 0, fullness=0)


def is_about_to_go(node: Node, claim: NodeClaim | None, free: FreeResources, now: datetime) -> bool:
    if is_leaving(node, claim):
        return True
    if claim is None:
        return False
    due = _expires_soon_from(claim)
    is_spare = free.is_wide and is_true(claim.conditions, CONSOLIDATABLE)
    return is_spare or is_true(claim.conditions, DRIFTED) or (due is not None and now >= due)


def _expires_soon_from(claim: NodeClaim) -> datetime | None:
    """By the NodeClaim alone, not by `expiry_time`: the extender does not watch NodePools."""
    if claim.expires_at is None or claim.expire_after is None:
        return None
    return claim.expires_at - min(_SOON, claim.expire_after / 10)


class PrioritizeVerb:
    """Answers `prioritize` from each node's free capacity, which a work queue keeps current."""

    def __init__(self, informers: Informers) -> None:
        self._informers = informers
        self._free_by_node: dict[str, FreeResources | None] = {}
        """By node. None for one that is about to go."""
        self._queue = WorkQueue("extender.scores")
        informers.pods.listen(self._pod_changed)
        informers.nodes.listen(self._node_changed)
        informers.claims.listen(self._claim_changed)

    def start(self) -> None:
        self._queue.run(self.rescore)

    def of(self, pod: Pod, offered: list[str]) -> list[HostPriority]:
        """The scores of the offered nodes. A node that is left out counts as 0."""
        # The scheduler scales soft constraints so that one pod can be worth a few points. Any score could undo that.
        if pod.constraints.has_preferences or not self._informers.is_fresh:
            return []
        free_by_node, requests = (self._free_by_node.get(name, _UNKNOWN) for name in offered), pod.constraints.requests
        return list(map(HostPriority, offered, scores(free_by_node, requests.of(CPU), requests.of(MEMORY))))

    def rescore(self, name: str) -> timedelta | None:
        node, now = self._informers.nodes.get(name), datetime.now(UTC)
        if node is None:
            self._free_by_node.pop(name, None)
            return None
        claim = self._informers.claims_by_provider_id.first(node.provider_id)
        pods = self._informers.pods_by_node.get(name)
        free = FreeResources.on(
            node.allocatable, Resources.total(pod.constraints.requests for pod in pods if not pod.is_finished)
        )
        self._free_by_node[name] = None if is_about_to_go(node, claim, free, now) else free
        due = _expires_soon_from(claim) if claim else None
        return due - now if due and due > now else None

    def _pod_changed(self, old: Pod | None, new: Pod | None) -> None:
        if (pod := new or old) and pod.node_name:
            self._queue.add(pod.node_name, _BATCH_SECONDS)

    def _node_changed(self, old: Node | None, new: Node | None) -> None:
        if node := new or old:
            self._queue.add(node.meta.name, _BATCH_SECONDS)

    def _claim_changed(self, old: NodeClaim | None, new: NodeClaim | None) -> None:
        if (claim := new or old) and claim.node_name:
            self._queue.add(claim.node_name, _BATCH_SECONDS)
