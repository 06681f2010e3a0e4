"""However a node's end begins, it is drained first and its instance ends with it."""

from datetime import UTC, datetime, timedelta

import pytest

from rabbet.api import names
from rabbet.api.annotations import decode_versioned
from rabbet.api.karpenter.pod_reservation import PodReservation
from testkit.driver import condition, daemon_set, deployment, example, holds, pod, until
from testkit.manifests import node_class, node_pool, pod_budget

pytestmark = pytest.mark.sandbox(
    settings={"REPLAN_INTERVAL": "1s", "MIN_DRAIN_TIME": "0.5s", "TERMINATION_POLL_INTERVAL": "0.5s"}
)


def name_of(manifest):
    return manifest["metadata"]["name"]


def alive(cluster):
    return {instance.id for instance in cluster.instances()}


def test_deleting_a_node_a_claim_or_the_pool_ends_the_instance(cluster):
    cluster.apply(node_class(), node_pool(), deployment("web", 2))
    for kind in ("Node", "NodeClaim"):
        cluster.wait_running("web", 2)
        cluster.wait_matched(1)
        (old,) = alive(cluster)

        cluster.delete(kind, name_of(cluster.list(kind)[0]))

        until(lambda old=old: old not in alive(cluster), f"the instance of the deleted {kind} to end")
    cluster.wait_running("web", 2)
    cluster.wait_matched(1)
    assert len(cluster.ec2.instances()) == 3

    cluster.delete("NodePool", "default")

    cluster.wait_matched(0)


@pytest.mark.parametrize("version", ["v1", "v1beta1"])
def test_an_expired_node_is_replaced_and_its_pods_run_again(cluster, version):
    its_class, pool = (node_class(), node_pool(template={"expireAfter": "12s"})) if version == "v1" else example()
    if version == "v1beta1":
        pool["spec"]["disruption"] = {"expireAfter": "12s"}
    cluster.apply(its_class, pool, deployment("web", 2))
    first = until(cluster.instances, "a launch")[0]
    before = {name_of(each) for each in cluster.wait_running("web", 2)}

    until(lambda: first.id not in alive(cluster), "the expired instance to end")

    assert before.isdisjoint(name_of(each) for each in cluster.wait_running("web", 2))
    assert cluster.metric("provisioner", "karpenter_nodeclaims_disrupted_total", reason="expired") >= 1


@pytest.mark.sandbox(settings={"RESERVATION_LINGER": "6s"})
def test_a_drain_waits_for_the_budget_keeps_its_replacement_and_takes_daemons_last(cluster):
    cluster.apply(
        node_class(), node_pool(), daemon_set("agent"), deployment("web", 1), pod_budget("web", minAvailable=1)
    )
    (web,) = cluster.wait_running("web", 1)
    (agent,) = cluster.wait_running("agent", 1)
    (old,) = alive(cluster)

    # As a repair that was cut short leaves it. It must not force this drain.
    stale = {"metadata": {"annotations": {names.TERMINATION_TIMESTAMP: "2020-01-01T00:00:00Z"}}}
    cluster.patch("NodeClaim", name_of(cluster.list("NodeClaim")[0]), stale)

    cluster.delete("Node", web["spec"]["nodeName"])

    until(lambda: cluster.events("FailedDraining"), "the budget to refuse")
    untouched = {name_of(web), name_of(agent)}
    holds(
        lambda: untouched <= set(map(name_of, cluster.pods())) and old in alive(cluster), "the node's pods", seconds=2
    )

    def reserved_until():
        (new,) = (each for each in cluster.list("NodeClaim") if "deletionTimestamp" not in each["metadata"])
        return decode_versioned(new["metadata"]["annotations"][names.RESERVATION], PodReservation).expires

    until(lambda: len(alive(cluster)) == 2, "a replacement")
    until(lambda: reserved_until() < datetime.now(UTC) + timedelta(seconds=6), "its hold to end")
    first = reserved_until()
    until(lambda: reserved_until() > first, "its reservation to be renewed")

    cluster.scale("web", 2)

    until(lambda: old not in alive(cluster), "the instance to end")
    cluster.wait_running("web", 2)
    evicted = sorted(cluster.events("Evicted"), key=lambda event: int(event["metadata"]["resourceVersion"]))
    assert [event["involvedObject"]["name"] for event in evicted] == [name_of(web), name_of(agent)]


def test_a_protected_pod_stalls_the_drain_until_the_grace_period_ends(cluster):
    protected = pod("keep", annotations={names.DO_NOT_DISRUPT: "true"}, terminationGracePeriodSeconds=1)
    cluster.apply(node_class(), node_pool(template={"terminationGracePeriod": "6s"}), protected)
    cluster.wait_running("keep", 1)

    cluster.delete("NodeClaim", name_of(cluster.list("NodeClaim")[0]))

    until(lambda: cluster.events("FailedDraining"), "the drain to stall")
    cluster.wait_matched(0)
    until(lambda: cluster.events("Disrupted", "keep"), "an Event on the pod")
    assert cluster.events("Evicted", "keep") == []


def test_a_dead_instance_is_not_waited_for_even_if_its_pods_are_protected(cluster):
    cluster.apply(node_class(), node_pool(), pod("keep", annotations={names.DO_NOT_DISRUPT: "true"}))
    cluster.wait_running("keep", 1)

    cluster.ec2.terminate(*alive(cluster), notify=False)

    cluster.wait_matched(0)


@pytest.mark.sandbox(settings={"GARBAGE_COLLECTION_INTERVAL": "1s", "GARBAGE_COLLECTION_GRACE": "1s"})
def test_a_claim_forced_away_still_has_its_node_drained_and_its_instance_ended(cluster):
    cluster.apply(node_class(), node_pool(), deployment("web", 1), pod_budget("web", maxUnavailable=0))
    cluster.wait_running("web", 1)
    (old,) = alive(cluster)
    claim = until(lambda: [c for c in cluster.list("NodeClaim") if condition(c, "Ready")["status"] == "True"])[0]

    cluster.patch("NodeClaim", name_of(claim), {"metadata": {"finalizers": None}})
    cluster.delete("NodeClaim", name_of(claim))

    until(lambda: cluster.events("FailedDraining"), "the budget to refuse")
    holds(lambda: old in alive(cluster), "the instance")
    cluster.delete("PodDisruptionBudget", "web", "default")
    until(lambda: old not in alive(cluster), "the instance to end")
