import hashlib
import json
from types import SimpleNamespace

import jsonpatch
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rabbet.api.karpenter.nodeclaim import decode_claim
from rabbet.cloud.aws.api.validate import decode_class, read_class
from rabbet.cloud.aws.cloud import AwsCloud
from rabbet.disruption.methods.drift import hash_annotations
from rabbet.schema.nodepool_rules import CONVERTED_KUBELET
from rabbet.schema.reviewed import CHANGED_BY, REVIEWED_SPEC
from rabbet.schema.validate import decode_pool
from testkit.manifest_builders import (
    BUDGETS,
    GONE,
    REQUIREMENTS,
    edited,
    images,
    node_class,
    old_class,
    pool,
    requirement,
)
from tests.schema.strategies import GOOD_MANIFESTS, JSON, MANIFESTS, damaged
from webhook.admit import decide
from webhook.app import LARGEST_BODY
from webhook.protocol import decode_request

SECRET = "export TOKEN=hunter2"


def decoded(manifest):
    return (decode_pool if manifest["kind"] == "NodePool" else decode_class)(json.dumps(manifest).encode())


@settings(max_examples=50)
@given(GOOD_MANIFESTS)
def test_mutation_only_adds_and_is_idempotent(webhook, manifest):
    once = webhook.admitted(manifest)
    assert {step["op"] for step in jsonpatch.make_patch(manifest, once)} == {"add"}
    assert webhook.admitted(once) == once
    assert webhook.admitted(once, once, user="someone else") == once
    assert webhook.admitted(manifest, once, user="someone else") == once
    assert decoded(once).is_reviewed
    before, after = (decoded(each).value for each in (manifest, once))
    assert all(getattr(before, field) == getattr(after, field) for field in after.__struct_fields__[1:])


@settings(max_examples=150)
@given(st.data())
def test_no_json_body_gets_a_server_error(webhook, data):
    new = data.draw(MANIFESTS)
    old = data.draw(st.sampled_from([None, new, node_class() if new["kind"] == "EC2NodeClass" else pool()]))
    review = json.loads(json.dumps(webhook.review(new, old)))
    response = webhook.http.post("/admit", json=data.draw(damaged(st.just(review)) | JSON))
    assert response.status_code in (200, 400, 415)
    assert response.is_json


@pytest.mark.parametrize(
    ("body", "content_type", "status"),
    [
        (b"{", "application/json", 400),
        (b"\xff", "application/json", 400),
        (b'{"apiVersion":"v1","kind":"Pod"}', "application/json", 400),
        (b'{"request":{"object":{"a":' + b"[" * 100_000, "application/json", 400),
        (b"{}", "text/plain", 415),
        (b" " * (LARGEST_BODY + 1), "application/json", 413),
    ],
    ids=["cut", "binary", "other kind", "deep", "text", "large"],
)
def test_a_bad_request_gets_a_clean_refusal(webhook, body, content_type, status):
    response = webhook.http.post("/admit", data=body, content_type=content_type)
    assert (response.status_code, list(response.json)) == (status, ["error"])


def test_a_deeply_nested_object_is_refused_and_recorded(webhook):
    deep = json.loads("[" * 200 + "]" * 200)
    assert not webhook.answer(pool({"spec.limits": deep, "metadata.annotations.a": deep}), pool())["allowed"]
    assert webhook.record["diffCut"]


def test_other_kinds_and_subresources_pass_untouched(webhook):
    passed = {"uid": "1234", "allowed": True, "auditAnnotations": {}}
    assert webhook.answer({"apiVersion": "apps/v1", "kind": "Deployment"}) == passed
    assert webhook.answer(pool({"spec": GONE}), pool(), subResource="status") == passed


def test_only_a_change_of_spec_changes_the_review_annotations(webhook):
    first = webhook.admitted(pool())
    forged = edited(first, {"metadata.annotations": {**first["metadata"]["annotations"], CHANGED_BY: "eve"}})
    assert webhook.admitted(forged, first, user="bob") == first
    changed = edited(first, {"spec.weight": 5})
    assert not decoded(changed).is_reviewed
    second = webhook.admitted(changed, first, user="bob")["metadata"]["annotations"]
    assert second[CHANGED_BY] == "bob"
    assert second[REVIEWED_SPEC] != first["metadata"]["annotations"][REVIEWED_SPEC]


def test_an_object_from_before_the_webhook_cannot_stamp_itself(webhook):
    forged = pool({"metadata.annotations": {CHANGED_BY: "eve", REVIEWED_SPEC: "v1:0", "note": "kept"}})
    assert webhook.admitted(forged, pool())["metadata"]["annotations"] == {"note": "kept"}


def test_a_mistyped_annotation_is_warned_of_though_the_spec_is_unchanged(webhook):
    paused = pool({"metadata.annotations": {"rabbet.sh/paused-until": "tomorrow"}})
    assert "the pause never ends" in webhook.answer(paused, pool())["warnings"][0]


@pytest.mark.parametrize(
    ("build", "key", "says"),
    [
        (pool, "rabbet.sh/protected", "did you mean `rabbet.sh/protect`?"),
        (node_class, "rabbit.sh/protect", "did you mean `rabbet.sh/protect`?"),
        (node_class, "rabbet.sh/surge", "has no effect on an EC2NodeClass"),
        (pool, "rabbet.sh/paused", "did you mean `rabbet.sh/paused-until`?"),
        (pool, "rabbet.sh/surge", ""),
        (pool, CHANGED_BY, ""),
        (pool, REVIEWED_SPEC, ""),
        (pool, "example.com/protect", ""),
    ],
)
def test_an_annotation_that_nothing_reads_is_warned_of_once(webhook, build, key, says):
    annotated = build({"metadata.annotations": {key: "true"}})
    for old in (None, build()):
        warnings = webhook.answer(annotated, old).get("warnings", [])
        assert [says in each for each in warnings] == ([True] if says else [])
    assert "warnings" not in webhook.answer(edited(annotated, {"metadata.labels.a": "b"}), annotated)


def test_kubelet_settings_in_an_annotation_are_reviewed_though_the_spec_is_unchanged(webhook):
    answer = webhook.answer(pool({"metadata.annotations": {CONVERTED_KUBELET: "{"}}), pool())
    assert answer["allowed"]
    assert "is not JSON" in answer["warnings"][0]

    annotated = pool({"metadata.annotations": {CONVERTED_KUBELET: '{"maxPods":7}'}})
    the_class = read_class(node_class())
    made_from = hash_annotations(decoded(annotated).value, the_class.value)
    metadata = {"name": "a", "labels": {"karpenter.sh/nodepool": "default"}, "annotations": made_from}
    claim = decode_claim(json.dumps({"metadata": metadata, "spec": pool()["spec"]["template"]["spec"]}).encode())
    cluster = SimpleNamespace(node_class=lambda _: the_class, claims=lambda *_: [claim])
    removal = decode_request(json.dumps(webhook.review(pool(), annotated)).encode())
    assert "will replace 1 of 1 nodes" in str(decide(AwsCloud(), removal, cluster).verdict.warnings[0])


def test_the_role_is_fixed_only_in_v1beta1_and_only_once_it_is_a_name(webhook):
    other = {"spec.role": "other"}
    assert "cannot be changed" in webhook.answer(old_class(other), old_class())["status"]["message"]
    assert not webhook.answer(old_class({"spec.role": GONE, "spec.instanceProfile": "a"}), old_class())["allowed"]
    assert webhook.answer(old_class(), old_class({"spec.role": "${NODE_ROLE}"}))["allowed"]
    assert webhook.answer(node_class(other), node_class())["allowed"]


def test_the_record_says_who_did_what(webhook):
    old = pool({REQUIREMENTS: [requirement("a", "In", "x")], "spec.weight": 1, BUDGETS: []})
    new = edited(old, {REQUIREMENTS: [requirement("a", "In", "y")], "spec.weight": GONE, "metadata.labels.b": "c"})
    answer = webhook.answer(new, old, dryRun=True)
    record = webhook.record
    assert record.pop("time").endswith("Z")
    assert [step["path"] for step in record.pop("patch")] == ["/metadata/annotations"]
    assert record == {
        "v": 1,
        "uid": "1234",
        "user": "ada",
        "groups": ["platform"],
        "verified": False,
        "operation": "UPDATE",
        "dryRun": True,
        "kind": "NodePool",
        "version": "v1",
        "name": "default",
        "verdict": "allowed",
        "reasons": [],
        "warnings": [],
        "diff": [
            {"path": "metadata.labels.b", "new": "c"},
            {"path": f"{REQUIREMENTS}[0].values[0]", "old": "x", "new": "y"},
            {"path": "spec.weight", "old": 1},
        ],
        "diffCut": False,
    }
    assert answer["auditAnnotations"]["verdict"] == "allowed"
    assert "spec.weight" in answer["auditAnnotations"]["changed"]


@pytest.mark.parametrize(
    "edits",
    [
        {"spec.userData": SECRET},
        {"spec.userData": [SECRET]},
        {"spec.userdata": SECRET},
        {"spec.userData": "[b.hunter2]\n[b.hunter2]", **images({"alias": "bottlerocket@latest"})},
        {"metadata.annotations": {"kubectl.kubernetes.io/last-applied-configuration": SECRET}},
        {"metadata.annotations": {"kapp.k14s.io/original": json.dumps({"spec": {"userData": SECRET}})}},
    ],
)
def test_user_data_is_never_on_record(webhook, edits):
    for objects in [(node_class(edits),), (node_class(), node_class(edits)), (None, node_class(edits))]:
        annotations = webhook.answer(*objects)["auditAnnotations"]
        assert b"hunter2" not in webhook.lines[-1] + json.dumps(annotations).encode()
        assert b"sha256:" in webhook.lines[-1]


def test_the_hash_of_user_data_is_what_sha256sum_gives(webhook):
    webhook.answer(node_class({"spec.userData": SECRET}), node_class())
    expected = "sha256:" + hashlib.sha256(SECRET.encode()).hexdigest()
    assert webhook.record["diff"] == [{"path": "spec.userData", "new": expected}]
