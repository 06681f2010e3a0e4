"""The IAM actions that the provisioner can do without, and which of them its role has lately been denied.

The session notes each answer here. Whoever makes such a call catches the denial and goes on without its feature.
"""

import structlog

from rabbet.kube.rate_limit import Clock

log = structlog.get_logger()

OPTIONAL_ACTIONS = {
    "arc-zonal-shift:GetManagedResource": "nodes are still launched in a zone that traffic is shifted away from",
    "ec2:DescribeCapacityReservations": "no capacity reservation is used",
    "ec2:DescribeInstanceStatus": "nodes that fail EC2's status checks are not replaced",
    "ec2:DescribePlacementGroups": "an EC2NodeClass with a placementGroupSelector launches nothing",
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

    def actions(self) -> tuple[str, ...]:
        oldest = self._clock() - _REMEMBERED_SECONDS
        return tuple(sorted(action for action, at in self._denied_at.copy().items() if at > oldest))
