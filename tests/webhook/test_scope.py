"""What the webhook leaves to another provider, and to a Karpenter that still runs."""

import json

import pytest

from rabbet.schema.reviewed import CHANGED_BY
from testkit.manifest_builders import NODE, edited, images, node_class, pool

PASSED = {"uid": "1234", "allowed": True, "auditAnnotations": {}}
PROTECTED = {"metadata.annotations": {"rabbet.sh/protect": "true"}}
AUTO_MODE = {f"{NODE}.nodeClassRef": {"group": "eks.amazonaws.com", "kind": "NodeClass", "name": "default"}}


@pytest.mark.parametrize(
    "reference",
    [
        {"group": "eks.amazonaws.com", "kind": "NodeClass"},
        {"group": "karpenter.k8s.alibabacloud", "kind": "ECSNodeClass"},
        {"apiVersion": "karpenter.azure.com/v1alpha2"},
    ],
)
def test_another_providers_pool_is_neither_changed_nor_refused_nor_warned_of(webhook, reference):
    theirs = pool({f"{NODE}.nodeClassRef": {"name": "default", **reference}, "spec.replicas": 3} | PROTECTED)
    recorded = len(webhook.lines)
    for objects in [(theirs,), (edited(theirs, {"spec.replicas": 4}), theirs), (None, theirs)]:
        assert webhook.answer(*objects) == PASSED
    assert len(webhook.lines) == recorded


@pytest.mark.parametrize("slip", [{"kind": "EC2Nodeclass"}, {"group": "karpenter.sh"}])
def test_a_misspelt_reference_is_left_alone_with_a_warning(webhook, slip):
    answer = webhook.answer(pool({f"{NODE}.nodeClassRef.{key}": value for key, value in slip.items()}))
    (warning,) = answer.pop("warnings")
    assert "write group: karpenter.k8s.aws and kind: EC2NodeClass" in warning
    assert answer == PASSED


def test_a_pool_of_ours_cannot_be_handed_to_another_provider(webhook):
    assert "is not that of an EC2NodeClass" in webhook.answer(pool(AUTO_MODE), pool())["status"]["message"]


def test_while_karpenter_runs_a_refusal_becomes_a_warning(webhook, standing_by):
    reserved = node_class({"spec.tags": {"aws:team": "web"}})
    for objects, says in [((reserved, node_class()), "is reserved"), ((None, pool(PROTECTED)), "is protected")]:
        assert says in webhook.answer(*objects)["status"]["message"]
        answer = standing_by.answer(*objects)
        assert answer["allowed"]
        assert [says in each and "once it leads" in each for each in answer["warnings"]] == [True]
        assert (standing_by.record["verdict"], standing_by.record["warnings"]) == ("allowed", answer["warnings"])


def test_while_karpenter_runs_nothing_is_added_or_taken_off(standing_by):
    for objects in [(pool(),), (node_class(),), (pool({"metadata.annotations": {CHANGED_BY: "eve"}}), pool())]:
        assert "patch" not in standing_by.answer(*objects)
        assert standing_by.record["patch"] == []


def test_user_data_that_is_only_warned_of_stays_off_the_record(standing_by):
    broken = node_class({"spec.userData": "[b.hunter2]\n[b.hunter2]", **images({"alias": "bottlerocket@latest"})})
    answer = standing_by.answer(broken)
    assert "spec.userData" in standing_by.record["warnings"][0]
    assert b"hunter2" not in standing_by.lines[-1] + json.dumps(answer["auditAnnotations"]).encode()
