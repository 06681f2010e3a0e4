"""The keys of labels, annotations and finalizers. Those outside rabbet.sh are Karpenter's or Kubernetes' own."""

from collections.abc import Mapping

# Labels
NODE_POOL = "karpenter.sh/nodepool"
NODE_CLASS = "karpenter.k8s.aws/ec2nodeclass"
CAPACITY_TYPE = "karpenter.sh/capacity-type"
CAPACITY_RESERVATION_ID = "karpenter.k8s.aws/capacity-reservation-id"
CAPACITY_RESERVATION_TYPE = "karpenter.k8s.aws/capacity-reservation-type"
CAPACITY_RESERVATION_INTERRUPTIBLE = "karpenter.k8s.aws/capacity-reservation-interruptible"
REGISTERED = "karpenter.sh/registered"
INITIALIZED = "karpenter.sh/initialized"
DO_NOT_SYNC_TAINTS = "karpenter.sh/do-not-sync-taints"
HOSTNAME = "kubernetes.io/hostname"
ARCH = "kubernetes.io/arch"
OS = "kubernetes.io/os"
ZONE = "topology.kubernetes.io/zone"
ZONE_ID = "topology.k8s.aws/zone-id"
REGION = "topology.kubernetes.io/region"
INSTANCE_TYPE = "node.kubernetes.io/instance-type"
WINDOWS_BUILD = "node.kubernetes.io/windows-build"
EXCLUDE_FROM_LOAD_BALANCERS = "node.kubernetes.io/exclude-from-external-load-balancers"
POD_TEMPLATE_HASH = "pod-template-hash"
ROLLOUT_TEMPLATE_HASH = "rollouts-pod-template-hash"
GATED = "rabbet.sh/gated"

# Well-known on every cloud. `CloudTraits.well_known_labels` adds the cloud's own.
COMMON_LABELS = frozenset({NODE_POOL, CAPACITY_TYPE, ZONE, REGION, INSTANCE_TYPE, WINDOWS_BUILD, ARCH, OS})
LEGACY_LABELS = {
    "failure-domain.beta.kubernetes.io/zone": ZONE,
    "failure-domain.beta.kubernetes.io/region": REGION,
    "topology.ebs.csi.aws.com/zone": ZONE,
    "beta.kubernetes.io/arch": ARCH,
    "beta.kubernetes.io/os": OS,
    "beta.kubernetes.io/instance-type": INSTANCE_TYPE,
}

ON_DEMAND = "on-demand"
SPOT = "spot"
RESERVED = "reserved"

# Annotations that users set
DO_NOT_DISRUPT = "karpenter.sh/do-not-disrupt"
DO_NOT_EVICT = "karpenter.sh/do-not-evict"
DO_NOT_CONSOLIDATE = "karpenter.sh/do-not-consolidate"
POD_DELETION_COST = "controller.kubernetes.io/pod-deletion-cost"
PROTECT = "rabbet.sh/protect"
GANG = "rabbet.sh/gang"
EXPIRY = "rabbet.sh/expiry"
PAUSED_UNTIL = "rabbet.sh/paused-until"
SURGE = "rabbet.sh/surge"

# Annotations that Rabbet sets
RESERVATION = "rabbet.sh/reservation"
PLANNED = "rabbet.sh/planned"
PREFERRED_ZONE = "rabbet.sh/preferred-zone"
LAUNCH = "rabbet.sh/launch"
BUFFER = "rabbet.sh/buffer"
GANG_LAUNCH = "rabbet.sh/gang-launch"
HOLD = "rabbet.sh/hold"
BOUND_BY = "rabbet.sh/bound-by"
REQUEUED = "rabbet.sh/nudged"
MOVE = "rabbet.sh/move"
CLUSTER_CA_HASH = "rabbet.sh/cluster-ca-hash"
STAYS = "rabbet.sh/stays"
SURGING = "rabbet.sh/surging"
RETURNED = "rabbet.sh/returned"
NOMINATED = "rabbet.sh/nominated"
DRAINING_SINCE = "rabbet.sh/draining-since"
POOL_HASH = "karpenter.sh/nodepool-hash"
POOL_HASH_VERSION = "karpenter.sh/nodepool-hash-version"
CLASS_HASH = "karpenter.k8s.aws/ec2nodeclass-hash"
CLASS_HASH_VERSION = "karpenter.k8s.aws/ec2nodeclass-hash-version"
TAGGED = "karpenter.k8s.aws/tagged"
TERMINATION_TIMESTAMP = "karpenter.sh/nodeclaim-termination-timestamp"
MIN_VALUES_RELAXED = "karpenter.sh/nodeclaim-min-values-relaxed"

# Annotations that Kubernetes sets
DEPLOYMENT_REVISION = "deployment.kubernetes.io/revision"

# Scheduling gates
STEERING_GATE = "rabbet.sh/steering"

# Finalizers
TERMINATION_FINALIZER = "karpenter.sh/termination"
CLASS_FINALIZER = "karpenter.k8s.aws/termination"


def with_legacy_labels(labels: Mapping[str, str]) -> dict[str, str]:
    """The labels as a joined node will show them, once the kubelet and drivers have added the older spellings."""
    return {**{old: labels[new] for old, new in LEGACY_LABELS.items() if new in labels}, **labels}
