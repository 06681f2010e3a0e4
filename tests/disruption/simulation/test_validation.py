from datetime import timedelta

from msgspec.structs import replace

from rabbet.api import names
from rabbet.api.karpenter.pod_reservation import PodReservation
from rabbet.api.taints import DISRUPTING
from rabbet.disruption.command import COMMAND, CommandRecord, Method
from rabbet.disruption.simulation.validation import Fit, Misfit, Validation
from rabbet.scheduling.filters import Filters
from rabbet.scheduling.reservations import match_reservations
from tests.builders import NOW, replicas
from tests.disruption.builders import HOUR, LARGE, host, inputs

SPREAD = {"maxSkew": 1, "topologyKey": names.ZONE, "whenUnsatisfiable": "DoNotSchedule"}


def web(count):
    spread = {**SPREAD, "labelSelector": {"matchLabels": {"app": "web"}}}
    return replicas(count, cpu="500m", topologySpreadConstraints=[spread])


def full(name, zone, count):
    return host(name, LARGE, (*web(count), *replicas(1, "filler", cpu=f"{1900 - 500 * count}m")), zone=zone)


def removal(source, *destinations, age=0):
    started = NOW - timedelta(seconds=age)
    return CommandRecord(source, Method.UNDERUTILIZED, started, (source,), destinations=destinations, is_steered=True)


def leaving(source, command):
    claim = replace(source.claim, meta=replace(source.claim.meta, annotations=COMMAND.patch(command)))
    return replace(source, claim=claim, pods=(), taints=(DISRUPTING,), is_open=False, is_leaving=True)


def reserved(destination, command, pods, *, shown=True):
    reservation = PodReservation.of(command.id, pods, NOW, NOW + HOUR, destination.pods)
    claim = replace(destination.claim, reservation=reservation)
    return replace(destination, claim=claim, pods=(*destination.pods, *(pods if shown else ())))


def test_pods_keep_their_reservations_when_the_spread_takes_them_in_another_order():
    old, command = host("old", pods=web(2)), removal("old", "a", "b")
    hosts = [
        reserved(host("a", pods=web(1)), command, old.pods[:1]),
        reserved(host("b", zone="b"), command, old.pods[1:]),
    ]
    validation = Validation(inputs(leaving(old, command), *hosts, host("tight", LARGE, zone="b")), [command])
    assert validation.check(command, {"old": old.pods}) == Fit({})


def test_a_pod_that_has_yet_to_be_evicted_keeps_its_reserved_capacity_whatever_the_skew():
    old, command = host("old", pods=web(1)), removal("old", "a")
    snapshot = inputs(reserved(host("a", pods=web(1)), command, old.pods, shown=False), host("b", zone="b")).snapshot
    assert match_reservations(Filters(snapshot), snapshot.hosts, old.pods, NOW) == {"a": list(old.pods)}


def counting_on_another_command(age_of_other):
    """The pod of `second` may stay in zone a only once that of `first` has reached zone b."""
    first, second = host("first", pods=web(1), zone="c"), host("second", pods=web(1))
    other, command = removal("first", "b", age=age_of_other), removal("second", "a")
    hosts = [
        leaving(first, other),
        leaving(second, command),
        reserved(host("a", pods=web(1)), command, second.pods),
        reserved(host("b", LARGE, replicas(1, "filler", cpu="1"), zone="b"), other, first.pods),
        full("c", "c", 1),
    ]
    hosts[3] = replace(hosts[3], is_starting=True)
    return Validation(inputs(*hosts), [command]).check(command, {"second": second.pods})


def test_a_command_waits_for_an_earlier_one_that_evens_out_its_spread():
    found = counting_on_another_command(age_of_other=10)
    assert (type(found), found.may_pass) == (Misfit, True)


def test_a_command_does_not_wait_for_a_later_one():
    found = counting_on_another_command(age_of_other=-10)
    assert (type(found), found.may_pass, found.is_plan_at_fault) == (Misfit, False, False)


def test_only_a_misfit_that_no_new_pod_explains_is_the_fault_of_the_plan():
    old, command = host("old", pods=replicas(1, cpu="1")), removal("old", "a")
    (rival,) = replicas(1, "rival", cpu="1500m")
    for created_at, is_at_fault in ((NOW - HOUR, True), (NOW + timedelta(seconds=1), False)):
        taken = host("a", LARGE, [replace(rival, meta=replace(rival.meta, created_at=created_at))])
        validation = Validation(inputs(leaving(old, command), taken, snapshot={"pending": old.pods}), [command])
        assert validation.check(command, {"old": old.pods}).is_plan_at_fault is is_at_fault
