"""Pods that came back to a node after a disruption evicted them.

They are recorded on its NodeClaim, and not evicted again.
"""

from collections.abc import Iterable
from datetime import timedelta

from rabbet.api import names
from rabbet.api.core.pod import Pod
from rabbet.api.karpenter.nodeclaim import DISRUPTION_REASON, NodeClaim
from rabbet.scheduling.evictability import is_evictable


def noted_returns(claim: NodeClaim | None) -> frozenset[str]:
    """The uids in `rabbet.sh/returned`."""
    return frozenset(claim.meta.annotations.get(names.RETURNED, "").split() if claim else ())


def new_returns(claim: NodeClaim, pods: Iterable[Pod], settle_time: timedelta) -> list[Pod]:
    """Of the pods on a node that a disruption drains, those that a controller has made since evictions could begin."""
    marked, noted = claim.true_since(DISRUPTION_REASON), noted_returns(claim)
    if marked is None:
        return []
    # Kubernetes keeps whole seconds, and a pod from the second of the condition may be older than the taint.
    first = max(marked + settle_time, marked + timedelta(seconds=1)).replace(microsecond=0)
    return [
        pod
        for pod in pods
        if pod.meta.created_at and pod.meta.created_at >= first
        if pod.owner_kind and is_evictable(pod) and pod.meta.uid not in noted
    ]


def with_returns(claim: NodeClaim, returned: Iterable[Pod], on_node: Iterable[Pod]) -> dict[str, str]:
    """The annotation with these pods added, and without those that have left the node."""
    staying = noted_returns(claim) & {pod.meta.uid for pod in on_node}
    return {names.RETURNED: " ".join(sorted(staying | {pod.meta.uid for pod in returned}))}
