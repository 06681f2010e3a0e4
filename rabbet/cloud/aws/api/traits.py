"""The CloudTraits of AWS: its labels, repair policies, drift reasons and limit on instance types."""

from rabbet.api.karpenter.cloud_traits import NOT_READY_POLICIES, CloudTraits, RepairPolicy
from rabbet.api.meta import FALSE
from rabbet.schema import aws_labels

IMAGE_DRIFT = "AMIDrift"
SUBNET_DRIFT = "SubnetDrift"
SECURITY_GROUP_DRIFT = "SecurityGroupDrift"
CAPACITY_RESERVATION_DRIFT = "CapacityReservationDrift"
PLACEMENT_GROUP_DRIFT = "PlacementGroupDrift"

AWS_TRAITS = CloudTraits(
    max_instance_types=60,
    well_known_labels=aws_labels.WELL_KNOWN_LABELS,
    instance_labels=aws_labels.INSTANCE_LABELS,
    placement_labels=aws_labels.PLACEMENT_LABELS,
    family_label=aws_labels.INSTANCE_PREFIX + "family",
    repair_policies=(
        *NOT_READY_POLICIES,
        # The EKS node monitoring agent sets these conditions.
        RepairPolicy("StorageReady", FALSE),
        RepairPolicy("NetworkingReady", FALSE),
        RepairPolicy("KernelReady", FALSE),
        RepairPolicy("ContainerRuntimeReady", FALSE),
        RepairPolicy("AcceleratedHardwareReady", FALSE, urgency=3),
    ),
    drift_reasons=frozenset(
        {IMAGE_DRIFT, SUBNET_DRIFT, SECURITY_GROUP_DRIFT, PLACEMENT_GROUP_DRIFT, CAPACITY_RESERVATION_DRIFT}
    ),
    registration_hint=(
        "check the image, the user data, the security groups, and that the node role may join the cluster"
    ),
)
