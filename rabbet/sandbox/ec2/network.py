"""Subnets and security groups as moto keeps them, with the addresses that our instances take."""

from collections import defaultdict
from dataclasses import dataclass
from ipaddress import IPv4Network

from rabbet.sandbox.ec2.account import ZONE_IDS
from rabbet.sandbox.ec2.faults import FaultList
from rabbet.sandbox.ec2.moto_account import MotoAccount
from rabbet.sandbox.ec2.protocol import listing
from rabbet.sandbox.ec2.protocol.wire import Document, tag_list

_RESERVED_AT_START = 4
_RESERVED = 5
_SUBNET_FILTERS = {
    "subnet-id": "SubnetId",
    "vpc-id": "VpcId",
    "availability-zone": "AvailabilityZone",
    "availability-zone-id": "AvailabilityZoneId",
    "cidr-block": "CidrBlock",
    "default-for-az": "DefaultForAz",
    "state": "State",
}
_GROUP_FILTERS = {"group-id": "GroupId", "group-name": "GroupName", "vpc-id": "VpcId", "description": "Description"}


@dataclass(frozen=True)
class Subnet:
    id: str
    zone: str
    vpc_id: str
    cidr: IPv4Network


class Network:
    """The account's subnets and security groups."""

    def __init__(self, moto: MotoAccount, faults: FaultList) -> None:
        self._moto, self._faults = moto, faults
        self._taken: defaultdict[str, set[str]] = defaultdict(set)
        self._turn: defaultdict[str, int] = defaultdict(int)

    def subnets(self) -> dict[str, Subnet]:
        return {s.id: Subnet(s.id, s.availability_zone, s.vpc_id, s.cidr) for s in self._moto.subnets()}

    def undeleted_subnets(self) -> dict[str, Subnet]:
        return {
            subnet.id: subnet
            for subnet in self.subnets().values()
            if not any(self._faults.matching("deleted-subnet", zone=subnet.zone, subnet=subnet.id))
        }

    def cluster_subnet(self, zone: str | None = None) -> Subnet:
        ours = (subnet for subnet in self.subnets().values() if subnet.vpc_id == self._moto.vpc_id)
        return next(subnet for subnet in ours if zone in (None, subnet.zone))

    def vpc_of_groups(self) -> dict[str, str]:
        return {group.id: group.vpc_id for group in self._moto.security_groups()}

    def free_addresses(self, subnet: Subnet) -> int:
        return subnet.cidr.num_addresses - _RESERVED - len(self._taken[subnet.id])

    def take_address(self, subnet: Subnet) -> str:
        """Goes round the subnet, so that a node name comes back as late as it can."""
        usable = subnet.cidr.num_addresses - _RESERVED
        for _ in range(usable):
            address = str(subnet.cidr[_RESERVED_AT_START + self._turn[subnet.id] % usable])
            self._turn[subnet.id] += 1
            if address not in self._taken[subnet.id]:
                self._taken[subnet.id].add(address)
                return address
        raise ValueError(f"{subnet.id} has no free address")

    def release_address(self, subnet_id: str, address: str) -> None:
        self._taken[subnet_id].discard(address)

    def describe_subnets(self, params: Document) -> Document:
        subnets = self.undeleted_subnets()
        views = [
            {
                "SubnetId": kept.id,
                "VpcId": kept.vpc_id,
                "State": "available",
                "CidrBlock": str(kept.cidr),
                "AvailabilityZone": kept.availability_zone,
                "AvailabilityZoneId": ZONE_IDS[kept.availability_zone],
                "AvailableIpAddressCount": self.free_addresses(subnets[kept.id]),
                "DefaultForAz": kept.default_for_az,
                "MapPublicIpOnLaunch": kept.map_public_ip_on_launch,
                "OwnerId": self._moto.id,
                "Tags": tag_list(self._moto.tags(kept.id)),
            }
            for kept in self._moto.subnets()
            if kept.id in subnets
        ]
        chosen = listing.named(views, "SubnetId", params.get("SubnetIds"), "InvalidSubnetID.NotFound")
        items, token = listing.page(listing.select(chosen, params, _SUBNET_FILTERS), params, ("SubnetId",), most=1000)
        return {"Subnets": items, "NextToken": token}

    def describe_security_groups(self, params: Document) -> Document:
        views = [
            {
                "GroupId": group.id,
                "GroupName": group.name,
                "Description": group.description,
                "VpcId": group.vpc_id,
                "OwnerId": self._moto.id,
                "Tags": tag_list(self._moto.tags(group.id)),
            }
            for group in self._moto.security_groups()
        ]
        chosen = listing.named(views, "GroupId", params.get("GroupIds"), "InvalidGroup.NotFound")
        chosen = listing.named(chosen, "GroupName", params.get("GroupNames"), "InvalidGroup.NotFound")
        items, token = listing.page(listing.select(chosen, params, _GROUP_FILTERS), params, ("GroupId",), most=1000)
        return {"SecurityGroups": items, "NextToken": token}
