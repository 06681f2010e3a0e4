import json
from datetime import timedelta

import pytest
from hypothesis import given, settings
from msgspec.structs import asdict

from rabbet.api.karpenter.kubelet import Kubelet
from rabbet.api.karpenter.nodepool import Budget, ConsolidationPolicy
from rabbet.api.resources import GIB
from rabbet.api.taints import Taint
from rabbet.cloud.aws.api.ec2nodeclass import Alias, ConnectionTracking, Disk, Family, SelectorTerm
from rabbet.cloud.aws.api.validate import decode_class, read_class
from rabbet.schema.nodepool_rules import CONVERTED_KUBELET
from rabbet.schema.validate import decode_pool, read_pool
from testkit.good_manifests import GOOD
from testkit.manifest_builders import BUDGETS, NODE, images, node_class, old_class, old_pool, pool, requiring
from tests.builders import requirements, resources
from tests.schema.strategies import MANIFESTS, damaged

SAMPLES = {case.title: case.manifest for case in GOOD}


def through_v1(manifest):
    return json.dumps({**manifest, "apiVersion": manifest["apiVersion"].removesuffix("beta1")}).encode()


@pytest.mark.parametrize("manifest", [pool(), old_pool()])
def test_defaults_of_a_pool(manifest):
    read = read_pool(manifest).value
    assert (read.expire_after, read.consolidate_after) == (timedelta(hours=720), timedelta())
    assert read.consolidation_policy is ConsolidationPolicy.WHEN_EMPTY_OR_UNDERUTILIZED
    assert (read.budgets, read.weight, read.kubelet) == ((Budget(10, True),), 0, None)


def test_every_field_of_a_pool_is_read():
    read = read_pool(SAMPLES["full pool"]).value
    assert (read.labels, read.annotations) == ({"team": "ml", "empty": ""}, {"example.com/Owner": "a b"})
    assert read.requirements.get("karpenter.k8s.aws/instance-category").min_values == 2
    assert read.taints[0] == Taint("example.com/team", "NoSchedule", "ml")
    assert read.startup_taints == (Taint("node.cilium.io/agent-not-ready", "NoExecute", "true"),)
    assert (read.expire_after, read.termination_grace_period) == (timedelta(minutes=90), timedelta(hours=48))
    assert read.budgets == (Budget(20, True), Budget(0, False, frozenset(), "0 9 * * 1,2,3,4,5", timedelta(hours=8)))
    assert (read.limits, read.weight) == (resources(cpu=1000, memory="1000Gi", **{"nvidia.com/gpu": 2}), 10)


def test_a_stored_pool_has_the_old_meaning_exactly_when_it_names_no_group():
    old = decode_pool(through_v1(SAMPLES["full old pool"])).value
    assert (old.is_v1beta1, old.expire_after, old.kubelet.max_pods) == (True, timedelta(hours=168), 20)
    assert None not in asdict(old.kubelet).values()
    assert () not in asdict(old.kubelet).values()
    assert not decode_pool(through_v1(pool())).value.is_v1beta1


def test_both_spellings_of_expiry_are_refused_in_a_stored_pool():
    both = old_pool({f"{NODE}.expireAfter": "1h", "spec.disruption.expireAfter": "2h"})
    assert "keep only one" in decode_pool(through_v1(both)).problems[0]


def test_never_turns_consolidation_off_and_an_empty_list_removes_the_budget():
    read = read_pool(old_pool({"spec.disruption.consolidateAfter": "Never", BUDGETS: []})).value
    assert (read.consolidate_after, read.budgets) == (None, ())


def test_legacy_keys_are_rewritten():
    read = read_pool(pool(requiring("beta.kubernetes.io/arch", "In", "arm64"))).value
    assert read.requirements == requirements(("kubernetes.io/arch", "In", "arm64"))


def test_kubelet_settings_that_karpenter_kept_in_an_annotation_are_honoured():
    annotated = pool({"metadata.annotations": {CONVERTED_KUBELET: '{"maxPods":7}'}})
    assert read_pool(annotated).value.kubelet == Kubelet(max_pods=7)
    assert "is not JSON" in str(read_pool(pool({"metadata.annotations": {CONVERTED_KUBELET: "{"}})).problems[0])


def test_every_field_of_a_class_is_read():
    spec = read_class(SAMPLES["full class"]).value.spec
    assert spec.subnet_terms[1] == SelectorTerm(tags=(("Name", "private-*"), ("tier", "*")))
    assert spec.security_group_terms[:2] == (SelectorTerm(id="sg-063d7acfb4b06c82c"), SelectorTerm(name="nodes"))
    assert spec.disks == (Disk("/dev/xvda", False, 100 * GIB, "gp3", True, None, 10000, 125, "alias/x"),)
    assert (spec.instance_store_raid0, spec.detailed_monitoring, spec.associate_public_ip) == (True, True, False)
    assert (spec.metadata_options.http_tokens, spec.context, spec.ip_prefix_count) == ("optional", "context-1234", 1)
    assert (spec.connection_tracking, spec.nested_virtualization) == (ConnectionTracking(udp_timeout=30), "enabled")
    assert (spec.role, dict(spec.tags)["team"], spec.kubelet.pods_per_core) == ("demo-node", "ml", 2)


@pytest.mark.parametrize(
    ("manifest", "family", "alias", "hop_limit"),
    [
        (old_class({"spec.amiFamily": "Bottlerocket"}), Family.BOTTLEROCKET, Alias(Family.BOTTLEROCKET), 2),
        (old_class(images({"id": "ami-1"}, family="Ubuntu")), Family.UBUNTU, None, 2),
        (node_class(images({"alias": "al2@v1"})), Family.AL2, Alias(Family.AL2, "v1"), 1),
        (node_class({"spec.amiFamily": "Custom"}), Family.CUSTOM, Alias(Family.AL2023), 1),
    ],
)
def test_each_version_of_a_class_has_its_own_defaults(manifest, family, alias, hop_limit):
    spec = read_class(manifest).value.spec
    assert (spec.family, spec.alias, spec.metadata_options.http_put_response_hop_limit) == (family, alias, hop_limit)
    assert bool(spec.image_terms) == (alias is None)


def test_an_invalid_object_keeps_its_metadata_and_status():
    status = {"nodes": 2, "conditions": [{"type": "Ready", "status": "True"}]}
    stored = decode_pool(through_v1(pool({"spec.weight": "x", "metadata.generation": 3, "status": status})))
    assert (stored.value, stored.meta.generation, stored.status["nodes"]) == (None, 3, 2)
    assert stored.conditions[0].is_true


@pytest.mark.parametrize("raw", [b"", b"[]", b"\xff", b'{"spec":' + b"[" * 5000, b'{"metadata":1,"spec":1,"status":1}'])
def test_rubbish_is_a_problem_and_not_an_exception(raw):
    assert decode_pool(raw).problems
    assert decode_class(raw).problems


def test_a_manifest_past_the_size_limit_is_refused_whole():
    [problem] = read_pool(pool(requiring("a", "In", *map(str, range(5000))))).problems
    assert str(problem).startswith("spec: has more than 5000 values")


@settings(max_examples=150)
@given(damaged(MANIFESTS))
def test_any_object_has_a_meaning_or_problems(manifest):
    for decode in (decode_pool, decode_class):
        stored = decode(json.dumps(manifest).encode())
        assert (stored.value is None) == bool(stored.problems)
