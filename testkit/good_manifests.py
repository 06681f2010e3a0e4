"""Manifests that must be admitted, some with a warning."""

from testkit.manifest_builders import (
    ARCH,
    BUDGETS,
    CAPACITY_TYPE,
    DISCOVERED,
    GONE,
    INSTANCE,
    NODE,
    REQUIREMENTS,
    budget,
    closed_at,
    disk,
    images,
    node_class,
    old_class,
    old_pool,
    pool,
    requirement,
    requiring,
)
from testkit.manifest_case import AFTER, LABELS, MIME, OLD_KUBELET, POLICY, REFERENCE, ROCKET, TAINT, Case

KUBELET = {
    "clusterDNS": ["10.0.1.100"],
    "maxPods": 20,
    "podsPerCore": 2,
    "systemReserved": {"cpu": "100m", "memory": "100Mi", "ephemeral-storage": "1Gi"},
    "kubeReserved": {"cpu": "200m", "memory": "100Mi", "pid": "1000"},
    "evictionHard": {"memory.available": "5%", "nodefs.available": "10%", "nodefs.inodesFree": "10%"},
    "evictionSoft": {"memory.available": "500Mi"},
    "evictionSoftGracePeriod": {"memory.available": "1m30s"},
    "evictionMaxPodGracePeriod": 60,
    "imageGCHighThresholdPercent": 85,
    "imageGCLowThresholdPercent": 80,
    "cpuCFSQuota": True,
}


def good(title, manifest, warning=""):
    return Case(title, manifest, says=warning)


_FULL_POOL = {
    "spec.template.metadata": {"labels": {"team": "ml", "empty": ""}, "annotations": {"example.com/Owner": "a b"}},
    REQUIREMENTS: [
        requirement(INSTANCE + "category", "In", "c", "m", "r", minValues=2),
        requirement(INSTANCE + "generation", "Gt", "2"),
        requirement(INSTANCE + "size", "NotIn", "nano", "metal"),
        requirement(INSTANCE + "gpu-count", "DoesNotExist"),
        requirement(INSTANCE + "family", "Exists", minValues=5),
        requirement(CAPACITY_TYPE, "In", "spot", "on-demand"),
    ],
    f"{NODE}.taints": [TAINT, {"key": "example.com/team", "effect": "NoExecute", "timeAdded": "2026-01-31T12:00:00Z"}],
    f"{NODE}.startupTaints": [{"key": "node.cilium.io/agent-not-ready", "value": "true", "effect": "NoExecute"}],
    BUDGETS: [{"nodes": "20%"}, {"nodes": "0", "schedule": "0 9 * * mon-fri", "duration": "8h0m0s"}],
    "spec.limits": {"cpu": 1000, "memory": "1000Gi", "nvidia.com/gpu": "2"},
    "spec.weight": 10,
}
_FULL_CLASS = {
    "spec.subnetSelectorTerms": [{"id": "subnet-09fa4a0a8f233a921"}, {"tags": {"Name": "private-*", "tier": "*"}}],
    "spec.securityGroupSelectorTerms": [{"id": "sg-063d7acfb4b06c82c"}, {"name": "nodes"}, *DISCOVERED],
    "spec.tags": {"team": "ml", "Name": "worker", "cost center": ""},
    "spec.userData": "#!/bin/bash\necho ${HOSTNAME} > /tmp/name\n",
    **disk(volumeSize="100Gi", volumeType="gp3", iops=10000, throughput=125, encrypted=True, kmsKeyID="alias/x"),
    "spec.instanceStorePolicy": "RAID0",
    "spec.metadataOptions": {"httpTokens": "optional"},
    "spec.detailedMonitoring": True,
    "spec.associatePublicIPAddress": False,
    "spec.context": "context-1234",
}
_NODE_CONFIG = "apiVersion: node.eks.aws/v1alpha1\nkind: NodeConfig\nspec: {kubelet: {config: {eventBurst: 9}}}\n"

GOOD = [
    good("smallest pool", pool()),
    good("smallest old pool", old_pool()),
    good("full pool", pool(_FULL_POOL | {f"{NODE}.expireAfter": "1h30m", f"{NODE}.terminationGracePeriod": "48h"})),
    good("full old pool", old_pool(_FULL_POOL | {OLD_KUBELET: KUBELET, "spec.disruption.expireAfter": "168h"})),
    good(
        "old reference in full",
        old_pool({f"{REFERENCE}.apiVersion": "karpenter.k8s.aws/v1beta1", f"{REFERENCE}.kind": "EC2NodeClass"}),
    ),
    good("old empty resources", old_pool({f"{NODE}.resources": {}})),
    good("old reserved as integers", old_pool({OLD_KUBELET: {"kubeReserved": {"cpu": 1}}})),
    good("old when empty", old_pool({POLICY: "WhenEmpty", AFTER: "30s"})),
    good("old consolidation off", old_pool({POLICY: "WhenUnderutilized", AFTER: "Never"})),
    good("old never expires", old_pool({"spec.disruption.expireAfter": "Never"})),
    good("policy without a delay", pool({POLICY: "WhenEmptyOrUnderutilized"})),
    good("balanced", pool({POLICY: "Balanced", AFTER: "1m"})),
    good("no budgets", pool({BUDGETS: []})),
    good("budget without a size", pool(budget(reasons=["Empty"]))),
    good("budget closed for one reason", pool(budget(nodes="0", reasons=["Drifted"]))),
    good("weekend as a list", pool(closed_at("0 0 * * sat,sun", "24h"))),
    good("schedule shorthand", pool(closed_at("@daily", "10m"))),
    good("schedule with steps and a question mark", pool(closed_at("*/15 1-5/2 ? JAN-Mar 1", "5m"))),
    good("inclusive bounds", pool(requiring(INSTANCE + "cpu", "Gte", "4"))),
    good("legacy key", pool(requiring("beta.kubernetes.io/arch", "In", "arm64"))),
    good("volume zone key", old_pool(requiring("topology.ebs.csi.aws.com/zone", "In", "us-east-1a"))),
    good("empty NotIn", pool(requiring("team", "NotIn"))),
    good("reserved among others", pool(requiring(CAPACITY_TYPE, "In", "reserved", "on-demand"))),
    good("role label", pool({LABELS: {"node-role.kubernetes.io/worker": "", "node.kubernetes.io/pool": "a"}})),
    good(
        "repeated key",
        pool({REQUIREMENTS: [requirement(INSTANCE + "cpu", op, n) for op, n in [("Gt", "3"), ("Lt", "5")]]}),
    ),
    good("node limit", pool({"spec.limits": {"nodes": 10, "cpu": "1.5k", "memory": "1e12"}})),
    good("null fields", pool({"spec.limits": None, f"{NODE}.taints": None, "metadata.creationTimestamp": None})),
    good("values on Exists", pool(requiring("team", "Exists", "a")), "has no effect with Exists"),
    good("no such type", pool(requiring("node.kubernetes.io/instance-type", "In", "m5.xlarg")), "`m5.xlarge`"),
    good(
        "no such mix",
        pool({REQUIREMENTS: [requirement(INSTANCE + "family", "In", "m5"), requirement(ARCH, "In", "arm64")]}),
        "no known instance type",
    ),
    good("only reserved", pool(requiring(CAPACITY_TYPE, "In", "reserved"))),
    good("one unknown family", pool(requiring(INSTANCE + "family", "In", "m5", "m5x")), '["m5x"]'),
    good(
        "too few families",
        pool(
            {
                REQUIREMENTS: [
                    requirement(INSTANCE + "category", "In", "t"),
                    requirement(INSTANCE + "family", "Exists", minValues=20),
                ]
            }
        ),
        "minValues is 20",
    ),
    good("near miss of a known label", pool(requiring("topology.kubernetes.io/zones", "In", "a")), "did you mean"),
    good("memory limit without a unit", pool({"spec.limits": {"memory": 1000}}), "below the smallest node"),
    good("cpu limit too low", pool(requiring(INSTANCE + "cpu", "Gt", "8") | {"spec.limits": {"cpu": 8}}), "has 12"),
    good("misspelt limit", pool({"spec.limits": {"cpus": 8}}), "did you mean `cpu`"),
    good("budget always closed", pool(budget(nodes="0%")), "for ever"),
    good("budget closed all day every day", old_pool(closed_at("@daily", "24h")), "for ever"),
    good("missing class", pool({f"{REFERENCE}.name": "later"}), "is not an EC2NodeClass yet"),
    good("minValues on a custom label", pool(requiring("team", "In", "a", "b", minValues=2)), "is never met"),
    good("windows pool with a linux class", pool(requiring("kubernetes.io/os", "In", "windows")), "makes linux nodes"),
    good("protection misspelt", pool({"metadata.annotations": {"rabbet.sh/protect": "yes"}}), "has no effect"),
    good("smallest class", node_class()),
    good("smallest old class", old_class()),
    good(
        "full class",
        node_class(
            _FULL_CLASS
            | {
                "spec.kubelet": KUBELET,
                "spec.ipPrefixCount": 1,
                "spec.connectionTracking": {"udpTimeout": 30},
                "spec.cpuOptions": {"nestedVirtualization": "enabled"},
            }
        ),
    ),
    good("full old class", old_class(_FULL_CLASS)),
    good("instance profile", old_class({"spec.role": GONE, "spec.instanceProfile": "nodes"})),
    good("old ubuntu", old_class(images({"name": "ubuntu-eks/*", "owner": "099720109477"}, family="Ubuntu"))),
    good("old windows", old_class({"spec.amiFamily": "Windows2022", "spec.userData": "Write-Host hello"})),
    good("old custom", old_class(images({"id": "ami-123"}, {"tags": {"a": "b"}}, family="Custom"))),
    good("pinned alias", node_class(images({"alias": "al2023@v20240625"}, family="AL2023"))),
    good("alias with custom user data", node_class(images({"alias": "al2023@latest"}, family="Custom"))),
    good("ssm parameter", node_class(images({"ssmParameter": "/images/latest"}, family="Bottlerocket"))),
    good("toml", node_class(ROCKET | {"spec.userData": '[settings.kubernetes]\n"kube-api-qps" = 30\n'})),
    good("mime", node_class({"spec.userData": f"{MIME}--B\nContent-Type: text/x-shellscript\n\n#!/bin/sh\n--B--\n"})),
    good("node config", old_class({"spec.userData": _NODE_CONFIG})),
    good("snapshot", node_class(disk(snapshotID="snap-0123456789", volumeInitializationRate=100))),
    good("eighteen tebibytes", node_class(disk(volumeSize="18Ti"))),
    good("no reservations", node_class({"spec.capacityReservationSelectorTerms": []})),
    good("reservations", node_class({"spec.capacityReservationSelectorTerms": [{"id": "cr-1"}, {"tags": {"a": "*"}}]})),
    good(
        "one crowded term among others",
        node_class({"spec.subnetSelectorTerms": [{"id": "subnet-1", **DISCOVERED[0]}, *DISCOVERED]}),
        "term of its own",
    ),
    good("al2", old_class({"spec.amiFamily": "AL2"}), "AL2 images end"),
    good("unexpanded role", node_class({"spec.role": "KarpenterNodeRole-${CLUSTER_NAME}"}), "never expanded"),
    good("unexpanded alias", node_class(images({"alias": "al2023@${ALIAS_VERSION}"})), "never expanded"),
    good("role as an arn", node_class({"spec.role": "arn:aws:iam::111122223333:role/nodes"}), "is an ARN"),
]
OLD_SAMPLES = [case for case in GOOD if case.manifest["apiVersion"].endswith("v1beta1")]
