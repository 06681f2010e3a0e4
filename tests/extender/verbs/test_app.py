import copy
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from extender.verbs import app
from extender.verbs.prioritize import FreeResources, is_about_to_go
from rabbet.api.core.pod import decode_pod
from rabbet.api.karpenter.nodeclaim import CONSOLIDATABLE, DRIFTED, NodeClaim
from rabbet.api.meta import Condition, Meta
from tests.builders import NOW, node, pod, pod_spec
from tests.extender.binder.test_rounds import beside, spread
from tests.extender.rig import SECOND, Rig

POD = {"metadata": {"name": "web", "namespace": "default", "uid": "u"}, "spec": pod_spec(cpu="1")}
NODES = {"metadata": {}, "items": [{"metadata": {"name": name}, "spec": {"podCIDR": name}} for name in "ab"]}
VICTIMS = {"a": {"Pods": [{"UID": "v"}], "NumPDBViolations": 1}}
BINDING = {"PodName": "web", "PodNamespace": "default", "PodUID": "u", "Node": "a"}


def plan_for_b(rig):
    rig.reserve("b", [decode_pod(json.dumps(POD).encode())])
    rig.join("a")
    rig.join("b")


def test_filter_answers_in_the_form_that_it_was_asked_in(rig):
    plan_for_b(rig)
    by_name = rig.http().post("/filter", json={"Pod": POD, "Nodes": None, "NodeNames": ["a", "b"]}).json
    assert by_name == {"Nodes": None, "NodeNames": ["b"], "FailedNodes": {}}
    whole = rig.http().post("/filter", json={"Pod": POD, "Nodes": NODES, "NodeNames": None}).json
    assert whole == {"Nodes": {"items": NODES["items"][1:]}, "NodeNames": None, "FailedNodes": {}}
    refused = rig.http().post("/filter", json={"Pod": POD, "NodeNames": ["a"]}).json
    assert (refused["NodeNames"], refused["FailedNodes"]) == ([], {"a": "Rabbet: the pod is planned for another node"})


def test_other_preemption_is_handed_back_unchanged_in_both_forms(rig):
    whole = {"a": {"Pods": [{"metadata": {"uid": "v"}}], "NumPDBViolations": 1}}
    for victims in ({"NodeNameToMetaVictims": VICTIMS}, {"NodeNameToVictims": whole, "NodeNameToMetaVictims": None}):
        assert rig.http().post("/preempt", json={"Pod": POD, **victims}).json == {"NodeNameToMetaVictims": VICTIMS}


def test_prioritize_favours_the_fuller_node_unless_the_pod_has_preferences(rig):
    for name in "ab":
        rig.join(name)
    rig.put(pod(cpu="2900m", memory="12Gi", nodeName="b"))
    for name in "ab":
        rig.scores.rescore(name)
    answer = rig.http().post("/prioritize", json={"Pod": POD, "Nodes": NODES}).json
    assert answer == [{"Host": "a", "Score": 6}, {"Host": "b", "Score": 10}]
    soft = [spread("web")[0] | {"whenUnsatisfiable": "ScheduleAnyway"}]
    spreading = POD | {"spec": pod_spec(topologySpreadConstraints=soft)}
    assert rig.http().post("/prioritize", json={"Pod": spreading, "NodeNames": ["a", "b"]}).json == []


@pytest.mark.parametrize(
    ("fields", "fullness", "expected"),
    [
        ({}, 0.25, False),
        ({"conditions": (Condition.met(DRIFTED),)}, 1, True),
        ({"conditions": (Condition.met(CONSOLIDATABLE),)}, 0.25, True),
        ({"conditions": (Condition.met(CONSOLIDATABLE),)}, 0.75, False),
        ({"expire_after": 3700 * SECOND}, 0.75, True),
        ({"expire_after": 7200 * SECOND}, 0.75, False),
    ],
)
def test_which_nodes_are_about_to_go(fields, fullness, expected):
    claim = replace(NodeClaim(Meta("claim", created_at=NOW - 3600 * SECOND)), **fields)
    assert is_about_to_go(node(), claim, FreeResources(1, 1, fullness), NOW) == expected


@pytest.mark.parametrize(("caller", "status"), [(None, 403), ("system:node:a", 403), ("scheduler", 200)])
def test_bind_is_served_only_to_the_named_caller(rig, monkeypatch, caller, status):
    monkeypatch.setattr(app, "caller_name", lambda: caller)
    assert rig.http().post("/bind", json=BINDING).status_code == status
    assert rig.client.bindings == ([("web", "a")] if status == 200 else [])


@pytest.mark.parametrize("name", ["", "..", "other/web", "web\n"])
def test_bind_refuses_a_name_that_is_not_one(rig, monkeypatch, name):
    monkeypatch.setattr(app, "caller_name", lambda: "scheduler")
    assert rig.http().post("/bind", json=BINDING | {"PodName": name}).status_code == 400


@pytest.mark.parametrize("verb", ["filter", "prioritize", "preempt"])
@pytest.mark.parametrize("body", [b"", b"[]", b"{}", b'{"Pod": null}', b"\xff", b'{"x":' + b"[" * 10**5], ids=range(6))
def test_a_malformed_body_is_a_400_that_says_why(rig, verb, body):
    response = rig.http().post(f"/{verb}", data=body, content_type="application/json")
    assert response.status_code == 400
    assert response.json["error"]


SIZED = {"key": "size", "operator": "Gt", "values": ["1"]}
AFFINITY = beside("db") | {
    "nodeAffinity": {
        "requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [{"matchExpressions": [SIZED]}]}
    }
}
RICH = pod_spec(
    cpu="1",
    memory="1Gi",
    affinity=AFFINITY,
    topologySpreadConstraints=spread("web"),
    tolerations=[{"key": "a", "operator": "Exists"}],
    volumes=[{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}],
    priority=1,
)
REQUEST = {"Pod": POD | {"spec": RICH}, "Nodes": NODES, "NodeNameToMetaVictims": VICTIMS, **BINDING}
LEAVES = (
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats()
    | st.text(max_size=5)
    | st.sampled_from(["1e999", "-1", "In"])
)
VALUES = LEAVES | st.lists(LEAVES, max_size=2) | st.dictionaries(st.text(max_size=3), LEAVES, max_size=2)


def paths(value, path=()):
    children = value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ()
    for key, child in children:
        yield (*path, key)
        yield from paths(child, (*path, key))


def test_no_body_yields_a_server_error(monkeypatch):
    monkeypatch.setattr(app, "caller_name", lambda: "scheduler")
    rig = Rig()
    plan_for_b(rig)
    http = rig.http()

    @settings(max_examples=400)
    @given(st.sampled_from(list(paths(REQUEST))), VALUES)
    def check(path, value):
        body = parent = copy.deepcopy(REQUEST)
        for key in path[:-1]:
            parent = parent[key]
        parent[path[-1]] = value
        for verb in ("filter", "prioritize", "preempt", "bind"):
            assert http.post(f"/{verb}", json=body).status_code in (200, 400)

    check()
