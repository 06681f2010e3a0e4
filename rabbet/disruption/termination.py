"""The drain of a terminating node: which pods to evict next, and which to delete as its grace period runs out."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta

from rabbet.api import names
from rabbet.api.annotations import read_time
from rabbet.api.core.node import Node
from rabbet.api.core.pod import Pod
from rabbet.api.core.pod_kinds import DAEMON, PINNED, TOLERATING, can_return
from rabbet.api.karpenter.nodeclaim import NodeClaim
from rabbet.api.karpenter.pod_reservation import owner_of
from rabbet.scheduling.evictability import is_critical, is_evictable, is_protected, must_leave

RECHECK = timedelta(seconds=5)
_RECHECK_SOON = timedelta(seconds=1)
_LAST_DELETIONS = timedelta(seconds=2)
"""How long after the deadline the drain still waits for the pods that it has deleted."""
_LONGEST_SPOT_WAIT = timedelta(minutes=1)
"""Half of a spot interruption notice. The pods of the later tiers need the rest."""
_REPAIR_LEAD = timedelta(minutes=1)


@dataclass(frozen=True)
class DrainStep:
    """What to do for a terminating node now, in this order. Whatever has to be waited for ends the step."""

    to_delete: Sequence[Pod]
    """The pods whose own grace period has to begin, whatever protects them."""
    grace_seconds: int
    next_deletion: timedelta
    """How long until more pods may have to be deleted, and at most `RECHECK`."""
    to_check_budgets: Sequence[Pod]
    """Pods that came back. While their PodDisruptionBudgets keep them here, the pods that serve them stay too."""
    awaits_volumes: bool
    """Whether volumes have to detach first. Their driver runs in a DaemonSet, which must outlive the unmounting."""
    is_drained: bool
    protected: Sequence[Pod]
    to_evict: Sequence[Pod]
    requeue_after: timedelta


@dataclass(frozen=True)
class Drain:
    """One node's drain. It tells the pods to evict from their successors, which it would otherwise chase for ever."""

    since: datetime
    """When the node was tainted, in whole seconds like a pod's creation time."""
    settle_time: timedelta
    """How long the scheduler may take to see the taint."""
    noted_returns: frozenset[str] = frozenset()
    """The uids of the pods that came back during the disruption that led to this drain."""
    deadline: datetime | None = None
    """The end of the terminationGracePeriod."""
    patience: timedelta = timedelta()
    """How long a pod that tolerates the taint waits for its successor's node."""

    @property
    def settled_at(self) -> datetime:
        """No scheduler that heeds the taint sends a pod here that was made at this time or later."""
        return (self.since + self.settle_time).replace(microsecond=0) + timedelta(seconds=1)

    def has_returned(self, pod: Pod) -> bool:
        if pod.meta.uid in self.noted_returns and can_return(pod):
            return True
        created = pod.meta.created_at
        return created is not None and created >= self.settled_at

    def may_evict(self, pod: Pod, now: datetime) -> bool:
        """Whether it can be evicted yet. One that may come back waits until its successor can be told from it."""
        created = pod.meta.created_at
        is_ordinary = not can_return(pod) and (created is None or created < self.since)
        return pod.is_active and (is_ordinary or now >= self.settled_at)

    def leaving(self, pods: Iterable[Pod], now: datetime) -> list[Pod]:
        """The pods that the drain waits for. The others end with the instance."""
        return [pod for pod in pods if must_leave(pod, now) and not self.has_returned(pod)]

    def next_step(self, pods: Sequence[Pod], starting: Sequence[NodeClaim], now: datetime) -> DrainStep:
        """Decides from the node's pods, and from the NodeClaims that have yet to be initialized."""
        deadline, leaving = self.deadline, self.leaving(pods, now)
        to_delete, grace_seconds, next_deletion = [], 0, RECHECK
        if deadline is not None:
            due = [(pod, _delete_by(pod, deadline)) for pod in leaving if self.may_evict(pod, now)]
            to_delete = [pod for pod, at in due if at <= now]
            grace_seconds = max(1, int((deadline - now).total_seconds()))
            next_deletion = min(RECHECK, max(deadline - now, _RECHECK_SOON), *(at - now for _, at in due if at > now))
        # A pod that came back is not evicted again, but its annotation protects it like any other.
        returned = [pod for pod in pods if self.has_returned(pod) and not pod.belongs_to_node]
        tier = _next_tier([*leaving, *(pod for pod in returned if is_protected(pod, now))])
        serves_others = any(pod.belongs_to_node or PINNED.matches(pod) for pod in tier)
        unprotected = [pod for pod in tier if pod.is_active and not is_protected(pod, now)]
        to_evict = [p for p in unprotected if self.may_evict(p, now) and not self._awaits_node(p, starting, now)]
        return DrainStep(
            to_delete=to_delete,
            grace_seconds=grace_seconds,
            next_deletion=next_deletion,
            to_check_budgets=returned if serves_others else (),
            awaits_volumes=all(pod.belongs_to_node for pod in tier) and (deadline is None or now < deadline),
            is_drained=not tier or (deadline is not None and now >= deadline + _LAST_DELETIONS),
            protected=[pod for pod in tier if is_protected(pod, now)],
            to_evict=to_evict,
            requeue_after=next_deletion if len(to_evict) == len(unprotected) else min(next_deletion, _RECHECK_SOON),
        )

    def _awaits_node(self, pod: Pod, starting: Iterable[NodeClaim], now: datetime) -> bool:
        """A pod that tolerates the taint is evicted only once, so not before its successor has a node to go to."""
        if not pod.owner_kind or not TOLERATING.matches(pod) or not is_evictable(pod):
            return False
        entries = (entry for claim in starting if claim.reservation for entry in claim.reservation.entries)
        return now - self.since <= self.patience and any(e.owner == owner_of(pod) and e.covers(pod) for e in entries)


def successor_patience(node: Node, replacement_timeout: timedelta) -> timedelta:
    return _LONGEST_SPOT_WAIT if node.meta.labels.get(names.CAPACITY_TYPE) == names.SPOT else replacement_timeout


def recorded_deadline(claim: NodeClaim, now: datetime) -> datetime | None:
    """The deadline in the NodeClaim's annotation."""
    recorded = read_time(claim.meta, names.TERMINATION_TIMESTAMP)
    # One from long before the deletion was left by a repair that never happened, and must not force this drain.
    return recorded if recorded and recorded > (claim.meta.deleted_at or now) - _REPAIR_LEAD else None


def _next_tier(leaving: Iterable[Pod]) -> list[Pod]:
    """Ordinary pods, their DaemonSets, critical pods, pinned pods, critical DaemonSets. Empty when drained."""
    tiers = [(_tier(pod), pod) for pod in leaving]
    first = min((tier for tier, _ in tiers), default=None)
    return [pod for tier, pod in tiers if tier == first]


def _delete_by(pod: Pod, deadline: datetime) -> datetime:
    """When a pod is deleted whatever protects it, so that it has its own grace period before the node's ends."""
    return deadline - timedelta(seconds=min(pod.grace_seconds, 10**9))


def _tier(pod: Pod) -> int:
    if DAEMON.matches(pod):
        return 4 if is_critical(pod) else 1
    # A pinned pod, such as the one that mounts an S3 bucket, may serve any of the others.
    if PINNED.matches(pod):
        return 3
    return 2 if is_critical(pod) else 0
