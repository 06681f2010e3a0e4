"""The watcher can fail: each rule is broken here on purpose."""

import copy
import json
from types import SimpleNamespace

import pytest

from tests.chaos import world
from tests.chaos.watcher import FOREIGN, USERS_CORDON, Watcher
from tests.live.driver import node, pod
from tests.live.manifests import pod_budget

READY = {"type": "Ready", "status": "True"}
EVICTED = {"type": "DisruptionTarget", "status": "True", "reason": "EvictionByEvictionAPI"}


class Scene(Watcher):
    """A healthy node with its claim and instance, and one pod."""

    def __init__(self):
        super().__init__()
        self.instances = [instance("i-1")]
        self.put(world.pool("batch"), pod_budget("web", minAvailable=1), claim("one", "i-1"), a_node(), a_pod("web"))

    def put(self, *manifests, at=1000):
        for manifest in manifests:
            name = manifest["metadata"]["name"]
            manifest["metadata"]["uid"] = name
            self.on_change(manifest["kind"], name, copy.deepcopy(manifest), at)

    def verdict(self):
        self.check_instances(self.instances, {"i-foreign"})
        return self.violations + self.unsettled(self.instances, {"web": 1}, {"i-foreign"})


def instance(name, **fields):
    fields = {"is_alive": True, "tags": {}, "terminated_by": "", "client_token": "one", **fields}
    return SimpleNamespace(id=name, provider_id=name, **fields)


def claim(name, provider_id, cpu="2", *conditions, **metadata):
    metadata |= {"name": name, "labels": {"karpenter.sh/nodepool": "batch"}}
    metadata["annotations"] = {"rabbet.sh/launch": json.dumps({"token": name})}
    met = [{"type": kind, "status": "True"} for kind in conditions]
    status = {"providerID": provider_id, "capacity": {"cpu": cpu}, "conditions": met}
    return {"kind": "NodeClaim", "metadata": metadata, "status": status}


def a_node(name="node", annotations=None, **fields):
    made = node(name, cpu="2", providerID="i-1", **fields)
    made["metadata"]["annotations"] = annotations or {}
    return made


def a_pod(name, *conditions, on="node", **fields):
    return {**pod(name, nodeName=on, **fields), "status": {"conditions": [READY, *conditions]}}


APART = {"requiredDuringSchedulingIgnoredDuringExecution": [{"labelSelector": {"matchLabels": {"app": "web"}}}]}
PROTECTED = {"karpenter.sh/do-not-disrupt": "true"}
ENDED = {"is_alive": False, "terminated_by": "controller", "terminated_at": 1001}
CHANGES = {
    "given a second instance": [claim("one", "i-2")],
    "foreign node far was touched": [a_node("far", labels={FOREIGN: "true", "added": added}) for added in "ab"],
    "cordon on node was lifted": [a_node(annotations={USERS_CORDON: "true"})],
    "overbooks the cpu": [a_pod("big", cpu="2")],
    "misses its selector": [a_pod("picky", nodeSelector={"team": "other"})],
    "shares node with web": [a_pod("loner", affinity={"podAntiAffinity": APART})],
    "does not tolerate team": [a_node("new", taints=[world.BATCH]), a_pod("plain", on="new")],
    "left 0 healthy pods": [a_pod("web", EVICTED)],
    "though it is do-not-disrupt": [a_pod("keep", EVICTED, annotations=PROTECTED)],
    "over its limit": [claim("two", "i-2", "16")],
    "disrupted at once": [claim(name, name, "2", "DisruptionReason") for name in "abc"],
    "web has 0 of 1 healthy": [{**pod("web"), "status": {}}],
    "still held": [a_node(unschedulable=True)],
    "still tainted": [a_node(taints=[{"key": "karpenter.sh/disrupted", "effect": "NoSchedule"}])],
    "stuck being deleted": [claim("one", "i-1", deletionTimestamp="2026-01-01T00:00:00Z")],
}
INSTANCES = {
    "not all of instance, claim and node": [instance("i-1"), instance("i-2", client_token="lost")],
    "for a claim that got another instance": [instance("i-1"), instance("i-2", **ENDED)],
    "terminated under web": [instance("i-1", **ENDED)],
    "foreign instance i-foreign was touched": [instance("i-1"), instance("i-foreign", **ENDED)],
}


def test_a_healthy_cluster_breaks_no_rule():
    assert Scene().verdict() == []


@pytest.mark.parametrize("complaint", [*CHANGES, *INSTANCES])
def test_a_broken_rule_is_seen(complaint):
    scene = Scene()
    scene.put(*CHANGES.get(complaint, ()))
    scene.instances = INSTANCES.get(complaint, scene.instances)
    assert any(complaint in each for each in scene.verdict()), scene.verdict()


@pytest.mark.parametrize(("zones", "is_seen"), [("ab", False), ("aa", True)])
def test_a_skewed_spread_is_seen(zones, is_seen):
    scene = Scene()
    scene.put(*(a_node(zone, labels={world.ZONE: zone}) for zone in "ab"), at=0)
    rules = world.workload("even", 1)["spec"]["template"]["spec"]["topologySpreadConstraints"]
    for number, zone in enumerate(zones):
        fields = {"labels": {"app": "even"}, "annotations": {"rabbet.sh/bound-by": "binder"}}
        scene.put(a_pod(f"even-{number}", on=zone, cpu="100m", topologySpreadConstraints=rules, **fields))
    assert any("skews its spread" in each for each in scene.violations) == is_seen


def test_a_node_whose_move_is_only_noted_so_far_does_not_count_against_the_limit():
    scene, old = Scene(), claim("one", "i-1")
    old["metadata"]["annotations"]["rabbet.sh/move"] = "{}"
    scene.put(old, claim("two", "i-2", "16"))
    assert scene.violations == []


def test_a_pod_deleted_past_its_budget_is_seen():
    scene = Scene()
    scene.on_request("DELETE", "/api/v1/namespaces/default/pods/web")
    assert "without asking its budget" in scene.verdict()[0]
