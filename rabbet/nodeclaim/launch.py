"""Launch decisions: which NodeClaims share a call, which gets which instance, and what follows a shortfall."""

from collections.abc import Collection, Hashable, Iterable, Sequence
from datetime import datetime, timedelta
from functools import reduce

from msgspec import Struct
from msgspec.structs import replace

from rabbet.api import names
from rabbet.api.durations import format_duration
from rabbet.api.karpenter.capacity_reservation import RESERVATION_KEYS
from rabbet.api.karpenter.cloud_traits import CloudTraits
from rabbet.api.karpenter.instance_type import InstanceType, Offering
from rabbet.api.karpenter.kubelet import Kubelet
from rabbet.api.karpenter.nodeclaim import LAUNCHED, NodeClaim
from rabbet.api.karpenter.nodeclass import NodeClass
from rabbet.api.karpenter.nodeoverlay import NodeOverlay
from rabbet.api.karpenter.stored import Stored
from rabbet.api.meta import FALSE, READY, UNKNOWN, Condition, find_condition, is_true
from rabbet.api.resources import Resources
from rabbet.cloud.provider import Instance, LaunchRequest, LaunchResult, Shortfall

SHORTEST_RETRY = timedelta(seconds=0.2)
LOOK_AGAIN = timedelta(seconds=5)
_MOST_IN_ONE_CALL = 500


class NextStep(Struct, frozen=True):
    """What to do for the NodeClaims that a launch left without an instance, and how soon."""

    shortfall: Shortfall
    wait: timedelta

    @property
    def keeps_token(self) -> bool:
        """Whether their instances may exist after all, so that a new token could launch twice."""
        return self.shortfall in (Shortfall.UNKNOWN, Shortfall.TOKEN_SPENT)


def needs_instance(claim: NodeClaim) -> bool:
    return not claim.is_launched and not claim.meta.is_deleting


def new_batches(
    waiting: Iterable[NodeClaim], backing_off: Collection[str], traits: CloudTraits
) -> list[list[NodeClaim]]:
    """The NodeClaims that are due a token, in batches that can share a call."""
    groups: dict[Hashable, list[NodeClaim]] = {}
    for claim in waiting:
        if claim.attempt is None and claim.name not in backing_off:
            groups.setdefault(_batch_key(claim, traits), []).append(claim)
    return [
        group[start : start + _MOST_IN_ONE_CALL]
        for group in groups.values()
        for start in range(0, len(group), _MOST_IN_ONE_CALL)
    ]


def class_to_launch_with(stored: Stored[NodeClass] | None, *, is_unsent: bool) -> NodeClass | None:
    """The NodeClass, or None if no call should go out with it. `is_unsent`: nobody can have sent the token yet."""
    if stored is None or stored.meta.is_deleting:
        return None
    # Planning again may find another NodePool. A token that may have been sent must be followed up, though.
    return None if is_unsent and not is_true(stored.conditions, READY) else stored.value


def result_without_call(found: tuple[Instance, ...], count: int, *, is_spent: bool) -> LaunchResult | None:
    """The result that the instances found for a token amount to, or None if the token has to be sent."""
    if len(found) >= count:
        return LaunchResult(found)
    if is_spent:
        return LaunchResult(found, Shortfall.TOKEN_SPENT, "LaunchUnconfirmed", "looking for an earlier launch")
    return None


def launch_request(
    token: str,
    batch: Sequence[NodeClaim],
    node_class: NodeClass,
    kubelet: Kubelet,
    traits: CloudTraits,
    *,
    is_resend: bool,
    overlays: tuple[NodeOverlay, ...] = (),
) -> LaunchRequest:
    """The call for a batch. It counts the NodeClaims that have an instance too, so that a resend is the same call."""
    first = next(filter(needs_instance, batch))
    return LaunchRequest(
        token,
        len(batch),
        node_class,
        kubelet,
        first.requirements,
        reduce(Resources.at_least, (claim.requests for claim in batch)),
        _own_labels(first, traits),
        (*first.taints, *first.startup_taints),
        is_resend=is_resend,
        committed=first.committed,
        overlays=overlays,
        preferred_zone=_preferred_zone(first),
    )


def pair_instances(unlaunched: Iterable[NodeClaim], spare: Iterable[Instance]) -> list[tuple[NodeClaim, Instance]]:
    """Which NodeClaim gets which instance. Running instances go first, to the NodeClaims that are not being deleted."""
    claims = sorted(unlaunched, key=lambda claim: claim.meta.is_deleting)
    instances = sorted(spare, key=lambda instance: (instance.is_ending, instance.provider_id))
    return list(zip(claims, instances, strict=False))


def left_over(spare: Iterable[Instance], taken: Collection[str]) -> list[str]:
    """The provider ids of the running instances that no NodeClaim took."""
    return sorted(each.provider_id for each in spare if each.provider_id not in taken and not each.is_ending)


def launched_labels(
    claim: NodeClaim, instance: Instance, instance_type: InstanceType | None, traits: CloudTraits
) -> dict[str, str | None]:
    """The patch of a NodeClaim's labels for its instance. None removes a label."""
    offering = (
        instance_type.offering(instance.zone, instance.capacity_type, instance.placement) if instance_type else None
    )
    offering = offering or Offering(instance.zone, instance.capacity_type, 0)
    offering = replace(offering, capacity_reservation=instance.capacity_reservation)
    return {
        # Clears what an earlier, interrupted try wrote for another instance.
        **dict.fromkeys(
            {*traits.instance_labels, *traits.placement_labels, *RESERVATION_KEYS} & claim.meta.labels.keys()
        ),
        **(instance_type.labels if instance_type else {names.INSTANCE_TYPE: instance.instance_type}),
        **offering.labels,
        **instance.placement,
        names.NODE_CLASS: claim.class_name,
    }


def launched_status(claim: NodeClaim, instance: Instance, instance_type: InstanceType | None) -> dict[str, object]:
    sizes = (instance_type.capacity, instance_type.allocatable) if instance_type else (claim.requests,) * 2
    lacking = [name for name in instance_type.if_requested if not claim.requests.of(name)] if instance_type else []
    capacity, allocatable = (Resources({name: n for name, n in each.items() if name not in lacking}) for each in sizes)
    return {
        "providerID": instance.provider_id,
        "imageID": instance.image_id,
        "capacity": capacity.to_quantities(),
        "allocatable": allocatable.to_quantities(),
    }


def after_shortfall(result: LaunchResult, *, spent_for: timedelta, visibility: timedelta) -> NextStep:
    """The next step. A spent token is kept until its instances, if there are any, must have been listed."""
    if result.shortfall is Shortfall.TOKEN_SPENT:
        return NextStep(Shortfall.TOKEN_SPENT if spent_for < visibility else Shortfall.RETRY, LOOK_AGAIN)
    # With none missing from the answer, the instances have ended or were taken back.
    return NextStep(result.shortfall or Shortfall.RETRY, max(result.retry_after, SHORTEST_RETRY))


def launch_failure(result: LaunchResult) -> Condition:
    """The Launched condition of a NodeClaim that this result left without an instance."""
    reason = "".join(filter(str.isalnum, result.code)) or "LaunchFailed"
    message = result.message if result.code in result.message else f"{result.code}: {result.message}"
    return Condition(LAUNCHED, UNKNOWN, reason, message)


def is_past_timeout(claim: NodeClaim, timeout: timedelta, now: datetime) -> bool:
    return now - (claim.meta.created_at or now) > timeout


def launch_timed_out(claim: NodeClaim, failure: Condition, timeout: timedelta, now: datetime) -> Condition | None:
    """The condition to give up with, or None to try again. However old, a NodeClaim outlasts its first failure."""
    if not is_past_timeout(claim, timeout, now) or find_condition(claim.conditions, LAUNCHED) is None:
        return None
    message = f"no instance was launched within {format_duration(timeout)}: {failure.message}"
    return Condition(LAUNCHED, FALSE, "LaunchTimeout", message)


def _own_labels(claim: NodeClaim, traits: CloudTraits) -> dict[str, str]:
    """The NodeClaim's labels, without those that an interrupted launch may have copied from its instance."""
    from_cloud = traits.well_known_labels - {names.NODE_POOL}
    own = {key: value for key, value in claim.meta.labels.items() if key not in from_cloud}
    return {**own, names.NODE_CLASS: claim.class_name}


def _preferred_zone(claim: NodeClaim) -> str:
    return claim.meta.annotations.get(names.PREFERRED_ZONE, "")


def _batch_key(claim: NodeClaim, traits: CloudTraits) -> Hashable:
    # Sizes may differ: each type that the requirements allow holds every NodeClaim that has them.
    sizes = claim.requests if claim.planned is None else frozenset(claim.requests)
    labels = frozenset(_own_labels(claim, traits).items())
    first_choices = frozenset(claim.committed.items()), _preferred_zone(claim)
    return claim.requirements, labels, claim.taints, claim.startup_taints, sizes, first_choices
