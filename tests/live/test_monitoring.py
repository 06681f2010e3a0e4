"""The dashboard and the alert rules, on a real Prometheus that scrapes the programs."""

import json
import re
from string import Template

import pytest

from rabbet.sandbox.bundled import DEPLOY
from testkit.driver import deployment, until
from testkit.manifests import node_class, node_pool
from tests.deploy.prometheus import RULES, prometheus

DASHBOARD = json.loads((DEPLOY / "monitoring" / "dashboard.json").read_text())
PANEL_QUERIES = [target["expr"] for panel in DASHBOARD["panels"] for target in panel.get("targets", [])]
ALERT_QUERIES = [rule["expr"] for rule in RULES]


@pytest.fixture
def query(cluster, tmp_path):
    targets = [cluster.url(program, "metrics").removeprefix("http://") for program in cluster.options.programs]
    with prometheus(tmp_path, targets) as ask:
        until(lambda: len(ask("up == 1")) == len(targets), "the first scrape")
        yield lambda text: ask(Template(text).substitute(nodepool=".+", __rate_interval="10m", __range="1h"))


def test_every_panel_has_data_and_every_alert_reads_real_metrics(cluster, query):
    cluster.fault("denied", action="TerminateInstances", times=1)
    cluster.apply(
        node_class(),
        node_pool(limits={"cpu": "100"}, disruption={"consolidationPolicy": "WhenEmpty", "consolidateAfter": "0s"}),
    )
    cluster.apply(deployment("web", 2, cpu="5"))
    cluster.wait_running("web", 2)
    cluster.scale("web", 1)
    cluster.wait_matched(1)

    def every_panel_has_data():
        assert [text for text in PANEL_QUERIES if not query(text)] == []
        return True

    until(every_panel_has_data, "data", timeout=60)
    for panel in DASHBOARD["panels"]:
        for target in panel.get("targets", []):
            in_legend = set(re.findall(r"{{(\w+)}}", target.get("legendFormat", "")))
            assert all(in_legend <= sample["metric"].keys() for sample in query(target["expr"])), panel["title"]
    for name in set(re.findall(r"\b(?:rabbet|karpenter)_\w+", " ".join(ALERT_QUERIES))):
        assert query(name), f"no program exports {name}"
    assert [text for text in ALERT_QUERIES if "absent(" in text and query(text)] == []
