from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from extender.binder.rounds import lanes
from rabbet.api import names
from rabbet.api.core.volumes import CsiNode, Volume, VolumeClaim
from rabbet.api.meta import Meta
from rabbet.api.resources import Resources
from rabbet.api.taints import UNINITIALIZED_KEY, Taint
from tests.builders import daemon_set, pod, replicas
from tests.extender.rig import Rig, deleting, on

ANYTHING = [{"operator": "Exists"}]


def spread(app):
    selector = {"matchLabels": {"app": app}}
    return [{"topologyKey": names.ZONE, "maxSkew": 1, "whenUnsatisfiable": "DoNotSchedule", "labelSelector": selector}]


def beside(app):
    term = {"topologyKey": names.HOSTNAME, "labelSelector": {"matchLabels": {"app": app}}}
    return {"podAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}


def waiting_for(rig, name, pods, **node):
    rig.put(*pods)
    rig.reserve(name, pods)
    return rig.join(name, **{"held": True, **node})


def names_of(placements):
    return [each.meta.name for each, _ in placements]


def test_higher_priority_goes_first(rig):
    waiting_for(rig, "new", [pod("a"), pod("b", priority=5)])
    assert names_of(rig.ready()) == names_of(rig.ready()) == ["b", "a"]


@pytest.mark.parametrize(
    "node",
    [
        {"held": False},
        {"held": False, "unschedulable": True},
        {"unschedulable": False},
        {"ready": False},
        {"hold_seconds": 4},
        {"taints": [{"key": UNINITIALIZED_KEY, "effect": "NoSchedule"}]},
    ],
    ids=["open", "their-cordon", "hold-lifted", "not-ready", "hold-lapsing", "uninitialized"],
)
def test_nothing_is_bound_to_such_a_node(rig, node):
    waiting_for(rig, "new", [pod(tolerations=ANYTHING)], **node)
    assert rig.ready() == []


@pytest.mark.parametrize(
    "waiting",
    [
        pod(schedulingGates=[{"name": "wait"}]),
        deleting(pod()),
        pod(schedulerName="other"),
        pod(resourceClaims=[{"name": "gpu", "resourceClaimName": "gpu"}]),
        pod(volumes=[{"name": "data", "persistentVolumeClaim": {"claimName": "unbound"}}]),
        pod(status={"nominatedNodeName": "other"}),
        pod(nodeSelector={"disk": "ssd"}),
        pod(cpu="5"),
    ],
    ids=["gated", "deleting", "foreign", "resource-claim", "volume-claim", "preempting", "selector", "too-big"],
)
def test_such_a_pod_is_not_bound(rig, waiting):
    rig.put(VolumeClaim(Meta("unbound", "default")))
    waiting_for(rig, "new", [waiting, pod("plain")])
    assert names_of(rig.ready()) == ["plain"]


def test_a_pod_waits_for_its_device(rig):
    node = waiting_for(rig, "new", [pod(requests={"nvidia.com/gpu": "1"})])
    assert rig.ready() == []
    rig.put(replace(node, allocatable=node.allocatable + Resources({"nvidia.com/gpu": 1})))
    assert len(rig.ready()) == 1


def test_a_pod_waits_for_its_volumes_driver(rig):
    bound = Meta("data", "default", annotations={"pv.kubernetes.io/bind-completed": "yes"})
    rig.put(VolumeClaim(bound, "disk"), Volume(Meta("disk"), driver="ebs"))
    waiting_for(rig, "new", [pod(volumes=[{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}])])
    assert rig.ready() == []
    rig.put(CsiNode(Meta("new"), {"ebs": None}))
    assert len(rig.ready()) == 1


def test_a_start_up_taint_holds_back_only_pods_that_mind_it_and_hides_no_daemon_set(rig):
    pods = [pod("minds"), *replicas(2, cpu="2", tolerations=ANYTHING)]
    rig.put(*pods, daemon_set(cpu="1"))
    rig.reserve("new", pods, startup_taints=(Taint("cni", "NoSchedule"),))
    rig.join("new", held=True, started=False, taints=[{"key": "cni", "effect": "NoSchedule"}])
    assert names_of(rig.ready()) == [pods[1].meta.name]


def test_a_vanished_pods_capacity_goes_to_another_of_its_owner(rig):
    gone, successor = replicas(2)
    waiting_for(rig, "new", [gone])
    rig.delete(gone)
    rig.put(successor, pod(owner="other"))
    assert names_of(rig.ready()) == [successor.meta.name]


def test_spread_holds_at_each_step_when_fewer_pods_come_than_were_planned(rig):
    pods = replicas(6, topologySpreadConstraints=spread("web"))
    rig.put(*pods)
    for zone in "abc":
        rig.reserve(zone, pods[:3])
        rig.join(zone, held=True, labels={names.ZONE: zone})
    counts = Counter(dict.fromkeys("abc", 0))
    while ready := rig.ready():
        for each, zone in ready:
            counts[zone] += 1
            assert max(counts.values()) - min(counts.values()) <= 1
            rig.put(on(zone, each))
    assert counts == dict.fromkeys("abc", 2)


def test_pods_that_count_each_other_share_a_lane(rig):
    follower, leader = pod("follower", affinity=beside("db")), pod("leader", labels={"app": "db"})
    web = replicas(2, topologySpreadConstraints=spread("web"))
    waiting_for(rig, "new", [follower, leader, *web, pod("x"), pod("y")], labels={names.ZONE: "a"})
    found = sorted(map(names_of, lanes(rig.ready())))
    assert found == [["leader", "follower"], [each.meta.name for each in web], ["x"], ["y"]]


NODES = st.sampled_from("abc")
STEPS = st.one_of(
    st.tuples(st.just("pod"), st.integers(0, 11), st.sampled_from(["", "", "a", "b", "c", "gone", "deleting"])),
    st.tuples(st.just("node"), NODES, st.sampled_from(["held", "held", "open", "small", "moved", "gone", "deleting"])),
    st.tuples(st.just("claim"), NODES, st.integers(0, 11)),
)
PODS = (*replicas(6, cpu="1", topologySpreadConstraints=spread("web")), *replicas(6, "job", cpu="1500m"))


def take(rig, kind, which, how):
    if kind == "claim":
        rig.reserve(which, PODS[how:][:4])
        return
    if kind == "pod":
        rig.put(item := on(how if len(how) == 1 else "", PODS[which]))
    else:
        zone = "a" if how == "moved" else which
        item = rig.join(which, held=how != "open", cpu="2" if how == "small" else "4", labels={names.ZONE: zone})
    if how == "gone":
        rig.delete(item)
    elif how == "deleting":
        rig.put(deleting(item))


@settings(max_examples=60)
@given(st.lists(STEPS, min_size=10, max_size=30))
def test_following_changes_decides_as_a_fresh_start_does_and_never_overbooks(steps):
    follower, fresh = Rig(), Rig()
    start = [("pod", i, "") for i in range(12)] + [("node", n, "held") for n in "abc"] + [("claim", "a", 3)]
    for step in start + steps:
        take(follower, *step)
        ready = follower.ready()
    fresh.put(*follower.informers.pods.all(), *follower.informers.claims.all(), *follower.informers.nodes.all())
    assert [(each.meta.name, name) for each, name in ready] == [(each.meta.name, name) for each, name in fresh.ready()]
    for name in {name for _, name in ready}:
        pods = [*follower.informers.pods_by_node.get(name), *(each for each, there in ready if there == name)]
        assert Resources.total(each.constraints.requests for each in pods).fits_in(
            fresh.informers.nodes.get(name).allocatable
        )
