"""The cluster's zonal shifts, as Application Recovery Controller serves them. Faults add to those that calls start."""

import re
import uuid
from collections.abc import Callable

from rabbet.sandbox.ec2.account import CLUSTER_NAME, ZONE_IDS
from rabbet.sandbox.ec2.faults import FaultList
from rabbet.sandbox.ec2.protocol.wire import AwsError, Document, Request

_LONGEST_SECONDS, _USUAL_SECONDS = 72 * 3600, 3600


class ZonalShifts:
    """Answers the calls of arc-zonal-shift."""

    def __init__(self, clock: Callable[[], float], faults: FaultList, cluster_arn: str) -> None:
        self._clock, self._faults, self._arn = clock, faults, cluster_arn
        self.started: dict[str, Document] = {}

    def answer(self, request: Request) -> Document:
        params = request.params
        if params.get("resourceIdentifier", self._arn) != self._arn:
            raise AwsError("ResourceNotFoundException", f"{params['resourceIdentifier']} is not managed", 404)
        match request.action:
            case "GetManagedResource":
                return self._describe()
            case "StartZonalShift":
                return self._start(params)
            case "CancelZonalShift":
                if (shift := self.started.pop(params["zonalShiftId"], None)) is None:
                    raise AwsError("ResourceNotFoundException", "There is no such zonal shift", 404)
                return {**shift, "status": "CANCELED"}
        raise AwsError("UnsupportedOperation", f"The sandbox does not simulate {request.action}")

    def _start(self, params: Document) -> Document:
        length = re.fullmatch("([1-9][0-9]*)([mh])", params.get("expiresIn", ""))
        seconds = int(length[1]) * {"m": 60, "h": 3600}[length[2]] if length else 0
        if not 0 < seconds <= _LONGEST_SECONDS:
            raise AwsError("ValidationException", "expiresIn must be from 1m to 72h")
        if params.get("awayFrom") not in ZONE_IDS.values():
            raise AwsError("ValidationException", f"awayFrom must be one of {', '.join(ZONE_IDS.values())}")
        if self._active():
            raise AwsError("ConflictException", "The resource already has an active zonal shift", 409)
        shift = self._shift(str(uuid.uuid4()), params["awayFrom"], self._clock(), seconds, params.get("comment", ""))
        self.started[shift["zonalShiftId"]] = shift
        return {**shift, "status": "ACTIVE"}

    def _shift(self, shift_id: str, zone_id: str, start: float, seconds: float, comment: str = "") -> Document:
        return {
            "zonalShiftId": shift_id,
            "resourceIdentifier": self._arn,
            "awayFrom": zone_id,
            "startTime": start,
            "expiryTime": start + seconds,
            "comment": comment,
        }

    def _active(self) -> list[Document]:
        injected = (
            self._shift(f"fault-{entry.id}", zone_id, entry.at, entry.fault.seconds or _USUAL_SECONDS)
            for zone, zone_id in ZONE_IDS.items()
            for entry in self._faults.matching("zonal-shift", zone=zone)
        )
        return [shift for shift in (*self.started.values(), *injected) if self._clock() < shift["expiryTime"]]

    def _describe(self) -> Document:
        shifts = [{**shift, "appliedStatus": "APPLIED"} for shift in self._active()]
        # A shift that someone has started takes precedence over AWS's own.
        automatic = [
            {"awayFrom": zone_id, "startTime": entry.at, "appliedStatus": "NOT_APPLIED" if shifts else "APPLIED"}
            for zone, zone_id in ZONE_IDS.items()
            for entry in self._faults.matching("autoshift", zone=zone)
        ]
        away = {shift["awayFrom"] for shift in shifts or automatic}
        return {
            "arn": self._arn,
            "name": CLUSTER_NAME,
            "appliedWeights": {zone_id: float(zone_id not in away) for zone_id in ZONE_IDS.values()},
            "zonalShifts": shifts,
            "autoshifts": automatic,
        }
