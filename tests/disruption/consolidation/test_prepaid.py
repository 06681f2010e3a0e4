"""Consolidation with capacity reservations and commitments."""

import dataclasses

import pytest
from msgspec.structs import replace

from rabbet.api import names
from rabbet.disruption.decide import decide
from tests.builders import M5, committed, instance_type, pod, with_reservation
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


CHEAP = instance_type("c5.large", "1930m", "3Gi", 0.05)


def decided(*hosts, **list_prices):
    plain = inputs(*hosts, types=(*M5, CHEAP))
    prepaid = committed(**list_prices).with_running(plain.snapshot.hosts)
    return decide(dataclasses.replace(plain, snapshot=replace(plain.snapshot, prepaid=prepaid)))


def test_only_the_nodes_beyond_the_commitment_leave_for_a_cheaper_family():
    decision = decided(*(running(name, LARGE, "1800m") for name in "abc"), m5=2 * 0.096)
    assert (len(removed(decision)), bought(decision)) == (1, [("c5.large", "on-demand")])


def test_a_cheap_node_moves_into_an_unused_commitment_and_the_fleet_may_not_undo_that():
    decision = decided(running("a", CHEAP, "1800m"), running("b", CHEAP, "1800m"), m5=0.096)
    (command,) = decision.commands
    assert (bought(decision), command.saving) == ([("m5.large", "on-demand")], pytest.approx(0.05))
    assert not command.nodes[0].requirements.get(names.INSTANCE_TYPE).allows("c5.large")


def test_a_covered_node_is_shrunk_only_while_another_is_billed():
    roomy = running("roomy", XXLARGE, "1")
    assert removed(decided(roomy, m5=0.384)) == []
    billed = running("billed", CHEAP, "1800m", annotations={names.DO_NOT_DISRUPT: "true"})
    assert bought(decided(roomy, billed, m5=0.384)) == [("m5.large", "on-demand")]
