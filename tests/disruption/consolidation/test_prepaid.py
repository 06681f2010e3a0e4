"""Consolidation with capacity reservations and commitments."""

from msgspec.structs import replace

from rabbet.api import names
from rabbet.disruption.decide import decide
from tests.builders import M5, instance_type, pod, with_reservation
from tests.disruption.builders import LARGE, XLARGE, XXLARGE, codes, host, inputs, removed


def running(name, kind, *cpus, reserved="", **fields):
    made = host(name, kind, [pod(owner=f"{name}{index}", cpu=cpu) for index, cpu in enumerate(cpus)], **fields)
    own = {names.CAPACITY_TYPE: names.RESERVED, names.CAPACITY_RESERVATION_ID: reserved} if reserved else {}
    return replace(made, labels={**made.labels, **own})


def bought(decision):
    nodes = (node for command in decision.commands for node in command.nodes)
    return sorted((node.instance_type.name, node.offering.capacity_type) for node in nodes)


def test_full_nodes_move_into_free_places_and_no_place_is_given_twice():
    hosts = [running(name, LARGE, "1800m") for name in "abc"]
    decision = decide(inputs(*hosts, types=with_reservation(M5, "cr-1", "m5.large", 2)))
    assert (len(removed(decision)), bought(decision)) == (2, [("m5.large", "reserved")] * 2)
    assert sum(command.saving for command in decision.commands) == 2 * 0.096


def test_a_spot_node_moves_into_a_free_place_without_the_spot_to_spot_gate():
    spot = instance_type("c5.large", "1930m", "3Gi", 0.2, spot=0.05)
    types = with_reservation((*M5, spot), "cr-1", "m5.large", 1)
    decision = decide(inputs(running("a", spot, "1800m", spot=True), types=types))
    assert bought(decision) == [("m5.large", "reserved")]


def test_the_reserved_node_is_the_one_that_is_kept():
    hosts = running("dear", XXLARGE, "1", reserved="cr-1"), running("billed", XLARGE, "1", "1")
    decision = decide(inputs(*hosts))
    assert (removed(decision), bought(decision)) == (["billed"], [])


def test_a_reserved_node_is_not_traded_for_a_smaller_one_that_is_billed():
    decision = decide(inputs(running("a", XXLARGE, "1", reserved="cr-1")))
    assert (removed(decision), codes(decision, "a")) == ([], ["no-saving"])


def test_a_smaller_reservation_frees_a_larger_one_and_claims_no_saving():
    types = with_reservation(M5, "cr-small", "m5.large", 1)
    decision = decide(inputs(running("a", XXLARGE, "1", reserved="cr-big"), types=types))
    assert (bought(decision), decision.commands[0].saving) == ([("m5.large", "reserved")], 0)
