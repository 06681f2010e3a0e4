"""The cluster that the faults strike: its pools and its workloads."""

from testkit.capacity_reservations import TAGS, reserve
from testkit.driver import daemon_set, deployment
from testkit.manifests import node_class, node_pool, pod_budget
from tests.chaos import bystanders, capacity, unusual_pods

TYPES = [f"{family}.{size}" for family in ("m5", "c5", "m5a") for size in ("large", "xlarge", "2xlarge")]
HOSTNAME, ZONE = "kubernetes.io/hostname", "topology.kubernetes.io/zone"
BATCH = {"key": "team", "value": "batch", "effect": "NoSchedule"}
REPLICAS = {"web": (3, 40), "api": (2, 16), "apart": (0, 3), "batch": (0, 10), "keep": (0, 2), "single": (1, 1)}
REPLICAS |= {"even": (0, 9), "port": (0, 3), "tolerant": (2, 3)}
REPLICAS = {app: range(least, most + 1) for app, (least, most) in REPLICAS.items()}
REPLICAS[capacity.GANG] = (0, capacity.GANG_SIZE, capacity.GANG_SIZE)
"""The counts that each app may have."""


def its_class(name, edit=0):
    return node_class(name, tags={"edit": str(edit)}, capacityReservationSelectorTerms=[{"tags": TAGS}])


def pool(name, edit=0):
    disruption = {"consolidateAfter": "1s", "budgets": [{"nodes": "2"}]}
    if name == "batch":
        made = node_pool(name, types=TYPES, template={"taints": [BATCH]}, disruption=disruption, limits={"cpu": "16"})
    else:
        made = node_pool(name, types=TYPES, capacity_types=("reserved", "spot", "on-demand"), disruption=disruption)
        made["spec"]["limits"] = {"cpu": "96"}
    made["spec"]["template"]["metadata"] = {"labels": {"team": name, "edit": str(edit)}}
    made["spec"]["template"]["spec"]["nodeClassRef"]["name"] = name
    return made


def workload(app, replicas, revision=0):
    if app == "tolerant":
        return unusual_pods.tolerant(replicas, annotations={"chaos.test/revision": str(revision)})
    if app == capacity.GANG:
        return capacity.gang(replicas, {"chaos.test/revision": str(revision)})
    own = {"matchLabels": {"app": app}}
    spread = {"topologyKey": ZONE, "maxSkew": 1, "whenUnsatisfiable": "ScheduleAnyway", "labelSelector": own}
    apart = {"requiredDuringSchedulingIgnoredDuringExecution": [{"topologyKey": HOSTNAME, "labelSelector": own}]}
    spec = {
        "web": {"cpu": "600m", "memory": "512Mi"},
        "api": {"cpu": "300m", "memory": "2Gi", "topologySpreadConstraints": [spread]},
        "apart": {"cpu": "200m", "affinity": {"podAntiAffinity": apart}},
        "batch": {"cpu": "1", "nodeSelector": {"team": "batch"}, "tolerations": [BATCH]},
        "even": {"cpu": "400m", "topologySpreadConstraints": [{**spread, "whenUnsatisfiable": "DoNotSchedule"}]},
        "port": {"cpu": "200m"},
        "keep": {"annotations": {"karpenter.sh/do-not-disrupt": "true"}},
        "single": {"annotations": {"rabbet.sh/surge": "true"}},
    }[app]
    spec["annotations"] = {**spec.get("annotations", {}), "chaos.test/revision": str(revision)}
    made = deployment(app, replicas, **spec)
    if app == "port":
        made["spec"]["template"]["spec"]["containers"][0]["ports"] = [{"containerPort": 80, "hostPort": 8080}]
    return made


def set_up(cluster, replicas):
    """Returns the ids of the foreign instances."""
    reserve(cluster.aws("ec2"), "m5.xlarge", 2)
    cluster.apply([its_class(name) for name in ("general", "batch")], [pool(name) for name in ("general", "batch")])
    cluster.apply(daemon_set("agent", tolerations=[BATCH]), pod_budget("web", minAvailable=2))
    cluster.apply([workload(app, count) for app, count in replicas.items()])
    cluster.apply(unusual_pods.lasting(), capacity.lasting())
    return bystanders.place(cluster)
