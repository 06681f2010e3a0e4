"""The report, in a real browser."""

import dataclasses
import os
import shutil
from datetime import timedelta

import pytest

from rabbet.reports.cost.groups import break_down
from rabbet.reports.cost.page import render_page
from rabbet.state.observation import Bill, Observation
from testkit.browser import chromium
from tests.builders import NOW, pod
from tests.reports.cost.clusters import company
from tests.reports.views import machine, view

pytestmark = pytest.mark.skipif(not (shutil.which("chromium") or os.environ.get("CI")), reason="needs chromium on PATH")

WEEK = timedelta(days=7)
OBSERVED = Observation(NOW - WEEK, NOW, WEEK.total_seconds(), Bill(1680, 9, 4200, 25), Bill(1344, 8, 1050, 19))


@pytest.fixture(scope="module")
def tab(tmp_path_factory):
    with chromium(tmp_path_factory.mktemp("profile")) as opened:
        yield opened


@pytest.fixture
def show(tab, tmp_path):
    def text_of(cluster, by="namespace"):
        path = tmp_path / "report.html"
        path.write_text(render_page(cluster, by), encoding="utf-8")
        for width in (390, 1100):
            tab.open(path, width)
            assert tab.evaluate("document.documentElement.scrollWidth") <= width
            assert [each["request"]["url"] for each in tab.seen("Network.requestWillBeSent")] == [path.as_uri()]
            assert tab.seen("Log.entryAdded") == []
        return tab.evaluate("document.body.innerText")

    return text_of


def widths(tab, selector):
    return tab.evaluate(f"[...document.querySelectorAll('{selector}')].map(each => each.getBoundingClientRect().width)")


def test_an_empty_cluster_says_so(show, tab):
    text = show(dataclasses.replace(view(), objects=type(view().objects)()))
    assert "0 nodes in 0 NodePools" in text
    assert "No NodePool has a node" in text
    assert widths(tab, "rect") == []


def test_a_thousand_nodes_fit_a_few_screens_with_bars_to_scale(show, tab):
    cluster = company(1000, pods_a_node=0)
    text, bill = show(cluster), break_down(cluster.snapshot, "namespace", cluster.price_of)
    assert "1,000 nodes in 3 NodePools, with 50 GPUs" in text
    assert f"${(bill.cost_per_hour + bill.extras_per_hour) * 730:,.0f}" in text
    assert all(each in text for each in ("Allow spot", "StatefulSet search/cache", "others", "$76,000"))
    assert tab.evaluate("document.documentElement.scrollHeight") < 2600
    used, idle, _ = widths(tab, ".whole .bar rect")
    assert idle / (used + idle) == pytest.approx(bill.idle_per_hour / bill.cost_per_hour, abs=0.005)


def test_both_bills_of_an_observation_are_drawn_and_names_stay_text(show, tab):
    team = '<img src=x onerror="document.title=1">' + "x" * 200
    cluster = view([pod(cpu="1", labels={"team": team}, nodeName="a")], [machine("a")])
    text = show(dataclasses.replace(cluster, observed=OBSERVED), "label=team")
    assert (team in text, tab.evaluate("document.images.length")) == (True, 0)
    assert all(each in text for each in ("20.0% less", "Observed for 7d", "$1,680", "$1,344", "4,200", "$1,460"))
    theirs, their_evictions, ours, our_evictions = widths(tab, "#observed rect")
    assert (ours / theirs, our_evictions / their_evictions) == pytest.approx((0.8, 0.25), abs=0.01)
