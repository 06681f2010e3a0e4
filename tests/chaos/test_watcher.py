"""The watcher can fail: each rule is broken here on purpose."""

import copy
import json
from types import SimpleNamespace

import pytest

from testkit.driver import node, pod
from testkit.manifests import pod_budget
from tests.chaos import capacity, world
from tests.chaos.objects import FOREIGN, USERS_CORDON
from tests.chaos.watcher import Watcher

READY = {"type": "Ready", "status": "True"}
EVICTED = {"type": "DisruptionTarget", "status": "True", "reason": "EvictionByEvictionAPI"}


class Scene(Watcher):
    """A healthy node with its claim and instance, and one pod."""

    def __init__(self):
        super().__init__()
        self.are_bystanders_placed = True
        self.instances = [instance("i-1")]
        self.put(world.pool("batch"), pod_budget("web", minAvailable=1), claim("one", "i-1"), a_node(), a_pod("web"))

    def put(self, *manifests, at=1000):
        for manifest in manifests:
            name = manifest["metadata"]["name"]
            manifest["metadata"]["uid"] = name
            key = f"default/{name}" if manifest["kind"] == "PodDisruptionBudget" else name
            self.on_change(manifest["kind"], key, copy.deepcopy(manifest), at)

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
    "another provider's NodeClaim foreign-a was changed": [claim("foreign-a", "i-9")],
    "no new node can help": [
        {"kind": "NodeClaim", "metadata": {"name": "two", "labels": {"karpenter.sh/nodepool": "never-launched"}}}
    ],
    "gated was bound by the binder": [a_pod("gated", annotations={"rabbet.sh/bound-by": "binder"})],
    "named is evicted in a loop": [a_pod(f"named-{n}", EVICTED, labels={"app": "named"}) for n in range(13)],
    "static pod static was evicted": [a_pod("static", EVICTED)],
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


def test_a_node_whose_disruption_is_only_recorded_so_far_does_not_count_against_the_limit():
    scene, old = Scene(), claim("one", "i-1")
    old["metadata"]["annotations"]["rabbet.sh/move"] = "{}"
    scene.put(old, claim("two", "i-2", "16"))
    assert scene.violations == []


@pytest.mark.parametrize(
    ("method", "path", "body", "complaint"),
    [
        ("DELETE", "/api/v1/namespaces/default/pods/web", "", "without asking its budget"),
        ("PATCH", "/api/v1/nodes/foreign-run", "{}", "wrote to a foreign object"),
        ("POST", "/api/v1/namespaces/default/events", '{"involvedObject": {"name": "foreign"}}', "a foreign object"),
    ],
)
def test_a_forbidden_write_is_seen(method, path, body, complaint):
    scene = Scene()
    scene.on_request(method, path, body, 1000)
    assert complaint in scene.verdict()[0]


@pytest.mark.parametrize(
    ("replicas", "patch", "is_seen"),
    [
        (2, {"spec": {"unschedulable": True}}, True),
        (2, {"spec": {"taints": [{"key": "rabbet.sh/disrupting"}]}}, True),
        (2, {"metadata": {"annotations": {"rabbet.sh/move": "{}"}}}, True),
        (2, {"metadata": {"finalizers": None}}, True),
        (2, {"status": {"conditions": []}}, True),
        (2, {"metadata": {"annotations": {"rabbet.sh/hold": None}}, "spec": {"unschedulable": None}}, False),
        (2, {"metadata": {"uid": "a", "annotations": {"rabbet.sh/nudged": "now"}}}, False),
        (0, {"spec": {"unschedulable": True}}, False),
    ],
)
def test_a_write_while_karpenter_wants_replicas_is_seen_unless_it_is_the_stand_down(replicas, patch, is_seen):
    scene = Scene()
    scene.on_change("Karpenter", "karpenter", {"spec": {"replicas": replicas}}, 900)
    scene.on_request("PATCH", "/api/v1/nodes/node", json.dumps(patch), 1000)
    assert any("while Karpenter wanted" in each for each in scene.violations) == is_seen


@pytest.mark.parametrize(("needed", "is_seen"), [(1, True), (0, False)])
def test_an_instance_ended_under_a_pod_that_came_back_is_judged_by_its_budget(needed, is_seen):
    scene = Scene()
    scene.put(pod_budget("tolerant", minAvailable=needed), a_pod("tolerant"), at=900)
    scene.check_instances([instance("i-1", **ENDED)])
    assert any("under tolerant" in each for each in scene.violations) == is_seen


def test_a_gate_that_stays_or_lasts_too_long_breaks_a_rule():
    scene, gated = Scene(), pod("late", schedulingGates=[{"name": "rabbet.sh/steering"}])
    scene.put(gated)
    assert scene.verdict() == ["rule 5: late is still gated"]
    scene.put(pod("late"), at=1060)
    assert scene.verdict() == ["rule 5: late was gated for 60 s"]


def test_consolidating_a_gangs_node_is_seen():
    scene, leaving = Scene(), claim("one", "i-1")
    leaving["status"]["nodeName"] = "node"
    leaving["status"]["conditions"] = [{"type": "DisruptionReason", "status": "True", "reason": "Underutilized"}]
    scene.put(a_pod("train"), leaving)
    assert scene.violations == ["rule 4: one is being consolidated under a gang"]


def test_wrong_capacity_at_rest_is_seen():
    scene, reserved = Scene(), claim("one", "i-1")
    scene.put(capacity.static_pool(0), a_pod("web", cpu="600m", memory="512Mi"))
    assert capacity.unsettled(scene.objects, {}) == []

    reserved["metadata"]["labels"][capacity.RESERVATION_ID] = "cr-ended"
    scene.put(capacity.static_pool(1), reserved, a_pod("filler", cpu="500m"))
    for zone in "ab":
        scene.put(
            a_node(zone, labels={world.ZONE: zone}, taints=[world.BATCH]), a_pod(zone, on=zone, labels={"app": "train"})
        )
    found = " ".join(capacity.unsettled(scene.objects, {}))
    for complaint in ("0 of 1 nodes", "labelled cr-ended", "gang runs in", "for the gang's 2 pods", "room for 1 of 2"):
        assert complaint in found
