"""A class with everything that it selects looked up, and the status that tells of it."""

from collections.abc import Mapping

import msgspec
from msgspec import Struct

from rabbet.api.classes import NodeClass
from rabbet.api.meta import Condition
from rabbet.cloud.aws.classes.selection import ChosenImage
from rabbet.cloud.aws.clients.ec2_answers import SecurityGroup, Subnet
from rabbet.cloud.aws.user_data import Cluster
from rabbet.cloud.provider import ClassStatus

IMAGES_READY = "AMIsReady"
SUBNETS_READY = "SubnetsReady"
GROUPS_READY = "SecurityGroupsReady"
PROFILE_READY = "InstanceProfileReady"
VALIDATED = "ValidationSucceeded"


class Resolution(Struct, frozen=True):
    """A part that was not found is empty, and one of the conditions says why."""

    node_class: NodeClass
    cluster: Cluster
    subnets: tuple[Subnet, ...] = ()
    groups: tuple[SecurityGroup, ...] = ()
    images: tuple[ChosenImage, ...] = ()
    profile: str = ""
    conditions: tuple[Condition, ...] = ()

    @property
    def zone_ids(self) -> Mapping[str, str]:
        return {subnet.zone: subnet.zone_id for subnet in self.subnets}

    def status(self) -> ClassStatus:
        fields: dict[str, object] = {
            "subnets": [
                {"id": subnet.id, "zone": subnet.zone} | ({"zoneID": subnet.zone_id} if subnet.zone_id else {})
                for subnet in self.subnets
            ],
            "securityGroups": [{"id": group.id, "name": group.name} for group in self.groups],
            "amis": list(map(_image_status, self.images)),
            "instanceProfile": self.profile,
        }
        return ClassStatus(self.conditions, fields)


def _image_status(image: ChosenImage) -> dict[str, object]:
    # Through JSON, so that it compares equal to what is read back from the cluster.
    requirements = msgspec.json.decode(msgspec.json.encode(image.serves.to_expressions()))
    deprecation = {"deprecated": True} if image.is_deprecated else {}
    return {"id": image.id, "name": image.name, "requirements": requirements, **deprecation}
