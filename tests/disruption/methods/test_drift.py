from datetime import timedelta

import pytest
from msgspec.structs import replace

from rabbet.api import names
from rabbet.api.karpenter.kubelet import Kubelet
from rabbet.api.karpenter.nodeclaim import NodeClaim
from rabbet.api.karpenter.nodepool import Budget
from rabbet.api.meta import Meta
from rabbet.api.taints import Taint
from rabbet.cloud.aws.api.ec2nodeclass import Alias, ClassSpec, ConnectionTracking, Disk, Family, SelectorTerm
from rabbet.cloud.aws.api.hash import hashed_class
from rabbet.disruption.methods.drift import DriftCheck, hash_annotations
from tests.builders import pool, requirements, resources

TAINTS = (Taint("a", "NoSchedule", "1"), Taint("b", "NoExecute"))
KUBELET = Kubelet(max_pods=20, kube_reserved=(("cpu", "1"),))


def node_class(**fields):
    return hashed_class(Meta("default"), ClassSpec(**{"role": "node", **fields}))


def drift(claim, of, node_class):
    return DriftCheck(of, node_class).drift(claim)


def claim_of(made_from, of_class, annotations=None):
    labels = {names.NODE_POOL: made_from.name, names.ARCH: "amd64"}
    meta = Meta("claim", labels=labels, annotations=annotations or hash_annotations(made_from, of_class))
    return NodeClaim(meta, made_from.class_name, provider_id="aws:///a/i-1")


def test_hashes_never_change_within_a_version():
    """If this fails, an upgrade would replace every node. Keep the old hash, or raise VERSION."""
    full_pool = pool(
        labels={"team": "a"},
        annotations={"note": "b"},
        taints=TAINTS,
        startup_taints=TAINTS[:1],
        termination_grace_period=timedelta(hours=1),
    )
    full_class = node_class(
        family=Family.BOTTLEROCKET,
        instance_profile="profile",
        tags=(("k", "v"),),
        user_data="[settings]",
        kubelet=Kubelet(("10.0.0.10",), 20, 2, *[(("cpu", "1"),)] * 5, 60, 80, 70, True),
        disks=(Disk("/dev/xvdb", True, 2**36, "gp3", True, True, 3000, 125, "key", "snap-1", 100),),
        instance_store_raid0=True,
        detailed_monitoring=True,
        associate_public_ip=False,
        context="context",
        connection_tracking=ConnectionTracking(60, 60, 30),
        nested_virtualization="enabled",
    )
    assert [list(hash_annotations(*both).values()) for both in ((pool(), node_class()), (full_pool, full_class))] == [
        ["44136fa355b3678a-720h", "rabbet-1", "2ec19e3bc61b30e9-44136fa355b3678a", "rabbet-1"],
        ["b66edc42a28ff728-720h", "rabbet-1", "2349be6e5d9615dc-b2d7a9ae0aeb9a0d", "rabbet-1"],
    ]


@pytest.mark.parametrize(
    ("pool_changes", "class_changes", "reason"),
    [
        ({"labels": {"a": "b"}}, {}, "NodePoolDrifted"),
        ({"annotations": {"a": "b"}}, {}, "NodePoolDrifted"),
        ({"taints": TAINTS[:1]}, {}, "NodePoolDrifted"),
        ({"startup_taints": TAINTS}, {}, "NodePoolDrifted"),
        ({"class_name": "other"}, {}, "NodePoolDrifted"),
        ({"expire_after": None}, {}, "NodePoolDrifted"),
        ({"termination_grace_period": timedelta()}, {}, "NodePoolDrifted"),
        ({"kubelet": KUBELET}, {}, "NodePoolDrifted"),
        ({"requirements": requirements((names.ARCH, "In", "arm64"))}, {}, "RequirementsDrifted"),
        ({"requirements": requirements(("team", "Exists"))}, {}, "RequirementsDrifted"),
        ({}, {"user_data": "echo"}, "NodeClassDrift"),
        ({}, {"tags": (("a", "b"),)}, "NodeClassDrift"),
        ({}, {"kubelet": KUBELET}, "NodeClassDrift"),
        ({}, {"kubelet": Kubelet(cpu_cfs_quota=False)}, "NodeClassDrift"),
        ({}, {"associate_public_ip": False}, "NodeClassDrift"),
        ({}, {"family": Family.AL2}, "NodeClassDrift"),
        ({"taints": TAINTS[::-1], "weight": 5, "limits": resources(cpu=1), "budgets": (Budget(0),)}, {}, None),
        ({"requirements": requirements((names.ARCH, "In", "arm64", "amd64"))}, {}, None),
        ({"is_v1beta1": True, "expire_after": None}, {}, None),
        ({}, {"alias": Alias(Family.AL2023, "v1"), "subnet_terms": (SelectorTerm(id="subnet-1"),)}, None),
        ({}, {"detailed_monitoring": False}, None),
    ],
)
def test_only_changes_that_reach_the_node_drift_it(pool_changes, class_changes, reason):
    before = pool(taints=TAINTS)
    found = drift(claim_of(before, node_class()), replace(before, **pool_changes), node_class(**class_changes))
    assert (found and found.reason) == reason


def test_moving_kubelet_settings_from_pool_to_class_drifts_nothing():
    respelled = replace(KUBELET, kube_reserved=(("cpu", "1000m"),))
    assert hash_annotations(pool(is_v1beta1=True, kubelet=KUBELET), node_class()) == hash_annotations(
        pool(), node_class(kubelet=respelled)
    )


def test_expiry_edited_under_v1beta1_does_not_drift_at_the_rewrite_to_v1():
    claim = claim_of(pool(is_v1beta1=True), node_class())
    changes = DriftCheck(pool(is_v1beta1=True, expire_after=None), node_class()).rehash(claim)
    claim = claim_of(pool(), node_class(), {**claim.meta.annotations, **changes})
    assert drift(claim, pool(expire_after=None), node_class()) is None


def test_a_claim_from_karpenter_is_stamped_again_and_not_replaced():
    theirs = {
        names.POOL_HASH: "1",
        names.POOL_HASH_VERSION: "v3",
        names.CLASS_HASH: "2",
        names.CLASS_HASH_VERSION: "v4",
    }
    claim, drift_check = claim_of(pool(), node_class(), theirs), DriftCheck(pool(), node_class())
    assert drift_check.drift(claim) is None
    assert drift_check.rehash(claim) == hash_annotations(pool(), node_class())


def test_stamping_again_never_hides_drift():
    claim = claim_of(pool(is_v1beta1=True), node_class())
    edited = pool(is_v1beta1=True, labels={"a": "b"}, expire_after=None)
    assert DriftCheck(edited, node_class(user_data="echo")).rehash(claim) == {}


def test_a_new_cluster_ca_drifts_a_node_but_an_unrecorded_or_unknown_one_does_not():
    made_from, of_class = pool(), node_class()
    upgraded, check = claim_of(made_from, of_class), DriftCheck(made_from, of_class, "old")
    assert check.drift(upgraded) is None
    recorded = claim_of(made_from, of_class, {**upgraded.meta.annotations, **check.rehash(upgraded)})

    assert check.drift(recorded) is None
    assert DriftCheck(made_from, of_class, "").drift(recorded) is None
    assert DriftCheck(made_from, of_class, "new").drift(recorded).reason == "NodeClassDrift"
    assert DriftCheck(made_from, of_class, "new").rehash(recorded) == {}
