"""When Karpenter comes back, rolls back what Rabbet had under way and Karpenter would never finish.

These are the only writes made while standing by, and there are none where Rabbet has never led. They need no Lease:
each carries a resourceVersion and only removes a taint, cordon or annotation of Rabbet's own, so any replica makes
them, also after the leader's crash.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime
from typing import TypeVar

import structlog

from provisioner.runtime.context import now
from rabbet.api import names
from rabbet.api.karpenter.nodeclaim import NodeClaim
from rabbet.api.meta import Object
from rabbet.disruption.methods.drift import VERSION
from rabbet.disruption.surge import restore_patch, surging
from rabbet.kube.client import ApiError, Client, ConflictError, FencedError, NotFoundError, with_resource_version
from rabbet.kube.events import EventRecorder
from rabbet.kube.informer import Informer
from rabbet.kube.loops import run_forever
from rabbet.kube.standby import Standby
from rabbet.state.informers import InformersWithNodePools
from rabbet.state.node_patches.holds import HeldNodes
from rabbet.state.node_patches.untaint import reopening_patch

T = TypeVar("T", bound=Object)
log = structlog.get_logger()

_PAUSE_SECONDS = 1.0


class StandDown:
    """A loop that hands nodes, pods and drift hashes back to Karpenter."""

    def __init__(
        self, client: Client, informers: InformersWithNodePools, standby: Standby, events: EventRecorder
    ) -> None:
        self._client = client.fenced(self._is_due)
        self._informers = informers
        self._standby = standby
        self._held = HeldNodes(informers, events)

    def start(self) -> None:
        run_forever("stand-down", self.step)

    def step(self) -> float:
        if not self._is_due():
            return _PAUSE_SECONDS
        for claim in self._informers.claims.all():
            with _left_for_next_pass(claim):
                self._open_node(claim)
        for pod in self._informers.pods.all():
            if pod.is_active and (saved := surging(pod)):
                with _left_for_next_pass(pod):
                    self._patch(self._informers.pods, pod, restore_patch(pod, saved))
        self._ask_for_new_hashes()
        return _PAUSE_SECONDS

    def _is_due(self) -> bool:
        return self._standby.karpenter is not None and self._standby.is_fresh and self._informers.is_fresh

    def _open_node(self, claim: NodeClaim) -> None:
        node = self._informers.nodes_by_provider_id.first(claim.provider_id)
        if node and node.hold:
            node = self._held.release(self._client, node)
            log.info("released", node=node.meta.name)
        if node and (patch := reopening_patch(node, claim)):
            self._patch(self._informers.nodes, node, patch)
        # The command's annotation goes last: it is how a later pass knows whose taint that is.
        if stale := dict.fromkeys(_stale_annotations(claim, now())):
            self._patch(
                self._informers.claims, claim, {"metadata": with_resource_version(claim.meta, annotations=stale)}
            )

    def _ask_for_new_hashes(self) -> None:
        """Removes hash versions, so that Karpenter hashes again. It sees no drift past Rabbet's hashes otherwise.

        It writes its own only if the NodePool or NodeClass has no version.
        """
        claims = self._informers.claims.all()
        pools = {each.pool_name for each in claims if each.meta.annotations.get(names.POOL_HASH_VERSION) == VERSION}
        classes = {each.class_name for each in claims if each.meta.annotations.get(names.CLASS_HASH_VERSION) == VERSION}
        self._remove_annotation(self._informers.pools, pools, names.POOL_HASH_VERSION)
        self._remove_annotation(self._informers.classes, classes, names.CLASS_HASH_VERSION)

    def _remove_annotation(self, informer: Informer[T], owners: set[str], key: str) -> None:
        for owner in filter(None, map(informer.get, owners)):
            if key in owner.meta.annotations:
                with _left_for_next_pass(owner):
                    self._patch(
                        informer, owner, {"metadata": with_resource_version(owner.meta, annotations={key: None})}
                    )

    def _patch(self, informer: Informer[T], item: T, patch: object) -> None:
        informer.record(self._client.patch(informer.kind, item.meta.key, patch))
        log.info("handed back to Karpenter", kind=informer.kind.name, key=item.meta.key)


@contextmanager
def _left_for_next_pass(item: Object) -> Iterator[None]:
    """Ignores API errors, so that a refusal for one object does not hold up the others."""
    try:
        yield
    except (ConflictError, NotFoundError, FencedError):
        pass
    except ApiError as error:
        log.warning("could not hand back to Karpenter", key=item.meta.key, error=str(error))


def _stale_annotations(claim: NodeClaim, at: datetime) -> Iterator[str]:
    """The annotations to remove.

    A later leader must not resume the command, nor the extender reserve capacity for pods that nobody will bind.
    """
    if names.MOVE in claim.meta.annotations:
        yield names.MOVE
    if claim.reservation and claim.reservation.expires > at:
        yield names.RESERVATION
