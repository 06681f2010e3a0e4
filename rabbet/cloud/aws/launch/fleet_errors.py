"""Reads the errors of one launch: what to block, and which of them decides what happens next."""

from collections.abc import Iterator, Sequence

from msgspec import Struct

from rabbet.api import names
from rabbet.api.karpenter.instance_type import Placement
from rabbet.cloud.aws.errors import RESERVATION_FULL, Cause, words_of
from rabbet.cloud.aws.instance_types.unavailable import OfferingScope, quota_group, spec_key
from rabbet.cloud.aws.launch.request import FleetCall, Override

SCARCITY = (Cause.NO_SPOT_ROLE, Cause.QUOTA, Cause.FULL_SUBNET, Cause.NO_CAPACITY)
# The first of these among a launch's errors decides. Scarcity comes before the faults that stop a whole NodeClass,
# since those may be the fault of only one override.
_PRECEDENCE = (Cause.THROTTLED, Cause.TEMPLATE_MISSING, Cause.PROFILE_UNKNOWN, *SCARCITY, Cause.DENIED)
# A throttled fleet also reports other capacity errors, for overrides that it never tried.
_TRUSTED_WHEN_THROTTLED = ("InsufficientInstanceCapacity", "Unsupported")
# Refusals that are about the account or the whole NodeClass, even where Fleet reports them for each override.
_OF_EVERY_LAUNCH = (
    "PendingVerification",
    "Blocked",
    "InvalidGroup.NotFound",
    "InvalidUserData.Malformed",
    "InvalidPlacementGroup.Unknown",
)
# Refusals that one image, subnet or type can cause, even where they fail the whole call.
_OF_AN_IMAGE = ("InvalidAMIID.", "OptInRequired")
_OF_A_SUBNET = ("InvalidSubnet",)
_OF_ANY_PART = (
    *("UnauthorizedOperation", "InvalidParameter", "InvalidBlockDeviceMapping"),
    *("InvalidInstanceType", "UnsupportedOperation", "AttachmentLimitExceeded"),
)
_SPREAD_IS_FULL = "limit of instances in this spread placement group"
_ADVICE = {
    Cause.QUOTA: "; raise the account's vCPU quota",
    Cause.NO_SPOT_ROLE: "; run `aws iam create-service-linked-role --aws-service-name spot.amazonaws.com`",
}


class Failure(Struct, frozen=True):
    """One error of a launch, and the overrides that it concerns."""

    cause: Cause
    code: str
    message: str
    overrides: Sequence[Override] = ()
    is_specific: bool = False
    """It is known to hold for each of the overrides, and not merely for a call that had them."""

    @property
    def may_be_partial(self) -> bool:
        """Whether it is a refusal that a launch with another type, subnet or image might not get."""
        if self.cause not in (Cause.DENIED, Cause.CONFIGURATION) or self.code in _OF_EVERY_LAUNCH:
            return False
        return self.is_specific or self.is_about_image or self.code.startswith((*_OF_A_SUBNET, *_OF_ANY_PART))

    @property
    def is_about_image(self) -> bool:
        """Whether the image is at fault.

        An InvalidParameter error that names one says only that one type cannot boot it.
        """
        if self.cause is Cause.DENIED and any(word.startswith("ami-") for word in words_of(self.message)):
            return True
        is_disk_too_small = self.code == "InvalidBlockDeviceMapping" and "snapshot" in self.message
        return is_disk_too_small or self.code.startswith(_OF_AN_IMAGE)

    @property
    def advice(self) -> str:
        return self.message.rstrip(".") + _ADVICE[self.cause] if self.cause in _ADVICE else self.message


def deciding_failure(failures: Sequence[Failure]) -> Failure:
    return min(failures, key=lambda f: _PRECEDENCE.index(f.cause) if f.cause in _PRECEDENCE else len(_PRECEDENCE))


def scopes_to_block(
    failures: Sequence[Failure], capacity_type: str, placement: Placement = ()
) -> dict[OfferingScope, str]:
    """The scopes that the failures make unavailable, each with its error code."""
    if any(failure.cause is Cause.THROTTLED for failure in failures):
        failures = [failure for failure in failures if failure.code in _TRUSTED_WHEN_THROTTLED]
    return {scope: failure.code for failure in failures for scope in _scopes(failure, capacity_type, placement)}


def full_reservations(failures: Sequence[Failure]) -> set[str]:
    """The ids of the capacity reservations that had no place left."""
    full = (each for failure in failures if failure.code == RESERVATION_FULL for each in failure.overrides)
    return {each.reservation.id for each in full if each.reservation}


def _scopes(failure: Failure, capacity_type: str, placement: Placement) -> Iterator[OfferingScope]:
    if failure.cause is Cause.NO_SPOT_ROLE:
        yield OfferingScope(capacity_type=names.SPOT)
    for each in failure.overrides:
        if each.reservation and failure.code == RESERVATION_FULL:
            # Its count says so. A block would hold for the others of its type and zone too.
            continue
        if placement and _SPREAD_IS_FULL in failure.message:
            yield OfferingScope(zone=each.zone, labels=placement)
        elif failure.cause is Cause.NO_CAPACITY:
            yield OfferingScope(each.instance_type, each.zone, capacity_type, labels=placement)
        elif failure.cause is Cause.QUOTA:
            yield OfferingScope(
                capacity_type=capacity_type, quota_group=quota_group(each.instance_type), least_vcpus=each.vcpus
            )
        elif failure.cause is Cause.FULL_SUBNET:
            yield OfferingScope(subnet_id=each.subnet_id)


def refused_scopes(failures: Sequence[Failure], call: FleetCall) -> dict[OfferingScope, str]:
    """The subnets, images and offerings that the refusals point to, each with its code.

    They are blocked for the call's NodeClass alone, since a policy may go by tags and another NodeClass has other
    images.
    """
    spec = spec_key(call.resolution.node_class.spec)
    scopes: dict[OfferingScope, str] = {}
    refused: dict[Override, str] = {}
    for failure in failures:
        words = words_of(failure.message)
        images, subnets = {o.image_id for o in failure.overrides}, {o.subnet_id for o in failure.overrides}
        named = [each for each in failure.overrides if each.instance_type in words]
        if failure.is_about_image and (images & words or len(images) == 1):
            scopes |= {OfferingScope(image_id=each, spec=spec): failure.code for each in images & words or images}
        elif not named and (subnets & words or (failure.code.startswith(_OF_A_SUBNET) and len(subnets) == 1)):
            scopes |= {OfferingScope(subnet_id=each, spec=spec): failure.code for each in subnets & words or subnets}
        else:
            refused |= dict.fromkeys(named or (failure.overrides if failure.is_specific else ()), failure.code)
    for each, code in refused.items():
        # Refused in several zones and spared in none, it is the type that is at fault and not the place.
        offered = [other for other in call.overrides if other.instance_type == each.instance_type]
        zone = "" if len(offered) > 1 and all(other in refused for other in offered) else each.zone
        scopes[OfferingScope(each.instance_type, zone, call.capacity_type, spec=spec, labels=call.placement)] = code
    return scopes
