"""Steering by scheduling gate and nomination, with the stock scheduler."""

from datetime import UTC, datetime, timedelta

import msgspec
import pytest

from rabbet.api import names
from rabbet.api.karpenter.pod_reservation import Entry, PodReservation
from testkit.driver import deployment, until
from testkit.manifests import ZONES, node_class, node_pool
from tests.live.witness import Witness, name_of, quick, set_disruption

pytestmark = [quick, pytest.mark.sandbox(register_extender=False)]


def gates_are_active(cluster):
    return cluster.metric("provisioner", "rabbet_steering_gates_active") == 1


def gated(cluster):
    return [each for each in cluster.pods() if each["spec"].get("schedulingGates")]


def reserve_for(cluster, app):
    """As a disruption would, on the only NodeClaim."""
    (claim,), now = cluster.list("NodeClaim"), datetime.now(UTC)
    owner = cluster.pods(app)[0]["metadata"]["ownerReferences"][0]["uid"]
    reservation = PodReservation("drifted-1", now, now + timedelta(minutes=5), (Entry("default", owner, {}, 9),))
    annotations = {names.RESERVATION: msgspec.json.encode(reservation).decode()}
    cluster.patch("NodeClaim", name_of(claim), {"metadata": {"annotations": annotations}})


def test_the_successors_of_a_consolidation_land_on_their_nominated_nodes(cluster):
    spread = {"maxSkew": 1, "topologyKey": names.ZONE, "whenUnsatisfiable": "DoNotSchedule"}
    spread["labelSelector"] = {"matchLabels": {"app": "spread"}}
    pool = node_pool(types=["m5.xlarge"], zones=ZONES[:2])
    cluster.apply(node_class(), pool, deployment("filler", 4, cpu="2400m"))
    cluster.wait_running("filler", 4)
    cluster.apply(
        deployment("web", 8, cpu="300m"), deployment("spread", 8, cpu="300m", topologySpreadConstraints=[spread])
    )
    before = {name_of(each) for app in ("web", "spread") for each in cluster.wait_running(app, 8)}
    cluster.scale("filler", 0)
    cluster.wait_running("filler", 0)
    until(lambda: gates_are_active(cluster), "the webhook to answer the probe")

    with Witness(cluster, "web") as witness:
        # One node at a time: evictions in the other zone would change where the spread allows a nominated pod.
        set_disruption(cluster, consolidateAfter="0s", budgets=[{"nodes": "1"}])
        cluster.wait_matched(2)
        pods = [each for app in ("web", "spread") for each in cluster.wait_running(app, 8)]

    successors = [each for each in pods if name_of(each) not in before]
    assert successors
    for each in successors:
        assert each["metadata"].get("annotations", {}).get(names.NOMINATED) == each["spec"]["nodeName"]
        assert names.GATED not in each["metadata"]["labels"]
    assert witness.ever_unschedulable == set()


def test_pods_run_when_the_provisioner_dies_with_pods_gated_and_when_the_webhook_dies(cluster):
    cluster.apply(node_class(), node_pool(types=["m5.xlarge"]), deployment("web"), deployment("other"))
    cluster.wait_running("web", 1)
    cluster.wait_running("other", 1)
    cluster.wait_matched(1)
    until(lambda: gates_are_active(cluster), "the webhook to answer the probe")

    cluster.kill("webhook")
    cluster.scale("web", 2)
    cluster.wait_running("web", 2)
    until(lambda: not gates_are_active(cluster), "the fall-back to unsteered disruptions")
    cluster.start("webhook")
    until(lambda: gates_are_active(cluster), "gates to be relied on again")

    cluster.kill("provisioner")
    # No sooner: a scale-up onto the node would put its own plan on the reservation.
    reserve_for(cluster, "web")
    cluster.scale("other", 2)
    cluster.scale("web", 4)
    until(lambda: [each["metadata"]["labels"]["app"] for each in gated(cluster)] == ["web"] * 2, "two gated pods")
    cluster.wait_running("web", 4)
    assert not any(names.GATED in each["metadata"]["labels"] for each in cluster.pods())
