"""The CRDs and the webhook behind a real API server."""

import json
import re

import pytest
from typer.testing import CliRunner

from rabbet.api import names
from rabbet.cli.main import app
from rabbet.cloud.aws.api.validate import decode_class, read_class
from rabbet.disruption.methods.drift import hash_annotations
from rabbet.kube.client import ApiError
from rabbet.schema.reviewed import CHANGED_BY, REVIEWED_SPEC
from rabbet.schema.validate import decode_pool, read_pool
from testkit.bad_manifests import BAD
from testkit.driver import condition, until
from testkit.good_manifests import GOOD, OLD_SAMPLES
from testkit.manifest_builders import (
    ARCH,
    CAPACITY_TYPE,
    GONE,
    NODE,
    closed_at,
    edited,
    images,
    node_class,
    old_class,
    old_pool,
    pool,
    requiring,
)
from tests.schema.strict_crds import strict_crds

pytestmark = pytest.mark.sandbox(programs=("webhook",))

FINALIZER = "example.com/keep"
READY = {"type": "Ready", "status": "True", "reason": "Ready", "lastTransitionTime": "2026-01-31T12:00:00Z"}


@pytest.fixture
def api(control_plane):
    control_plane.start("webhook")
    until(lambda: REVIEWED_SPEC in try_out(control_plane, pool())[1]["metadata"].get("annotations", {}), "the webhook")
    yield control_plane
    for kind in ("NodePool", "EC2NodeClass", "NodeClaim"):
        for item in control_plane.list(kind):
            unguarded = {"metadata": {"finalizers": None, "annotations": None}}
            control_plane.patch(kind, item["metadata"]["name"], unguarded)
        control_plane.delete(kind)


def named(manifest, name):
    return manifest if manifest["metadata"]["name"] != "default" else edited(manifest, {"metadata.name": name})


def send(cluster, method, path, body, content_type="application/json", **query):
    """The status, the answer and the warnings."""
    response = cluster.client.open(method, path, query, 60, json.dumps(body).encode(), content_type, preload=True)
    warnings = [json.loads(re.sub(r"^299 - ", "", each)) for each in response.headers.getlist("Warning")]
    return response.status, json.loads(response.data) if response.status != 404 else {}, warnings


def try_out(cluster, manifest):
    path = cluster.path(manifest["kind"], api_version=manifest["apiVersion"])
    return send(cluster, "POST", path, named(manifest, "tried"), dryRun="All", fieldValidation="Strict")


def edit(cluster, kind, patch):
    status, _, warnings = send(
        cluster, "PATCH", cluster.path(kind, "default"), patch, "application/merge-patch+json", dryRun="All"
    )
    assert status == 200
    return warnings


def rabbet(*arguments, manifests):
    return json.loads(CliRunner().invoke(app, [*arguments, "-f", "-", "-o", "json"], json.dumps(manifests)).stdout)


def kubectl(cluster, *arguments, manifests, check=True):
    listed = json.dumps({"apiVersion": "v1", "kind": "List", "items": manifests})
    return cluster.kubectl(*arguments, "-f", "-", stdin=listed, check=check)


def stored(cluster):
    return {(item["kind"], item["metadata"]["name"]): item for kind in DECODERS for item in cluster.list(kind)}


def generations(cluster):
    return {key: item["metadata"]["generation"] for key, item in stored(cluster).items()}


def audit_log(cluster):
    return json.loads(
        CliRunner().invoke(app, ["audit", "-f", str(cluster.layout.root / "audit.jsonl"), "-ojson"]).stdout
    )


DECODERS = {"NodePool": decode_pool, "EC2NodeClass": decode_class}


def decoded(item):
    return DECODERS[item["kind"]](json.dumps(item).encode())


def old_samples():
    """Each pool has a class of its own, so that none has to be split."""
    samples = []
    for case in OLD_SAMPLES:
        sample = named(case.manifest, case.id)
        if sample["kind"] == "NodePool":
            samples += [named(old_class(), case.id), edited(sample, {f"{NODE}.nodeClassRef.name": case.id})]
        else:
            samples.append(sample)
    return samples


def test_the_cluster_and_rabbet_validate_agree_on_every_manifest(api):
    api.apply(node_class())
    for case in GOOD + BAD:
        manifest = named(case.manifest, "tried")
        offline = rabbet("validate", manifests=[manifest, node_class()])
        status, answer, warnings = try_out(api, manifest)
        assert (status == 201) == offline["valid"] == (not case.field), (case.id, answer)
        if status == 400:
            # The API server refuses an unknown field before it asks any webhook.
            assert f'unknown field "{case.field}"' in answer["message"], case.id
            continue
        causes = [] if status == 201 else answer["details"]["causes"]
        assert [(each["field"], each["message"]) for each in causes] == [
            (each["field"], each["message"]) for each in offline["errors"]
        ], case.id
        expected = [f"{each['field']}: {each['message']}" for each in offline["warnings"]]
        if warnings != expected:
            # On a busy machine the webhook may give up looking for the class.
            until(lambda: try_out(api, manifest)[2] == expected, f"{case.id} to warn {expected}", 30)  # noqa: B023
    assert list(stored(api)) == [("EC2NodeClass", "default")]


def test_without_the_webhook_good_manifests_apply_and_the_schema_is_a_floor(api):
    api.kill("webhook")
    refused = {case.id for case in GOOD + BAD if try_out(api, case.manifest)[0] != 201}
    assert refused == {case.id for case in GOOD + BAD if case.schema_refuses}


@pytest.mark.parametrize("how", [(), ("--server-side",)], ids=["client-side", "server-side"])
def test_applying_twice_changes_nothing(api, how):
    chosen = [
        case for case in GOOD if case.id.startswith(("smallest", "full", "no-budgets", "budget-with", "old-when"))
    ]
    manifests = [named(case.manifest, case.id) for case in chosen]
    kubectl(api, "apply", *how, manifests=manifests)
    first = stored(api)
    kubectl(api, "apply", *how, manifests=manifests)
    assert kubectl(api, "diff", *how, manifests=manifests).stdout == ""
    assert stored(api) == first
    assert set(generations(api).values()) == {1}
    assert all(decoded(item).is_reviewed for item in first.values())


def test_old_objects_keep_their_meaning_and_take_status_and_finalizers_through_v1(api):
    for sample in old_samples():
        api.apply(sample)
        kind, name = sample["kind"], sample["metadata"]["name"]
        api.patch(kind, f"{name}/status", {"status": {"conditions": [READY]}})
        whole = api.patch(kind, name, {"metadata": {"finalizers": [FINALIZER]}})
        api.request("PUT", api.path(kind, name), whole)
        as_v1, as_written = api.get(kind, name), api.request("GET", api.path(kind, name, "", sample["apiVersion"]))
        assert as_v1["apiVersion"].endswith("/v1")
        assert (as_v1["metadata"]["generation"], condition(as_v1, "Ready")["status"]) == (1, "True"), name
        meant = (read_pool if kind == "NodePool" else read_class)(sample).value
        for view in map(decoded, (as_v1, as_written)):
            assert view.is_reviewed, name
            assert [getattr(view.value, field) for field in meant.__struct_fields__[1:]] == [
                getattr(meant, field) for field in meant.__struct_fields__[1:]
            ], name


@pytest.mark.parametrize("how", [(), ("--server-side",)], ids=["client-side", "server-side"])
def test_old_objects_are_applied_again_as_v1_and_no_node_would_be_replaced(api, how):
    def stamps():
        found = {key: decoded(item).value for key, item in stored(api).items()}
        return {
            name: hash_annotations(each, found["EC2NodeClass", name])
            for (kind, name), each in found.items()
            if kind == "NodePool"
        }

    kubectl(api, "apply", *how, manifests=old_samples())
    before = stamps()
    converted = rabbet("convert", manifests=old_samples())["items"]
    kubectl(api, "apply", *how, manifests=converted)
    assert kubectl(api, "diff", *how, manifests=converted).stdout == ""
    assert stamps() == before
    for (kind, name), item in stored(api).items():
        reading = (read_pool if kind == "NodePool" else read_class)(item, is_stored=False)
        assert reading.problems == (), name
        assert decoded(item).is_reviewed


def test_an_old_pool_can_be_patched_through_v1_but_a_new_one_cannot_lose_its_group(api):
    api.apply(old_pool(), named(pool(), "new"))
    patched = api.patch("NodePool", "default", {"spec": {"disruption": {"consolidateAfter": "30s"}, "weight": 5}})
    assert decoded(patched).value.is_v1beta1
    with pytest.raises(ApiError, match="group: is required in v1"):
        api.patch("NodePool", "new", edited({}, {f"{NODE}.nodeClassRef.group": None}))


def test_an_export_can_be_restored(api):
    api.apply(old_pool(), old_class())
    exported = list(stored(api).values())
    for item in exported:
        api.delete(item["kind"], "default")
        del item["metadata"]["resourceVersion"]
        assert api.create(item)["spec"] == item["spec"]


def test_an_edit_says_how_many_nodes_it_will_replace(api):
    made_from = decoded(api.apply(pool())).value, decoded(api.apply(node_class())).value
    for index, arch in enumerate(["amd64", "amd64", "arm64"]):
        labels = {**made_from[0].node_labels, ARCH: arch}
        metadata = {"name": f"claim-{index}", "labels": labels, "annotations": hash_annotations(*made_from)}
        api.create(pool({"kind": "NodeClaim", "metadata": metadata, "spec": pool()["spec"]["template"]["spec"]}))
        api.patch("NodeClaim", f"claim-{index}/status", {"status": {"providerID": f"aws:///a/i-{index}"}})

    def says(kind, edits):
        return " ".join(edit(api, kind, edited({}, edits)))

    until(lambda: "will replace 1 of 3 nodes" in says("NodePool", requiring(ARCH, "In", "amd64")), "the warning")
    until(lambda: "will replace 3 of 3" in says("NodePool", {"spec.template.metadata.labels": {"a": "b"}}))
    until(lambda: "will replace 3 of 3" in says("EC2NodeClass", {"spec.userData": "#!/bin/sh"}))
    until(lambda: "up to 3 of 3" in says("EC2NodeClass", images({"alias": "al2023@v20240625"})))
    assert says("NodePool", {"spec.limits": {"cpu": 100}}) == ""
    assert says("NodePool", requiring(ARCH, "In", "amd64", "arm64")) == ""
    assert set(generations(api).values()) == {1}


def test_a_protected_object_cannot_be_deleted_until_the_annotation_goes(api):
    protected = {"metadata.annotations": {names.PROTECT: "true"}}
    api.apply(pool(protected), old_class(protected))
    for kind in DECODERS:
        for name in ("default", ""):
            with pytest.raises(ApiError, match=f"kubectl annotate {kind.lower()} default {names.PROTECT}-"):
                api.delete(kind, name)
        api.patch(kind, "default", {"metadata": {"annotations": {names.PROTECT: None}}})
        api.delete(kind, "default")
    assert stored(api) == {}


def test_an_invalid_object_can_lose_its_finalizer_and_is_not_taken_for_reviewed(api):
    api.kill("webhook")
    api.apply(pool(closed_at("0 0 * * sat-sun") | {"metadata.finalizers": [FINALIZER]}))
    api.start("webhook")
    until(lambda: try_out(api, pool(requiring(CAPACITY_TYPE, "In", "xspot")))[0] == 422, "the webhook")
    labelled = decoded(api.patch("NodePool", "default", {"metadata": {"labels": {"a": "b"}}}))
    assert (labelled.value, labelled.is_reviewed) == (None, False)
    api.delete("NodePool", "default")
    api.patch("NodePool", "default", {"metadata": {"finalizers": None}})
    assert stored(api) == {}


def test_attempts_are_on_record_without_their_user_data(api):
    manifest = named(node_class({"spec.userData": "#!/bin/sh\nexport TOKEN=hunter2"}), "audited")
    kubectl(api, "apply", manifests=[manifest])
    wrong = edited(manifest, {"spec.role": GONE, "spec.userData": "#!/bin/sh\nexport TOKEN=hunter3"})
    refusal = kubectl(api, "apply", "--dry-run=server", manifests=[wrong], check=False)
    assert "spec.role: is required unless instanceProfile is set" in refusal.stderr
    created, refused = until(lambda: (found := [r for r in audit_log(api) if r["name"] == "audited"])[1:] and found)
    assert (created["operation"], created["verdict"], created["dryRun"]) == ("CREATE", "allowed", False)
    assert (refused["operation"], refused["verdict"], refused["dryRun"]) == ("UPDATE", "denied", True)
    assert {"path": "spec.role", "old": "demo-node"} in refused["diff"]
    assert api.get("EC2NodeClass", "audited")["metadata"]["annotations"][CHANGED_BY] == created["user"] != ""
    assert created["uid"] in api.log("webhook")
    assert "hunter" not in (api.layout.root / "audit.jsonl").read_text() + api.log("webhook")
    assert api.metric("webhook", "rabbet_webhook_admissions_total", kind="EC2NodeClass", verdict="denied") >= 1


def test_converted_manifests_apply_on_v1_only_crds_with_karpenters_rules(api):
    """Last in the file, since it replaces the CRDs."""
    api.apply(strict_crds())
    without_delay = pool({"spec.disruption.consolidationPolicy": "WhenEmpty"})
    until(lambda: try_out(api, without_delay)[0] == 422 and try_out(api, old_class())[0] == 404, "the new CRDs")
    for manifest in [pool(), node_class(), *rabbet("convert", manifests=old_samples())["items"]]:
        assert decoded(api.apply(manifest)).is_reviewed
