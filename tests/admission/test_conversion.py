import json

import pytest

from rabbet.admission.conversion import convert
from rabbet.cloud.aws.api.validate import read_class
from rabbet.cloud.aws.cloud import AwsCloud
from rabbet.files.documents import read_text
from rabbet.schema.parse import EXPAND_FIRST
from rabbet.schema.validate import read_pool
from testkit.good_manifests import GOOD
from testkit.manifest_builders import NODE, images, node_class, old_class, old_pool, pool


def converted(*manifests):
    return convert(AwsCloud(), read_text(json.dumps(manifests)).documents)


def with_kubelet(name, **kubelet):
    return old_pool({"metadata.name": name, **({f"{NODE}.kubelet": kubelet} if kubelet else {})})


def kubelets_by_pool(manifests):
    classes = {each["metadata"]["name"]: each["spec"] for each in manifests if each["kind"] == "EC2NodeClass"}
    pools = [read_pool(each).value for each in manifests if each["kind"] == "NodePool"]
    return {each.name: (each.class_name, classes[each.class_name].get("kubelet")) for each in pools}


def notes(conversion):
    return " ".join(str(each.finding) for each in conversion.notes)


@pytest.mark.parametrize("case", GOOD, ids=lambda case: case.id)
def test_a_good_manifest_becomes_valid_v1_that_converts_to_itself(case):
    is_pool = case.manifest["kind"] == "NodePool"
    manifests = converted(case.manifest, *([old_class()] if is_pool else [])).manifests
    read = read_pool if is_pool else read_class
    before, after = read(case.manifest).value, read(manifests[0], is_stored=False).value
    assert manifests[0]["apiVersion"].endswith("/v1")
    if is_pool:
        kept = set(before.__struct_fields__) - {"meta", "is_v1beta1", "kubelet"}
        assert all(getattr(before, field) == getattr(after, field) for field in kept)
        assert before.expire_after is None or before.expires_gracefully == after.expires_gracefully
    elif before.spec.family != "Ubuntu":
        assert before.spec == after.spec
    assert converted(*manifests).manifests == manifests


def test_kubelet_moves_to_the_class_with_its_amounts_as_strings():
    manifests = converted(with_kubelet("a", kubeReserved={"cpu": 1}), old_class()).manifests
    assert kubelets_by_pool(manifests) == {"a": ("default", {"kubeReserved": {"cpu": "1"}})}


def test_a_class_is_split_for_pools_that_differ():
    pools = [
        with_kubelet("a", maxPods=1),
        with_kubelet("b"),
        with_kubelet("c", maxPods=1),
        with_kubelet("d", maxPods=2),
    ]
    conversion = converted(*pools, old_class(), node_class({"metadata.name": "default-d"}))
    assert kubelets_by_pool(conversion.manifests) == {
        "a": ("default-a", {"maxPods": 1}),
        "b": ("default", None),
        "c": ("default-a", {"maxPods": 1}),
        "d": ("default-d-2", {"maxPods": 2}),
    }
    assert notes(conversion).count("has to be split") == 3


@pytest.mark.parametrize(
    ("manifest", "says"),
    [
        (with_kubelet("a", maxPods=1), "the NodeClass is not in these files"),
        (old_class({"spec.amiFamily": "Ubuntu"}), "no alias for Ubuntu"),
        (old_class({"kind": "ec2nodeclass"}), "did you mean `EC2NodeClass`"),
        (old_pool({"spec.weight": 0}), "out of range"),
    ],
)
def test_what_cannot_be_converted_gives_no_output(manifest, says):
    conversion = converted(manifest)
    assert conversion.manifests == []
    assert says in str(conversion.problems[0].finding)


@pytest.mark.parametrize(
    ("manifest", "annotations"),
    [
        (old_pool(), {"rabbet.sh/expiry": "graceful"}),
        (old_pool({"spec.disruption.expireAfter": "${AGE}"}), {"rabbet.sh/expiry": "graceful"}),
        (old_pool({"metadata.annotations": {"a": "b"}}), {"a": "b", "rabbet.sh/expiry": "graceful"}),
        (old_pool({"metadata.annotations": {"rabbet.sh/expiry": "Graceful"}}), {"rabbet.sh/expiry": "graceful"}),
        (old_pool({"spec.disruption.expireAfter": "Never"}), None),
        (pool(), None),
    ],
)
def test_expiry_that_obeyed_budgets_still_does(manifest, annotations):
    assert converted(manifest).manifests[0]["metadata"].get("annotations") == annotations


def test_changes_of_meaning_are_noted():
    assert "still obeys budgets" in notes(converted(old_pool()))
    forceful = old_pool({"metadata.annotations": {"rabbet.sh/expiry": "forceful"}})
    assert "whatever the budgets" in notes(converted(forceful))
    assert "httpPutResponseHopLimit" in notes(converted(old_class()))
    assert notes(converted(old_pool({"spec.disruption.expireAfter": "Never"}), pool({"metadata.name": "b"}))) == ""


def test_variables_and_other_kinds_survive_and_an_export_is_cleaned():
    other = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "a"}, "data": {"b": None}}
    exported = {"metadata.uid": "1", "metadata.annotations": {"rabbet.sh/changed-by": "a", "b": "c"}, "status.amis": []}
    first, second = converted(old_class(images({"id": "${AMI}"}, family="AL2023") | exported), other).manifests
    assert (first["metadata"], "status" in first) == ({"name": "default", "annotations": {"b": "c"}}, False)
    assert (first["spec"]["amiSelectorTerms"], second) == ([{"id": "${AMI}"}], other)


@pytest.mark.parametrize(
    "manifest",
    [old_class({"spec.amiFamily": "${FAMILY}"}), old_pool({"spec.disruption.consolidationPolicy": "${POLICY}"})],
    ids=["family", "policy"],
)
def test_a_variable_whose_value_is_spelt_otherwise_in_v1_must_be_expanded_first(manifest):
    conversion = converted(manifest)
    assert ([each.finding.fix for each in conversion.problems], conversion.manifests) == ([EXPAND_FIRST], [])
