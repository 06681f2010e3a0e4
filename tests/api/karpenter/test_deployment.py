import json

import pytest

from rabbet.api.karpenter.deployment import decode_controller
from rabbet.sandbox.bundled import DEPLOY, parse_manifests


def controller(name="autoscaler", labels=None, annotations=None, replicas=1, called="controller", **container):
    containers = [{"name": "mesh", "image": "example.test/mesh"}, {"name": called, "image": "x", **container}]
    manifest = {
        "metadata": {"name": name, "labels": labels or {}, "annotations": annotations or {}},
        "spec": {"replicas": replicas, "template": {"spec": {"containers": containers}}},
    }
    return decode_controller(json.dumps(manifest).encode())


@pytest.mark.parametrize(
    "marks",
    [
        {"env": [{"name": "KARPENTER_SERVICE", "value": "renamed"}]},
        {"image": "example.test/karpenter/controller:1.8.2@sha256:0123"},
        {"image": "example.test:5000/mirror/karpenter-controller"},
        {"image": "example.test/karpenter-fips:1.8"},
        {"labels": {"app.kubernetes.io/name": "karpenter"}},
        {"labels": {"helm.sh/chart": "karpenter-1.8.2", "app.kubernetes.io/name": "renamed"}},
        {"name": "karpenter"},
    ],
)
def test_karpenter_is_recognised_under_any_release_name_or_registry(marks):
    found = controller(**marks)

    assert found.is_active
    assert found.karpenter.name == "controller"
    assert not controller(replicas=0, **marks).is_active


@pytest.mark.parametrize(
    "marks",
    [
        {"name": "karpenter-exporter", "image": "example.test/karpenter-exporter:1"},
        {"image": "example.test/karpenter/dashboard:1"},
        {"image": "example.test/not-karpenter/controller:1"},
        {"labels": {"helm.sh/chart": "karpenter-tools-1.0.0", "app.kubernetes.io/instance": "karpenter"}},
        {"name": "inflate", "called": "pause", "labels": {"app": "karpenter"}},
        {"called": "pause", "labels": {"helm.sh/chart": "karpenter-1.0.0", "app.kubernetes.io/name": "karpenter"}},
        {"name": "karpenter", "command": ["rabbet-provisioner"]},
        {"name": "karpenter", "annotations": {"rabbet.sh/not-karpenter": "true"}},
    ],
)
def test_what_only_resembles_karpenter_is_not_taken_for_it(marks):
    assert not controller(**marks).is_active


def test_a_plain_manifest_is_recognised_by_its_name_or_by_a_label_and_the_clusters_name():
    assert controller(labels={"app": "karpenter"}, called="main", args=["--cluster-name=demo"]).karpenter.name == "main"
    assert controller("karpenter", called="main").is_active


def test_rabbets_own_deployments_are_never_karpenter_whatever_their_image_is_called():
    text = (DEPLOY / "rabbet.yaml").read_text().replace("${IMAGE_REPOSITORY}", "example.test/karpenter/controller")
    own = [each for each in parse_manifests(text) if each["kind"] == "Deployment"]

    assert [decode_controller(json.dumps(each).encode()).karpenter for each in own] == [None] * 3


@pytest.mark.parametrize(
    ("container", "lease"),
    [
        ({}, "karpenter-leader-election"),
        ({"env": [{"name": "LEADER_ELECTION_NAME", "value": "a"}]}, "a"),
        ({"env": [{"name": "LEADER_ELECTION_NAME", "value": "a"}], "args": ["-leader-election-name", "b"]}, "b"),
        ({"args": ["--disable-leader-election", "--log-level=debug"]}, None),
        ({"args": ["--disable-leader-election=false"]}, "karpenter-leader-election"),
    ],
)
def test_its_lease_is_named_by_its_flags_before_its_variables(container, lease):
    assert controller("karpenter", **container).lease_name == lease
