"""The status of each kind, and the spec of a NodeClaim: what the provisioner writes, declared for the CRDs."""

from typing import Annotated

from rabbet.schema.fields import (
    About,
    Cel,
    Duration,
    DurationOrNever,
    Entries,
    Filled,
    Int64,
    Model,
    OneOf,
    Quantity,
    Timestamp,
    named,
)
from rabbet.schema.nodepool import GRACE_PERIOD, StartupTaints, Taints
from rabbet.schema.requirements import MOST_REQUIREMENTS, ClaimRequirement


class ConditionManifest(Model):
    type: Annotated[str, About("What the condition is about.", required=True)] = ""
    status: Annotated[str, OneOf(("True", "False", "Unknown")), About("Whether it holds.", required=True)] = ""
    reason: Annotated[str, About("Why, in one word.")] = ""
    message: Annotated[str, About("Why, for people.")] = ""
    last_transition_time: Annotated[Timestamp, About("When the status last changed.")] = ""
    observed_generation: Annotated[Int64, About("The generation that it was worked out from.")] = 0


Conditions = Annotated[list[ConditionManifest], About("Ready, and the conditions that it sums up.")]
Amounts = dict[str, Quantity]


class PoolStatus(Model):
    resources: Annotated[
        Amounts, About("The capacity of the NodePool's nodes in all, which limits are held against.")
    ] = {}
    nodes: Annotated[Int64, About("How many nodes the NodePool has.", schema_default=0)] = 0
    node_class_observed_generation: Annotated[Int64, About("The generation of the NodeClass when last looked at.")] = 0
    conditions: Conditions = []


class Subnet(Model):
    id: Annotated[str, About("The subnet's id.")] = ""
    zone: Annotated[str, About("Its zone's name.")] = ""
    zone_id: Annotated[str, named("zoneID"), About("Its zone's id.")] = ""


class SecurityGroup(Model):
    id: Annotated[str, About("The group's id.")] = ""
    name: Annotated[str, About("Its name.")] = ""


class ImageRequirement(Model):
    key: Annotated[str, About("A node label.")] = ""
    operator: Annotated[str, About("How it relates to the values.")] = ""
    values: Annotated[list[str], About("The values.")] = []


class Image(Model):
    id: Annotated[str, About("The image's id.")] = ""
    name: Annotated[str, About("Its name.")] = ""
    deprecated: Annotated[bool, About("Whether its owner has deprecated it.")] = False
    requirements: Annotated[list[ImageRequirement], About("The instances that it suits.")] = []


class CapacityReservation(Model):
    id: Annotated[str, About("The reservation's id.")] = ""
    availability_zone: Annotated[str, About("Its zone.")] = ""
    instance_type: Annotated[str, About("Its instance type.")] = ""
    instance_match_criteria: Annotated[str, About("open or targeted.")] = ""
    owner_id: Annotated[str, named("ownerID"), About("The account that owns it.")] = ""
    end_time: Annotated[Timestamp, About("When it ends.")] = ""
    interruptible: Annotated[bool, About("Whether its owner may take it back.")] = False
    reservation_type: Annotated[str, About("default or capacity-block.")] = ""
    state: Annotated[str, About("active or expiring.")] = ""


class ClassStatus(Model):
    subnets: Annotated[list[Subnet], About("The subnets that the terms select.")] = []
    security_groups: Annotated[list[SecurityGroup], About("The security groups that the terms select.")] = []
    amis: Annotated[list[Image], About("The images that new nodes boot.")] = []
    instance_profile: Annotated[str, About("The instance profile that new nodes get.")] = ""
    capacity_reservations: Annotated[
        list[CapacityReservation], About("The active capacity reservations that nodes can use.")
    ] = []
    conditions: Conditions = []


class ClaimClassReference(Model):
    group: Annotated[Filled, About("karpenter.k8s.aws.", required=True)] = ""
    kind: Annotated[Filled, About("EC2NodeClass.", required=True)] = ""
    name: Annotated[Filled, About("The name of the EC2NodeClass.", required=True)] = ""


class ClaimResources(Model):
    requests: Annotated[Amounts, About("What the planned pods and the DaemonSets ask for in all.")] = {}


class ClaimSpec(Model):
    cel = (Cel("self == oldSelf", "a NodeClaim's spec cannot be changed"),)

    node_class_ref: Annotated[
        ClaimClassReference | None, About("The EC2NodeClass that the node is made from.", required=True)
    ] = None
    requirements: Annotated[
        list[ClaimRequirement], Entries(MOST_REQUIREMENTS), About("Constraints on the node's labels.", required=True)
    ] = []
    resources: Annotated[ClaimResources | None, About("The resources that the node must fit.")] = None
    taints: Taints = []
    startup_taints: StartupTaints = []
    expire_after: Annotated[
        DurationOrNever, About("The node's lifetime, or Never.", default="720h", schema_default="720h")
    ] = "720h"
    termination_grace_period: Annotated[Duration | None, About(GRACE_PERIOD, default="no limit")] = None


class ClaimStatus(Model):
    provider_id: Annotated[str, named("providerID"), About("The instance, as aws:///zone/id.")] = ""
    image_id: Annotated[str, named("imageID"), About("The image that it booted.")] = ""
    node_name: Annotated[str, About("The Node that it registered as.")] = ""
    capacity: Annotated[Amounts, About("Its estimated capacity.")] = {}
    allocatable: Annotated[Amounts, About("How much of that pods are expected to get.")] = {}
    last_pod_event_time: Annotated[Timestamp, About("When a pod last came or left.")] = ""
    conditions: Annotated[
        list[ConditionManifest], About("How far the node has come, from Launched to InstanceTerminating.")
    ] = []
