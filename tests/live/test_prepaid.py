"""Capacity reservations and commitments, from the first launch to their end."""

import json
from collections import Counter
from datetime import UTC, datetime, timedelta

import pytest

from rabbet.api import names
from testkit.capacity_reservations import TAGS, buy_block, lend, reserve
from testkit.driver import deployment, until
from testkit.manifests import commitment, node_class, node_pool

pytestmark = pytest.mark.sandbox(
    programs=("extender", "provisioner"),
    boot_seconds=0,
    settings={
        "MIN_DRAIN_TIME": "0s",
        "TERMINATION_POLL_INTERVAL": "300ms",
        "SUBNET_REFRESH_INTERVAL": "1s",
        "MIN_NODE_AGE": "0s",
        "WORKLOAD_COOLDOWN": "0s",
        "CONSOLIDATION_THRESHOLD": "0",
    },
)
ID = names.CAPACITY_RESERVATION_ID


def running_in(cluster, kind="Node"):
    labels = (each["metadata"]["labels"] for each in cluster.list(kind))
    return Counter(each.get(ID) or each.get(names.CAPACITY_TYPE) for each in labels)


def answer(cluster, *arguments):
    return json.loads(cluster.run("rabbet", *arguments, "-o", "json").stdout)


def test_reservations_are_used_first_and_each_kind_is_followed_to_its_end(cluster):
    ec2 = cluster.aws("ec2")
    ordinary, dropped, source = reserve(ec2), reserve(ec2, tags={}), reserve(ec2, count=2, tags={})
    lent = lend(ec2, source)
    terms = [{"tags": TAGS}, {"id": dropped}]
    pool = node_pool(
        types=["m5.large"],
        capacity_types=["reserved", "on-demand"],
        disruption={"consolidateAfter": "Never", "budgets": [{"nodes": "100%"}]},
    )
    cluster.apply(node_class(capacityReservationSelectorTerms=terms), pool, deployment("web", 4, cpu="1500m"))
    cluster.wait_running("web", 4)
    assert running_in(cluster) == {ordinary: 1, dropped: 1, lent: 1, "on-demand": 1}
    assert [call.fleet_errors for call in cluster.ec2.calls("CreateFleet") if call.client_token] == [[]] * 4
    (kept,) = (
        each["metadata"]["name"] for each in cluster.list("Node") if each["metadata"]["labels"].get(ID) == ordinary
    )
    assert answer(cluster, "why", "node", kept)["capacityType"] == "reserved"

    # A block is drained 40 minutes before its end, so only a lookup and a launch come between.
    block = buy_block(ec2, datetime.now(UTC) + timedelta(minutes=40, seconds=25))
    until(lambda: block in json.dumps(cluster.get("EC2NodeClass", "default")["status"]), "the block to be found")
    cluster.scale("web", 5)
    until(lambda: block in running_in(cluster), "a node in the block")

    ec2.cancel_capacity_reservation(CapacityReservationId=ordinary)
    ec2.update_interruptible_capacity_reservation_allocation(CapacityReservationId=source, TargetInstanceCount=0)
    until(lambda: not running_in(cluster).keys() & {lent, block}, "the reclaim and the end of the block")
    cluster.wait_running("web", 5)
    cluster.apply(node_class(capacityReservationSelectorTerms=terms[:1]))
    until(lambda: running_in(cluster) == running_in(cluster, "NodeClaim") == {"on-demand": 5}, "each reservation's end")
    cluster.wait_running("web", 5)
    cluster.wait_matched(5)
    assert kept in [each["metadata"]["name"] for each in cluster.list("Node")]
    assert [each.terminated_by for each in cluster.ec2.instances() if not each.is_alive] == ["controller"] * 3

    late = reserve(ec2)
    pool["spec"]["disruption"]["consolidateAfter"] = "0s"
    cluster.apply(pool)
    until(lambda: running_in(cluster) == {"on-demand": 4, late: 1}, "consolidation into a new reservation")
    assert len(cluster.ec2.instances()) == 9


def test_a_commitment_is_used_in_full_and_left_when_it_ends(cluster):
    disruption = {"consolidateAfter": "0s", "budgets": [{"nodes": "100%"}]}
    cluster.apply(node_class(), node_pool(types=["m5.large", "r5.large"], disruption=disruption))
    cluster.apply(deployment("web", 1, cpu="1500m"))
    cluster.wait_running("web", 1)

    def types():
        return Counter(each.instance_type for each in cluster.instances())

    def status():
        return cluster.get("Commitment", "plan").get("status", {})

    assert types() == {"m5.large": 1}
    cluster.apply(commitment(family="r5"))
    until(lambda: types() == {"r5.large": 1}, "consolidation into the commitment")
    # At a rate of 0.5, the price of one pays for two.
    amount = str(max(answer(cluster, "why", "node", each.node_name)["pricePerHour"] for each in cluster.instances()))
    cluster.apply(commitment(family="r5", amount=amount))
    until(lambda: status().get("utilization") == "50%", "the Commitment's status")
    cluster.scale("web", 3)
    cluster.wait_running("web", 3)
    assert types() == {"r5.large": 2, "m5.large": 1}
    assert len(cluster.ec2.instances()) == 4
    (use,) = answer(cluster, "status")["commitments"]
    assert use["share"] == 1

    cluster.apply(commitment(family="r5", amount=amount, endDate="2020-01-01"))
    until(lambda: types() == {"m5.large": 3}, "consolidation at list price")
    until(lambda: "Ended" in [each["reason"] for each in status()["conditions"]], "the Commitment to end")
