"""Drift of nodes whose pods have affinity, spread or ephemeral volumes, with the stock scheduler."""

import pytest

from rabbet.api import names
from testkit.driver import deployment, until
from testkit.manifests import node_class, node_pool
from tests.live.witness import QUICK, UNLIMITED, messages, name_of

pytestmark = pytest.mark.sandbox(register_extender=False, settings=QUICK)
A, B, C = (f"ap-northeast-2{letter}" for letter in "abc")
GP3 = {
    "apiVersion": "storage.k8s.io/v1",
    "kind": "StorageClass",
    "metadata": {"name": "scratch"},
    "provisioner": "ebs.csi.aws.com",
    "volumeBindingMode": "WaitForFirstConsumer",
}


def pool(name, *zones):
    return node_pool(
        name, types=["m5.large"], zones=zones, disruption={"consolidateAfter": "Never", "budgets": UNLIMITED}
    )


def workload(name, pool_name, replicas=1, cpu="200m", **spec):
    return deployment(name, replicas, cpu=cpu, nodeSelector={names.NODE_POOL: pool_name}, **spec)


def test_nodes_leave_a_zone_although_their_pods_follow_others_spread_over_it_or_have_ephemeral_volumes_there(cluster):
    follows = {"topologyKey": names.HOSTNAME, "labelSelector": {"matchLabels": {"app": "leader"}}}
    spread = {"maxSkew": 1, "topologyKey": names.ZONE, "whenUnsatisfiable": "DoNotSchedule"}
    spread["labelSelector"] = {"matchLabels": {"app": "web"}}
    claim = {
        "accessModes": ["ReadWriteOnce"],
        "storageClassName": "scratch",
        "resources": {"requests": {"storage": "1Gi"}},
    }
    counts = {"leader": 1, "follower": 1, "cache": 1, "web": 3}
    cluster.apply(
        node_class(),
        GP3,
        pool("pair", C),
        pool("volume", C),
        pool("spread", A, B, C),
        workload("leader", "pair"),
        workload(
            "follower",
            "pair",
            cpu="600m",
            affinity={"podAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [follows]}},
        ),
        workload("cache", "volume", volumes=[{"name": "tmp", "ephemeral": {"volumeClaimTemplate": {"spec": claim}}}]),
        workload("web", "spread", 3, topologySpreadConstraints=[spread]),
    )
    for app, count in counts.items():
        cluster.wait_running(app, count)

    def in_zone_c():
        return [name_of(each) for each in cluster.list("Node") if each["metadata"]["labels"].get(names.ZONE) == C]

    assert len(in_zone_c()) == 3
    cluster.apply(pool("pair", A), pool("volume", B), pool("spread", A, B))
    until(lambda: not in_zone_c(), "the nodes in zone c to go", timeout=180)
    for app, count in counts.items():
        cluster.wait_running(app, count)
    assert messages(cluster, "DisruptionBackedOut") == []
