"""The IAM actions that the provisioner can do without, and which of them its role has lately been denied.

The session notes each answer here. Whoever makes such a call catches the denial and goes on without its feature.
"""

import structlog

from rabbet.cloud.provider import LaunchResult
from rabbet.kube.rate_limit import Clock

log = structlog.get_logger()

OPTIONAL_LOOKUPS = {
    "ec2:DescribeCapacityReservations": "no capacity reservation is used",
    "ec2:DescribeInstanceStatus": "nodes that fail EC2's status checks are not replaced",
    "ec2:DescribePlacementGroups": "an EC2NodeClass with a placementGroupSelector launches nothing",
}
"""Those that a dry run can try."""
_RESERVED_LAUNCH = "ec2:CreateFleet and RunInstances on capacity-reservation/*"
OPTIONAL_ACTIONS = OPTIONAL_LOOKUPS | {
    "arc-zonal-shift:GetManagedResource": "nodes are still launched in a zone that traffic is shifted away from",
    "eks:DescribeCluster": "ENABLE_ZONAL_SHIFT and EKS_CONTROL_PLANE do nothing, and CLUSTER_ENDPOINT is needed",
    _RESERVED_LAUNCH: "nodes are bought beside capacity reservations that stay unused",
}
"""Each with what is lost without it."""

# Each is tried about once a minute while its feature is in use, so after this long nothing needs it any more.
_REMEMBERED_SECONDS = 600


class Denials:
    """The optional actions whose last call was denied."""

    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._denied_at: dict[str, float] = {}

    def note(self, action: str, *, is_denied: bool) -> None:
        if not is_denied:
            self._denied_at.pop(action, None)
        elif action in OPTIONAL_ACTIONS:
            if action not in self.actions():
                log.warning("the role lacks an IAM action", action=action, consequence=OPTIONAL_ACTIONS[action])
            self._denied_at[action] = self._clock()

    def note_launch(self, result: LaunchResult) -> None:
        """No dry run targets a capacity reservation, so only a real launch shows whether the policy covers them."""
        if any(each.capacity_reservation for each in result.instances):
            self.note(_RESERVED_LAUNCH, is_denied=False)
        elif result.code == "UnauthorizedOperation" and ":capacity-reservation/" in result.message:
            self.note(_RESERVED_LAUNCH, is_denied=True)

    def actions(self) -> tuple[str, ...]:
        oldest = self._clock() - _REMEMBERED_SECONDS
        return tuple(sorted(action for action, at in self._denied_at.copy().items() if at > oldest))
