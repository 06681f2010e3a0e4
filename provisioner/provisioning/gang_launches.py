"""Sees each gang's launch through: lets its nodes register once all have an instance, or else ends them all."""

import uuid
from collections.abc import Sequence
from datetime import timedelta

from msgspec.structs import replace

from provisioner.runtime.context import Context, now
from provisioner.runtime.nodeclaim_writes import annotate, create_claims, delete_claim
from provisioner.runtime.watches import watch
from rabbet.api.karpenter.gang_launch import GANG_LAUNCH, GangLaunch, unfinished_launch
from rabbet.api.karpenter.nodeclaim import NodeClaim
from rabbet.kube.client import ApiError
from rabbet.kube.kinds import NODE_CLAIM
from rabbet.kube.workqueue import WorkQueue
from rabbet.planner.gangs.launches import Verdict, verdict_on, zones_of
from rabbet.planner.result import NewNode
from rabbet.planner.upkeep import SCALE_UP


def launch_gangs(context: Context, nodes: Sequence[NewNode], plan_id: str) -> list[tuple[NewNode, NodeClaim]]:
    """Creates the NodeClaims of those nodes that are a gang's. Hold `context.launching`."""
    gangs: dict[str, list[NewNode]] = {}
    for node in nodes:
        if node.gang:
            gangs.setdefault(node.gang, []).append(node)
    created: list[tuple[NewNode, NodeClaim]] = []
    for gang, its in gangs.items():
        launch = GANG_LAUNCH.patch(GangLaunch(uuid.uuid4().hex[:12], gang, len(its)))
        try:
            created += zip(its, create_claims(context, its, plan_id, SCALE_UP, annotations=launch), strict=True)
        except ApiError:
            # Those that were created may get instances before they are ended, and other pods must get their turn.
            _back_off(context, gang, {node.offering.zone for node in its})
            raise
    return created


def _back_off(context: Context, gang: str, zones: set[str]) -> None:
    context.gang_shortages = context.gang_shortages.after(gang, zones, context.settings.failure_back_off, now())


def _launch_id(claim: NodeClaim) -> str:
    launch = GANG_LAUNCH.read(claim.meta)
    return launch.id if launch else ""


class GangLaunchController:
    """Completes or ends launches, by their id."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self._by_launch = context.informers.claims.index(_launch_id)
        context.controller(
            "nodeclaim.gang", self.reconcile, watch(context.informers.claims, self._claim_changed), longest_retry=5
        )

    def _claim_changed(self, queue: WorkQueue, old: NodeClaim | None, new: NodeClaim | None) -> None:
        if launch := unfinished_launch(new) or unfinished_launch(old):
            queue.add(launch.id)

    def reconcile(self, launch_id: str) -> timedelta | None:
        context = self._context
        # Under this lock, a NodeClaim that is missing is not merely still to be created.
        with context.creating:
            claims = self._by_launch.get(launch_id)
        waiting = [claim for claim in claims if unfinished_launch(claim)]
        if not waiting or (launch := unfinished_launch(waiting[0])) is None:
            return None
        verdict = verdict_on(launch, claims)
        if verdict is Verdict.COMPLETE:
            complete = GANG_LAUNCH.patch(replace(launch, is_complete=True))
            context.each(lambda claim: annotate(context, claim, complete), waiting)
        elif verdict is Verdict.END:
            self._end(launch, waiting, claims)
        return None

    def _end(self, launch: GangLaunch, waiting: Sequence[NodeClaim], claims: Sequence[NodeClaim]) -> None:
        context = self._context
        _back_off(context, launch.gang, zones_of(claims))

        def end(claim: NodeClaim) -> None:
            # The gang has a back-off of its own, which unlike a pod's never gives up.
            context.launch_backoff.refund(claim.name)
            if delete_claim(context, claim, "gang_incomplete"):
                message = f"not all {launch.nodes} nodes of gang {launch.gang} could be launched, so none is kept"
                context.events.warning(NODE_CLAIM, claim.meta, "GangIncomplete", message)

        context.each(end, waiting)
