"""The well-known labels of AWS. They are below the cloud package because the NodePool CRD lists them in its rules.

Code outside the schema and the AWS package gets them from `CloudTraits`.
"""

from rabbet.api import names

INSTANCE_PREFIX = "karpenter.k8s.aws/instance-"
INSTANCE_LABELS = frozenset(
    INSTANCE_PREFIX + suffix
    for suffix in (
        *("category", "generation", "family", "size", "memory", "hypervisor", "tenancy", "capability-flex"),
        *("cpu", "cpu-manufacturer", "cpu-sustained-clock-speed-mhz"),
        *("ebs-bandwidth", "network-bandwidth", "local-nvme", "encryption-in-transit-supported"),
        *("gpu-name", "gpu-manufacturer", "gpu-count", "gpu-memory"),
        *("accelerator-name", "accelerator-manufacturer", "accelerator-count"),
    )
)
RESERVATION_LABELS = frozenset(
    f"karpenter.k8s.aws/{suffix}"
    for suffix in (*("capacity-reservation-id", "capacity-reservation-type", "capacity-reservation-interruptible"),)
)
TENANCY = INSTANCE_PREFIX + "tenancy"
PLACEMENT_GROUP = "karpenter.k8s.aws/placement-group-id"
PARTITION = "karpenter.k8s.aws/placement-group-partition"
PLACEMENT_LABELS = frozenset({TENANCY, PLACEMENT_GROUP, PARTITION})
WELL_KNOWN_LABELS = names.COMMON_LABELS | {names.ZONE_ID} | INSTANCE_LABELS | RESERVATION_LABELS | PLACEMENT_LABELS
FIXED_RESOURCES = frozenset(
    {
        *("vpc.amazonaws.com/pod-eni", "vpc.amazonaws.com/efa"),
        *("aws.amazon.com/neuron", "aws.amazon.com/neuroncore", "habana.ai/gaudi"),
    }
)
"""The extended resources that a NodeOverlay may not set. GPUs are not among them, for the sake of time-slicing."""
