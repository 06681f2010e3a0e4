"""What `prioritize` answers: nodes that will stay come before those about to go, and then by how well the pod fits.

What is known of a node is worked out as it changes, so that a call has little left to do.
"""

from datetime import UTC, datetime, timedelta

from extender.gaps import Gap, scores
from extender.protocol import HostPriority
from rabbet.api.claims import CONSOLIDATABLE, DRIFTED, NodeClaim
from rabbet.api.meta import is_true
from rabbet.api.nodes import Node
from rabbet.api.pods import Pod
from rabbet.api.resources import CPU, MEMORY, Resources
from rabbet.cluster.hosts import is_leaving
from rabbet.cluster.watched import Watched
from rabbet.kube.queue import WorkQueue

_SOON = timedelta(minutes=15)
_BATCH_SECONDS = 0.25
_UNKNOWN = Gap(0, 0, fullness=0)


def is_about_to_go(node: Node, claim: NodeClaim | None, gap: Gap, now: datetime) -> bool:
    if is_leaving(node, claim):
        return True
    if claim is None:
        return False
    due = _expires_soon_from(claim)
    is_spare = gap.is_wide and is_true(claim.conditions, CONSOLIDATABLE)
    return is_spare or is_true(claim.conditions, DRIFTED) or (due is not None and now >= due)


def has_preferences(pod: Pod) -> bool:
    """The scheduler scales these so that one pod more or less can be worth a few points. Any score could undo that."""
    needs = pod.needs
    is_spread = any(not spread.is_required for spread in needs.spreads)
    return is_spread or bool(needs.preferred_nodes or needs.preferred_affinity or needs.preferred_anti_affinity)


def _expires_soon_from(claim: NodeClaim) -> datetime | None:
    if claim.expire_after is None or claim.meta.created_at is None:
        return None
    return claim.meta.created_at + claim.expire_after - min(_SOON, claim.expire_after / 10)


class Scores:
    def __init__(self, watched: Watched) -> None:
        self._watched = watched
        self._gaps: dict[str, Gap | None] = {}
        """By node. None for one that is about to go."""
        self._queue = WorkQueue("extender.scores")
        watched.pods.listen(self._pod_changed)
        watched.nodes.listen(self._node_changed)
        watched.claims.listen(self._claim_changed)

    def start(self) -> None:
        self._queue.run(self.rescore)

    def of(self, pod: Pod, offered: list[str]) -> list[HostPriority]:
        """A node that is left out counts as 0."""
        if has_preferences(pod) or not self._watched.is_fresh:
            return []
        gaps, requests = (self._gaps.get(name, _UNKNOWN) for name in offered), pod.needs.requests
        return list(map(HostPriority, offered, scores(gaps, requests.of(CPU), requests.of(MEMORY))))

    def rescore(self, name: str) -> timedelta | None:
        node, now = self._watched.nodes.get(name), datetime.now(UTC)
        if node is None:
            self._gaps.pop(name, None)
            return None
        claim = self._watched.claims_by_provider_id.first(node.provider_id)
        pods = self._watched.pods_by_node.get(name)
        gap = Gap.on(node.allocatable, Resources.total(pod.needs.requests for pod in pods if not pod.is_finished))
        self._gaps[name] = None if is_about_to_go(node, claim, gap, now) else gap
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
