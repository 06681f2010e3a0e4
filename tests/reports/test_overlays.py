import dataclasses

import msgspec
import pytest
import yaml

from rabbet.api import names
from rabbet.cloud.aws.cloud import AwsCloud
from rabbet.reports.diff import make_diff
from rabbet.reports.proposal import read_proposal
from rabbet.reports.status import make_status
from rabbet.reports.why_node import explain_node
from rabbet.scheduling.overlays import apply_overlays
from rabbet.schema.optional_kinds.nodeoverlay import decode_overlay
from testkit.manifests import node_overlay
from tests.builders import replicas
from tests.reports.views import machine, view

LARGEST = {names.INSTANCE_TYPE: ["m5.2xlarge"]}


def cluster(*overlays):
    stored = [decode_overlay(msgspec.json.encode(each)) for each in overlays]
    return view(replicas(1, "web", cpu="1", nodeName="a"), [machine("a")], overlays=stored)


def test_a_running_node_has_its_overlaid_price_and_is_kept_for_it():
    assert explain_node(cluster().hosts["a"], cluster()).saving_per_hour == pytest.approx(0.3)
    free = cluster(node_overlay("deal", LARGEST, priceAdjustment="-100%"))
    answer = explain_node(free.hosts["a"], free)
    assert (answer.price_per_hour, answer.overlays, answer.saving_per_hour) == (0, ["deal"], None)
    assert (make_status(free).cost_per_hour, make_status(free).saving.per_hour) == (0, 0)
    assert make_status(dataclasses.replace(free, ignores_overlays=True)).cost_per_hour == 0.4


def test_diff_reprices_nodes_replaces_none_and_fails_on_a_conflict(tmp_path):
    def diff(manifest):
        (tmp_path / "edit.yaml").write_text(yaml.safe_dump(manifest))
        proposal = read_proposal(AwsCloud(), [str(tmp_path / "edit.yaml")])
        return make_diff(proposal, cluster(node_overlay("deal", LARGEST, price="0.3")), None)

    edited = diff(node_overlay("deal", LARGEST, priceAdjustment="-50%"))
    assert edited.changes[0].fields == ["price: 0.3 -> none", "priceAdjustment: none -> -50%"]
    assert (edited.cost_before_per_hour, edited.cost_after_per_hour) == (0.3, 0.2)
    assert (edited.repriced_nodes, edited.replaced, edited.failures) == (1, [], [])
    assert diff(node_overlay("all", price="1")).failures[0].startswith("NodeOverlay all would be left out")


def test_the_planner_is_given_the_same_types_until_an_overlay_changes():
    states = cluster().snapshot.pool_states * 2

    def types(price):
        overlay = decode_overlay(msgspec.json.encode(node_overlay("deal", price=price))).value
        return [each.types for each in apply_overlays(states, [overlay]).pool_states]

    first, again = types("1"), types("1")
    assert first[0] is first[1] is again[0]
    assert types("2")[0] != first[0]
