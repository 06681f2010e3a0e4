"""Classifies AWS error codes."""

import re
from enum import Enum, auto

from rabbet.cloud.provider import CloudError

NO_ANSWER = "NoAnswer"
NO_CREDENTIALS = "NoCredentials"
RESERVATION_FULL = "ReservationCapacityExceeded"


class Cause(Enum):
    """The kind of an AWS error, which decides how it is handled."""

    NO_CAPACITY = auto()
    QUOTA = auto()
    FULL_SUBNET = auto()
    NO_SPOT_ROLE = auto()
    TEMPLATE_MISSING = auto()
    PROFILE_UNKNOWN = auto()
    THROTTLED = auto()
    SERVER = auto()
    DENIED = auto()
    STALE_CREDENTIALS = auto()
    CONFIGURATION = auto()
    TOO_LARGE = auto()
    BAD_REQUEST = auto()
    TOKEN_SPENT = auto()
    OTHER = auto()


_CODES = {
    Cause.NO_CAPACITY: (
        *("InsufficientInstanceCapacity", "UnfulfillableCapacity", "Unsupported", "MaxFleetCountExceeded"),
        *("SpotMaxPriceTooLow", "InsufficientCapacity", "InsufficientHostCapacity", "InvalidFleetConfiguration"),
        *(RESERVATION_FULL, "InvalidCapacityReservationId.NotFound", "IncorrectCapacityReservationState"),
    ),
    Cause.QUOTA: ("VcpuLimitExceeded", "MaxSpotInstanceCountExceeded"),
    Cause.FULL_SUBNET: ("InsufficientFreeAddressesInSubnet",),
    Cause.NO_SPOT_ROLE: ("AuthFailure.ServiceLinkedRoleCreationNotPermitted",),
    Cause.TEMPLATE_MISSING: ("InvalidLaunchTemplateName.NotFoundException", "InvalidLaunchTemplateId.NotFound"),
    Cause.THROTTLED: (
        *("RequestLimitExceeded", "EC2ThrottledException", "Throttling", "ThrottlingException", "RequestThrottled"),
        "RequestResourceCountExceeded",
    ),
    Cause.SERVER: ("InternalError", "InternalFailure", "ServiceUnavailable", "Unavailable", NO_ANSWER),
    Cause.DENIED: (
        *("UnauthorizedOperation", "AuthFailure", "PendingVerification", "Blocked", "OptInRequired"),
        *("InvalidClientTokenId", "UnrecognizedClientException", "SignatureDoesNotMatch", NO_CREDENTIALS),
    ),
    Cause.STALE_CREDENTIALS: ("RequestExpired", "ExpiredToken", "ExpiredTokenException"),
    Cause.CONFIGURATION: (
        *(
            "InvalidGroup.NotFound",
            "InvalidBlockDeviceMapping",
            "InvalidUserData.Malformed",
            "InvalidSnapshot.NotFound",
            "InvalidPlacementGroup.Unknown",
        ),
        *("InvalidInstanceType", "UnsupportedOperation", "AttachmentLimitExceeded"),
    ),
    Cause.TOO_LARGE: ("InvalidInput",),
    Cause.BAD_REQUEST: ("InvalidFleetConfig",),
    Cause.TOKEN_SPENT: ("IdempotentParameterMismatch",),
}
_CAUSES = {code: cause for cause, codes in _CODES.items() for code in codes}


def cause_of(code: str, message: str) -> Cause:
    if code in _CAUSES:
        return _CAUSES[code]
    if code == "InvalidParameterValue" and "instanceprofile" in message.lower().replace(" ", ""):
        return Cause.PROFILE_UNKNOWN
    if code.startswith(("AccessDenied", "AuthFailure.")):
        return Cause.DENIED
    return (
        Cause.CONFIGURATION if code.startswith(("InvalidAMIID.", "InvalidSubnet", "InvalidParameter")) else Cause.OTHER
    )


def words_of(message: str) -> set[str]:
    """The words of an error message. They include the ids and instance types that it names, even inside an ARN."""
    return set(re.findall(r"[\w.-]*\w", message))


class AwsError(CloudError):
    """A failed AWS call."""

    def __init__(self, action: str, code: str, message: str, status: int = 0, request_id: str = "") -> None:
        # A denial ends with a long blob that differs every time, which would rewrite any status that shows it.
        self.text = f"{action}: {message.partition(' Encoded authorization failure message')[0][:800]}"
        super().__init__(code, self.text)
        self.request_id = request_id
        cause = cause_of(code, message)
        self.cause = Cause.SERVER if cause is Cause.OTHER and status >= 500 else cause

    @property
    def is_forbidden(self) -> bool:
        """Whether a policy refused the action. Bad credentials are denied too, but say nothing about any one action."""
        return self.code == "UnauthorizedOperation" or self.code.startswith("AccessDenied")

    @property
    def is_transient(self) -> bool:
        return self.cause in (Cause.THROTTLED, Cause.SERVER, Cause.STALE_CREDENTIALS)
