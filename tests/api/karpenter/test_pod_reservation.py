from datetime import timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rabbet.api import names
from rabbet.api.core.node import Hold
from rabbet.api.karpenter.pod_reservation import RESERVATION, PodReservation
from rabbet.api.meta import Meta
from tests.builders import NOW, node, pod, replicas

LATER = NOW + timedelta(minutes=10)
pods = st.lists(st.builds(pod, owner=st.sampled_from(["web", "api", None]), cpu=st.sampled_from("123")), max_size=8)


def waiting_for(reservation, on_node):
    return sum(entry.count for entry in reservation.remaining(on_node))


@given(pods, pods, st.randoms(use_true_random=False))
def test_a_reservation_waits_for_exactly_the_pods_that_have_not_come(wanted, there, random):
    reservation = RESERVATION.read(
        Meta(annotations=RESERVATION.patch(PodReservation.of("plan", wanted, NOW, LATER, there)))
    )
    random.shuffle(wanted)
    for arrived in range(len(wanted) + 1):
        assert waiting_for(reservation, there + wanted[:arrived]) == len(wanted) - arrived


def test_an_entry_covers_a_replacement_but_not_a_larger_pod_or_a_stranger():
    (entry,) = PodReservation.of("plan", replicas(3, "web", cpu="1"), NOW, LATER).entries
    assert entry.covers(pod(owner="web", cpu="500m"))
    assert not entry.covers(pod(owner="web", cpu="2"))
    assert not entry.covers(pod(owner="api", cpu="1"))
    assert not entry.covers(pod(owner="web", cpu="1", namespace="other"))


def test_a_stateful_pod_is_reserved_for_by_name():
    (entry,) = PodReservation.of("plan", [pod("db-0", owner="StatefulSet/db")], NOW, LATER).entries
    assert entry.covers(pod("db-0", owner="StatefulSet/db"))
    assert not entry.covers(pod("db-1", owner="StatefulSet/db"))


def test_pods_leaving_the_node_do_not_make_a_reservation_grow():
    reservation = PodReservation.of("plan", replicas(1), NOW, LATER, on_node=replicas(5))
    assert waiting_for(reservation, []) == 1


@pytest.mark.parametrize("text", ["", "{", "[]", "null", "[" * 100_000, '{"v":1}', "\ud800"])
def test_a_corrupt_reservation_is_none_and_a_corrupt_hold_has_expired(text):
    assert RESERVATION.read(Meta(annotations={names.RESERVATION: text})) is None
    if text != "\ud800":
        assert node(annotations={names.HOLD: text}, unschedulable=True).hold.until < NOW


def test_a_reservation_from_a_later_release_is_not_misread():
    assert RESERVATION.read(Meta(annotations=RESERVATION.patch(PodReservation("plan", NOW, LATER, (), v=2)))) is None


def test_a_cordon_is_a_hold_only_with_our_annotation():
    annotations = {names.HOLD: Hold(LATER).encode()}
    assert node(annotations=annotations, unschedulable=True).is_held
    assert not node(unschedulable=True).is_held
    assert not node(annotations=annotations).is_held
