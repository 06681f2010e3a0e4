"""Whether a change to a NodeClass's selectors can make a node drift.

Only AWS can say what a selector selects. So a node is at risk unless the NodeClass's status, which holds what the old
selectors found, shows that the new ones still cover it.
"""

import re

import msgspec
from msgspec import Struct

from rabbet.api import names
from rabbet.api.karpenter.nodeclaim import NodeClaim
from rabbet.api.requirements import Expression
from rabbet.cloud.aws.api.ec2nodeclass import CapacityReservationTerm, ClassSpec, SelectorTerm
from rabbet.schema.aws_labels import PLACEMENT_GROUP


class _Found(Struct, frozen=True):
    id: str
    name: str = ""
    zone: str = ""
    requirements: tuple[Expression, ...] = ()


class _Status(Struct, frozen=True, rename="camel"):
    subnets: tuple[_Found, ...] = ()
    security_groups: tuple[_Found, ...] = ()
    amis: tuple[_Found, ...] = ()


class SelectorChange:
    """The difference between the selectors of two versions of an EC2NodeClass."""

    def __init__(self, old: ClassSpec, new: ClassSpec, status: object) -> None:
        self._old, self._new = old, new
        try:
            self._status = msgspec.convert(status, _Status)
        except msgspec.ValidationError:
            self._status = _Status()
        self._keeps_images = (old.alias, set(old.image_terms)) == (new.alias, set(new.image_terms))
        self._keeps_subnets = set(old.subnet_terms) <= set(new.subnet_terms)
        self._keeps_groups = self._selects_the_same_groups()
        self._keeps_placement = old.placement_group == new.placement_group
        self._keeps_reservations = set(old.capacity_reservation_terms) <= set(new.capacity_reservation_terms)

    @property
    def is_harmless(self) -> bool:
        """Whether no node can drift, so that none has to be checked."""
        keeps_place = self._keeps_subnets and self._keeps_placement and self._keeps_reservations
        return self._keeps_images and self._keeps_groups and keeps_place

    def risks(self, claim: NodeClaim) -> list[str]:
        """Which of the node's image, subnet, groups and capacity reservation may no longer be selected."""
        is_kept = {
            "images": self._keeps_images or self._is_pinned_to_image(claim) or self._lists_image(claim),
            "subnets": self._keeps_subnets or self._lists_subnet(claim),
            "security groups": self._keeps_groups,
            "placement groups": self._keeps_placement or self._names_group_of(claim),
            "capacity reservations": self._keeps_reservations or self._lists_reservation(claim),
        }
        return [noun for noun, kept in is_kept.items() if not kept]

    def _selects_the_same_groups(self) -> bool:
        old, new = set(self._old.security_group_terms), set(self._new.security_group_terms)
        found = {SelectorTerm(id=group.id) for group in self._status.security_groups}
        return new - old <= found and (old <= new or (bool(found) and found <= new))

    def _lists_reservation(self, claim: NodeClaim) -> bool:
        own = claim.meta.labels.get(names.CAPACITY_RESERVATION_ID)
        return own is None or CapacityReservationTerm(own) in self._new.capacity_reservation_terms

    def _names_group_of(self, claim: NodeClaim) -> bool:
        return self._new.placement_group == SelectorTerm(id=claim.meta.labels.get(PLACEMENT_GROUP, ""))

    def _lists_subnet(self, claim: NodeClaim) -> bool:
        # A NodeClaim records its zone, and not its subnet.
        zone = claim.meta.labels.get(names.ZONE)
        possible = {SelectorTerm(id=subnet.id) for subnet in self._status.subnets if subnet.zone == zone}
        return bool(possible) and possible <= set(self._new.subnet_terms)

    def _is_pinned_to_image(self, claim: NodeClaim) -> bool:
        """Whether the new alias pins the node's image. The name of an EKS-optimised image holds its release."""
        old, new = self._old.alias, self._new.alias
        if old is None or new is None or old.family is not new.family:
            return False
        release = re.compile(rf"-v{re.escape(new.version.removeprefix('v'))}(-|$)")
        return any(image.id == claim.image_id and release.search(image.name) for image in self._status.amis)

    def _lists_image(self, claim: NodeClaim) -> bool:
        """Whether the node's image stays selected.

        The newest of an architecture wins, so any added must be for another.
        """
        own, new = SelectorTerm(id=claim.image_id), set(self._new.image_terms)
        arch = claim.meta.labels.get(names.ARCH)
        for_others = {
            SelectorTerm(id=image.id)
            for image in self._status.amis
            if arch and any(each.key == names.ARCH and arch not in each.values for each in image.requirements)
        }
        return own in new and new <= {own, *for_others, *self._old.image_terms}
