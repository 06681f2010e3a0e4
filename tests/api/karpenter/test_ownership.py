import json

import pytest
from msgspec.structs import replace

from rabbet.api import names
from rabbet.api.karpenter.ownership import ClassType, is_misspelt, is_ours
from rabbet.api.resources import NODES
from rabbet.cloud.aws.cloud import AwsCloud
from rabbet.kube.kinds import NODE_CLAIM, NODE_POOL, bare_kind
from rabbet.scheduling.usage import usage_by_pool
from rabbet.schema.validate import read_pool
from testkit import manifest_builders
from tests.builders import node

OURS = AwsCloud().class_kind.class_type
AUTO_MODE = {"group": "eks.amazonaws.com", "kind": "NodeClass"}


def claim(reference, **spec):
    return {"metadata": {"name": "a"}, "spec": {"nodeClassRef": {"name": "default", **reference}, **spec}}


def pool(reference, **spec):
    return {"metadata": {"name": "a"}, "spec": {"template": {"spec": claim(reference, **spec)["spec"]}}}


@pytest.mark.parametrize("make", [pool, claim])
@pytest.mark.parametrize(
    ("reference", "ours", "misspelt"),
    [
        ({"group": "karpenter.k8s.aws", "kind": "EC2NodeClass"}, True, False),
        ({"apiVersion": "karpenter.k8s.aws/v1beta1", "kind": "EC2NodeClass"}, True, False),
        ({}, True, False),
        ({"group": 7}, True, False),
        (AUTO_MODE, False, False),
        ({"apiVersion": "karpenter.azure.com/v1alpha2", "kind": "AKSNodeClass"}, False, False),
        ({"group": "karpenter.k8s.alibabacloud", "kind": "ECSNodeClass"}, False, False),
        ({"group": "karpenter.k8s.gcp", "kind": "GCENodeClass"}, False, False),
        ({"group": "karpenter.k8s.aws", "kind": "EC2Nodeclass"}, False, True),
        ({"group": "karpenter.sh", "kind": "EC2NodeClass"}, False, True),
        ({"group": "karpenter.k8.aws", "kind": "NodeClass"}, False, True),
        ({"group": "example.com", "kind": "EC2NodeClass"}, False, True),
    ],
)
def test_the_group_and_kind_of_the_class_say_whose_an_object_is(make, reference, ours, misspelt):
    manifest = make(reference)
    assert (
        is_ours(manifest, OURS),
        is_ours(json.dumps(manifest).encode(), OURS),
    ) == (ours, ours)
    assert is_misspelt(manifest, OURS) == misspelt


@pytest.mark.parametrize(("kind", "make"), [(NODE_POOL, pool), (NODE_CLAIM, claim)])
def test_a_listing_leaves_out_another_providers_object_even_if_we_could_not_read_it(kind, make):
    listed = [make(AUTO_MODE, requirements="in another form"), make({})]
    assert len(kind.referring_to(AwsCloud().class_kind).decode_all(json.dumps(each).encode() for each in listed)) == 1


def test_another_providers_node_does_not_count_against_a_pool_of_the_same_name():
    theirs = node(labels={names.NODE_POOL: "default"})
    ours = replace(theirs, meta=replace(theirs.meta, labels={**theirs.meta.labels, names.NODE_CLASS: "default"}))
    assert usage_by_pool([(theirs, None), (ours, None)])["default"].of(NODES) == 1


@pytest.mark.parametrize(("kind", "make"), [(NODE_POOL, pool), (NODE_CLAIM, claim)])
def test_what_is_ours_follows_the_clouds_kind_of_node_class(kind, make):
    class_kind = bare_kind("eks.amazonaws.com/v1", "NodeClass", "nodeclasses")
    theirs = make({"group": OURS.group, "kind": OURS.kind})
    includes = kind.referring_to(class_kind).includes
    assert [includes(json.dumps(each).encode()) for each in (make(AUTO_MODE), theirs)] == [True, False]
    with pytest.raises(TypeError, match="referring_to"):
        kind.decode_all([json.dumps(theirs).encode()])


def test_a_stored_node_pool_of_another_cloud_is_valid_but_not_for_this_one():
    manifest = manifest_builders.pool({f"{manifest_builders.NODE}.nodeClassRef": {**AUTO_MODE, "name": "default"}})
    assert NODE_POOL.decode(json.dumps(manifest).encode()).problems == ()
    assert read_pool(manifest, ours=ClassType(**AUTO_MODE)).problems == ()
    assert "write EC2NodeClass" in str(read_pool(manifest, ours=OURS).problems[0])
