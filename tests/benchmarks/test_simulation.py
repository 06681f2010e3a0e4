import time
from collections import Counter
from datetime import timedelta

import pytest

from benchmarks.race.scenarios import Change, Scenario
from benchmarks.simulation.catalog import Catalog
from benchmarks.simulation.cluster import Cluster
from benchmarks.simulation.deployments import Deployments
from benchmarks.simulation.karpenter_side import KarpenterSide
from benchmarks.simulation.rabbet_side import RabbetSide
from benchmarks.simulation.runs import play
from benchmarks.simulation.scheduler import Scheduler, least_allocated, most_allocated
from benchmarks.workloads import Service
from provisioner.settings import ProvisionerSettings

WEB = Service("web", 8, 500, 512)


def running(service, zones="aa", scoring=least_allocated):
    """A node in each of the zones, and the service's pods Ready."""
    cluster = Cluster(Catalog(), seed=0)
    deployments = Deployments(cluster, [service])
    Scheduler(cluster, scoring)
    for zone in zones:
        cluster.launch("m5.2xlarge", zone)
    deployments.apply(service.name, service.replicas)
    cluster.clock.run_until(60)
    return cluster, deployments


def pods_by_node(cluster):
    return sorted(len(node.pods) for node in cluster.nodes)


def rabbet(**settings):
    given = ProvisionerSettings(cluster_name="paper", **settings)
    return lambda cluster, scheduler, trace: RabbetSide(cluster, scheduler, given, trace)


def karpenter(cluster, _, trace):
    return KarpenterSide(cluster, False, trace)


def figures(side):
    """A large service goes, and leaves a small one scattered over its nodes."""
    services = [Service("web", 16, 3000, 6144), Service("small", 8, 100, 128, spreads_over_zones=True)]
    scenario = Scenario(services, [Change(360, "web", 1)], counted_from=360, ends=600, starts_when_ready=False)
    return play(scenario, Catalog(), side, least_allocated)["figures"]


@pytest.mark.parametrize(("scoring", "expected"), [(least_allocated, [4, 4]), (most_allocated, [0, 8])])
def test_scoring_decides_whether_pods_are_spread_or_packed(scoring, expected):
    cluster, _ = running(WEB._replace(spreads_over_zones=True), scoring=scoring)
    assert pods_by_node(cluster) == expected


def test_zone_spread_holds_however_many_nodes_a_zone_has():
    cluster, _ = running(WEB._replace(spreads_over_zones=True), zones="aaab")
    assert Counter(pod.node.zone for pod in cluster.active["web"]) == {"a": 4, "b": 4}


def test_pods_that_keep_apart_wait_for_nodes_of_their_own():
    cluster, deployments = running(WEB._replace(one_per_node=True))
    assert (pods_by_node(cluster), deployments.not_ready()) == ([1, 1], 6)


def test_a_rolling_update_keeps_within_a_quarter_above_and_below():
    cluster, deployments = running(WEB)
    seen = []
    cluster.pod_listeners.append(lambda _: seen.append((len(cluster.active["web"]), deployments.not_ready())))
    deployments.apply("web", 8, revision=1)
    cluster.clock.run_until(120)
    assert [max(each) for each in zip(*seen, strict=True)] == [10, 2]
    assert [pod.revision for pod in cluster.active["web"]] == [1] * 8


def test_a_scale_down_takes_pods_from_the_most_crowded_node():
    cluster, deployments = running(WEB._replace(replicas=7))
    deployments.apply("web", 3)
    cluster.clock.run_until(120)
    assert pods_by_node(cluster) == [0, 3]


@pytest.mark.parametrize(
    "side", [karpenter, rabbet(), rabbet(steering_gates=False)], ids=["karpenter", "rabbet", "unsteered"]
)
def test_each_side_waits_for_boots_and_then_follows_the_load_down(side):
    found = figures(side)
    assert 35 < found["seconds until all are Ready"] < 120
    assert found["evictions"] > 0
    assert found["bill at the end"] < found["mean bill"] < found["bill of the first batch"]


def test_the_provisioners_settings_take_effect():
    batching = {"batch_idle_duration": timedelta(minutes=2), "batch_max_duration": timedelta(minutes=2)}
    assert figures(rabbet(**batching))["seconds until all are Ready"] > 150


def test_a_run_can_be_repeated_and_puts_the_real_clock_back():
    real_clock = time.monotonic
    assert figures(rabbet()) == figures(rabbet())
    assert time.monotonic is real_clock
