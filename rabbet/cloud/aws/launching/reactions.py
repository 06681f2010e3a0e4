"""Reads the errors of one launch: what to block, and which of them decides what happens next."""

from collections.abc import Iterator, Sequence

from msgspec import Struct

from rabbet.api import names
from rabbet.cloud.aws.blocks import Scope, quota_group
from rabbet.cloud.aws.errors import Cause
from rabbet.cloud.aws.launching.fleet_call import Override

SCARCITY = (Cause.NO_SPOT_ROLE, Cause.QUOTA, Cause.FULL_SUBNET, Cause.NO_CAPACITY)
# The first of these among a launch's errors decides. Scarcity comes before the faults that stop a whole class,
# since those may be the fault of only one override.
_PRECEDENCE = (Cause.THROTTLED, Cause.TEMPLATE_MISSING, Cause.PROFILE_UNKNOWN, *SCARCITY, Cause.DENIED)
# A throttled fleet also reports other capacity errors, for overrides that it never tried.
_TRUSTED_WHEN_THROTTLED = ("InsufficientInstanceCapacity", "Unsupported")
_ADVICE = {
    Cause.QUOTA: "; raise the account's vCPU quota",
    Cause.NO_SPOT_ROLE: "; run `aws iam create-service-linked-role --aws-service-name spot.amazonaws.com`",
}


class Failure(Struct, frozen=True):
    cause: Cause
    code: str
    message: str
    overrides: Sequence[Override] = ()

    @property
    def may_depend_on_type(self) -> bool:
        """As when a type lacks the image's boot mode, or the GPU image needs a larger disk."""
        is_invalid = self.code.startswith(("InvalidParameter", "InvalidBlockDeviceMapping"))
        return is_invalid and self.cause is Cause.CONFIGURATION

    @property
    def advice(self) -> str:
        return self.message.rstrip(".") + _ADVICE[self.cause] if self.cause in _ADVICE else self.message


def deciding_failure(failures: Sequence[Failure]) -> Failure:
    return min(failures, key=lambda f: _PRECEDENCE.index(f.cause) if f.cause in _PRECEDENCE else len(_PRECEDENCE))


def scopes_to_block(failures: Sequence[Failure], capacity_type: str) -> dict[Scope, str]:
    """Each with the code that blocks it."""
    if any(failure.cause is Cause.THROTTLED for failure in failures):
        failures = [failure for failure in failures if failure.code in _TRUSTED_WHEN_THROTTLED]
    return {scope: failure.code for failure in failures for scope in _scopes(failure, capacity_type)}


def _scopes(failure: Failure, capacity_type: str) -> Iterator[Scope]:
    if failure.cause is Cause.NO_SPOT_ROLE:
        yield Scope(capacity_type=names.SPOT)
    for each in failure.overrides:
        if failure.cause is Cause.NO_CAPACITY:
            yield Scope(each.instance_type, each.zone, capacity_type)
        elif failure.cause is Cause.QUOTA:
            yield Scope(
                capacity_type=capacity_type, quota_group=quota_group(each.instance_type), least_vcpus=each.vcpus
            )
        elif failure.cause is Cause.FULL_SUBNET:
            yield Scope(subnet_id=each.subnet_id)
