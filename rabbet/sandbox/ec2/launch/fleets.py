"""CreateFleet of type instant: the choice among overrides, partial success and client tokens."""

import hashlib
import json
import random
import zlib
from collections.abc import Callable
from dataclasses import dataclass, field

from rabbet.sandbox.ec2.capacity_reservations.store import CapacityReservations
from rabbet.sandbox.ec2.catalog import instance_types
from rabbet.sandbox.ec2.catalog.prices import Prices
from rabbet.sandbox.ec2.faults import Fault, FaultList
from rabbet.sandbox.ec2.iam.permissions import Permissions, denial
from rabbet.sandbox.ec2.instances import Instances, Order
from rabbet.sandbox.ec2.launch.fleet_request import FleetRequest, Override, read_fleet_request
from rabbet.sandbox.ec2.launch.launch_checks import LaunchChecks, Supply
from rabbet.sandbox.ec2.launch.launch_templates import LaunchTemplates
from rabbet.sandbox.ec2.network import Network
from rabbet.sandbox.ec2.protocol.rate_limits import LAUNCHED_INSTANCES, RateLimits
from rabbet.sandbox.ec2.protocol.wire import AwsError, Document, new_id

MAX_TOKEN_LENGTH = 64
_UNPRICED = 10_000.0


def _digest(params: Document) -> bytes:
    return hashlib.sha256(json.dumps(params, sort_keys=True).encode()).digest()


@dataclass
class Fleets:
    """Carries out CreateFleet, and remembers its client tokens."""

    templates: LaunchTemplates
    network: Network
    instances: Instances
    checks: LaunchChecks
    prices: Prices
    permissions: Permissions
    limits: RateLimits
    faults: FaultList
    capacity_reservations: CapacityReservations
    _answers: dict[str, tuple[bytes, Document]] = field(default_factory=dict)
    _dice: random.Random = field(default_factory=lambda: random.Random(0))

    def replay(self, params: Document) -> Document | None:
        """The answer that this token has already had. Even one with no instance spends the token."""
        token = params.get("ClientToken", "")
        if len(token) > MAX_TOKEN_LENGTH or not token.isascii():
            raise AwsError("InvalidParameterValue", f"A client token is at most {MAX_TOKEN_LENGTH} ASCII characters")
        if token not in self._answers:
            return None
        digest, answer = self._answers[token]
        if digest != _digest(params):
            message = (
                "Arguments on this idempotent request are inconsistent with arguments used in previous request(s)."
            )
            raise AwsError("IdempotentParameterMismatch", message)
        return answer

    def create(self, params: Document, by_controller: bool) -> Document:
        request = read_fleet_request(params, self.templates, self.network.undeleted_subnets())
        for override in request.overrides if by_controller else ():
            self.checks.check_policy(
                "CreateFleet", request.capacity_type, override.instance_type, override.subnet, override.image_id
            )
        fleet_id = f"fleet{new_id('')}"
        launched: list[Document] = []
        errors: list[Document] = []
        ranked, wanted = self._ranked(request), request.count
        struck: list[Fault] = []
        for position, override in enumerate(ranked):
            if not wanted:
                break
            share = -(-wanted // (len(ranked) - position)) if request.strategy == "diversified" else wanted
            entry = {"LaunchTemplateAndOverrides": override.echo, "Lifecycle": request.capacity_type}
            ids: list[str] = []
            try:
                self._injected_error(request, override, struck)
                self._launch(request, override, share, fleet_id, by_controller, ids)
            except AwsError as error:
                errors.append({**entry, "ErrorCode": error.code, "ErrorMessage": error.message})
            if ids:
                launched.append({**entry, "InstanceIds": ids, "InstanceType": override.instance_type})
                wanted -= len(ids)
        answer = {"FleetId": fleet_id, "Instances": launched, "Errors": errors}
        if request.client_token:
            self._answers[request.client_token] = (_digest(params), answer)
        return answer

    def _injected_error(self, request: FleetRequest, override: Override, struck: list[Fault]) -> None:
        """A fault with `times` counts calls, and fails each override of the call that it covers."""
        facts = {
            "instance_type": override.instance_type,
            "zone": override.subnet.zone,
            "capacity_type": request.capacity_type,
        }
        fault = next((f for f in struck if f.covers(**facts)), None) or self.faults.strike("fleet-error", **facts)
        if fault:
            struck.append(fault)
            raise AwsError(fault.code or "", "The launch failed.")

    def _price(self, request: FleetRequest, override: Override) -> float:
        return self.prices.per_hour(override.instance_type, override.subnet.zone, request.capacity_type) or _UNPRICED

    def _ranked(self, request: FleetRequest) -> list[Override]:
        scores: dict[str, Callable[[Override], float]] = {
            "prioritized": lambda o: o.priority,
            "capacity-optimized-prioritized": lambda o: o.priority,
            # Which pool is deepest is EC2's secret, so any fixed order will do.
            "capacity-optimized": lambda o: zlib.crc32(f"{o.instance_type} {o.subnet.zone}".encode()),
            "dearest": lambda o: -self._price(request, o),
            "least-cpu": lambda o: instance_types.hardware(o.instance_type).vcpus,
            "least-memory": lambda o: instance_types.hardware(o.instance_type).memory_mib,
            "fewest-pods": lambda o: instance_types.hardware(o.instance_type).eni_pods,
            "random": lambda _: self._dice.random(),
        }
        worst = self.faults.strike("worst-override")
        score = scores.get((worst.pick or "dearest") if worst else request.strategy, lambda _: 0)
        return sorted(request.overrides, key=lambda override: (score(override), self._price(request, override)))

    def _launch(
        self, request: FleetRequest, override: Override, count: int, fleet_id: str, by_controller: bool, ids: list[str]
    ) -> None:
        """Adds to `ids` as many instances as it can, and raises what stopped it short."""
        image, role = self.checks.image_and_role(request, override)
        template, tags = override.template, request.tags_for(override.template)
        place = (override.instance_type, override.subnet.zone)
        reservation = self.capacity_reservations.targeted(template.settings, *place, image.is_windows)
        supplies = list(self.checks.supplies(request.capacity_type, override, reservation))
        if by_controller:
            if any(entry.fault.action for entry in self.faults.matching("denied", action="RunInstances")):
                self.faults.strike("denied", action="RunInstances")
                raise denial("ec2", "ec2:RunInstances")
            self.checks.check_policy(
                "RunInstances", request.capacity_type, override.instance_type, override.subnet, image.id
            )
            used = [template.id, image.id, override.subnet.id, *template.settings.group_ids]
            used += [reservation.id] if reservation else []
            used += filter(None, [template.settings.placement.get("GroupId")])
            self.permissions.require("ec2", self.permissions.for_launch(used, tags, role))
            throttled = AwsError("RequestLimitExceeded", "Request limit exceeded.")
            supplies.insert(0, Supply(self.limits.available(LAUNCHED_INSTANCES), throttled))
        tightest = min(supplies, key=lambda supply: supply.remaining)
        granted = min(count, tightest.remaining)
        order = Order(
            instance_type=override.instance_type,
            capacity_type=request.capacity_type,
            subnet=override.subnet,
            image=image,
            settings=template.settings,
            role=role,
            price_per_hour=self._price(request, override),
            client_token=request.client_token,
            fleet_id=fleet_id,
        )
        own_tags = {"aws:ec2:fleet-id": fleet_id, "aws:ec2launchtemplate:id": template.id}
        for _ in range(granted):
            host = self.instances.launch(order, tags.get("instance", {}) | own_tags)
            (reservation.take if reservation else self.capacity_reservations.place)(host)
            ids.append(host.record.id)
        self.limits.take(LAUNCHED_INSTANCES, granted if by_controller else 0)
        for fault in (supply.fault for supply in supplies if supply.fault):
            fault.launches += granted
        if granted < count:
            raise tightest.error
