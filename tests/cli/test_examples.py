"""Each example is valid, and plans what its comments promise. tests/live/test_commands.py runs them."""

import json
from collections import Counter

import pytest
from typer.testing import CliRunner

from rabbet.cli.main import app
from rabbet.sandbox.bundled import EXAMPLES

ENVIRONMENT = {"CLUSTER_NAME": "demo", "NODE_ROLE": "demo-node"}
FILES = sorted(path.name for path in EXAMPLES.glob("*.yaml"))


def run(*arguments):
    result = CliRunner().invoke(app, list(map(str, arguments)), env=ENVIRONMENT, catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


@pytest.fixture(scope="module")
def nodes():
    return json.loads(run("plan", "-f", EXAMPLES, "-o", "json"))["nodes"]


def spread(nodes, workload, field):
    """The workload's pods, by a field or label of their nodes."""
    counts = Counter()
    for node in nodes:
        counts[(node | node["labels"]).get(field)] += node["pods"].get(f"default/{workload}", 0)
    return +counts


def test_every_example_is_valid_and_listed():
    run("validate", "-f", EXAMPLES)
    index = (EXAMPLES / "README.md").read_text()
    assert [name for name in FILES if f"({name})" not in index] == []


def test_spot_is_preferred_and_shared_out_as_asked(nodes):
    assert spread(nodes, "worker", "capacityType") == {"spot": 8}
    assert spread(nodes, "feed", "capacityType") == {"spot": 6, "on-demand": 2}


def test_committed_capacity_is_used_up_to_its_limit(nodes):
    committed = [node["labels"]["karpenter.k8s.aws/instance-cpu"] for node in nodes if node["nodePool"] == "committed"]
    assert sum(map(int, committed)) == 8
    assert spread(nodes, "api", "nodePool") == {"committed": 8, "overflow": 4}


def test_replicas_are_kept_apart_and_special_needs_met(nodes):
    assert sorted(spread(nodes, "checkout", "zone").values()) == [1, 1, 1]
    assert spread(nodes, "legacy", "kubernetes.io/arch") == {"amd64": 1}
    assert spread(nodes, "inference", "karpenter.k8s.aws/instance-gpu-manufacturer") == {"nvidia": 2}
    assert spread(nodes, "render", "nodePool") == {"batch": 6}
    assert spread(nodes, "search", "nodePool") == {"bottlerocket": 2}
    assert spread(nodes, "database", "nodePool") == {"storage": 2}


def test_spare_capacity_is_planned_without_a_gate(nodes):
    assert spread(nodes, "basket-spare", "nodePool") == {"buffer": 3}
    assert sum(node["nodePool"] == "static" for node in nodes) == 3


def test_a_discount_wins_over_a_lower_list_price(nodes):
    assert spread(nodes, "billing", "karpenter.k8s.aws/instance-family") == {"m7i": 3}


def test_tenancy_partitions_and_efa_go_only_to_those_who_ask(nodes):
    tenancy = "karpenter.k8s.aws/instance-tenancy"
    assert {node["nodePool"] for node in nodes if node["labels"][tenancy] == "dedicated"} == {"dedicated"}
    assert list(spread(nodes, "broker", "karpenter.k8s.aws/placement-group-partition").values()) == [1, 1, 1]
    assert list(spread(nodes, "solver", "zone").values()) == [2]


def test_a_gang_is_planned_in_one_zone(nodes):
    assert list(spread(nodes, "training", "zone").values()) == [4]
