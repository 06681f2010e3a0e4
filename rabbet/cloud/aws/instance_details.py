"""What EC2 says about an instance beyond what every cloud does."""

from msgspec import Struct

from rabbet.cloud.provider import Instance


class InstanceDetails(Struct, frozen=True):
    """Each field is empty when it is not known."""

    subnet_id: str = ""
    security_groups: frozenset[str] = frozenset()
    profile: str = ""
    """The name of its instance profile."""


def details_of(instance: Instance) -> InstanceDetails:
    return instance.details if isinstance(instance.details, InstanceDetails) else InstanceDetails()
