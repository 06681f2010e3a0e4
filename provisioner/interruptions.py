"""Acts on notice that an instance is about to go. Deleting its claim starts both the drain and the replacement."""

from datetime import timedelta

import structlog

from provisioner import metrics
from provisioner.claims import delete_claim
from provisioner.context import EVERYTHING, Context, now
from rabbet.api import names
from rabbet.api.claims import NodeClaim
from rabbet.cloud.provider import CloudError, Notice, NoticeKind
from rabbet.kube.client import ApiError
from rabbet.kube.kinds import NODE, NODE_CLAIM
from rabbet.kube.queue import WorkQueue

log = structlog.get_logger()

_MOST_REMEMBERED = 1000
_EVENTS = {
    NoticeKind.SPOT_INTERRUPTED: ("SpotInterrupted", "EC2 is taking this spot instance back"),
    NoticeKind.REBALANCE_RECOMMENDED: ("SpotRebalanceRecommendation", "EC2 may take this spot instance back soon"),
    NoticeKind.SCHEDULED_CHANGE: ("InstanceUnhealthy", "AWS has scheduled maintenance for this instance"),
    NoticeKind.INSTANCE_STOPPED: ("InstanceStopping", "the instance is stopping"),
    NoticeKind.INSTANCE_TERMINATED: ("InstanceTerminating", "the instance is terminating"),
    NoticeKind.RESERVATION_INTERRUPTED: (
        "CapacityReservationInstanceInterrupted",
        "its reservation is being reclaimed",
    ),
}


class Interruptions:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._queue = WorkQueue("interruption", first_retry=1)
        self._queue.add(EVERYTHING)
        self._by_instance_id = context.watched.claims.index(_instance_id)
        # A notice can come before the launch's answer has been written on its claim.
        self._recent: dict[str, Notice] = {}
        self._overtaken = WorkQueue("interruption.early")
        context.watched.claims.listen(self._claim_changed)

    def start(self) -> None:
        self._context.run(self._queue, self._receive)
        self._context.run(self._overtaken, self._catch_up)

    def _claim_changed(self, old: NodeClaim | None, new: NodeClaim | None) -> None:
        if new and not (old and old.is_launched) and _instance_id(new) in self._recent:
            self._overtaken.add(_instance_id(new))

    def _catch_up(self, instance_id: str) -> None:
        if notice := self._recent.get(instance_id):
            self._avoid(notice)
            self._act_on(notice)

    def _remember(self, notice: Notice) -> None:
        if notice.kind in _EVENTS and notice.kind is not NoticeKind.REBALANCE_RECOMMENDED:
            self._recent |= dict.fromkeys(notice.instance_ids, notice)
        while len(self._recent) > _MOST_REMEMBERED:
            del self._recent[next(iter(self._recent))]

    def _receive(self, _: str) -> timedelta | None:
        context = self._context
        try:
            notices = context.provider.notices()
            if notices is None:
                return None
            # The wait can be long, and a stale cache would take our own instances for strangers.
            if not context.turn.is_ours:
                return timedelta()
            for notice in notices:
                self._remember(notice)
                self._avoid(notice)
            handled = context.each(self._handle, notices)
            context.provider.acknowledge([notice for notice, is_done in zip(notices, handled, strict=True) if is_done])
        except CloudError as error:
            log.warning("could not read interruption notices", error=str(error))
            return timedelta(seconds=10)
        return timedelta()

    def _claims(self, notice: Notice) -> list[NodeClaim]:
        return [claim for instance_id in notice.instance_ids for claim in self._by_instance_id.get(instance_id)]

    def _avoid(self, notice: Notice) -> None:
        """Before any claim is deleted, so that no replacement is planned on an offering that is being reclaimed."""
        for claim in self._claims(notice) if notice.kind is NoticeKind.SPOT_INTERRUPTED else ():
            instance_type, zone = (claim.meta.labels.get(key, "") for key in (names.INSTANCE_TYPE, names.ZONE))
            self._context.provider.avoid(instance_type, zone, names.SPOT, "SpotInterrupted")

    def _handle(self, notice: Notice) -> bool:
        """False leaves the notice in the queue, to come again."""
        metrics.NOTICES.labels(notice.kind.value).inc()
        try:
            self._act_on(notice)
        except ApiError as error:
            log.warning("could not act on a notice", instances=notice.instance_ids, error=str(error))
            return False
        return True

    def _act_on(self, notice: Notice) -> None:
        for claim in self._claims(notice) if notice.kind in _EVENTS else ():
            if not claim.meta.is_deleting:
                self._interrupt(claim, notice.kind)

    def _interrupt(self, claim: NodeClaim, kind: NoticeKind) -> None:
        context, (reason, message) = self._context, _EVENTS[kind]
        is_advice = kind is NoticeKind.REBALANCE_RECOMMENDED
        tell = context.events.normal if is_advice else context.events.warning
        tell(NODE_CLAIM, claim.meta, reason, message)
        if node := context.node_of(claim):
            tell(NODE, node.meta, reason, message)
        if not is_advice and delete_claim(context, claim, kind.value):
            tell(NODE_CLAIM, claim.meta, "TerminatingOnInterruption", "its pods are being moved")
            if kind is NoticeKind.INSTANCE_TERMINATED and not claim.is_registered:
                context.brakes.failed(claim, f"{claim.provider_id} ended before it joined", now())


def _instance_id(claim: NodeClaim) -> str:
    return claim.provider_id.rpartition("/")[2]
