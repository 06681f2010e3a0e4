"""Observe mode, with the chart's own rights, beside an autoscaler that acts. Rabbet plays Karpenter's part."""

import json

import pytest

from testkit import observer
from testkit.driver import deployment, until
from testkit.manifest_builders import node_class
from testkit.manifests import node_pool

# The acting autoscaler avoids small nodes, and the observer does not, so their nodes differ.
pytestmark = pytest.mark.sandbox(register_extender=False, settings={"NODE_FEE": "10"})


@pytest.fixture
def observed(cluster):
    yield cluster
    observer.stop(cluster)


def test_it_keeps_its_own_nodes_through_the_real_ones_changes_and_through_a_restart(observed):
    cluster = observed

    def seen(condition, what):
        return until(lambda: condition(found := observer.observation(cluster)) and found, what)

    disruption = {"consolidationPolicy": "WhenEmpty", "consolidateAfter": "0s", "budgets": [{"nodes": "100%"}]}
    pool = node_pool(types=["m5.large", "m5.2xlarge"], disruption=disruption)
    cluster.apply(node_class(), pool, deployment("first", 1, cpu="1500m"))
    cluster.wait_running("first", 1)
    observer.start(cluster, SAVE_INTERVAL="1s", NODE_FEE="0", DISRUPTION_INTERVAL="1s", DISRUPTION_SETTLE_TIME="1s")
    first = seen(lambda found: found.rabbet.cost > 0, "both bills to grow")
    assert (first.rabbet.nodes, first.rabbet.cost_per_hour) == (1, first.karpenter.cost_per_hour)

    cluster.apply(deployment("web", 2, cpu="1500m"))
    cluster.wait_running("web", 2)
    apart = seen(lambda found: (found.karpenter.nodes, found.rabbet.nodes) == (2, 3), "a node for each pod")
    assert apart.karpenter.cost_per_hour == pytest.approx(sum(each.price_per_hour for each in cluster.instances()))
    assert apart.rabbet.cost_per_hour == pytest.approx(3 * first.rabbet.cost_per_hour)

    cluster.sandbox.processes.kill(observer.OBSERVER)
    before = observer.observation(cluster)
    cluster.sandbox.processes.start(observer.OBSERVER, cluster.sandbox.processes.command(observer.OBSERVER))
    # From the real nodes, it would have two.
    after = seen(lambda found: found.updated_at > before.updated_at and found.rabbet.nodes == 3, "it to go on")
    after = seen(lambda found: found.observed_seconds > after.observed_seconds, "the span to grow")
    assert (after.since, after.rabbet.nodes, after.karpenter.nodes) == (first.since, 3, 2)
    assert after.rabbet.cost > before.rabbet.cost

    cluster.scale("web", 0)
    seen(lambda found: found.karpenter.nodes == found.rabbet.nodes == 1, "each side to remove its empty nodes")
    cluster.patch("NodePool", "default", {"spec": {"template": {"metadata": {"labels": {"revision": "2"}}}}})
    last = seen(
        lambda found: all((each.nodes, each.evictions) == (1, 1) for each in (found.karpenter, found.rabbet)),
        "each side to replace its drifted node",
    )

    shown = json.loads(cluster.run("rabbet", "status", "-o", "json").stdout)["observed"]
    assert shown["observedSeconds"] >= last.observed_seconds
    assert shown["karpenter"]["cost"] > shown["rabbet"]["cost"] > 0
    for side in ("karpenter", "rabbet"):
        assert cluster.metric("observer", "rabbet_observed_cost_dollars_total", autoscaler=side) >= shown[side]["cost"]
        assert cluster.metric("observer", "rabbet_observed_evictions_total", autoscaler=side) == 1
    assert not [each.name for each in cluster.metric_families("observer") if each.name.startswith("karpenter")]
    logged = map(json.loads, cluster.log(observer.OBSERVER).splitlines())
    assert [line for line in logged if line["level"] != "info"] == []
    assert "Rabbet would have cost" in cluster.run("rabbet", "status").stdout
