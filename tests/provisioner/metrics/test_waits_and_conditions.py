from datetime import UTC, datetime, timedelta

from msgspec.structs import replace
from prometheus_client import REGISTRY
from prometheus_client.parser import text_string_to_metric_families

from provisioner.metrics.pod_times import PodTimes
from provisioner.metrics.scrape import TextMetrics
from rabbet.api.core.pod import Pod
from rabbet.api.core.pod_constraints import PodConstraints
from rabbet.api.meta import Condition, Meta
from rabbet.api.resources import NOTHING
from rabbet.kube import kinds
from rabbet.kube.informer import Informer
from rabbet.planner.result import Plan

START = datetime(2026, 1, 1, tzinfo=UTC)


def counted(name, **labels):
    return REGISTRY.get_sample_value(name, labels) or 0


def test_a_pod_has_each_wait_only_while_it_lasts():
    pods, clock = Informer(None, kinds.POD), [START]
    times = PodTimes(lambda: clock[0])
    times.follow(pods, lambda: True)
    pod = Pod(Meta("web", "default", "uid", created_at=START), PodConstraints(NOTHING), is_unschedulable=True)

    def at(seconds, **changes):
        clock[0] = START + timedelta(seconds=seconds)
        pods.record(replace(pod, meta=replace(pod.meta, resource_version=str(seconds)), **changes))
        samples = (s for each in text_string_to_metric_families("".join(times.gauges())) for s in each.samples)
        return {s.name.removeprefix("karpenter_pods_").removesuffix("_time_seconds"): s.value for s in samples}

    sums = [
        f"karpenter_pods_{name}_duration_seconds_sum"
        for name in ("bound", "provisioning_bound", "provisioning_startup")
    ]
    before = list(map(counted, sums))
    at(1)
    assert at(3) == {"unbound": 3, "unstarted": 3, "provisioning_scheduling_undecided": 2}
    times.note_plan(Plan(existing={"node": (pod,)}))
    assert at(4) == {"unbound": 4, "unstarted": 4, "provisioning_unbound": 1, "provisioning_unstarted": 1}
    assert at(7, node_name="node") == {"unstarted": 7, "provisioning_unstarted": 4}
    assert at(9, node_name="node", phase="Running") == {}
    assert [round(counted(name) - was) for name, was in zip(sums, before, strict=True)] == [7, 4, 6]


def test_a_transition_is_counted_with_how_long_the_earlier_status_lasted(rig):
    rig.add_node("one")
    scrape, nodes = TextMetrics(rig.context), rig.context.informers.nodes
    (node,) = nodes.all()
    keys = ("karpenter.k8s.aws/ec2nodeclass", "karpenter.sh/nodepool", "karpenter.sh/initialized")
    labels = {key.replace(".", "_").replace("/", "_"): node.meta.labels.get(key, "") for key in keys}
    for version, status in ((10_000, "False"), (10_030, "False"), (10_060, "True")):
        condition = Condition("Odd", status, f'a"{version}', since=START + timedelta(seconds=60 * (status == "True")))
        nodes.record(replace(node, meta=replace(node.meta, resource_version=str(version)), conditions=(condition,)))

    assert counted("operator_node_status_condition_transition_seconds_sum", type="Odd", status="False", **labels) == 60
    families = {each.name: each.samples for each in text_string_to_metric_families(scrape().decode())}
    (sample,) = families["operator_node_status_condition_count"]
    assert sample.labels == {
        "namespace": "",
        "name": "one",
        "type": "Odd",
        "status": "True",
        "reason": 'a"10060',
        **labels,
    }
