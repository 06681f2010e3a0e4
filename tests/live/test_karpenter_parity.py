"""SCHEDULER_CONFIG, and the metrics that dashboards written for Karpenter read."""

import json
from collections import Counter

import pytest

from rabbet.api import names
from testkit.driver import deployment, until
from testkit.manifests import ZONES, node_class, node_pool

SPREAD = {"topologyKey": names.ZONE, "maxSkew": 1, "whenUnsatisfiable": "DoNotSchedule"}
pytestmark = pytest.mark.sandbox(
    programs=("extender", "provisioner"),
    boot_seconds=1,
    settings={
        "SCHEDULER_CONFIG": json.dumps({"podTopologySpread": {"defaultConstraints": [SPREAD]}}),
        "MIN_DRAIN_TIME": "0s",
        "TERMINATION_POLL_INTERVAL": "300ms",
    },
)


def test_default_spread_is_planned_and_bound_and_a_nodes_life_shows_in_karpenters_metrics(cluster):
    def metric(name, **labels):
        return cluster.metric("provisioner", name, **labels)

    cluster.apply(node_class(), node_pool(types=["m5.large"], zones=ZONES[:3]))
    web = deployment("web", 3)
    web["spec"]["template"]["spec"]["containers"][0]["resources"]["limits"] = {"memory": "1Gi"}
    cluster.apply(web)
    pods = cluster.wait_running("web", 3)
    zones = {each.node_name: each.zone for each in cluster.instances()}
    assert Counter(zones[each["spec"]["nodeName"]] for each in pods) == dict.fromkeys(ZONES[:3], 1)
    cluster.wait_matched(3)

    price = sum(
        metric(
            "karpenter_cloudprovider_instance_type_offering_price_estimate",
            instance_type="m5.large",
            capacity_type="on-demand",
            zone=zone,
        )
        for zone in ZONES[:3]
    )
    assert metric("karpenter_nodepools_cost_total", nodepool="default") == pytest.approx(price) != 0
    assert metric("karpenter_cloudprovider_instance_type_memory_bytes", instance_type="m5.large") == 8 * 2**30
    assert metric("karpenter_nodes_total_pod_limits", resource_type="memory") == 3 * 2**30
    assert metric("operator_nodeclaim_status_condition_count", type="Launched", karpenter_sh_nodepool="default") == 3
    assert metric("operator_status_condition_count", kind="NodePool", type="Ready", status="True") == 1
    assert metric("leader_election_master_status") == 1
    assert metric("client_go_request_duration_seconds_count", verb="CREATE", kind="nodeclaims") == 3
    assert metric("karpenter_cloudprovider_batcher_batch_size_sum", batcher="create_fleet") == 3
    assert metric("karpenter_ec2nodeclasses_userdata_bytes", nodeclass="default") > 500

    doomed = cluster.instances()[0]
    cluster.fault("no-capacity", zone=doomed.zone)
    cluster.fault("denied", action="TerminateInstances", times=1)
    cluster.kubectl("delete", "node", doomed.node_name, "--wait=false")
    cluster.apply(deployment("zonal", cpu="1800m", nodeSelector={names.ZONE: doomed.zone}))
    until(lambda: metric("operator_nodeclaim_termination_duration_seconds_count") >= 2, "both NodeClaims to go")
    until(lambda: metric("karpenter_nodes_lifetime_duration_seconds_count") == 1, "the node to go")
    assert metric("karpenter_pods_drained_total", reason="Forceful Termination") >= 1
    assert metric("karpenter_nodes_drained_total") == 1
    assert metric("karpenter_cloudprovider_instance_launch_failures_total", zone=doomed.zone) >= 1
    assert metric("karpenter_cloudprovider_instance_termination_failures_total", zone=doomed.zone) == 1
    assert metric("karpenter_scheduler_pending_pods_by_effective_zone_count", zone=doomed.zone) == 1
    assert metric("karpenter_pods_unbound_time_seconds") > 0
    until(lambda: metric("karpenter_interruption_message_queue_duration_seconds_count"), "EC2's message")
    until(lambda: metric("karpenter_interruption_deleted_messages_total"), "its deletion")
