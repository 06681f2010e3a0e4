from prometheus_client.parser import text_string_to_metric_families

from provisioner.metrics.nodes_and_pods import object_metrics


def scraped(rig):
    return {each.name: each.samples for each in text_string_to_metric_families(object_metrics(rig.context).decode())}


def test_each_node_and_pod_has_its_samples(rig):
    rig.add_node("one")
    rig.add_pod("web", "one", cpu="1500m")
    rig.add_pod("waiting")
    found = scraped(rig)

    (cpu,) = (each for each in found["karpenter_nodes_total_pod_requests"] if each.labels["resource_type"] == "cpu")
    assert (cpu.value, cpu.labels["node_name"], cpu.labels["instance_type"]) == (1.5, "one", "m5.large")
    assert found["karpenter_nodes_total_daemon_requests"] == []
    keys = ("name", "owner", "node", "nodepool", "phase", "scheduled", "ready", "managed")
    assert [[each.labels[key] for key in keys] for each in found["karpenter_pods_state"]] == [
        ["web", "replicaset/web-1", "one", "default", "Running", "true", "true", "true"],
        ["waiting", "replicaset/waiting-1", "", "", "Pending", "false", "false", "false"],
    ]


def test_an_odd_owner_stays_text(rig):
    rig.add_pod("web", app='a"} 1\nb\\')
    assert [each.labels["owner"] for each in scraped(rig)["karpenter_pods_state"]] == ['replicaset/a"} 1\nb\\-1']


def test_a_standby_or_a_setting_leaves_them_out(rig):
    rig.add_node("one")
    rig.context.leadership.election.is_leading = False
    assert scraped(rig) == {}
    rig.restart(disable_cluster_state_observability=True)
    assert scraped(rig) == {}
