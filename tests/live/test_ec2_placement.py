"""Placement groups, tenancy, EFA, status checks and zonal shift."""

import json

import pytest
from typer.testing import CliRunner

from rabbet.api import names
from rabbet.cli.main import app
from rabbet.schema.aws_labels import PARTITION, PLACEMENT_GROUP, TENANCY
from testkit.driver import condition, deployment, example, holds, until
from testkit.manifests import ZONES, node_class, node_pool, pod_budget

pytestmark = pytest.mark.sandbox(
    programs=("extender", "provisioner"),
    boot_seconds=0,
    settings={
        **dict.fromkeys(("STATUS_CHECK_INTERVAL", "ZONAL_SHIFT_INTERVAL", "TERMINATION_POLL_INTERVAL"), "300ms"),
        "ENABLE_ZONAL_SHIFT": "true",
        "MIN_DRAIN_TIME": "0s",
    },
)


def rabbet(cluster, *arguments):
    return CliRunner().invoke(app, [*arguments, "--kubeconfig", str(cluster.kubeconfig)]).stdout


def listed(cluster, kind):
    return json.loads(cluster.kubectl("get", kind, "-o", "json").stdout)["items"]


def nodes_of(cluster, name, count):
    pods = cluster.wait_running(name, count)
    nodes = {each["metadata"]["name"]: each for each in listed(cluster, "nodes")}
    return [nodes[each["spec"]["nodeName"]] for each in pods]


def test_nodes_are_placed_as_the_examples_ask_and_drift_with_their_group(cluster):
    ec2 = cluster.aws("ec2")
    group = ec2.create_placement_group(GroupName="brokers", Strategy="partition", PartitionCount=3)["PlacementGroup"]
    cluster.apply(*map(example, ("placement-group.yaml", "dedicated.yaml", "efa.yaml")))

    def placed(name, count, key):
        found = []
        for node in nodes_of(cluster, name, count):
            answer = ec2.describe_instances(InstanceIds=[node["spec"]["providerID"].rpartition("/")[2]])
            actual = answer["Reservations"][0]["Instances"][0]["Placement"]
            fields = {PARTITION: "PartitionNumber", PLACEMENT_GROUP: "GroupId", TENANCY: "Tenancy"}
            assert node["metadata"]["labels"][key] == str(actual[fields[key]])
            found.append(node["metadata"]["labels"][key])
        return sorted(found)

    assert placed("broker", 3, PARTITION) == ["1", "2", "3"]
    assert placed("payments", 2, TENANCY) == ["dedicated"] * 2
    assert [node["status"]["allocatable"]["vpc.amazonaws.com/efa"] for node in nodes_of(cluster, "solver", 2)] == [
        "1"
    ] * 2

    # For a pod that does not care, EC2 chooses the partition.
    cluster.apply(deployment("any", cpu="3", nodeSelector={PLACEMENT_GROUP: group["GroupId"]}))
    assert placed("any", 1, PARTITION)[0] in "123"

    ec2.create_placement_group(GroupName="near", Strategy="cluster")
    edit = {"spec": {"placementGroupSelector": {"name": "near"}}}
    cluster.kubectl("annotate", "nodes", "--all", "karpenter.sh/do-not-disrupt=true")
    cluster.kubectl("patch", "ec2nodeclass", "placement-group", "--type=merge", "-p", json.dumps(edit))

    def drifted():
        return [condition(each, "Drifted").get("reason") for each in listed(cluster, "nodeclaims")]

    until(lambda: drifted().count("PlacementGroupDrift") == 4, "the group's nodes to drift")


def test_an_unreachable_instance_is_replaced_but_not_in_a_shifted_zone(cluster):
    cluster.apply(node_class(), node_pool(types=["m5.large"], zones=ZONES[:1]), deployment("web", cpu="1500m"))
    cluster.apply(pod_budget("web", maxUnavailable=0))
    cluster.wait_running("web", 1)
    cluster.wait_matched(1)
    (sick,) = cluster.instances()

    cluster.fault("zonal-shift", zone=sick.zone)
    until(lambda: "zonal shift" in rabbet(cluster, "why", "node", sick.node_name), "the shift to be known")
    cluster.fault("status-check", instance=sick.id)
    cluster.apply(node_pool(types=["m5.large"], zones=ZONES[:2]), deployment("more", cpu="1500m"))
    assert nodes_of(cluster, "more", 1)[0]["metadata"]["labels"][names.ZONE] == ZONES[1]
    holds(lambda: not cluster.events("InstanceUnhealthy"), "the node to be left alone", seconds=1)

    cluster.ec2.clear()
    cluster.fault("status-check", instance=sick.id)
    until(lambda: cluster.events("FailedDraining"), "its budget to hold while the node is Ready")
    cluster.fault("not-ready", instance=sick.id)
    until(lambda: sick.id not in {each.id for each in cluster.instances()}, "the instance to end despite its budget")
    cluster.wait_running("web", 1)
    assert cluster.metric("provisioner", "karpenter_interruption_instance_status_unhealthy_total") == 1

    cluster.fault("denied", action="DescribeInstanceStatus")
    until(lambda: "ec2:DescribeInstanceStatus" in rabbet(cluster, "doctor", "-o", "json"), "doctor to name the action")
