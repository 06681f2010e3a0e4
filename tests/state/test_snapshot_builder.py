from datetime import timedelta

from msgspec.structs import replace

from rabbet.api import names
from rabbet.api.core.node import Hold
from rabbet.api.karpenter.nodeclaim import INITIALIZED, REGISTERED, NodeClaim, Planned
from rabbet.api.karpenter.pod_reservation import PodReservation
from rabbet.api.karpenter.stored import Stored
from rabbet.api.meta import Condition, Meta
from rabbet.api.taints import CORDONED
from rabbet.cloud.aws.api.ec2nodeclass import ClassSpec
from rabbet.cloud.aws.api.hash import hashed_class
from rabbet.state.config_map import SavedState, StateMap
from rabbet.state.objects import Objects
from rabbet.state.snapshot_builder import build_snapshot
from tests.builders import M5, NOW, daemon_set, node, pod, pool, replicas, requirements, resources

LATER = NOW + timedelta(minutes=10)
XLARGE = M5[1]
JOINED = (Condition.met(REGISTERED), Condition.met(INITIALIZED))


def claim(pods=(), *, deleting=False, **fields):
    labels = {names.NODE_POOL: "default", **XLARGE.labels}
    launched = {"provider_id": "aws:///a/i-node", "capacity": XLARGE.capacity, "allocatable": XLARGE.allocatable}
    return NodeClaim(
        Meta("claim", labels=labels, deleted_at=NOW if deleting else None),
        reservation=PodReservation.of("plan", pods, NOW, LATER),
        **launched | fields,
    )


def snapshot(now=NOW, **objects):
    node_class = hashed_class(Meta("default"), ClassSpec())
    pool_state = {"pools": [Stored(pool().meta, pool())], "classes": [Stored(node_class.meta, node_class)]}
    return build_snapshot(Objects(**pool_state | objects), lambda *_: M5, now)


def test_pods_with_a_reservation_on_a_booting_node_are_not_pending():
    pods = replicas(3, cpu="1")
    seen = snapshot(pods=pods, claims=[claim(pods[:2])])
    assert (len(seen.hosts[0].pods), len(seen.pending)) == (2, 1)
    assert len(snapshot(LATER, pods=pods, claims=[claim(pods[:2])]).pending) == 3


def test_what_the_real_node_cannot_hold_is_pending_again():
    pods = replicas(3, cpu="1")
    assert len(snapshot(pods=pods, claims=[claim(pods)], nodes=[node(cpu="2500m")]).pending) == 1


def test_a_reservation_does_not_take_a_sibling_that_cannot_run_there():
    picky = pod(owner="web", nodeSelector={names.ARCH: "arm64"})
    assert snapshot(pods=[picky], claims=[claim(replicas(1))]).pending == (picky,)


def test_an_unlaunched_claim_is_closed_and_is_charged_its_largest_alternative():
    unlaunched = NodeClaim(
        Meta("claim", labels={names.NODE_POOL: "default"}),
        requirements=requirements((names.INSTANCE_TYPE, "In", "m5.large", "m5.xlarge")),
        planned=Planned("m5.large", "a", "on-demand", 0.096),
    )
    seen = snapshot(claims=[unlaunched])
    assert (seen.hosts[0].is_open, seen.hosts[0].labels[names.ZONE]) == (False, "a")
    assert (seen.pool_states[0].in_use["cpu"], seen.pool_states[0].in_use["nodes"]) == (4000, 1)


def test_our_hold_is_no_taint_but_another_cordon_is():
    held = node(unschedulable=True, annotations={names.HOLD: Hold(LATER).encode()})
    assert snapshot(nodes=[held]).hosts[0].taints == ()
    assert snapshot(nodes=[node(unschedulable=True)]).hosts[0].taints == (CORDONED,)


def test_only_pods_that_will_come_back_are_planned_for_when_their_node_leaves():
    web = pod(owner="web", nodeName="node")
    staying = [
        pod(nodeName="node"),
        pod(owner="DaemonSet/agent", nodeName="node"),
        pod(owner="job", nodeName="node", annotations={names.DO_NOT_DISRUPT: "true"}),
        replace(web, meta=replace(web.meta, name="replaced-already", deleted_at=NOW)),
    ]
    seen = snapshot(pods=[web, *staying], nodes=[node()], claims=[claim(deleting=True, conditions=JOINED)])
    assert seen.pending == (web,)
    assert not seen.pool_states[0].in_use


def test_a_daemon_set_is_as_large_as_its_real_pods():
    real = pod(owner="DaemonSet/agent", namespace="kube-system", cpu="500m", nodeName="node")
    (seen,) = snapshot(pods=[real], daemon_sets=[daemon_set("agent", memory="1Gi")]).daemon_sets
    assert seen.pod.constraints.requests == resources(cpu="500m", memory="1Gi", pods=1)


def test_an_adopted_node_that_never_started_is_not_counted_on_for_ever():
    objects = {"claims": [claim(conditions=(Condition(REGISTERED, "True", since=NOW),))], "nodes": [node(ready=False)]}
    assert snapshot(**objects).hosts[0].is_open
    assert not snapshot(NOW + timedelta(hours=1), **objects).hosts[0].is_open


def test_a_broken_pool_is_set_aside_with_its_reason():
    pools = [
        Stored(Meta("bad"), None, ("spec.weight: too large",)),
        Stored(Meta("lost"), pool("lost", class_name="gone")),
    ]
    assert snapshot(pools=pools).broken_pools == {
        "bad": "spec.weight: too large",
        "lost": "EC2NodeClass gone does not exist",
    }


def test_saved_state_that_cannot_be_read_is_empty():
    assert StateMap(Meta(), {"state.json.gz": b"not gzip"}).saved_state() == SavedState()
