"""Volumes that are made beforehand, published by nodes, or shared."""

import json
from datetime import UTC, datetime, timedelta

import pytest
from msgspec.structs import replace

from rabbet.api import names
from rabbet.api.core.volumes import (
    BIND_COMPLETED,
    EBS_DRIVER,
    LOCAL_DISK_GB,
    NO_PROVISIONER,
    Storage,
    StorageClass,
    decode_volume,
    decode_volume_claim,
)
from rabbet.api.meta import Meta
from rabbet.scheduling.filters import Filters
from rabbet.scheduling.snapshot import Snapshot
from rabbet.state.objects import by_key
from tests.builders import instance_type, node, pod, replicas
from tests.planner.builders import (
    apart,
    host,
    mounting,
    only_refusal,
    planned,
    pods_by,
    pool_state,
    spread,
    term,
    types_of,
)

PLAIN = instance_type("plain", 4, 16, 0.1, attach_limits={EBS_DRIVER: 25})
DISKS = instance_type("disks", 4, 16, 0.2, labels={LOCAL_DISK_GB: "75"})
POOL = pool_state(types=[PLAIN, DISKS])


def claim(name, size="1Gi", mode="ReadWriteOnce", **spec):
    spec |= {"storageClassName": "manual", "accessModes": [mode], "resources": {"requests": {"storage": size}}}
    metadata = {"name": name, "namespace": "default", "annotations": {BIND_COMPLETED: "yes"}}
    return decode_volume_claim(json.dumps({"metadata": metadata, "spec": spec}).encode())


def volume(name, where, key=names.ZONE, size="1Gi", mode="ReadWriteOnce", driver=EBS_DRIVER, **spec):
    terms = [{"matchExpressions": [{"key": key, "operator": "In", "values": [where]}]}]
    spec = {"storageClassName": "manual", "accessModes": [mode], "capacity": {"storage": size}, **spec}
    spec |= {"nodeAffinity": {"required": {"nodeSelectorTerms": terms}}, "csi": {"driver": driver}}
    return decode_volume(json.dumps({"metadata": {"name": name, "labels": {"disk": name}}, "spec": spec}).encode())


def storage(claims, volumes=(), driver=NO_PROVISIONER):
    return Storage(by_key(claims), by_key(volumes), {"manual": StorageClass(Meta("manual"), driver, True)})


def users(*claims, **spec):
    return [pod(name, owner="db", labels={"app": "db"}, volumes=mounting(name), **spec) for name in claims]


@pytest.mark.parametrize("count", [2, 100])
def test_each_pod_that_awaits_a_local_volume_gets_its_own_node_with_disks(count):
    claims = [f"x{index}" for index in range(count)]
    result = planned(users(*claims, cpu="10m"), POOL, storage=storage(map(claim, claims)), hosts=[host()])
    assert types_of(result) == ["disks"] * count


def test_one_node_serves_a_pod_with_two_local_claims_or_pods_that_share_one():
    found = storage([claim("x"), claim("y")])
    for pods in ([pod(volumes=mounting("x", "y"))], replicas(3, cpu="100m", volumes=mounting("x"))):
        result = planned(pods, POOL, storage=found)
        assert (types_of(result), result.unplaced) == (["disks"], ())


def test_no_node_is_launched_whose_disks_are_smaller_than_the_claim():
    assert only_refusal(planned(users("x"), POOL, storage=storage([claim("x", "100Gi")]))).code == "volume-topology"


def test_a_free_local_volume_serves_one_pod_and_the_other_gets_a_node():
    found = storage([claim("x"), claim("y")], [volume("v", "node", names.HOSTNAME)])
    result = planned(users("x", "y"), POOL, storage=found, hosts=[host(labels={LOCAL_DISK_GB: "75"})])
    assert (len(result.existing["node"]), types_of(result)) == (1, ["disks"])


@pytest.mark.parametrize(("joined", "code"), [(1, None), (-1, "volume-topology")])
def test_only_a_node_that_is_newer_than_the_claim_is_expected_to_publish_its_volume(joined, code):
    at = datetime(2026, 1, 1, tzinfo=UTC)
    made = replace(node(), meta=Meta("node", created_at=at + timedelta(minutes=joined)))
    wanted = replace(claim("x"), meta=Meta("x", "default", created_at=at))
    ready = host(labels={LOCAL_DISK_GB: "75"}, node=made, claim=object())
    refusal = Filters(Snapshot(hosts=(ready,), storage=storage([wanted]))).refusal(*users("x"), "node")
    assert (refusal and refusal.code) == code


def test_each_hand_made_volume_brings_one_pod_to_its_zone():
    found = storage(map(claim, "xyz"), [volume("v", "b"), volume("w", "c")])
    result = planned(users(*"xyz"), POOL, storage=found)
    assert (pods_by(result), only_refusal(result).code) == ({"b": 1, "c": 1}, "volume-unusable")


@pytest.mark.parametrize(
    "unsuitable",
    [
        {"size": "1Mi"},
        {"mode": "ReadOnlyMany"},
        {"volumeMode": "Block"},
        {"claimRef": {"name": "other"}},
        {"storageClassName": "s"},
    ],
)
def test_a_volume_that_kubernetes_would_not_bind_is_passed_over(unsuitable):
    found = storage([claim("x")], [volume("v", "a", **unsuitable), volume("w", "c", size="9Gi")])
    assert pods_by(planned(users("x"), POOL, storage=found)) == {"c": 1}


def test_the_choice_of_volume_follows_selectors_nodepools_and_anti_affinity():
    volumes = [volume(f"{zone}{n}", zone) for zone in "abc" for n in (1, 2)]
    selective = storage([claim("x", selector={"matchLabels": {"disk": "c2"}})], volumes)
    assert pods_by(planned(users("x"), POOL, storage=selective)) == {"c": 1}
    found = storage(map(claim, "xyz"), volumes)
    assert pods_by(planned(users("x"), pool_state(requires=[(names.ZONE, "In", "b")]), storage=found)) == {"b": 1}
    separate = users(*"xyz", affinity=apart(term(names.ZONE, "db")))
    assert pods_by(planned(separate, POOL, storage=found)) == {"a": 1, "b": 1, "c": 1}


@pytest.mark.parametrize("choosy", [{"size": "9Gi"}, {"selector": {"matchLabels": {"disk": "large"}}}])
@pytest.mark.parametrize("priority", [0, -1])
def test_a_claim_that_any_volume_suits_leaves_another_its_only_one(choosy, priority):
    found = storage([claim("x"), claim("y", **choosy)], [volume("large", "a", size="9Gi"), volume("small", "b")])
    result = planned([*users("x"), *users("y", priority=priority)], POOL, storage=found)
    assert {each.pods[0].meta.name: each.offering.zone for each in result.nodes} == {"x": "b", "y": "a"}


def test_the_claim_with_the_fewest_volumes_chooses_first():
    claims = [claim("x"), claim("y", selector={"matchLabels": {"disk": "v"}})]
    result = planned(users("x", "y"), POOL, storage=storage(claims, [volume("v", "a"), volume("w", "b")]))
    assert pods_by(result) == {"a": 1, "b": 1}


def test_a_volume_that_a_pod_on_a_starting_node_will_take_is_not_given_again():
    first, second = users("x", "y")
    found = storage(map(claim, "xy"), [volume("v", "a"), volume("w", "b")])
    result = planned([second], POOL, storage=found, hosts=[host(pods=[first], is_starting=True)])
    assert pods_by(result) == {"b": 1}


def shared(mode="ReadWriteOnce", **fields):
    return storage([claim("x", mode=mode, volumeName="v")], [volume("v", "a", mode=mode, **fields)])


@pytest.mark.parametrize("mode", ["ReadWriteOnce", "ReadWriteMany"])
def test_a_shared_volume_is_one_attachment(mode):
    result = planned(replicas(100, cpu="10m", volumes=mounting("x")), pool_state(types=[PLAIN]), storage=shared(mode))
    assert [len(each.pods) for each in result.nodes] == [100]


def test_pods_that_share_a_read_write_once_volume_share_a_node_whatever_is_cheaper_or_preferred():
    types = pool_state(types=[instance_type("small", 2, 8, 0.01), instance_type("large", 8, 32, 1)])
    soft = [spread(names.HOSTNAME, whenUnsatisfiable="ScheduleAnyway")]
    pods = [
        *replicas(2, cpu="1500m", volumes=mounting("x"), topologySpreadConstraints=soft),
        pod(cpu="1", volumes=mounting("x")),
    ]
    result = planned(pods, types, storage=shared(), hosts=[host(cpu="2")])
    assert (types_of(result), result.existing, result.unplaced) == (["large"], {}, ())


def test_pods_for_which_the_volumes_node_has_no_room_get_no_other():
    pods = replicas(5, cpu="1500m", volumes=mounting("x"))
    result = planned(pods, POOL, storage=shared())
    assert ([len(each.pods) for each in result.nodes], only_refusal(result).code) == ([2], "volume-in-use")
    holder = host(cpu="2", pods=[pod(cpu="1", volumes=mounting("x"), nodeName="node")])
    result = planned(pods, POOL, storage=shared(), hosts=[holder, host("other")])
    assert (result.nodes, result.existing, only_refusal(result).code) == ((), {}, "volume-in-use")
    assert not planned(pods, POOL, storage=shared(driver="efs.csi.aws.com"), hosts=[holder]).unplaced
    assert planned(pods[:2], POOL, storage=shared(), hosts=[replace(holder, is_leaving=True)]).nodes
