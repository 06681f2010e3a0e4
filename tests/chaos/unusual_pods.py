"""One workload for each kind of pod that is not ordinary. docs/concepts/pods.md says how Rabbet treats each.

The gang is in capacity.py.
"""

from testkit.driver import deployment, pod
from testkit.manifests import node_pool, pod_budget
from tests.chaos.objects import NEVER_LAUNCHED

GENERAL = {"team": "general"}
EVERYTHING = [{"operator": "Exists"}]


def tolerant(replicas, **spec):
    """It asks for nothing, since the scheduler may put it on a held node while the binder fills that."""
    return deployment("tolerant", replicas, cpu="0", memory="0", tolerations=EVERYTHING, nodeSelector=GENERAL, **spec)


def waiting():
    """Pods that must get no node. Only they can use their pool, so any NodeClaim of that pool is one too many."""
    taint = {"key": NEVER_LAUNCHED, "effect": "NoSchedule"}
    pool = node_pool(NEVER_LAUNCHED, template={"taints": [taint]})
    pool["spec"]["template"]["spec"]["nodeClassRef"]["name"] = "general"
    there = {"nodeSelector": {"karpenter.sh/nodepool": NEVER_LAUNCHED}, "tolerations": [taint]}
    request = {"name": "gpu", "exactly": {"deviceClassName": "gpu.example.test"}}
    device = {"apiVersion": "resource.k8s.io/v1", "kind": "ResourceClaim", "metadata": {"name": "gpu"}}
    return [
        pool,
        {**device, "spec": {"devices": {"requests": [request]}}},
        pod("device", resourceClaims=[{"name": "gpu", "resourceClaimName": "gpu"}], **there),
        pod("gated", schedulingGates=[{"name": "example.test/quota"}], **there),
    ]


def lasting():
    job = deployment("job", restartPolicy="Never", annotations={"sandbox.rabbet.sh/run-seconds": "8"})
    job |= {"apiVersion": "batch/v1", "kind": "Job"}
    job["spec"] = {"template": job["spec"]["template"], "completions": 6, "parallelism": 2, "backoffLimit": 100}
    return [
        *waiting(),
        pod_budget("tolerant", minAvailable=1),
        job,
        pod("bare"),
        pod("other-scheduler", schedulerName="other"),
    ]


def on_node(node, suffix):
    """The pods that belong to one node. The one named "slow" is to be deleted at once, and stays terminating."""
    name, free = node["metadata"]["name"], {"cpu": "0", "memory": "0"}
    term = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": [name]}]}
    pin = {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [term]}}}
    mirrored = {"kubernetes.io/config.mirror": "0", "kubernetes.io/config.source": "file"}
    static = pod(f"static-{suffix}", nodeName=name, annotations=mirrored, tolerations=EVERYTHING, **free)
    owner = {"apiVersion": "v1", "kind": "Node", "name": name, "uid": node["metadata"]["uid"], "controller": True}
    static["metadata"]["ownerReferences"] = [owner]
    return [
        deployment(f"named-{suffix}", nodeName=name, **free),
        pod(f"pinned-{suffix}", affinity=pin, tolerations=EVERYTHING, **free),
        static,
        pod(f"slow-{suffix}", nodeName=name, annotations={"sandbox.rabbet.sh/shutdown-seconds": "8"}, **free),
    ]
