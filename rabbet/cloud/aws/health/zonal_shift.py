"""Zonal shift: the zones that the cluster is shifted away from, whose offerings are unavailable meanwhile."""

import math
from collections.abc import Mapping
from datetime import datetime

import structlog
from msgspec import Struct

from rabbet.api.karpenter.instance_type import ZONAL_SHIFT
from rabbet.cloud.aws.clients.eks import cluster_arn
from rabbet.cloud.aws.clients.session import Session
from rabbet.cloud.aws.errors import AwsError
from rabbet.cloud.aws.instance_types.unavailable import OfferingScope, Unavailable, UnavailableOfferings
from rabbet.kube.rate_limit import Clock

log = structlog.get_logger()
_HOUR = 3600


class _Shift(Struct, rename="camel"):
    away_from: str
    applied_status: str = ""
    expiry_time: datetime | None = None
    """An autoshift has none."""


class _ManagedResource(Struct, rename="camel"):
    zonal_shifts: tuple[_Shift, ...] = ()
    autoshifts: tuple[_Shift, ...] = ()


class ZonalShifts:
    """Keeps each shifted zone blocked. The blocks are the only record, so a new leader and the CLI have them too."""

    def __init__(self, session: Session, unavailable: UnavailableOfferings, clock: Clock) -> None:
        self._session, self._unavailable, self._clock = session, unavailable, clock
        self._arn, self._problem, self._due_at = "", "", -math.inf

    def zones(self) -> frozenset[str]:
        return frozenset(block.scope.zone for block in self._unavailable.now().blocks if block.reason == ZONAL_SHIFT)

    def refresh(self, zones_by_id: Mapping[str, str]) -> None:
        """Asks AWS if that is due. When it gives no answer, the last one stands."""
        settings, now = self._session.settings, self._clock()
        if not settings.enable_zonal_shift:
            self._unavailable.replace(ZONAL_SHIFT, ())
        elif zones_by_id and self._due_at <= now:
            self._due_at = now + settings.zonal_shift_interval.total_seconds()
            if (shifts := self._applied()) is not None:
                self._block([(zones_by_id[s.away_from], s) for s in shifts if s.away_from in zones_by_id], now)

    def _block(self, shifts: list[tuple[str, _Shift]], now: float) -> None:
        # On the hour, so that the blocks of an autoshift seldom change.
        open_end, before = (now // _HOUR + 2) * _HOUR, self.zones()
        blocks = (
            Unavailable(OfferingScope(zone=zone), ZONAL_SHIFT, s.expiry_time.timestamp() if s.expiry_time else open_end)
            for zone, s in shifts
        )
        self._unavailable.replace(ZONAL_SHIFT, blocks)
        if self.zones() != before:
            log.warning("the zones that the cluster is shifted away from have changed", zones=sorted(self.zones()))

    def _applied(self) -> list[_Shift] | None:
        try:
            self._arn = self._arn or cluster_arn(self._session)
            request = {"resourceIdentifier": self._arn}
            found = self._session.call("arc-zonal-shift", "GetManagedResource", request, _ManagedResource)
        except AwsError as error:
            is_unknown = error.code == "ResourceNotFoundException"
            if self._problem != error.code:
                fix = "; enable zonal shift on the EKS cluster" if is_unknown else ""
                log.warning(f"could not read zonal shifts{fix}", error=str(error))
            self._problem = error.code
            return [] if is_unknown or error.is_forbidden else None
        self._problem = ""
        return [each for each in (*found.zonal_shifts, *found.autoshifts) if each.applied_status == "APPLIED"]
