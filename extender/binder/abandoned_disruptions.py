"""Removes the disruption taint from nodes while the provisioner is down, since nothing else would until it is back."""

from contextlib import suppress
from datetime import UTC, datetime, timedelta

import structlog

from rabbet.api.core.node import Node
from rabbet.api.karpenter.deployment import LEASE_NAME
from rabbet.kube.client import ApiError, Client, ConflictError, FencedError, NotFoundError
from rabbet.kube.heartbeat import Heartbeat
from rabbet.kube.kinds import NODE
from rabbet.kube.leader_election import LeaderElection
from rabbet.kube.loops import run_forever
from rabbet.state.informers import Informers
from rabbet.state.node_patches.untaint import reopening_patch

log = structlog.get_logger()

# Time for a restart or a failover. A provisioner that starts later rolls these disruptions back.
_PROVISIONER_GRACE = timedelta(seconds=15)
_TICK_SECONDS = 1.0


class AbandonedDisruptions:
    """Watches the provisioner's Lease, and untaints the nodes of its disruptions once the Lease has expired."""

    def __init__(self, client: Client, informers: Informers, election: LeaderElection) -> None:
        self._informers, self._election = informers, election
        self._client = client.fenced(self._may_act)
        self._provisioner = Heartbeat(client, LEASE_NAME, _PROVISIONER_GRACE)

    def start(self) -> None:
        self._provisioner.start()
        run_forever("abandoned-disruptions", self._step)

    def _may_act(self) -> bool:
        expires_at = self._provisioner.expires_at()
        is_down = expires_at is not None and expires_at <= datetime.now(UTC)
        return is_down and self._election.is_leading and self._informers.is_fresh

    def _step(self) -> float:
        for claim in self._informers.claims.all() if self._may_act() else ():
            node = self._informers.nodes_by_provider_id.first(claim.provider_id)
            if node and (patch := reopening_patch(node, claim)):
                self._reopen(node, patch)
        return _TICK_SECONDS

    def _reopen(self, node: Node, patch: object) -> None:
        try:
            with suppress(ConflictError, NotFoundError, FencedError):
                self._informers.nodes.record(self._client.patch(NODE, node.meta.name, patch))
                log.info("reopened, because the provisioner is down", node=node.meta.name)
        except ApiError as error:
            log.warning("could not reopen the node", node=node.meta.name, error=str(error))
