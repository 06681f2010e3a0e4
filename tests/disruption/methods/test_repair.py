from datetime import timedelta

from msgspec.structs import replace

from rabbet.api.meta import Condition
from rabbet.cloud.aws.api.traits import AWS_TRAITS
from rabbet.disruption.methods.repair import repairs
from tests.builders import NOW
from tests.disruption.builders import host

PATIENCE = timedelta(minutes=30)
HEALTHY = [host(f"n{index}") for index in range(4)]


def faulty(name, type, status, minutes):
    made = host(name)
    fault = Condition(type, status, since=NOW - timedelta(minutes=minutes))
    return replace(made, node=replace(made.node, conditions=(fault,)))


def due(*hosts):
    found = repairs([(each.claim, each.node) for each in (*HEALTHY, *hosts)], AWS_TRAITS.repair_policies, PATIENCE, NOW)
    return [each.name for each, _, _ in found.due], bool(found.paused)


def test_a_node_is_repaired_once_its_fault_has_lasted():
    assert due(faulty("a", "Ready", "Unknown", 29)) == ([], False)
    assert due(faulty("a", "Ready", "Unknown", 30)) == (["a"], False)
    assert due(faulty("a", "AcceleratedHardwareReady", "False", 10)) == (["a"], False)
    assert due(faulty("a", "DiskPressure", "False", 60)) == ([], False)


def test_repair_pauses_when_too_much_of_the_pool_is_unhealthy():
    sick = [faulty("a", "Ready", "False", 60), faulty("b", "KernelReady", "False", 1), faulty("c", "Ready", "False", 1)]
    assert due(*sick[:2]) == (["a"], False)
    assert due(*sick) == (["a"], True)
