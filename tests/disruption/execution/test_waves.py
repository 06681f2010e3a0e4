import pytest

from rabbet.api import names
from rabbet.disruption.command import CommandRecord, Method
from rabbet.disruption.execution.checks import RollBackError
from rabbet.disruption.execution.waves import DrainingNode, nodes_to_drain, wait_reason
from tests.builders import NOW, replicas
from tests.disruption.builders import OPEN, host, inputs, pod_budget


def command(id="a", is_steered=False):
    return CommandRecord(id, Method.UNDERUTILIZED, NOW, (), is_steered=is_steered)


def draining(name, pods=()):
    source = host(name, pods=pods)
    return DrainingNode(source.claim, source.node, OPEN, source.pods)


@pytest.mark.parametrize(("is_steered", "expected"), [(True, ["a", "b"]), (False, ["a"])])
def test_only_steered_nodes_drain_in_parallel(is_steered, expected):
    nodes = [draining("empty"), draining("a", replicas(1)), draining("b", replicas(1))]
    assert [node.name for node in nodes_to_drain(command(is_steered=is_steered), nodes, {})] == expected


def test_an_unsteered_node_that_waits_lets_the_next_go_first():
    nodes = [draining(name, replicas(1)) for name in "abc"]
    assert [node.name for node in nodes_to_drain(command(), nodes, {"a": "a budget"})] == ["b"]


def test_a_protected_pod_rolls_a_disruption_back():
    node = draining("a", replicas(1, annotations={names.DO_NOT_DISRUPT: "true"}))
    with pytest.raises(RollBackError, match=names.DO_NOT_DISRUPT):
        wait_reason(command(), node, {}, inputs().pdbs, NOW)


def test_a_spent_pod_disruption_budget_is_waited_for():
    node = draining("a", replicas(1, status={"phase": "Running"}))
    assert "PodDisruptionBudget" in wait_reason(command(), node, {}, inputs(pod_budgets=[pod_budget("web")]).pdbs, NOW)
