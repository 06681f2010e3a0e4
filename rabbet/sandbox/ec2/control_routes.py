"""The control API's routes. `control.py` is their client."""

import time
from collections.abc import Mapping

import msgspec

from rabbet.sandbox.ec2.account import ZONE_IDS
from rabbet.sandbox.ec2.catalog import instance_types
from rabbet.sandbox.ec2.faults import ActiveFault, Fault
from rabbet.sandbox.ec2.protocol.wire import service_model
from rabbet.sandbox.ec2.records import Call, Instance, MachineChanges
from rabbet.sandbox.ec2.region import Region

_LONGEST_WAIT_SECONDS = 30

_SERVICES = ("ec2", "iam", "ssm", "sqs", "eks", "pricing", "arc-zonal-shift")


def _check_selectors(fault: Fault) -> None:
    """A selector with a typing mistake would leave a fault that never strikes."""
    if not fault.covers(zone=tuple(ZONE_IDS)):
        raise ValueError(f"no zone matches {fault.zone!r}; there are {', '.join(ZONE_IDS)}")
    if not fault.covers(instance_type=tuple(instance_types.offered_types())):
        raise ValueError(f"no offered instance type matches {fault.instance_type!r}; write m5.large or m5.*")
    actions = ((name, f"{service}:{name}") for service in _SERVICES for name in service_model(service).operation_names)
    if not any(fault.covers(action=names) for names in actions):
        raise ValueError(f"no API action matches {fault.action!r}; write CreateFleet or Describe*")


class ControlRoutes:
    """Answers the control API's requests."""

    def __init__(self, region: Region) -> None:
        self._region = region

    def answer(self, method: str, route: str, query: Mapping[str, str], body: bytes) -> object:
        """Call it holding the region's lock. Raises ValueError for a request that makes no sense."""
        region = self._region
        region.advance()
        routes = {
            "GET healthz": lambda: True,
            "GET faults": lambda: region.faults.active,
            "POST faults": lambda: self._inject(msgspec.json.decode(body, type=Fault)),
            "DELETE faults": lambda: self._clear(query.get("which")),
            "POST reset": self._reset,
            "GET instances": lambda: [h.record for h in region.instances.hosts.values() if not h.is_forgotten],
            "POST instances": lambda: self._launch(msgspec.json.decode(body, type=dict[str, str]), float(query["age"])),
            "POST terminate": lambda: self._terminate(query["id"], query["notify"] == "1"),
            "GET calls": lambda: self._calls(query.get("action"), float(query.get("since", 0))),
            "GET events": lambda: len(region.queues.messages()),
            "POST events": lambda: bool(region.queues.send(msgspec.json.decode(body, type=str))),
            "GET machines": lambda: self._machines(int(query["after"]), float(query["wait"])),
        }
        if f"{method} {route}" not in routes:
            raise ValueError(f"the control API has no route {method} {route}")
        return routes[f"{method} {route}"]()  # type: ignore[no-untyped-call]

    def _inject(self, fault: Fault) -> ActiveFault:
        instances = self._region.instances
        _check_selectors(fault)
        if fault.kind == "spot-notice":
            if not (noticed := instances.give_spot_notice(fault)):
                raise ValueError("no running spot instance matches")
            return ActiveFault(0, fault, strikes=len(noticed))
        if fault.instance and not any(fault.covers(instance=host.facts["instance"]) for host in instances.alive()):
            raise ValueError(f"no running instance has the id or node name {fault.instance}")
        entry = self._region.faults.add(fault)
        entry.at = self._region.clock()
        instances.faults_changed()
        return entry

    def _clear(self, which: str | None) -> int:
        if cleared := self._region.faults.clear(which):
            self._region.instances.faults_changed()
        return cleared

    def _reset(self) -> bool:
        region = self._region
        self._clear(None)
        region.limits.refill()
        region.calls.clear()
        region.instances.forget_all()
        region.templates.by_name.clear()
        region.placement_groups.by_id.clear()
        region.zonal_shifts.started.clear()
        region.capacity_reservations.by_id.clear()
        region.moto.forget_profiles()
        region.queues.messages().clear()
        return True

    def _launch(self, tags: dict[str, str], age_seconds: float) -> Instance:
        host = self._region.launch_plain({}, tags)
        host.record.launched_at -= age_seconds
        host.never_joins = True
        return host.record

    def _terminate(self, instance_id: str, notify: bool) -> bool:
        host = self._region.instances.hosts.get(instance_id)
        if host is None:
            raise ValueError(f"there is no instance {instance_id}")
        host.is_announced = notify
        self._region.instances.terminate(host, "user")
        return True

    def _calls(self, action: str | None, since: float) -> list[Call]:
        return [call for call in self._region.calls if call.at >= since and action in (None, call.action)]

    def _machines(self, after: int, wait_seconds: float) -> MachineChanges:
        instances, deadline = self._region.instances, time.monotonic() + min(wait_seconds, _LONGEST_WAIT_SECONDS)
        while instances.revision == after and (left := deadline - time.monotonic()) > 0:
            self._region.lock.wait(left)
        # A revision from the future belongs to an earlier run of this process.
        after = -1 if after > instances.revision else after
        return MachineChanges(instances.revision, self._region.cluster, instances.machines(after))
