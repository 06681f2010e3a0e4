"""The binder and the verbs against the real scheduler, on nodes and reservations that the tests make by hand."""

import base64
import itertools
import ssl
from collections import Counter
from datetime import UTC, datetime

import pytest
import urllib3

from rabbet.api import names
from rabbet.api.meta import timestamp
from testkit.driver import deployment, holds, pod, until
from testkit.stage import (
    BY_HAND,
    PATIENT,
    bound_by,
    held_nodes,
    in_parallel,
    join,
    node_of,
    overbooked_nodes,
    reserve,
    wait_bound,
    wait_unschedulable,
)
from tests.live.relay import Relay

pytestmark = [
    pytest.mark.sandbox(**BY_HAND),
    pytest.mark.sandbox(settings={"SCHEDULER_NAMES": "default-scheduler,second"}),
]


def priority_class(name, value):
    return {"apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass", "metadata": {"name": name}, "value": value}


def wait_until_known(cluster):
    """Returns once the extender's watches have shown it everything up to now: it binds a pod that is reserved last."""
    marker = cluster.create(
        pod("marker", nodeSelector={"marker": "yes"}, tolerations=[{"key": "marker", "operator": "Exists"}])
    )
    reserve(cluster, "marker", [marker], plan="marker")
    join(cluster, "marker", labels={"marker": "yes"}, taints=[{"key": "marker", "effect": "NoSchedule"}])
    wait_bound(cluster, 1, "marker")


@pytest.mark.sandbox(
    replicas=2, settings={"extender.DISABLE_LEADER_ELECTION": "false", "LEASE_DURATION": "4s", "BIND_QPS": "10"}
)
def test_a_second_replica_finishes_the_batch_of_a_killed_binder(either_cluster):
    cluster = either_cluster
    cluster.apply(deployment("web", 40, cpu="400m"))
    pods = wait_unschedulable(cluster, 40)
    for index in range(4):
        reserve(cluster, f"node-{index}", pods[:10])
        join(cluster, f"node-{index}")

    def binds(name):
        return cluster.metric(name, "rabbet_binder_binds_total", result="bound")

    replicas = {"extender", "extender-2"}
    leader = until(lambda: next(filter(binds, replicas), None), "the first binds")
    cluster.kill(leader)
    assert not all(each["spec"].get("nodeName") for each in cluster.pods())

    pods = wait_bound(cluster, 40)
    until(lambda: not held_nodes(cluster), "the nodes to be opened")
    assert set(Counter(each["spec"]["nodeName"] for each in pods).values()) == {10}
    assert {bound_by(each) for each in pods} == {"binder"}
    assert not any(each["spec"].get("unschedulable") for each in cluster.list("Node"))

    [successor] = replicas - {leader}
    assert binds(successor)
    cluster.terminate(successor)
    assert not cluster.get("Lease", "rabbet-binder", "kube-system")["spec"]["holderIdentity"]


def test_pods_are_scheduled_while_the_extender_hangs_and_while_it_is_down(either_cluster):
    cluster = either_cluster
    join(cluster, "one", held=False)
    join(cluster, "two", held=False)
    cluster.freeze("extender")
    cluster.create(pod("while-hanging"))
    wait_bound(cluster, 1)
    cluster.kill("extender")
    cluster.create(pod("while-down"))
    assert {bound_by(each) for each in wait_bound(cluster, 2)} == {None}


def test_a_pod_goes_to_free_capacity_of_its_own_ratio_where_the_scheduler_alone_would_take_the_wider(either_cluster):
    cluster, tries = either_cluster, itertools.count()
    for name, cpu, memory in (("snug", "14900m", "55Gi"), ("wide", "4", "48Gi")):
        join(cluster, name, held=False, cpu="16", memory="64Gi")
        cluster.create(pod(f"on-{name}", cpu=cpu, memory=memory, nodeName=name))

    def lands_on():
        name = f"cache-{next(tries)}"
        cluster.create(pod(name, cpu="1", memory="8Gi", terminationGracePeriodSeconds=0))
        chosen = until(lambda: node_of(cluster, name), "the pod to be bound")
        cluster.delete("Pod", name)
        return chosen

    wanted = "snug" if cluster.options.register_extender else "wide"
    # The extender hears of a node's pods a moment after the scheduler.
    until(lambda: lands_on() == wanted, f"a pod to land on {wanted}")


def test_only_our_pods_are_bound_and_only_our_cordons_removed(cluster):
    ours = cluster.create(pod("ours"))
    gated = cluster.create(pod("gated", schedulingGates=[{"name": "example.test/wait"}]))
    foreign = cluster.create(pod("foreign", schedulerName="other"))
    second = cluster.create(pod("second", schedulerName="second"))
    cordoned = cluster.create(pod("cordoned", nodeSelector={names.HOSTNAME: "theirs"}))
    reserve(cluster, "theirs", [cordoned], plan="other")
    join(cluster, "theirs", held=False, unschedulable=True)
    reserve(cluster, "held", [ours, second, gated, foreign])
    join(cluster, "held")

    until(lambda: not held_nodes(cluster), "the node to be opened")
    assert [each["metadata"]["name"] for each in wait_bound(cluster, 2)] == ["ours", "second"]
    assert cluster.get("Node", "theirs")["spec"]["unschedulable"]
    [event] = until(lambda: cluster.events("Scheduled", "ours"), "the Scheduled event")
    assert event["message"].endswith("default/ours to held")


def test_a_node_stays_held_until_the_scheduler_is_back_from_an_outage(cluster):
    """Else a scheduler that has not heard of our bind gives the same capacity to the rival."""
    with Relay.to_api_server(cluster) as relay:
        (kubeconfig,) = relay.settings_for(cluster, "kube-scheduler").values()
        cluster.configure(register_extender=False, scheduler_config={"clientConnection": {"kubeconfig": kubeconfig}})
        ours, rival = (cluster.create(pod(name, cpu="3")) for name in ("ours", "rival"))
        wait_unschedulable(cluster, 2)
        relay.lag["pods"] = 600
        cluster.kill("extender")
        until(lambda: timestamp(datetime.now(UTC)) > rival["metadata"]["creationTimestamp"], "the next second")
        cluster.start("extender")
        reserve(cluster, "new", [ours])
        join(cluster, "new")
        wait_bound(cluster, 1)
        holds(lambda: held_nodes(cluster), "the node to stay held", seconds=3)

        relay.lag["pods"] = 0
        cluster.create(pod("since", cpu="3"))
        until(lambda: not held_nodes(cluster), "the node to be opened", timeout=30)
        assert (node_of(cluster, "ours"), overbooked_nodes(cluster)) == ("new", [])


def test_a_lagging_watch_neither_doubles_a_bind_nor_hides_a_released_hold(cluster):
    with Relay.to_api_server(cluster) as relay:
        cluster.configure(settings=cluster.options.settings | relay.settings_for(cluster, "extender"))
        cluster.apply(deployment("web", 4, cpu="2", nodeSelector={"web": "yes"}))
        pods = wait_unschedulable(cluster, 4)
        taint = {"key": "theirs", "effect": "NoSchedule"}
        for name in ("held", "lifted"):
            join(cluster, name, labels={"web": "yes"}, started=False)
        until(
            lambda: all(len(each["spec"]["taints"]) == 1 for each in cluster.list("Node")), "only the cordons' taints"
        )
        wait_until_known(cluster)
        until(lambda: held_nodes(cluster) == ["held", "lifted"], "the marker's node to be opened")

        relay.lag = {"pods": 3600, "nodes": 3600}
        cluster.patch("Node", "lifted", {"spec": {"unschedulable": None, "taints": [taint]}})
        reserve(cluster, "lifted", pods[:2])
        reserve(cluster, "held", pods[:2])
        assert {each["spec"]["nodeName"] for each in wait_bound(cluster, 2, "web")} == {"held"}
        holds(lambda: wait_bound(cluster, 2, "web") and not overbooked_nodes(cluster), seconds=1)
        relay.lag = {}


@pytest.mark.parametrize(
    "cluster",
    [{"scheduler_config": {"extender": {**PATIENT["extender"], "nodeCacheCapable": form}}} for form in (True, False)],
    ids=["names", "objects"],
    indirect=True,
)
def test_a_refused_pod_evicts_nobody_and_starts_elsewhere_when_its_reservation_expires(cluster):
    cluster.apply(priority_class("high", 1000))
    join(cluster, "busy", held=False)
    cluster.create(pod("victim", cpu="3", nodeName="busy"))
    gate = [{"name": "example.test/wait"}]
    urgent = cluster.create(pod("urgent", cpu="3", priorityClassName="high", schedulingGates=gate))
    reserve(cluster, "slow", [urgent])
    join(cluster, "free", held=False)
    until(lambda: not cluster.get("Node", "free")["spec"].get("taints"), "the free node to be usable")
    wait_until_known(cluster)
    preempts = cluster.metric("extender", "rabbet_extender_request_duration_seconds_count", verb="preempt")

    cluster.patch("Pod", "urgent", {"spec": {"schedulingGates": None}})
    wait_unschedulable(cluster, 1, "urgent", saying="planned for another node")
    assert cluster.metric("extender", "rabbet_extender_request_duration_seconds_count", verb="preempt") > preempts
    until(lambda: not held_nodes(cluster), "the cluster to go quiet")

    cluster.delete("NodeClaim", "slow")
    until(lambda: node_of(cluster, "urgent") == "free", "the pod to be nudged", timeout=50)
    assert "deletionTimestamp" not in cluster.get("Pod", "victim")["metadata"]

    cluster.create(pod("unplanned", cpu="3", priorityClassName="high"))
    until(lambda: "deletionTimestamp" in cluster.get("Pod", "victim")["metadata"], "ordinary preemption")


@pytest.mark.sandbox(scheduler_config=PATIENT | {"percentageOfNodesToScore": 1})
def test_pods_reach_their_nodes_when_the_scheduler_offers_only_a_sample(cluster):
    in_parallel(lambda index: join(cluster, f"node-{index}", held=False), range(150))
    until(lambda: not any(node["spec"].get("taints") for node in cluster.list("Node")), "the nodes to be usable")
    planned = {f"web-{index}": f"node-{index * 15}" for index in range(10)}
    for name, node_name in planned.items():
        reserve(cluster, node_name, [cluster.create(pod(name, schedulingGates=[{"name": "example.test/wait"}]))])
    wait_until_known(cluster)
    refusals = cluster.metric("extender", "rabbet_extender_refusals_total")

    for name in planned:
        cluster.patch("Pod", name, {"spec": {"schedulingGates": None}})
    wait_bound(cluster, len(planned) + 1)
    assert {name: node_of(cluster, name) for name in planned} == planned
    assert cluster.metric("extender", "rabbet_extender_refusals_total") > refusals


@pytest.mark.sandbox(extender_binds=True, scheduler_config=PATIENT)
def test_bind_is_idempotent_and_only_for_the_scheduler(cluster):
    join(cluster, "one", held=False)
    uid = cluster.create(pod("web"))["metadata"]["uid"]
    assert bound_by(wait_bound(cluster, 1)[0]) == "scheduler"

    def call(node_name, *identity):
        secret = cluster.get("Secret", "rabbet-extender-cert", "kube-system")
        context = ssl.create_default_context(cadata=base64.b64decode(secret["data"]["ca.crt"]).decode())
        if identity:
            context.load_cert_chain(*identity)
        body = {"PodName": "web", "PodNamespace": "default", "PodUID": uid, "Node": node_name}
        pool = urllib3.PoolManager(ssl_context=context, timeout=60)
        return pool.request("POST", f"{cluster.url('extender', 'https')}/bind", json=body)

    identity = (cluster.layout.pki / "client.crt", cluster.layout.pki / "client.key")
    assert call("one").status == 403
    assert call("one", *identity).json() == {"Error": ""}
    assert "already assigned" in call("two", *identity).json()["Error"]
