"""Consolidation and emptiness on a real control plane."""

import json
from collections import Counter

import pytest

from rabbet.api import names
from testkit.driver import condition, deployment, holds, pod, until
from testkit.manifests import ZONES, node_class, node_pool, pod_budget
from tests.live.relay import Relay
from tests.live.witness import UNLIMITED, Witness, messages, name_of, quick, set_disruption, tainted

pytestmark = quick


def types(cluster):
    return Counter(each["metadata"]["labels"].get(names.INSTANCE_TYPE) for each in cluster.list("Node"))


def reasons(cluster):
    recorded = (each["metadata"]["annotations"].get(names.STAYS) for each in cluster.list("NodeClaim"))
    return [blocker for text in recorded if text for blocker in json.loads(text)["blockers"]]


def codes(cluster):
    return {blocker["code"] for blocker in reasons(cluster)}


def allow(cluster, *instance_types):
    cluster.patch("NodePool", "default", {"spec": {"template": node_pool(types=instance_types)["spec"]["template"]}})


def test_three_half_empty_nodes_merge_within_the_pod_budget_and_the_node_budget(either_cluster):
    cluster = either_cluster
    cluster.apply(node_class(), node_pool(types=["m5.xlarge"]), pod_budget("web", maxUnavailable=1))
    cluster.apply(deployment("filler", 3, cpu="2600m"))
    cluster.wait_running("filler", 3)
    cluster.apply(deployment("web", 6, cpu="600m"))
    cluster.wait_running("web", 6)
    cluster.wait_matched(3)
    cluster.scale("filler", 0)
    cluster.wait_running("filler", 0)

    with Witness(cluster, "web") as witness:
        set_disruption(cluster, consolidateAfter="0s", budgets=[{"nodes": "1"}])
        cluster.wait_matched(1)
        cluster.wait_running("web", 6)

    assert (witness.fewest_ready, witness.most_out, witness.ever_unschedulable) == (5, 1, set())
    assert len(cluster.ec2.instances()) == 3
    assert any("saving $" in message for message in messages(cluster, "DisruptionTerminating"))
    decisions = "karpenter_voluntary_disruption_decisions_total"
    assert cluster.metric("provisioner", decisions, decision="delete", reason="underutilized") == 2
    until(lambda: codes(cluster) == {"no-saving"}, "the last node to say why it stays")


def test_a_node_stays_for_each_reason_in_turn_and_then_splits_into_cheaper_ones(cluster):
    pool = node_pool(types=["m5.2xlarge"], disruption={"consolidateAfter": "0s"})
    pool["metadata"]["annotations"] = {names.PAUSED_UNTIL: "2999-01-01T00:00:00Z"}
    cluster.apply(node_class(), pool, pod_budget("big", minAvailable=1))
    cluster.apply(deployment("big", cpu="3500m"))
    cluster.wait_running("big", 1)
    cluster.apply(deployment("small", cpu="1500m", annotations={names.DO_NOT_DISRUPT: "true"}))
    (small,) = cluster.wait_running("small", 1)
    allow(cluster, "m5.large", "m5.xlarge", "m5.2xlarge")

    until(lambda: codes(cluster) == {"paused", "pdb", "pod-protected"}, "every reason to be on record")
    assert reasons(cluster)[0]["clearsAt"] == "2999-01-01T00:00:00Z"
    cluster.patch("NodePool", "default", {"metadata": {"annotations": {names.PAUSED_UNTIL: None}}})
    cluster.patch("Pod", name_of(small), {"metadata": {"annotations": {names.DO_NOT_DISRUPT: None}}})
    until(lambda: codes(cluster) == {"pdb"}, "only the budget to be left")
    assert len(cluster.ec2.instances()) == 1
    cluster.delete("PodDisruptionBudget", "big")

    until(lambda: types(cluster) == {"m5.large": 1, "m5.xlarge": 1}, "the split")
    cluster.wait_running("big", 1)
    cluster.wait_running("small", 1)
    assert len(cluster.ec2.instances()) == 3


def test_a_replacement_that_is_smaller_than_on_paper_evicts_nothing_and_is_not_tried_again(cluster):
    # The two fill an r5.large on paper, and two m5.large cost more.
    cluster.apply(node_class(), node_pool(types=["m5.large"]), deployment("web", 2, memory="6700Mi"))
    cluster.wait_running("web", 2)
    cluster.wait_matched(2)
    cluster.fault("less-memory", instance_type="r5.large", percent=10)
    cluster.configure(settings=cluster.options.settings | {"MOVE_BACK_OFF": "1s"})

    with Witness(cluster, "web") as witness:
        allow(cluster, "m5.large", "r5.large")
        set_disruption(cluster, consolidateAfter="0s", budgets=UNLIMITED)
        until(lambda: messages(cluster, "DisruptionBackedOut"), "the move to be backed out")
        cluster.wait_matched(2)
        until(lambda: codes(cluster) == {"backed-out"}, "the reason to be on record")
        holds(lambda: len(cluster.ec2.instances()) == 3, "one try only")

    assert (witness.gone, tainted(cluster), types(cluster)) == (set(), [], {"m5.large": 2})


@pytest.mark.sandbox(settings={"DISRUPTION_SETTLE_TIME": "2s"})
def test_a_protected_pod_that_the_cache_has_not_seen_keeps_its_empty_node(cluster):
    with Relay.to_api_server(cluster) as relay:
        cluster.configure(settings=cluster.options.settings | relay.settings_for(cluster, "provisioner"))
        disruption = {"consolidationPolicy": "WhenEmpty", "consolidateAfter": "1h"}
        cluster.apply(node_class(), node_pool(disruption=disruption), deployment("web"))
        cluster.wait_running("web", 1)
        (node,) = cluster.wait_matched(1)
        cluster.scale("web", 0)
        until(lambda: codes(cluster) == {"consolidate-after"}, "the empty node to wait")
        until(lambda: cluster.list("NodeClaim")[0]["status"].get("lastPodEventTime"), "the pod event on record")

        relay.lag["pods"] = 600
        cluster.apply(pod("precious", annotations={names.DO_NOT_DISRUPT: "true"}, nodeName=name_of(node)))
        set_disruption(cluster, consolidateAfter="1s")
        until(lambda: any("precious" in each for each in messages(cluster, "DisruptionBackedOut")), "a back-out")

        assert tainted(cluster) == []
        assert not condition(cluster.list("NodeClaim")[0], "DisruptionReason")
        cluster.wait_running("precious", 1)
        assert cluster.ec2.calls("TerminateInstances") == []

        relay.lag.clear()
        cluster.delete("Pod", "precious")
        cluster.wait_matched(0)


def test_a_rollout_to_small_pods_ends_on_small_nodes(cluster):
    apart = [{"labelSelector": {"matchLabels": {"app": "web"}}, "topologyKey": names.HOSTNAME}]
    affinity = {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": apart}}
    pool = node_pool(disruption={"consolidateAfter": "0s", "budgets": UNLIMITED})
    cluster.apply(node_class(), pool, deployment("web", 4, cpu="7", affinity=affinity))
    cluster.wait_running("web", 4)

    cluster.apply(deployment("web", 4, cpu="1", affinity=affinity))

    until(lambda: types(cluster) == {"m5.large": 4}, "four small nodes")
    cluster.wait_running("web", 4)


def test_replicas_that_prefer_two_zones_keep_them(cluster):
    pool = node_pool(types=["m5.large"], disruption={"consolidateAfter": "0s", "budgets": UNLIMITED})
    pool["spec"]["template"]["spec"]["requirements"].append({"key": names.ZONE, "operator": "In", "values": ZONES[:2]})
    spread = {"maxSkew": 1, "topologyKey": names.ZONE, "whenUnsatisfiable": "ScheduleAnyway"}
    spread["labelSelector"] = {"matchLabels": {"app": "web"}}
    cluster.apply(node_class(), pool, deployment("web", 3, cpu="200m", topologySpreadConstraints=[spread]))
    cluster.wait_running("web", 3)

    until(lambda: any("would shrink from 2 domains" in each["message"] for each in reasons(cluster)), "the reason")
    assert len({each["spec"]["nodeName"] for each in cluster.pods("web")}) == 2
