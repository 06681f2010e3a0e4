"""Karpenter's cloud provider metrics. `method` is the AWS action."""

from collections.abc import Mapping

from prometheus_client import Counter, Gauge, Histogram

_ERRORS = Counter(
    "karpenter_cloudprovider_errors_total",
    "Errors from AWS, raised or inside a fleet's answer.",
    ("method", "provider", "error"),
)
_DURATION = Histogram(
    "karpenter_cloudprovider_duration_seconds",
    "How long calls to AWS took.",
    ("method", "provider"),
    buckets=(0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60),
)
_LAUNCH_FAILURES = Counter(
    "karpenter_cloudprovider_instance_launch_failures",
    "Errors inside a fleet's answer.",
    ("zone", "zone_id", "capacity_type", "reason"),
)
_TERMINATION_FAILURES = Counter(
    "karpenter_cloudprovider_instance_termination_failures",
    "Instances that EC2 would not terminate.",
    ("zone", "zone_id"),
)
USER_DATA_BYTES = Gauge(
    "karpenter_ec2nodeclasses_userdata_bytes", "The last launch's user data, before base64.", ("nodeclass",)
)
_REASONS = {
    "AuthFailure.ServiceLinkedRoleCreationNotPermitted": "SpotSLRCreationFailed",
    "UnauthorizedOperation": "Unauthorized",
    "AccessDenied": "Unauthorized",
    "AuthFailure": "Unauthorized",
    "InvalidLaunchTemplateId.NotFound": "LaunchTemplateNotFound",
    "InvalidAMIID.Malformed": "InvalidAMIID",
    "InvalidAMIID.NotFound": "AMINotFound",
    "MaxFleetCountExceeded": "FleetQuotaExceeded",
    "PendingVerification": "AccountPendingVerification",
    "MaxSpotInstanceCountExceeded": "SpotQuotaExceeded",
    "VcpuLimitExceeded": "VCPULimitExceeded",
    **{code: code for code in ("RequestLimitExceeded", "InternalError", "InsufficientFreeAddressesInSubnet")},
}
"""Karpenter's `reason` for an error code. Any other, a shortage too, is LaunchFailed."""
_REASONS_BY_MESSAGE = {
    "Not authorized for images": "AMIAuthorizationFailure",
    "belong to different networks": "SecurityGroupSubnetVPCMismatch",
    "iamInstanceProfile.name is invalid": "InstanceProfileNameInvalid",
    "User data is limited to": "UserDataSizeLimitExceeded",
    "not eligible for Free Tier": "FreeTierIneligible",
}


def count_launch_failure(zone: str, zone_id: str, capacity_type: str, code: str, message: str) -> None:
    reasons = (reason for words, reason in _REASONS_BY_MESSAGE.items() if words in message)
    _LAUNCH_FAILURES.labels(zone, zone_id, capacity_type, next(reasons, _REASONS.get(code, "LaunchFailed"))).inc()


def count_termination_failure(zone: str, zones_by_id: Mapping[str, str]) -> None:
    _TERMINATION_FAILURES.labels(zone, next((each for each, name in zones_by_id.items() if name == zone), "")).inc()


def count_error(action: str, code: str) -> None:
    _ERRORS.labels(action, "aws", code).inc()


def time_call(action: str, seconds: float) -> None:
    _DURATION.labels(action, "aws").observe(seconds)
