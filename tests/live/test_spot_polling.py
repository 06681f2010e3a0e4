"""Spot notices on a cluster with no interruption queue."""

import json

import pytest
from typer.testing import CliRunner

from rabbet.cli.main import app
from testkit.driver import deployment, until
from testkit.manifests import node_class, node_pool

pytestmark = pytest.mark.sandbox(
    programs=("extender", "provisioner"),
    boot_seconds=0,
    settings={"INTERRUPTION_QUEUE": "", "MIN_DRAIN_TIME": "0s", "TERMINATION_POLL_INTERVAL": "300ms"},
)


def test_a_spot_node_is_drained_and_replaced_before_ec2_takes_it_and_a_denied_poll_is_reported(cluster):
    def warnings():
        result = CliRunner().invoke(app, ["doctor", "-o", "json", "--kubeconfig", str(cluster.kubeconfig)])
        checks = json.loads(result.stdout)["checks"]
        return [(row["result"], row["message"]) for row in checks if row["check"] == "interruptions"]

    cluster.apply(node_class(), node_pool(types=["m5.large"], capacity_types=["spot"]))
    cluster.apply(deployment("web", 2, cpu="1500m"))
    cluster.wait_running("web", 2)
    cluster.wait_matched(2)
    doomed, spared = cluster.instances()

    cluster.fault("spot-notice", instance=doomed.id)

    until(lambda: doomed.id not in {each.id for each in cluster.instances()}, "the reclaimed instance to end")
    cluster.wait_running("web", 2)
    cluster.wait_matched(2)
    ended, kept, launched = cluster.ec2.instances()
    assert (ended.terminated_by, kept.id, kept.is_alive) == ("controller", spared.id, True)
    assert launched.zone != doomed.zone
    assert cluster.events("SpotInterrupted", doomed.node_name)
    assert cluster.ec2.calls("DescribeSpotInstanceRequests")
    assert warnings() == []

    cluster.fault("denied", action="DescribeSpotInstanceRequests")
    until(lambda: cluster.events("SpotNoticesUnavailable", "default"), "the pool's warning")
    [(result, message)] = until(warnings, "doctor's warning")
    assert result == "warn"
    assert "ec2:DescribeSpotInstanceRequests" in message
