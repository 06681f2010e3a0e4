"""An EC2NodeClass with its selectors resolved, and its status."""

from collections.abc import Mapping

import msgspec
from msgspec import Struct

from rabbet.api.karpenter.instance_type import Placement
from rabbet.api.meta import Condition
from rabbet.api.requirements import Requirements
from rabbet.cloud.aws.api.ec2nodeclass import EC2NodeClass
from rabbet.cloud.aws.capacity_reservations.selected import Selected
from rabbet.cloud.aws.clients.ec2_answers import SecurityGroup, Subnet
from rabbet.cloud.aws.nodeclass.selectors import ChosenImage, image_for
from rabbet.cloud.aws.placement.groups import PlacementGroup
from rabbet.cloud.aws.user_data.bootstrap import Cluster
from rabbet.cloud.provider import ClassStatus
from rabbet.schema.aws_labels import PLACEMENT_GROUP

IMAGES_READY = "AMIsReady"
SUBNETS_READY = "SubnetsReady"
GROUPS_READY = "SecurityGroupsReady"
PROFILE_READY = "InstanceProfileReady"
VALIDATED = "ValidationSucceeded"


class ResolvedClass(Struct, frozen=True):
    """An EC2NodeClass with its subnets, security groups, images and instance profile.

    A part that was not found is empty, and one of the conditions says why.
    """

    node_class: EC2NodeClass
    cluster: Cluster
    subnets: tuple[Subnet, ...] = ()
    groups: tuple[SecurityGroup, ...] = ()
    images: tuple[ChosenImage, ...] = ()
    profile: str = ""
    conditions: tuple[Condition, ...] = ()
    doubted: tuple[Requirements, ...] = ()
    """The types whose image may be one that could not be looked up."""
    use_open_reservations: bool = False
    capacity_reservations: tuple[Selected, ...] = ()
    placement_group: PlacementGroup | None = None

    @property
    def placement_groups(self) -> tuple[PlacementGroup, ...]:
        return (self.placement_group,) if self.placement_group else ()

    @property
    def zone_ids(self) -> Mapping[str, str]:
        return {subnet.zone: subnet.zone_id for subnet in self.subnets}

    def with_group(self, placement: Placement) -> Placement:
        return (*((PLACEMENT_GROUP, group.id) for group in self.placement_groups), *placement)

    def has_left_group(self, placement: Mapping[str, str]) -> bool:
        """Whether an instance with that placement is surely not where a new one would be."""
        if self.placement_group is None:
            return self.node_class.spec.placement_group is None and PLACEMENT_GROUP in placement
        return placement.get(PLACEMENT_GROUP) != self.placement_group.id

    def has_replaced(self, image_id: str, labels: Mapping[str, str] | None) -> bool:
        """Whether a type with these labels surely no longer gets that image. `labels` is None for an unknown type."""
        if not self.images or any(labels is None or serves.matches(labels) for serves in self.doubted):
            return False
        if labels is None:
            return all(image.id != image_id for image in self.images)
        image = image_for(self.images, labels)
        return image is None or image.id != image_id

    def status(self) -> ClassStatus:
        fields: dict[str, object] = {
            "subnets": [
                {"id": subnet.id, "zone": subnet.zone} | ({"zoneID": subnet.zone_id} if subnet.zone_id else {})
                for subnet in self.subnets
            ],
            "securityGroups": [{"id": group.id, "name": group.name} for group in self.groups],
            "amis": list(map(_image_status, self.images)),
            "instanceProfile": self.profile,
            "capacityReservations": [each.status() for each in self.capacity_reservations],
        }
        return ClassStatus(self.conditions, fields)


def _image_status(image: ChosenImage) -> dict[str, object]:
    # Through JSON, so that it compares equal to what is read back from the cluster.
    requirements = msgspec.json.decode(msgspec.json.encode(image.serves.to_expressions()))
    deprecation = {"deprecated": True} if image.is_deprecated else {}
    return {"id": image.id, "name": image.name, "requirements": requirements, **deprecation}
