import json
from types import SimpleNamespace

import pytest

from rabbet.admission.review import review_class
from rabbet.api import names
from rabbet.api.karpenter.nodeclaim import decode_claim
from rabbet.cloud.aws.cloud import AwsCloud
from testkit.manifest_builders import ARCH, DISCOVERED, images, node_class, pool, requirement

ARCHITECTURES = {"a": "amd64", "b": "arm64"}
STATUS = {
    "subnets": [{"id": "subnet-a1", "zone": "a"}, {"id": "subnet-a2", "zone": "a"}, {"id": "subnet-b", "zone": "b"}],
    "securityGroups": [{"id": "sg-1", "name": "nodes"}, {"id": "sg-2", "name": "ssh"}],
    "amis": [
        {
            "id": f"ami-{zone}",
            "name": f"amazon-eks-node-al2023-{arch}-standard-1.34-v20250920",
            "requirements": [requirement(ARCH, "In", arch)],
        }
        for zone, arch in (*ARCHITECTURES.items(), ("gpu", "amd64"))
    ],
}


def claim(zone):
    metadata = {"name": zone, "labels": {names.NODE_POOL: "default", names.ZONE: zone, ARCH: ARCHITECTURES[zone]}}
    status = {"providerID": f"aws:///{zone}/i-1", "imageID": f"ami-{zone}"}
    written = {"metadata": metadata, "spec": pool()["spec"]["template"]["spec"], "status": status}
    return decode_claim(json.dumps(written).encode())


def at_risk(edits, before=None, status=STATUS):
    """Of one node in each of two zones."""
    cluster = SimpleNamespace(claims=lambda *_: [claim("a"), claim("b")])
    old = node_class({**(before or {}), "status": status})
    warnings = review_class(AwsCloud(), node_class({**(before or {}), **edits}), old, cluster).warnings
    return int(warnings[0].message.partition("up to ")[2].split()[0]) if warnings else 0


def ids(*values):
    return [{"id": value} for value in values]


def subnets(*terms):
    return {"spec.subnetSelectorTerms": list(terms)}


def groups(*terms):
    return {"spec.securityGroupSelectorTerms": list(terms)}


@pytest.mark.parametrize(
    ("edits", "count"),
    [
        (subnets(*DISCOVERED, *ids("subnet-c")), 0),
        (subnets(*ids("subnet-a1", "subnet-a2", "subnet-b")), 0),
        (subnets(*ids("subnet-a1", "subnet-b")), 1),
        (subnets({"tags": {"tier": "private"}}), 2),
        (groups(*ids("sg-1", "sg-2")), 0),
        (groups(*DISCOVERED, *ids("sg-2")), 0),
        (groups(*ids("sg-1")), 2),
        (groups(*DISCOVERED, *ids("sg-3")), 2),
        (groups(*ids("sg-1", "sg-2"), {"tags": {"a": "b"}}), 2),
        (images({"alias": "al2023@v20250920"}), 0),
        (images({"alias": "al2023@v2025092"}), 2),
        (images({"alias": "al2023@v20251001"}), 2),
        (images(*ids("ami-a", "ami-b"), family="AL2023"), 0),
        (images(*ids("ami-a"), family="AL2023"), 1),
        # Of the listed images that suit a node, the newest wins.
        (images(*ids("ami-a", "ami-b", "ami-c"), family="AL2023"), 2),
        (images(*ids("ami-a", "ami-b", "ami-gpu"), family="AL2023"), 1),
    ],
)
def test_a_node_is_at_risk_unless_the_status_shows_that_it_is_still_selected(edits, count):
    assert at_risk(edits) == count


def test_bottlerocket_can_be_pinned_at_the_release_that_runs():
    status = {"amis": [{"id": "ami-a", "name": "bottlerocket-aws-k8s-1.34-x86_64-v1.47.0-0a1b2c3d"}]}
    latest = images({"alias": "bottlerocket@latest"})
    for pin, count in {"v1.47.0": 1, "1.47.0": 1, "1.47": 2}.items():
        assert at_risk(images({"alias": f"bottlerocket@{pin}"}), latest, status) == count


@pytest.mark.parametrize("status", [{}, None, {"subnets": "odd"}])
def test_without_a_status_every_node_is_at_risk(status):
    assert at_risk(subnets(*ids("subnet-a1", "subnet-a2", "subnet-b")), status=status) == 2
    assert at_risk(groups(*ids("sg-1", "sg-2")), status=status) == 2
