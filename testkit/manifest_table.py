"""Good and bad manifests, each with the verdict that both the webhook and `rabbet validate` must give."""

import re
from dataclasses import dataclass

from testkit.manifest_builders import (
    ARCH,
    BUDGETS,
    CAPACITY_TYPE,
    DISCOVERED,
    DISKS,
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


def _interfaces(*interfaces):
    keys = ("networkCardIndex", "deviceIndex", "interfaceType")
    return node_class({"spec.networkInterfaces": [dict(zip(keys, each, strict=True)) for each in interfaces]})


@dataclass(frozen=True)
class Case:
    title: str
    manifest: dict
    field: str = ""
    """Of the one error. Empty for a good manifest."""
    says: str = ""
    """Part of the error or, for a good manifest, of its warning. A good one without it has no warning."""
    schema_refuses: bool = False
    """Whether the CRD alone refuses it."""

    @property
    def id(self):
        return re.sub(r"[^a-z0-9]+", "-", self.title.lower()).strip("-")


def good(title, manifest, warning=""):
    return Case(title, manifest, says=warning)


def bad(title, manifest, field, says):
    return Case(title, manifest, field, says)


def floor(title, manifest, field, says):
    return Case(title, manifest, field, says, schema_refuses=True)


_TAINT = {"key": "example.com/team", "value": "ml", "effect": "NoSchedule"}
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
    f"{NODE}.taints": [_TAINT, {"key": "example.com/team", "effect": "NoExecute", "timeAdded": "2026-01-31T12:00:00Z"}],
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
_MIME = 'MIME-Version: 1.0\nContent-Type: multipart/mixed; boundary="B"\n\n'
_NODE_CONFIG = "apiVersion: node.eks.aws/v1alpha1\nkind: NodeConfig\nspec: {kubelet: {config: {eventBurst: 9}}}\n"
_ROCKET = images({"alias": "bottlerocket@v1.20.4"})
_POLICY, _AFTER = "spec.disruption.consolidationPolicy", "spec.disruption.consolidateAfter"
_LABELS, _REFERENCE = "spec.template.metadata.labels", f"{NODE}.nodeClassRef"
_FIRST, _ALIAS, _EBS = f"{REQUIREMENTS}[0]", "spec.amiSelectorTerms[0].alias", f"{DISKS}[0].ebs"
_SCHEDULE, _OLD_KUBELET = f"{BUDGETS}[0].schedule", f"{NODE}.kubelet"
_ROOT = {"rootVolume": True, "ebs": {"volumeSize": "20Gi"}}


GOOD = [
    good("smallest pool", pool()),
    good("smallest old pool", old_pool()),
    good("full pool", pool(_FULL_POOL | {f"{NODE}.expireAfter": "1h30m", f"{NODE}.terminationGracePeriod": "48h"})),
    good("full old pool", old_pool(_FULL_POOL | {_OLD_KUBELET: KUBELET, "spec.disruption.expireAfter": "168h"})),
    good(
        "old reference in full",
        old_pool({f"{_REFERENCE}.apiVersion": "karpenter.k8s.aws/v1beta1", f"{_REFERENCE}.kind": "EC2NodeClass"}),
    ),
    good("old empty resources", old_pool({f"{NODE}.resources": {}})),
    good("old reserved as integers", old_pool({_OLD_KUBELET: {"kubeReserved": {"cpu": 1}}})),
    good("old when empty", old_pool({_POLICY: "WhenEmpty", _AFTER: "30s"})),
    good("old consolidation off", old_pool({_POLICY: "WhenUnderutilized", _AFTER: "Never"})),
    good("old never expires", old_pool({"spec.disruption.expireAfter": "Never"})),
    good("policy without a delay", pool({_POLICY: "WhenEmptyOrUnderutilized"})),
    good("balanced", pool({_POLICY: "Balanced", _AFTER: "1m"})),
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
    good("role label", pool({_LABELS: {"node-role.kubernetes.io/worker": "", "node.kubernetes.io/pool": "a"}})),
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
    good("missing class", pool({f"{_REFERENCE}.name": "later"}), "is not an EC2NodeClass yet"),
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
    good("toml", node_class(_ROCKET | {"spec.userData": '[settings.kubernetes]\n"kube-api-qps" = 30\n'})),
    good("mime", node_class({"spec.userData": f"{_MIME}--B\nContent-Type: text/x-shellscript\n\n#!/bin/sh\n--B--\n"})),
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

BAD = [
    floor("no spec", pool({"spec": GONE}), "spec", "is required"),
    floor("no template", pool({"spec.template": GONE}), "spec.template", "is required"),
    floor("no requirements", pool({REQUIREMENTS: GONE}), REQUIREMENTS, "is required"),
    floor("no reference", old_pool({_REFERENCE: GONE}), _REFERENCE, "is required"),
    floor("upper-case name", pool({"metadata.name": "Default"}), "metadata.name", "lower-case"),
    floor("finalizer", pool({"metadata.finalizers": ["a b"]}), "metadata.finalizers[0]", "letters, digits"),
    bad("long name", pool({"metadata.name": "a" * 64}), "metadata.name", "at most 63"),
    floor("unknown field", pool({"spec.limit": {"cpu": 1}}), "spec.limit", "did you mean `limits`"),
    floor("misplaced field", pool({"spec.taints": [_TAINT]}), "spec.taints", f"move it to {NODE}.taints"),
    floor(
        "misspelt label",
        pool(requiring(INSTANCE + "categroy", "In", "m")),
        f"{_FIRST}.key",
        f"did you mean `{INSTANCE}category`",
    ),
    floor(
        "label in the wrong domain",
        pool(requiring("karpenter.sh/instance-family", "In", "m5")),
        f"{_FIRST}.key",
        f"`{INSTANCE}family`",
    ),
    floor("hostname", pool(requiring("kubernetes.io/hostname", "In", "a")), f"{_FIRST}.key", "remove it"),
    floor("pool label", old_pool(requiring("karpenter.sh/nodepool", "In", "a")), f"{_FIRST}.key", "remove it"),
    floor("malformed key", pool(requiring("a b", "Exists")), f"{_FIRST}.key", "is not a label key"),
    floor("lower-case operator", pool(requiring("team", "in", "a")), f"{_FIRST}.operator", "did you mean `In`"),
    floor("empty In", pool(requiring("team", "In")), f"{_FIRST}.values", "at least one value"),
    floor("two bounds", pool(requiring(INSTANCE + "cpu", "Gt", "1", "2")), f"{_FIRST}.values", "exactly one"),
    floor("bound with a unit", pool(requiring(INSTANCE + "memory", "Lt", "4Gi")), f"{_FIRST}.values", "whole number"),
    floor("unquoted number", pool(requiring(INSTANCE + "cpu", "In", 4)), f"{_FIRST}.values[0]", "in quotes"),
    floor("comma in a value", pool(requiring(ARCH, "In", "amd64,arm64")), f"{_FIRST}.values[0]", "not a label value"),
    floor("variable in a value", pool(requiring("zone", "In", "${REGION}a")), f"{_FIRST}.values[0]", "expand"),
    floor("too few values", pool(requiring("team", "In", "a", minValues=2)), _FIRST, "minValues is 2"),
    floor("minValues too high", pool(requiring("team", "Exists", minValues=51)), f"{_FIRST}.minValues", "1 to 50"),
    floor("too many requirements", pool({REQUIREMENTS: [requirement("a", "Exists")] * 101}), REQUIREMENTS, "100"),
    bad(
        "unknown capacity type",
        pool(requiring(CAPACITY_TYPE, "In", "xspot")),
        f"{_FIRST}.values[0]",
        "on-demand, spot or reserved",
    ),
    bad(
        "excluding an unknown capacity type",
        pool(requiring(CAPACITY_TYPE, "NotIn", "Spot")),
        f"{_FIRST}.values[0]",
        "`spot`",
    ),
    bad("unknown architecture", old_pool(requiring(ARCH, "In", "arm64", "x86_64")), f"{_FIRST}.values[1]", "`amd64`"),
    bad("every architecture excluded", pool(requiring(ARCH, "NotIn", "amd64", "arm64")), _FIRST, "leaves no value"),
    bad(
        "contradiction",
        pool({REQUIREMENTS: [requirement("a", "In", "x"), requirement("a", "NotIn", "x")]}),
        f"{REQUIREMENTS}[1]",
        "requirements[0]",
    ),
    bad(
        "empty range",
        pool({REQUIREMENTS: [requirement("a", "Gt", "4"), requirement("a", "Lt", "5")]}),
        f"{REQUIREMENTS}[1]",
        "contradicts",
    ),
    bad("label against requirement", pool(requiring("a", "In", "x") | {_LABELS: {"a": "y"}}), _FIRST, "labels.a"),
    bad("inclusive bound in the old version", old_pool(requiring("a", "Gte", "1")), f"{_FIRST}.operator", "Gt or Lt"),
    bad("reserved label", pool({_LABELS: {"karpenter.sh/team": "a"}}), f'{_LABELS}["karpenter.sh/team"]', "reserved"),
    floor("label value with a space", pool({_LABELS: {"a": "b c"}}), f"{_LABELS}.a", "not a label value"),
    floor("unquoted label value", pool({_LABELS: {"spot": True}}), f"{_LABELS}.spot", "in quotes"),
    floor(
        "taint effect",
        pool({f"{NODE}.taints": [{"key": "a", "effect": "Noschedule"}]}),
        f"{NODE}.taints[0].effect",
        "`NoSchedule`",
    ),
    floor(
        "empty taint value",
        pool({f"{NODE}.taints": [{**_TAINT, "value": ""}]}),
        f"{NODE}.taints[0].value",
        "leave it out",
    ),
    bad(
        "taint twice",
        pool({f"{NODE}.taints": [_TAINT], f"{NODE}.startupTaints": [_TAINT]}),
        f"{NODE}.startupTaints[0]",
        "taints[0]",
    ),
    floor("days", pool({f"{NODE}.expireAfter": "30d"}), f"{NODE}.expireAfter", "720h"),
    bad("endless duration", pool({f"{NODE}.expireAfter": "9999999999h"}), f"{NODE}.expireAfter", "too long"),
    floor(
        "grace period never",
        pool({f"{NODE}.terminationGracePeriod": "Never"}),
        f"{NODE}.terminationGracePeriod",
        "duration",
    ),
    floor("weight zero", pool({"spec.weight": 0}), "spec.weight", "1 to 100"),
    floor("quoted weight", pool({"spec.weight": "10"}), "spec.weight", "without quotes"),
    floor("limit in GB", pool({"spec.limits": {"memory": "100GB"}}), "spec.limits.memory", "400Gi"),
    floor("fractional limit", pool({"spec.limits": {"cpu": 1.5}}), "spec.limits.cpu", '"1.5"'),
    bad("negative limit", pool({"spec.limits": {"cpu": -1}}), "spec.limits.cpu", "negative"),
    floor("replicas and weight", pool({"spec.replicas": 3, "spec.weight": 1}), "spec.weight", "replicas"),
    floor("replicas and cpu", pool({"spec.replicas": 3, "spec.limits": {"cpu": "8"}}), "spec.limits.cpu", "nodes"),
    floor("unquoted budget", pool(budget(nodes=5)), f"{BUDGETS}[0].nodes", "in quotes"),
    floor("budget over all", pool(budget(nodes="101%")), f"{BUDGETS}[0].nodes", "100%"),
    floor("unknown reason", pool(budget(reasons=["Expired"])), f"{BUDGETS}[0].reasons[0]", "Drifted"),
    floor("schedule alone", pool(budget(schedule="@daily")), f"{BUDGETS}[0].duration", "required with a schedule"),
    floor("duration alone", pool(budget(duration="1h")), _SCHEDULE, "required with a duration"),
    floor("budget in seconds", pool(closed_at("@daily", "30s")), f"{BUDGETS}[0].duration", "hours and minutes"),
    bad("weekend as a range", pool(closed_at("0 0 * * sat-sun", "24h")), _SCHEDULE, "'sat-sun'"),
    bad("hour 24", old_pool(closed_at("0 24 * * *")), _SCHEDULE, "0 to 23"),
    bad("six fields", pool(closed_at("0 0 9 * * *")), _SCHEDULE, "five"),
    bad("time zone", pool(closed_at("CRON_TZ=Asia/Seoul 0 9 * * *")), _SCHEDULE, "UTC"),
    bad("thirtieth of february", pool(closed_at("0 0 30 2 *")), _SCHEDULE, "never comes round"),
    bad("no group", pool({f"{_REFERENCE}.group": GONE}), f"{_REFERENCE}.group", "required in v1"),
    bad("no kind", pool({f"{_REFERENCE}.kind": GONE}), f"{_REFERENCE}.kind", "required in v1"),
    floor(
        "group with a version",
        pool({f"{_REFERENCE}.group": "karpenter.k8s.aws/v1"}),
        f"{_REFERENCE}.group",
        "without a version",
    ),
    floor(
        "both references",
        pool({f"{_REFERENCE}.apiVersion": "karpenter.k8s.aws/v1"}),
        f"{_REFERENCE}.apiVersion",
        "only group",
    ),
    bad(
        "old expiry in v1",
        pool({"spec.disruption.expireAfter": "1h"}),
        "spec.disruption.expireAfter",
        f"{NODE}.expireAfter",
    ),
    bad("old policy in v1", pool({_POLICY: "WhenUnderutilized"}), _POLICY, "WhenEmptyOrUnderutilized"),
    bad("old kubelet in v1", pool({_OLD_KUBELET: {"maxPods": 10}}), _OLD_KUBELET, "rabbet convert"),
    bad(
        "new expiry in the old version",
        old_pool({f"{NODE}.expireAfter": "1h"}),
        f"{NODE}.expireAfter",
        "spec.disruption",
    ),
    bad("new policy in the old version", old_pool({_POLICY: "WhenEmptyOrUnderutilized"}), _POLICY, "WhenUnderutilized"),
    bad("reasons in the old version", old_pool(budget(reasons=["Empty"])), f"{BUDGETS}[0].reasons", "belongs to v1"),
    bad("old when empty without a delay", old_pool({_POLICY: "WhenEmpty"}), _AFTER, "is required"),
    bad("old delay when underutilized", old_pool({_AFTER: "30s"}), _AFTER, "WhenEmpty"),
    floor(
        "old resources", old_pool({f"{NODE}.resources.requests": {"cpu": 1}}), f"{NODE}.resources.requests", "at most 0"
    ),
    floor("negative pods", old_pool({_OLD_KUBELET: {"maxPods": -1}}), f"{_OLD_KUBELET}.maxPods", "from 0"),
    floor("no subnets", node_class({"spec.subnetSelectorTerms": GONE}), "spec.subnetSelectorTerms", "is required"),
    floor(
        "no security groups",
        old_class({"spec.securityGroupSelectorTerms": []}),
        "spec.securityGroupSelectorTerms",
        "is empty",
    ),
    floor("empty term", node_class({"spec.subnetSelectorTerms": [{}]}), "spec.subnetSelectorTerms[0]", "id or tags"),
    bad(
        "empty tags",
        node_class({"spec.subnetSelectorTerms": [{"tags": {}}]}),
        "spec.subnetSelectorTerms[0]",
        "selects nothing",
    ),
    floor(
        "empty tag value",
        node_class({"spec.subnetSelectorTerms": [{"tags": {"a": ""}}]}),
        "spec.subnetSelectorTerms[0].tags.a",
        "empty",
    ),
    floor(
        "wrong id",
        node_class({"spec.subnetSelectorTerms": [{"id": "sg-1"}]}),
        "spec.subnetSelectorTerms[0].id",
        "subnet-",
    ),
    floor(
        "name with tags",
        node_class({"spec.securityGroupSelectorTerms": [{"name": "a", **DISCOVERED[0]}]}),
        "spec.securityGroupSelectorTerms[0].name",
        "its own",
    ),
    floor("no identity", node_class({"spec.role": GONE}), "spec.role", "instanceProfile"),
    floor("two identities", old_class({"spec.instanceProfile": "a"}), "spec.instanceProfile", "keep one"),
    floor("empty role", node_class({"spec.role": ""}), "spec.role", "empty"),
    bad(
        "no images in v1",
        node_class({"spec.amiSelectorTerms": GONE, "spec.amiFamily": "AL2023"}),
        "spec.amiSelectorTerms",
        "al2023@latest",
    ),
    floor("no family", node_class(images({"id": "ami-1"})), "spec.amiFamily", "unless an alias"),
    floor("no old family", old_class({"spec.amiFamily": GONE}), "spec.amiFamily", "is required"),
    floor("custom without images", old_class({"spec.amiFamily": "Custom"}), "spec.amiSelectorTerms", "Custom"),
    floor("lower-case family", old_class({"spec.amiFamily": "al2023"}), "spec.amiFamily", "`AL2023`"),
    bad("ubuntu in v1", node_class(images({"id": "ami-1"}, family="Ubuntu")), "spec.amiFamily", "not in v1"),
    floor("alias without a version", node_class(images({"alias": "al2023"})), _ALIAS, "family@version"),
    floor("alias among others", node_class(images({"alias": "al2023@latest"}, {"id": "ami-1"})), _ALIAS, "only term"),
    bad("alias against family", node_class({"spec.amiFamily": "AL2"}), "spec.amiFamily", "does not match"),
    bad("pinned windows", node_class(images({"alias": "windows2022@v1"})), _ALIAS, "windows2022@latest"),
    bad(
        "alias in the old version",
        old_class({"spec.amiSelectorTerms": [{"alias": "al2023@latest"}]}),
        _ALIAS,
        "belongs to v1",
    ),
    floor("owner alone", node_class(images({"owner": "self"}, family="AL2023")), "spec.amiSelectorTerms[0]", "name"),
    bad(
        "cluster tag",
        node_class({"spec.tags": {"kubernetes.io/cluster/a": "owned"}}),
        'spec.tags["kubernetes.io/cluster/a"]',
        "reserved",
    ),
    bad(
        "owner tag",
        node_class({"spec.tags": {"eks:eks-cluster-name": "a"}}),
        'spec.tags["eks:eks-cluster-name"]',
        "reserved",
    ),
    bad(
        "old owner tag",
        old_class({"spec.tags": {"karpenter.sh/managed-by": "a"}}),
        'spec.tags["karpenter.sh/managed-by"]',
        "reserved",
    ),
    bad("long tag", node_class({"spec.tags": {"a": "b" * 257}}), "spec.tags.a", "256"),
    floor("size in GB", node_class(disk(volumeSize="20GB")), f"{_EBS}.volumeSize", "100Gi"),
    bad("huge disk", node_class(disk(volumeSize="59Ti")), f"{_EBS}.volumeSize", "58Ti"),
    floor("no size", old_class(disk(volumeType="gp3")), f"{_EBS}.volumeSize", "snapshotID"),
    floor("volume type", node_class(disk(volumeSize="1Gi", volumeType="gp4")), f"{_EBS}.volumeType", "gp3"),
    floor(
        "rate without a snapshot",
        node_class(disk(volumeSize="1Gi", volumeInitializationRate=100)),
        f"{_EBS}.snapshotID",
        "required",
    ),
    floor(
        "two roots",
        node_class({DISKS: [{"deviceName": name, **_ROOT} for name in "ab"]}),
        f"{DISKS}[1].rootVolume",
        "one disk",
    ),
    floor(
        "hop limit",
        old_class({"spec.metadataOptions.httpPutResponseHopLimit": 65}),
        "spec.metadataOptions.httpPutResponseHopLimit",
        "1 to 64",
    ),
    floor("empty tracking", node_class({"spec.connectionTracking": {}}), "spec.connectionTracking", "at least one"),
    bad("kubelet in the old class", old_class({"spec.kubelet": {"maxPods": 1}}), "spec.kubelet", "NodePool"),
    floor(
        "unknown reservation",
        node_class({"spec.kubelet.kubeReserved": {"gpu": "1"}}),
        "spec.kubelet.kubeReserved.gpu",
        "pid",
    ),
    bad(
        "unquoted reservation",
        node_class({"spec.kubelet.kubeReserved": {"cpu": 1}}),
        "spec.kubelet.kubeReserved.cpu",
        "in quotes",
    ),
    bad(
        "negative reservation",
        node_class({"spec.kubelet.systemReserved": {"cpu": "-1"}}),
        "spec.kubelet.systemReserved.cpu",
        "negative",
    ),
    floor(
        "unknown signal",
        node_class({"spec.kubelet.evictionHard": {"memory": "5%"}}),
        "spec.kubelet.evictionHard.memory",
        "memory.available",
    ),
    bad(
        "threshold",
        node_class({"spec.kubelet.evictionHard": {"pid.available": "low"}}),
        'spec.kubelet.evictionHard["pid.available"]',
        "10%",
    ),
    floor(
        "no grace period",
        node_class({"spec.kubelet.evictionSoft": {"pid.available": "5%"}}),
        'spec.kubelet.evictionSoftGracePeriod["pid.available"]',
        "required",
    ),
    floor(
        "thresholds crossed",
        node_class({"spec.kubelet": {"imageGCHighThresholdPercent": 50, "imageGCLowThresholdPercent": 50}}),
        "spec.kubelet.imageGCHighThresholdPercent",
        "raise it",
    ),
    bad(
        "shell on bottlerocket",
        node_class(_ROCKET | {"spec.userData": "#!/bin/bash\necho hello"}),
        "spec.userData",
        "TOML",
    ),
    bad("mime without parts", old_class({"spec.userData": f"{_MIME}echo"}), "spec.userData", "boundary"),
    bad("large user data", node_class({"spec.userData": "#" * 16000}), "spec.userData", "16,384"),
    floor(
        "reservation of an owner alone",
        node_class({"spec.capacityReservationSelectorTerms": [{"ownerID": "111122223333"}]}),
        "spec.capacityReservationSelectorTerms[0]",
        "selects nothing in particular",
    ),
    floor(
        "reservation id with tags",
        node_class({"spec.capacityReservationSelectorTerms": [{"id": "cr-1", "tags": {"a": "b"}}]}),
        "spec.capacityReservationSelectorTerms[0].id",
        "cannot share a term",
    ),
    floor(
        "placement group by id and name",
        node_class({"spec.placementGroupSelector": {"name": "a", "id": "pg-1"}}),
        "spec.placementGroupSelector",
        "exactly one of id and name",
    ),
    floor("no primary interface", _interfaces((0, 0, "efa-only")), "spec.networkInterfaces", "no primary interface"),
    floor(
        "one device twice",
        _interfaces((0, 0, "interface"), (0, 0, "efa-only")),
        "spec.networkInterfaces[1].deviceIndex",
        "is taken",
    ),
    floor(
        "two EFA interfaces on a card",
        _interfaces((0, 0, "interface"), (1, 0, "efa-only"), (1, 1, "efa-only")),
        "spec.networkInterfaces[2]",
        "second efa-only",
    ),
]


CASES = GOOD + BAD
OLD_SAMPLES = [case for case in GOOD if case.manifest["apiVersion"].endswith("v1beta1")]
