from datetime import timedelta

import msgspec
import pytest

from rabbet.api import names
from rabbet.api.karpenter.nodeclaim import decode_claim
from rabbet.api.karpenter.pod_reservation import RESERVATION, PodReservation
from rabbet.disruption.execution.nomination import next_releases
from rabbet.state.objects import Objects
from rabbet.state.snapshot_builder import build_snapshot, scheduler_snapshot
from tests.builders import NOW, node, pod, replicas

GATED = {"schedulingGates": [{"name": names.STEERING_GATE}], "status": {}, "cpu": "1"}
SPREAD = {"maxSkew": 1, "topologyKey": names.ZONE, "whenUnsatisfiable": "DoNotSchedule"}
SPREAD["labelSelector"] = {"matchLabels": {"app": "web"}}


def claim(name, pods, started="True"):
    reservation = PodReservation.of("drifted-1", pods, NOW, NOW + timedelta(minutes=5))
    status = {"providerID": f"aws:///a/i-{name}", "conditions": [{"type": "Initialized", "status": started}]}
    metadata = {"name": name, "annotations": RESERVATION.patch(reservation)}
    manifest = {"metadata": metadata, "spec": {"nodeClassRef": {"name": "default"}}, "status": status}
    return decode_claim(msgspec.json.encode(manifest))


def cluster(gated, others=(), started="True", **reserved):
    nodes = [node(name, labels={names.ZONE: name}) for name in reserved]
    claims = [claim(name, gated[:count], started) for name, count in reserved.items()]
    return Objects(pods=[*gated, *others], nodes=nodes, claims=claims)


def released(objects, seconds=0, just_opened=()):
    gated = [(each, timedelta(seconds=seconds)) for each in objects.pods if each.awaits_nomination]
    return [each.node_name for each in next_releases(scheduler_snapshot(objects), gated, just_opened, NOW)]


def test_each_reservation_gets_its_count_and_further_pods_go_to_the_scheduler_at_once():
    assert released(cluster(replicas(4, **GATED), a=2, b=1)) == ["a", "a", "b", ""]


def test_no_pod_waits_for_a_node_that_is_still_starting():
    assert released(cluster(replicas(1, **GATED), started="False", a=1)) == [""]


def test_a_hard_spread_has_one_pod_on_its_way_to_each_zone():
    assert released(cluster(replicas(4, topologySpreadConstraints=[SPREAD], **GATED), a=2, b=2)) == ["a", "b"]


def test_a_pod_waits_until_the_scheduler_has_seen_the_uncordon_but_not_for_long():
    objects = cluster(replicas(1, **GATED), a=1)
    assert (released(objects, 9, {"a"}), released(objects, 10, {"a"})) == ([], [""])


def test_a_pod_whose_capacity_was_taken_soon_goes_without_a_nomination():
    objects = cluster(replicas(1, **GATED), [pod(cpu="4", nodeName="a")], a=1)
    assert (released(objects), released(objects, 3)) == ([], [""])


def test_a_gated_pod_takes_its_reservation_and_no_node_is_launched_for_it():
    snapshot = build_snapshot(cluster(replicas(2, **GATED), a=1), lambda *_: (), NOW)
    assert (len(snapshot.hosts[0].pods), snapshot.pending) == (1, ())


@pytest.mark.parametrize(("ours", "needs_node"), [("a", True), ("b", False)])
def test_a_nomination_of_ours_that_failed_is_not_taken_for_preemption(ours, needs_node):
    status = {"conditions": [{"type": "PodScheduled", "status": "False", "reason": "Unschedulable"}]}
    failed = pod(annotations={names.NOMINATED: ours}, status={**status, "nominatedNodeName": "a"})
    assert failed.needs_new_room == needs_node
