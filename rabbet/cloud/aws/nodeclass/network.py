"""Resolves a NodeClass's subnets and security groups."""

from functools import partial

from rabbet.api.meta import FALSE, Condition
from rabbet.cloud.aws.api.ec2nodeclass import EC2NodeClass
from rabbet.cloud.aws.clients.ec2_answers import SecurityGroup, Subnet
from rabbet.cloud.aws.nodeclass.conditions import found_by
from rabbet.cloud.aws.nodeclass.resolved import (
    GROUPS_READY,
    SUBNETS_READY,
)
from rabbet.cloud.aws.nodeclass.selectors import Selectors, describe_terms


def resolve_network(
    node_class: EC2NodeClass, selection: Selectors, region: str
) -> tuple[tuple[Subnet, ...], Condition, tuple[SecurityGroup, ...], Condition]:
    spec = node_class.spec
    subnets, has_subnets = found_by(
        SUBNETS_READY,
        partial(selection.subnets, spec.subnet_terms),
        "SubnetsNotFound",
        f"no subnet in {region} has {describe_terms(spec.subnet_terms)}; "
        "tag the subnets, or correct spec.subnetSelectorTerms",
    )
    groups, has_groups = found_by(
        GROUPS_READY,
        partial(selection.security_groups, spec.security_group_terms),
        "SecurityGroupsNotFound",
        f"no security group in {region} has {describe_terms(spec.security_group_terms)}; "
        "tag the groups, or correct spec.securityGroupSelectorTerms",
    )
    vpcs = {subnet.vpc_id for subnet in subnets}
    if stray := next((group for group in groups if vpcs and group.vpc_id and group.vpc_id not in vpcs), None):
        message = (
            f"{stray.id} is in {stray.vpc_id} and the subnets are in {', '.join(sorted(vpcs))}, so no instance "
            "can have both; narrow spec.securityGroupSelectorTerms"
        )
        has_groups = Condition(GROUPS_READY, FALSE, "SecurityGroupInOtherVPC", message)
    return subnets, has_subnets, groups, has_groups
