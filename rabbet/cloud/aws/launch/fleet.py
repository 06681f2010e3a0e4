"""Sends launches to EC2 Fleet, and turns whatever comes back into what the caller must do next.

The one rule: a shortfall may say that the instances do not exist only when that is certain. Once a request may have
reached EC2 unanswered, no refusal of a later copy proves anything about it.
"""

import random
import threading
from collections import Counter
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime, timedelta

import structlog
from msgspec import structs

from rabbet.api.karpenter.nodeoverlay import overlaid
from rabbet.cloud.aws import metrics
from rabbet.cloud.aws.api.ec2nodeclass import as_ec2
from rabbet.cloud.aws.clients.ec2 import Ec2
from rabbet.cloud.aws.clients.ec2_answers import Fleet
from rabbet.cloud.aws.errors import AwsError, Cause, cause_of
from rabbet.cloud.aws.instance_details import details_of
from rabbet.cloud.aws.instance_types.cache import CacheEntry, InstanceTypeCache
from rabbet.cloud.aws.instance_types.unavailable import OfferingScope, Unavailable, UnavailableOfferings
from rabbet.cloud.aws.launch.back_off import LaunchBackOff
from rabbet.cloud.aws.launch.fleet_errors import (
    SCARCITY,
    Failure,
    deciding_failure,
    full_reservations,
    refused_scopes,
    scopes_to_block,
)
from rabbet.cloud.aws.launch.launch_templates import LaunchTemplates
from rabbet.cloud.aws.launch.overrides import TypeOfferings, allowed_choices, best_choices, spot_in_zone
from rabbet.cloud.aws.launch.request import FleetCall, make_call
from rabbet.cloud.aws.launch.subnets import SubnetUse
from rabbet.cloud.aws.nodeclass.resolver import Resolver
from rabbet.cloud.aws.placement.first_zone import FirstZone, in_one_zone, other_zones
from rabbet.cloud.aws.settings import AwsSettings
from rabbet.cloud.aws.user_data.bootstrap import UserDataError
from rabbet.cloud.provider import Instance, LaunchRequest, LaunchResult, Shortfall
from rabbet.kube.rate_limit import Clock

log = structlog.get_logger()
_MOST_ANSWERS_KEPT = 2000
_MOST_CALLS_KEPT = 500
_TRIES_AT_ONCE = 2
_UNKNOWN_ERRORS_BEFORE_BLOCKING = 3


def _short(shortfall: Shortfall, code: str, message: str, seconds: float = 0) -> LaunchResult:
    return LaunchResult((), shortfall, code, message, timedelta(seconds=seconds))


class FleetLauncher:
    """Launches instances with CreateFleet, and handles retries, back-off and insufficient capacity."""

    def __init__(
        self,
        ec2: Ec2,
        settings: AwsSettings,
        classes: Resolver,
        type_cache: InstanceTypeCache,
        blocks: UnavailableOfferings,
        templates: LaunchTemplates,
        clock: Clock,
    ) -> None:
        self._ec2, self._settings, self._clock = ec2, settings, clock
        self._classes, self._type_cache, self._unavailable, self._templates = classes, type_cache, blocks, templates
        self._subnets, self._first_zone = SubnetUse(), FirstZone()
        self._back_off = LaunchBackOff(settings, classes, templates, clock)
        self._lock = threading.Lock()
        self._unanswered: dict[str, FleetCall] = {}
        self._answered: dict[str, LaunchResult] = {}
        self._one_type_until: dict[str, float] = {}
        """By NodeClass. A call that is refused whole does not say for which type, so the next ones offer only one."""

    def launch(self, request: LaunchRequest) -> LaunchResult:
        with self._first_zone.turn(self._classes.last(request.node_class.name)):
            return self._launch(request)

    def _launch(self, request: LaunchRequest) -> LaunchResult:
        if answered := self._answered.get(request.token):
            return answered
        call = self._unanswered.get(request.token)
        may_exist = request.is_resend or call is not None
        until, code = self._back_off.pause
        if (wait := until - self._clock()) > 0:
            shortfall = Shortfall.UNKNOWN if may_exist else Shortfall.RETRY
            return _short(shortfall, code, "launches are backing off after this error", wait * random.uniform(1, 1.2))
        prepared = call or self._prepare(request)
        if isinstance(prepared, FleetCall):
            return self._send(request, prepared, may_exist)
        if may_exist:
            is_waiting = prepared.shortfall is Shortfall.RETRY
            return structs.replace(prepared, shortfall=Shortfall.UNKNOWN if is_waiting else Shortfall.TOKEN_SPENT)
        return prepared

    def _prepare(self, request: LaunchRequest) -> FleetCall | LaunchResult:
        resolution = self._classes.for_launch(as_ec2(request.node_class))
        if unmet := next((condition for condition in resolution.conditions if not condition.is_true), None):
            wait = self._settings.launch_retry_interval.total_seconds() / 4
            return _short(Shortfall.RETRY, "NodeClassNotReady", unmet.message, wait)
        spec = resolution.node_class.spec
        cache_entry = self._type_cache.cache_entry(resolution, spec, request.kubelet)
        allowed = _allowed(request, cache_entry)
        is_narrowed = self._clock() < self._one_type_until.get(request.node_class.name, 0)
        choices = best_choices(allowed, request.requirements, 1 if is_narrowed else self._back_off.type_limit())
        if not choices:
            return _nothing_available(allowed)
        choices = spot_in_zone(in_one_zone(resolution, choices), request.preferred_zone)
        subnets = self._subnets.most_free(resolution.subnets, self._unavailable.now().for_class(spec).subnets)
        try:
            return make_call(request, resolution, cache_entry.region_catalog, choices, subnets)
        except UserDataError as error:
            wait = self._settings.launch_retry_interval.total_seconds()
            return _short(Shortfall.RETRY, "InvalidUserData", f"spec.userData: {error}", wait)

    def _send(self, request: LaunchRequest, call: FleetCall, may_exist: bool) -> LaunchResult:
        is_sent = False
        try:
            with self._templates.using(call.templates):
                with self._lock:
                    call = self._unanswered.setdefault(call.token, call)
                    if len(self._unanswered) > _MOST_CALLS_KEPT:
                        del self._unanswered[next(iter(self._unanswered))]
                is_sent = True
                fleet = self._ec2.create_fleet(call.request())
        except AwsError as error:
            return self._refused(request, call, error, may_exist or (is_sent and error.cause is Cause.SERVER))
        result = self._read(request, call, fleet, may_exist)
        with self._lock:
            self._answered[call.token] = result
            self._unanswered.pop(call.token, None)
            if len(self._answered) > _MOST_ANSWERS_KEPT:
                del self._answered[next(iter(self._answered))]
        return result

    def _refused(self, request: LaunchRequest, call: FleetCall, error: AwsError, may_exist: bool) -> LaunchResult:
        log.warning("a launch failed", token=call.token, error=str(error), request_id=error.request_id)
        failures = [Failure(error.cause, error.code, error.text, call.overrides)]
        self._block_scarce(call, failures)
        result = self._after_refusals(request, call, failures) or self._react(request, call, failures, error.request_id)
        if error.cause is Cause.TOKEN_SPENT:
            return _short(Shortfall.TOKEN_SPENT, error.code, error.text)
        if may_exist:
            # Any other refusal would only be repeated, so the instances have to be looked for.
            can_pass = error.is_transient or error.cause in (Cause.DENIED, Cause.TEMPLATE_MISSING)
            # The same call goes out again, whatever has been blocked.
            wait = self._settings.launch_retry_interval if failures[0].may_be_partial else result.retry_after
            shortfall = Shortfall.UNKNOWN if can_pass else Shortfall.TOKEN_SPENT
            return structs.replace(result, shortfall=shortfall, retry_after=wait)
        with self._lock:
            self._unanswered.pop(call.token, None)
        return result

    def _read(self, request: LaunchRequest, call: FleetCall, fleet: Fleet, may_exist: bool) -> LaunchResult:
        instances = call.launched(fleet, datetime.fromtimestamp(self._clock(), UTC))
        failures = [
            Failure(
                cause_of(e.code, e.message),
                e.code,
                AwsError("CreateFleet", e.code, e.message).text,
                call.overrides_like(e.echo.overrides),
                is_specific=bool(e.echo.overrides.instance_type),
            )
            for e in fleet.errors
        ]
        for e in fleet.errors:
            zone = e.echo.overrides.availability_zone
            metrics.count_launch_failure(
                zone, call.resolution.zone_ids.get(zone, ""), call.capacity_type, e.code, e.message
            )
        codes = sorted({failure.code for failure in failures})
        for code in codes:
            metrics.count_error("CreateFleet", code)
        request_id = fleet.response_metadata.request_id
        log.info(
            "fleet answered",
            token=call.token,
            asked=call.count,
            launched=len(instances),
            errors=codes,
            request_id=request_id,
        )
        self._block_scarce(call, failures)
        if instances:
            self._note_success(call, instances)
            self._block_refused(call, failures)
        if len(instances) >= call.count:
            return LaunchResult(instances)
        unexplained = Failure(
            Cause.OTHER, "ShortFleet", f"EC2 launched {len(instances)} of {call.count} and gave no reason"
        )
        if may_exist and not failures:
            # EC2 promises to do nothing for a repeated token, but not to list again what it did the first time.
            return LaunchResult(instances, Shortfall.TOKEN_SPENT, unexplained.code, unexplained.message)
        result = None if instances else self._after_refusals(request, call, failures)
        result = result or self._react(request, call, failures or [unexplained], request_id)
        return structs.replace(result, instances=instances)

    def _block(self, scopes: Mapping[OfferingScope, str]) -> None:
        if scopes:
            until = self._clock() + self._settings.unavailable_offering_ttl.total_seconds()
            self._unavailable.add(Unavailable(scope, code, until) for scope, code in scopes.items())

    def _block_scarce(self, call: FleetCall, failures: Sequence[Failure]) -> None:
        self._classes.inventory.note_full(full_reservations(failures))
        self._block(scopes_to_block(failures, call.capacity_type, call.placement))

    def _block_refused(self, call: FleetCall, failures: Sequence[Failure]) -> bool:
        """Blocks what the refusals among the failures point to. Returns whether they pointed to anything."""
        scopes = refused_scopes([failure for failure in failures if failure.may_be_partial], call)
        self._block(scopes)
        if any(scope.subnet_id or scope.image_id for scope in scopes):
            self._classes.look_again(call.resolution.node_class.name)
        return bool(scopes)

    def _after_refusals(
        self, request: LaunchRequest, call: FleetCall, failures: Sequence[Failure]
    ) -> LaunchResult | None:
        """Handles a call that launched nothing. Blocks what was refused, unless dry runs show that everything is.

        None when the refusals, if there are any, do not decide what happens next.
        """
        node_class, failure = call.resolution.node_class, deciding_failure(failures) if failures else None
        if failure is None or not failure.may_be_partial:
            self._block_refused(call, failures)
            return None
        if not self._classes.passes_again(node_class, failure.code):
            wait = self._settings.launch_retry_interval.total_seconds()
            return _short(Shortfall.RETRY, failure.code, failure.message, wait)
        if not self._block_refused(call, failures):
            if len(self._choices_left(request, call, 1)) < len({each.instance_type for each in call.overrides}):
                ttl = self._settings.unavailable_offering_ttl.total_seconds()
                self._one_type_until[node_class.name] = self._clock() + ttl
            else:
                self._block_refused(call, [structs.replace(failure, is_specific=True)])
        # A call that is refused whole rules out one type at most, so a run of those is slowed down.
        tries = 0 if failure.is_specific else self._back_off.count_failure(node_class.name) - _TRIES_AT_ONCE
        return self._try_the_rest(request, call, failure, self._back_off.longest_wait(tries) if tries > 0 else 0)

    def _choices_left(self, request: LaunchRequest, call: FleetCall, most_types: int) -> list[TypeOfferings]:
        cache_entry = self._type_cache.cache_entry(call.resolution, call.resolution.node_class.spec, request.kubelet)
        return best_choices(_allowed(request, cache_entry), request.requirements, most_types)

    def _try_the_rest(self, request: LaunchRequest, call: FleetCall, failure: Failure, wait: float = 0) -> LaunchResult:
        if self._choices_left(request, call, 1):
            return _short(Shortfall.RETRY, failure.code, failure.advice, wait)
        return _short(Shortfall.NO_CAPACITY, failure.code, failure.advice)

    def _note_success(self, call: FleetCall, instances: Sequence[Instance]) -> None:
        self._back_off.note_success(call)
        self._classes.inventory.note_launched(instances)
        self._block(other_zones(call.resolution, [each.zone for each in instances]))
        addresses = {override.instance_type: override.addresses for override in call.overrides}
        for subnet in call.resolution.subnets:
            in_subnet = (each for each in instances if details_of(each).subnet_id == subnet.id)
            if taken := sum(addresses.get(each.instance_type, 0) for each in in_subnet):
                self._subnets.take(subnet, taken)

    def _react(
        self, request: LaunchRequest, call: FleetCall, failures: Sequence[Failure], request_id: str
    ) -> LaunchResult:
        failure = deciding_failure(failures)
        if (failure.cause in SCARCITY and failure.overrides) or failure.may_be_partial:
            return self._try_the_rest(request, call, failure)
        is_lasting = self._back_off.failures[call.resolution.node_class.name] >= _UNKNOWN_ERRORS_BEFORE_BLOCKING
        if failure.cause is Cause.OTHER and failure.is_specific and is_lasting:
            self._block(refused_scopes([each for each in failures if each.cause is Cause.OTHER], call))
            return self._try_the_rest(request, call, failure)
        message = failure.advice
        if failure.cause is Cause.OTHER and request_id:
            message += f" (request {request_id})"
        return _short(Shortfall.RETRY, failure.code, message, self._back_off.wait_after(call, failure))


def _allowed(request: LaunchRequest, cache_entry: CacheEntry) -> list[TypeOfferings]:
    types = (overlaid(each, request.overlays) for each in cache_entry.types)
    return allowed_choices(types, request.requirements, request.requests)


def _nothing_available(allowed: Sequence[TypeOfferings]) -> LaunchResult:
    reasons = Counter(offering.unavailable for choice in allowed for offering in choice.offerings)
    if not reasons:
        return _short(Shortfall.NO_CAPACITY, "NoInstanceType", "no instance type meets the requirements and requests")
    listed = ", ".join(reason for reason, _ in reasons.most_common(3))
    return _short(Shortfall.NO_CAPACITY, "NoOfferingAvailable", f"every allowed offering is unavailable: {listed}")
