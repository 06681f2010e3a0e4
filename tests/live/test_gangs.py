"""Gangs on a real control plane."""

import json

import pytest

from rabbet.api import names
from testkit.driver import deployment, until
from testkit.manifests import ZONES, node_class, node_pool
from tests.live.witness import QUICK, messages

pytestmark = pytest.mark.sandbox(settings=QUICK | {"REPLAN_INTERVAL": "1s"})
GROUPS = {"scheduling.x-k8s.io": "v1alpha1", "scheduling.volcano.sh": "v1beta1"}


def definition(group):
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"podgroups.{group}"},
        "spec": {
            "group": group,
            "scope": "Namespaced",
            "names": {"kind": "PodGroup", "plural": "podgroups"},
            "versions": [{"name": GROUPS[group], "served": True, "storage": True, "schema": schema}],
        },
    }


def pod_group(group, size):
    metadata = {"name": "all", "namespace": "default"}
    return {
        "apiVersion": f"{group}/{GROUPS[group]}",
        "kind": "PodGroup",
        "metadata": metadata,
        "spec": {"minMember": size},
    }


def waiting_for(cluster, app):
    name = cluster.pods(app)[0]["metadata"]["name"]
    why = cluster.run("rabbet", "why", "pod", name, "-o", "json", check=False)
    return json.loads(why.stdout)["waitingFor"]


def test_a_gang_gives_up_a_zone_that_runs_short_and_starts_whole_in_the_next(cluster):
    cluster.fault("no-capacity", zone=ZONES[0], limit=2)
    cluster.apply(node_class(), node_pool(types=["m5.large"], zones=ZONES[:1]))
    cluster.apply(deployment("train", 3, cpu="1500m", annotations={names.GANG: "train:3"}))

    until(lambda: len(cluster.events("GangIncomplete")) == 2 and not cluster.instances(), "the two to be ended")
    assert not any(each["spec"].get("nodeName") for each in cluster.pods("train"))
    until(lambda: not cluster.list("NodeClaim"), "their NodeClaims to go")
    assert waiting_for(cluster, "train") == ["one zone with capacity for the whole of gang default/train"]

    cluster.apply(node_pool(types=["m5.large"]))
    cluster.wait_running("train", 3)
    assert {each["metadata"]["labels"][names.ZONE] for each in cluster.wait_matched(3)} == {ZONES[1]}


def test_pod_groups_give_gangs_their_size(cluster):
    def is_told(text):
        return any(text in each for each in messages(cluster, "FailedScheduling"))

    cluster.apply([definition(group) for group in GROUPS])
    try:
        cluster.kubectl("wait", "--for=condition=Established", "crd", "--all", "--timeout=120s")
        for size, group in enumerate(GROUPS, 2):
            cluster.kubectl("apply", "-f", "-", stdin=json.dumps(pod_group(group, size)))
        cluster.apply(
            deployment("plugins", cpu="1500m", labels={"scheduling.x-k8s.io/pod-group": "all"}),
            deployment("volcano", cpu="1500m", annotations={"scheduling.k8s.io/group-name": "all"}),
        )
        until(lambda: is_told("needs 2 pods") and is_told("needs 3 pods"), "both sizes to be read")
        cluster.apply(node_class(), node_pool(types=["m5.large"]))
        assert waiting_for(cluster, "volcano") == ["2 more pods of gang default/all"]

        cluster.scale("plugins", 2)
        cluster.wait_running("plugins", 2)
        assert len({each["metadata"]["labels"][names.ZONE] for each in cluster.wait_matched(2)}) == 1
    finally:
        for group in GROUPS:
            cluster.delete("CustomResourceDefinition", f"podgroups.{group}")
