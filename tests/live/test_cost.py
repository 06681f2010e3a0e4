"""`rabbet cost` and `rabbet report`, the cost metrics and the savings so far, on a real control plane."""

import csv

import pytest

from rabbet.api import names
from testkit.driver import deployment, until
from testkit.manifests import node_class, node_pool
from tests.live.test_commands import answer, ask
from tests.live.witness import quick

pytestmark = quick


def test_the_commands_and_metrics_agree_and_savings_outlast_the_leader(cluster, tmp_path):
    def saved():
        return answer(cluster.kubeconfig, "status")["saved"] or {}

    def counted(source, pool):
        return cluster.metric("provisioner", "rabbet_savings_dollars_total", nodepool=pool, source=source)

    when_empty = {"consolidationPolicy": "WhenEmpty", "consolidateAfter": "0s"}
    cluster.apply(node_class(), node_pool(types=["m5.large"], disruption=when_empty))
    cluster.apply(node_pool("cheap", types=["m5.large"], capacity_types=["spot"]))
    cluster.apply(deployment("web", 2, cpu="1500m", nodeSelector={names.NODE_POOL: "default"}))
    cluster.apply(deployment("batch", 1, cpu="500m", nodeSelector={names.NODE_POOL: "cheap"}))
    cluster.wait_running("web", 2)
    cluster.wait_running("batch", 1)
    cluster.scale("web", 1)
    cluster.wait_matched(2)

    now = until(lambda: (found := saved()).get("consolidationPerHour") and found, "the removal to be counted")
    bill = answer(cluster.kubeconfig, "cost", "--by", "workload")
    assert [each["name"] for each in bill["groups"]] == ["default/web", "default/batch"]
    used = sum(each["costPerHour"] for each in bill["groups"])
    assert used + bill["idlePerHour"] == pytest.approx(bill["costPerHour"])
    assert now["consolidationPerHour"] == pytest.approx(0.096 + 0.002192)
    assert now["spotPerHour"] == pytest.approx(2 * 0.096 - bill["costPerHour"], abs=1e-5)
    assert ("allow-spot", "default") in [(each["code"], each["name"]) for each in bill["constraints"]]
    by_namespace = cluster.metric("provisioner", "rabbet_namespace_cost_dollars_per_hour", namespace="default")
    idle = cluster.metric("provisioner", "rabbet_idle_cost_dollars_per_hour")
    assert (by_namespace, idle) == pytest.approx((used, bill["idlePerHour"]))
    rows = csv.DictReader(ask(cluster.kubeconfig, "cost", "-o", "csv").stdout.splitlines())
    assert [row["name"] for row in rows] == ["default", "(idle)"]
    ask(cluster.kubeconfig, "report", "--out", str(tmp_path / "report.html"))
    assert "default/web" in (tmp_path / "report.html").read_text()

    before = counted("consolidation", "default"), counted("spot", "cheap")
    cluster.terminate("provisioner")
    cluster.start("provisioner")
    until(lambda: (counted("consolidation", "default") or 0) > before[0] > 0, "the new leader to count on")
    assert counted("spot", "cheap") > before[1] > 0
    cluster.scale("web", 2)
    until(lambda: saved()["consolidationPerHour"] == 0, "the new node to use the saving up")
    assert saved()["since"] == now["since"]
