"""A NodePool's spec as written. One model holds the spellings of both versions, as the CRD's one schema does."""

from typing import Annotated

from rabbet.api.karpenter.nodepool import ConsolidationPolicy
from rabbet.api.karpenter.ownership import ClassType
from rabbet.api.taints import NO_EXECUTE, NO_SCHEDULE, PREFER_NO_SCHEDULE, Taint
from rabbet.schema.fields import (
    LABEL_KEY,
    LABEL_VALUE,
    TAINT_VALUE,
    About,
    Between,
    Cel,
    Duration,
    DurationOrNever,
    DurationText,
    Entries,
    Filled,
    Model,
    OneOf,
    Quantity,
    Text,
    Timestamp,
    Version,
)
from rabbet.schema.kubelet import KubeletManifest
from rabbet.schema.requirements import MOST_REQUIREMENTS, PoolRequirement

WHEN_UNDERUTILIZED = "WhenUnderutilized"
DOCUMENTED_CLASS = ClassType("karpenter.k8s.aws", "EC2NodeClass")
"""The kind of NodeClass that the CRDs and the field reference name."""
MOST_REPLICAS = 100_000
DEFAULT_BUDGET_NODES = "10%"
REASONS = ("Underutilized", "Empty", "Drifted")


class TaintManifest(Model):
    key: Annotated[str, LABEL_KEY, About("The taint's key.", required=True)] = ""
    value: Annotated[str, TAINT_VALUE, About("The taint's value.")] = ""
    effect: Annotated[
        str,
        OneOf((NO_SCHEDULE, PREFER_NO_SCHEDULE, NO_EXECUTE)),
        About("What happens to pods that do not tolerate it.", required=True),
    ] = ""
    time_added: Annotated[Timestamp | None, About("When the taint counts as having been added.")] = None

    def to_taint(self) -> Taint:
        return Taint(self.key, self.effect, self.value, self.time_added)


class ClassReference(Model):
    cel = (Cel("!has(self.group) || !has(self.apiVersion)", "set group or apiVersion, not both"),)

    name: Annotated[Filled, About("The name of the EC2NodeClass.", required=True)] = ""
    kind: Annotated[str, About("EC2NodeClass. Required in v1.")] = ""
    group: Annotated[
        Annotated[str, Text("an API group", "[^/]+", f"write {DOCUMENTED_CLASS.group}, without a version")],
        About(
            "karpenter.k8s.aws. Required in v1: a NodePool without it keeps the v1beta1 meaning.",
            only=Version.V1,
            instead=f"write apiVersion: {DOCUMENTED_CLASS.group}/v1beta1",
        ),
    ] = ""
    api_version: Annotated[
        str,
        About(
            "karpenter.k8s.aws/v1beta1.", only=Version.V1BETA1, instead=f"write only group: {DOCUMENTED_CLASS.group}"
        ),
    ] = ""


class NoResources(Model):
    requests: Annotated[dict[str, Quantity], Entries(0), About("Must be empty.")] = {}


Taints = Annotated[list[TaintManifest], About("Taints for each node. Only pods that tolerate them are planned on it.")]
StartupTaints = Annotated[
    list[TaintManifest], About("Taints that each node starts with and something else removes. Planning ignores them.")
]
GRACE_PERIOD = (
    "The longest that a drain may take. After it, pods are deleted despite disruption budgets and do-not-disrupt."
)


class NodeSpec(Model):
    node_class_ref: Annotated[ClassReference, About("The EC2NodeClass that nodes are made from.", required=True)] = (
        ClassReference.model_construct()
    )
    requirements: Annotated[
        list[PoolRequirement],
        Entries(MOST_REQUIREMENTS),
        About(
            "Constraints on node labels, or [] for none. All must hold. Spot and arm64 are allowed unless ruled out.",
            required=True,
        ),
    ] = []
    taints: Taints = []
    startup_taints: StartupTaints = []
    expire_after: Annotated[
        DurationOrNever | None,
        About(
            "A node's lifetime, or Never. When it is over the node is drained, whatever the budgets.",
            only=Version.V1,
            instead="move it to spec.disruption.expireAfter",
            default="720h",
        ),
    ] = None
    termination_grace_period: Annotated[Duration | None, About(GRACE_PERIOD, only=Version.V1, default="no limit")] = (
        None
    )
    kubelet: Annotated[
        KubeletManifest | None,
        About(
            "Kubelet settings. They replace those of the EC2NodeClass.",
            only=Version.V1BETA1,
            instead="move it to the EC2NodeClass's spec.kubelet (`rabbet convert` does this)",
        ),
    ] = None
    resources: Annotated[NoResources | None, About("Must be empty.", only=Version.V1BETA1, instead="remove it")] = None


class NodeMetadata(Model):
    labels: Annotated[
        dict[str, Annotated[str, LABEL_VALUE]],
        Entries(MOST_REQUIREMENTS),
        About("Labels for each node. Pods can select on them."),
    ] = {}
    annotations: Annotated[dict[str, str], About("Annotations for each NodeClaim and node.")] = {}


class Template(Model):
    metadata: Annotated[NodeMetadata, About("Labels and annotations for each node.")] = NodeMetadata.model_construct()
    spec: Annotated[NodeSpec, About("What nodes may be like.", required=True)] = NodeSpec.model_construct()


class BudgetManifest(Model):
    cel = (Cel("has(self.schedule) == has(self.duration)", "schedule and duration go together"),)

    nodes: Annotated[
        str,
        Text("a count or a percentage", "[0-9]{1,9}|(100|[0-9]{1,2})%", 'write it as in "5" or "10%", up to "100%"'),
        About(
            "How many of the NodePool's nodes may be disrupted at once: a count or a percentage, in quotes.",
            default=DEFAULT_BUDGET_NODES,
            schema_default=DEFAULT_BUDGET_NODES,
        ),
    ] = DEFAULT_BUDGET_NODES
    reasons: Annotated[
        list[Annotated[str, OneOf(REASONS)]],
        Entries(50),
        About("The kinds of disruption that the budget caps.", only=Version.V1, default="all"),
    ] = []
    schedule: Annotated[
        str | None,
        Text("a cron schedule", ".+", 'write five fields, as in "0 9 * * mon-fri"', 1000),
        About(
            "When the budget starts to apply: five cron fields in UTC, or a shorthand such as @daily.", default="always"
        ),
    ] = None
    duration: Annotated[
        str | None,
        DurationText(
            "a budget's duration", "([0-9]+h|[0-9]+m|[0-9]+h[0-9]+m)(0s)?", "use hours and minutes, as in 1h30m", 64
        ),
        About("How long it applies after each start, in hours and minutes. Goes with schedule."),
    ] = None


class Disruption(Model):
    consolidation_policy: Annotated[
        str | None,
        OneOf((*map(str, ConsolidationPolicy), WHEN_UNDERUTILIZED)),
        About(
            "Which nodes may be removed or replaced to save money. v1beta1 has WhenEmpty and WhenUnderutilized; "
            "v1 calls the latter WhenEmptyOrUnderutilized, and adds Balanced.",
            default="WhenEmptyOrUnderutilized",
        ),
    ] = None
    consolidate_after: Annotated[
        DurationOrNever | None,
        About(
            "How long a node must go without pods coming or leaving before it is consolidated, or Never. "
            "v1beta1 requires it with WhenEmpty, and allows only Never with WhenUnderutilized.",
            default="0s",
        ),
    ] = None
    expire_after: Annotated[
        DurationOrNever | None,
        About(
            "A node's lifetime, or Never. When it is over the node is replaced, within the budgets.",
            only=Version.V1BETA1,
            instead="move it to spec.template.spec.expireAfter",
            default="720h",
        ),
    ] = None
    budgets: Annotated[
        list[BudgetManifest],
        Entries(50),
        About("Caps on voluntary disruption. The tightest active one wins; [] means no cap.", default="10% of nodes"),
    ] = [BudgetManifest.model_construct()]


class PoolSpec(Model):
    cel = (
        Cel(
            "!has(self.disruption) || !has(self.disruption.expireAfter) || !has(self.template.spec.expireAfter)",
            "set disruption.expireAfter (v1beta1) or template.spec.expireAfter (v1), not both",
        ),
        Cel("has(self.replicas) == has(oldSelf.replicas)", "replicas cannot be added or removed; make a new NodePool"),
        Cel("!has(self.replicas) || !has(self.weight)", "weight cannot go with replicas"),
        Cel(
            "!has(self.replicas) || !has(self.limits) || size(self.limits) == ('nodes' in self.limits ? 1 : 0)",
            "with replicas, the only limit is nodes",
        ),
    )

    template: Annotated[Template, About("The nodes that this NodePool launches.", required=True)] = (
        Template.model_construct()
    )
    disruption: Annotated[Disruption, About("When nodes may be removed or replaced.")] = Disruption.model_construct()
    limits: Annotated[
        dict[str, Quantity],
        About(
            "The most capacity that the NodePool's nodes may add up to, for any resource or for `nodes`.",
            default="no limit",
        ),
    ] = {}
    weight: Annotated[
        int, Between(1, 100), About("NodePools with a higher weight are tried first.", default="last")
    ] = 0
    replicas: Annotated[
        Annotated[int, Between(0, MOST_REPLICAS)] | None,
        About(
            "Makes the NodePool static: it keeps this many nodes, whatever pods there are. Needs the gate "
            "StaticCapacity. It cannot be added or removed later, and rules out weight and every limit but nodes.",
            only=Version.V1,
        ),
    ] = None
