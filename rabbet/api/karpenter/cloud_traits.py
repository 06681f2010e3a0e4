"""The constants that differ between clouds, as a value that pure code can read."""

from msgspec import Struct

from rabbet.api import names
from rabbet.api.meta import FALSE, READY, UNKNOWN


class RepairPolicy(Struct, frozen=True):
    """A node condition that gets the node replaced if it lasts."""

    type: str
    status: str
    urgency: int = 1
    """The configured wait before a repair is divided by this."""


NOT_READY_POLICIES = (RepairPolicy(READY, FALSE), RepairPolicy(READY, UNKNOWN))


class CloudTraits(Struct, frozen=True, kw_only=True):
    """One cloud's labels, repair policies and limits."""

    max_instance_types: int
    """The most that one NodeClaim may list."""
    well_known_labels: frozenset[str] = names.COMMON_LABELS
    """The cloud decides their values. Any other key in a NodePool's requirements is a custom label."""
    instance_labels: frozenset[str] = frozenset()
    """The cloud's own well-known labels that follow from the instance type."""
    placement_labels: frozenset[str] = frozenset()
    """The cloud's own well-known labels that say where an instance is placed, whatever its type."""
    family_label: str = names.INSTANCE_TYPE
    """The label that names a family of instance types."""
    repair_policies: tuple[RepairPolicy, ...] = NOT_READY_POLICIES
    drift_reasons: frozenset[str] = frozenset()
    """Those that `Provider.drift` can give."""
    registration_hint: str = "check the image and the user data"
    """What to tell the user when an instance does not join the cluster."""
