"""The provider's capacity reservations and commitments, against the simulated EC2."""

from datetime import UTC, datetime, timedelta

import pytest

from rabbet.api import names
from rabbet.api.karpenter.kubelet import Kubelet
from rabbet.api.meta import find_condition
from rabbet.cloud.aws.api.ec2nodeclass import CapacityReservationTerm
from rabbet.cloud.aws.instance_types.saved_state import read_cloud_state, saved_types
from rabbet.cloud.provider import Shortfall
from rabbet.sandbox.ec2 import account
from testkit.capacity_reservations import buy_block, lend, reserve
from tests.cloud.aws.fixtures import A, B, node_class, ready, request, types_of

TAGGED = (CapacityReservationTerm(tags=(("team", "*"),)),)
CLASS = node_class(capacity_reservation_terms=TAGGED)


def free(types):
    offerings = (offering for each in types for offering in each.offerings)
    return {each.capacity_reservation.id: each.free for each in offerings if each.capacity_reservation}


def counts(provider, of=CLASS):
    return free(types_of(provider, of).values())


def launch(provider, reservation_id, of=CLASS, **fields):
    own = [(names.CAPACITY_RESERVATION_ID, "In", reservation_id)]
    return provider.launch(request((), kinds=["reserved"], of=of, more=own, **fields))


def look_again(provider, clock, of=CLASS):
    provider.resolve(of)
    clock.advance(61)
    provider.maintain()
    return provider.resolve(of)


def test_only_what_is_selected_and_usable_is_offered_here_and_to_the_command_line(new_provider, ec2):
    provider, tagged, named = new_provider(), reserve(ec2, count=3), reserve(ec2, tags={})
    reserve(ec2, tags={})
    reserve(ec2, InstancePlatform="Windows")
    of = node_class(capacity_reservation_terms=(*TAGGED, *map(CapacityReservationTerm, (named, "cr-" + "0" * 17))))
    status = provider.resolve(of).fields
    assert counts(provider, of) == {tagged: 3, named: 1}
    saved = read_cloud_state(provider.dump_state())
    assert free(saved_types(saved, of.spec, Kubelet(), status, datetime.now(UTC), account.REGION)) == {
        tagged: 3,
        named: 1,
    }


def test_classes_share_one_count_which_follows_launches_and_terminations(new_provider, ec2, clock):
    provider, own = new_provider(), reserve(ec2, count=2)
    other = node_class("other", capacity_reservation_terms=(CapacityReservationTerm(own),))
    assert all(ready(provider, each).is_true for each in (CLASS, other))
    (instance,) = launch(provider, own).instances
    assert (instance.capacity_type, instance.capacity_reservation.id) == ("reserved", own)
    assert counts(provider, other) == {own: 1}
    provider.terminate([instance.provider_id])
    clock.advance(300)
    provider.describe([instance.provider_id])
    assert counts(provider, other) == {own: 2}


def test_a_place_that_someone_else_took_fills_that_reservation_and_no_other(new_provider, ec2):
    provider, rival, taken, spare = new_provider(), new_provider(), reserve(ec2), reserve(ec2)
    assert ready(provider, CLASS).is_true
    assert launch(rival, taken).instances
    assert launch(provider, taken).shortfall is Shortfall.NO_CAPACITY
    assert counts(provider) == {taken: 0, spare: 1}
    assert launch(provider, spare).instances


def test_a_request_that_allows_anything_takes_the_reservation_and_then_goes_on_demand(new_provider, ec2):
    provider, _ = new_provider(), reserve(ec2, "m5.xlarge", zone=B)
    wanted = {"types": ("m5.large", "m5.xlarge"), "kinds": ("reserved", "on-demand"), "of": CLASS}
    launched = [provider.launch(request(**wanted)).instances[0] for _ in range(2)]
    assert [(each.instance_type, each.capacity_type) for each in launched] == [
        ("m5.xlarge", "reserved"),
        ("m5.large", "on-demand"),
    ]


@pytest.mark.parametrize("kind", ["block", "interruptible"])
def test_each_kind_is_launched_in_its_own_market_and_read_back_the_same(new_provider, ec2, clock, kind):
    provider, ends = new_provider(), datetime.fromtimestamp(int(clock()), UTC) + timedelta(hours=1)
    own = buy_block(ec2, ends) if kind == "block" else lend(ec2, reserve(ec2, count=2, tags={}))
    (instance,) = launch(provider, own).instances
    reservation = instance.capacity_reservation
    assert (reservation.is_block, reservation.is_interruptible) == (kind == "block", kind == "interruptible")
    assert provider.describe([instance.provider_id])[instance.provider_id].capacity_reservation == reservation
    drains = {own: ends - timedelta(minutes=40)} if kind == "block" else {}
    assert provider.check_capacity_reservations([own]) == drains


def test_a_block_takes_no_instance_from_the_moment_that_its_nodes_are_drained(new_provider, ec2, clock):
    provider = new_provider()
    own = buy_block(ec2, datetime.fromtimestamp(clock(), UTC) + timedelta(minutes=40, seconds=5))
    assert ready(provider, CLASS).is_true
    clock.advance(6)
    assert "is about to end" in launch(provider, own).message


def test_a_reservation_that_is_deselected_is_drift_and_one_that_ends_is_not(new_provider, ec2, clock):
    provider, ended, dropped = new_provider(), reserve(ec2), reserve(ec2, zone=A)
    first, second = (launch(provider, each).instances[0] for each in (ended, dropped))
    provider.check_capacity_reservations([ended, dropped])
    ec2.cancel_capacity_reservation(CapacityReservationId=ended)
    look_again(provider, clock)
    assert (provider.drift(first, CLASS), provider.drift(second, CLASS)) == (None, None)
    assert provider.describe([first.provider_id])[first.provider_id].capacity_type == "on-demand"
    edited = node_class(generation=2)
    provider.resolve(edited)
    provider.check_capacity_reservations([ended, dropped])
    assert provider.drift(first, edited) is None
    assert provider.drift(second, edited).reason == "CapacityReservationDrift"
    assert edited.hash == CLASS.hash


def test_a_role_that_may_not_list_reservations_loses_only_those(new_provider, ec2, fault):
    provider, _ = new_provider(), reserve(ec2)
    fault("denied", action="DescribeCapacityReservations")
    condition = find_condition(provider.resolve(CLASS).conditions, "CapacityReservationsReady")
    assert (condition.is_true, condition.reason, counts(provider)) == (True, "AccessDenied", {})
    assert provider.launch(request(of=CLASS)).instances
    assert read_cloud_state(provider.dump_state()).denied_actions == ("ec2:DescribeCapacityReservations",)


def test_with_the_gate_off_nothing_is_reserved(new_provider, ec2):
    provider, _ = new_provider(use_open_reservations=True), reserve(ec2)
    assert ready(provider, CLASS).is_true
    assert counts(provider) == {}
    (instance,) = provider.launch(request(of=CLASS, zones=[A])).instances
    assert provider.describe([instance.provider_id])[instance.provider_id].capacity_type == "on-demand"


def test_fleet_takes_the_committed_family_over_a_cheaper_one_until_it_is_short(provider, fault):
    wanted = {"types": ("m5.large", "r5.large"), "committed": {names.INSTANCE_TYPE: "r5.large"}}
    assert provider.launch(request(**wanted)).instances[0].instance_type == "r5.large"
    fault("no-capacity", instance_type="r5.large")
    assert provider.launch(request(**wanted)).instances[0].instance_type == "m5.large"
