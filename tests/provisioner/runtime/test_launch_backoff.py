from datetime import timedelta

import pytest

from provisioner.runtime.launch_backoff import Brakes
from rabbet.api import names
from rabbet.api.karpenter.nodeclaim import NodeClaim
from rabbet.api.meta import Meta
from tests.builders import NOW


def at(seconds):
    return NOW + timedelta(seconds=seconds)


def claim(created):
    return NodeClaim(Meta("claim", labels={names.NODE_POOL: "pool"}, created_at=at(created)))


@pytest.fixture
def brakes():
    brakes = Brakes(timedelta(seconds=30))
    brakes.follow("pool", "first spec")
    return brakes


def fail_a_batch(brakes, created):
    for _ in range(10):
        brakes.failed(claim(created), "never joined", at(created + 900))


def test_each_round_of_failures_doubles_the_pause_and_then_one_node_is_tried(brakes):
    fail_a_batch(brakes, 0)
    assert "never joined" in brakes.pause("pool", [], at(929))
    assert brakes.pause("pool", [], at(931)) == ""
    assert "one is being tried" in brakes.pause("pool", [claim(931)], at(932))

    fail_a_batch(brakes, 1000)
    assert brakes.pause("pool", [], at(1959))
    assert brakes.pause("pool", [], at(1961)) == ""


def test_a_few_duds_in_a_batch_that_worked_do_not_stop_the_pool(brakes):
    brakes.succeeded(claim(1), at(60))
    fail_a_batch(brakes, 0)
    assert brakes.health("pool").is_true


def test_an_edit_or_a_success_releases_the_pool(brakes):
    fail_a_batch(brakes, 0)
    brakes.follow("pool", "first spec")
    assert brakes.is_tripped("pool")
    brakes.follow("pool", "second spec")
    assert not brakes.is_tripped("pool")

    fail_a_batch(brakes, 1000)
    brakes.succeeded(claim(2000), at(2060))
    assert not brakes.is_tripped("pool")


def test_one_pod_causes_a_bounded_number_of_launches_even_across_leaders(brakes):
    launches = 0
    for minute in range(0, 60 * 24 * 30, 10):
        if not brakes.objection("pod", at(minute * 60)):
            launches += 1
            brakes.bought(f"claim-{minute}", ["pod"], at(minute * 60))
            if launches > 1:
                saved, brakes = brakes.dump(), Brakes(timedelta(seconds=30))
                brakes.restore(saved)
    assert launches == 8


def test_claims_that_never_had_an_instance_are_not_held_against_the_pod(brakes):
    for n in range(20):
        brakes.bought(f"claim-{n}", ["pod"], NOW)
        brakes.refund(f"claim-{n}")
    assert brakes.objection("pod", NOW) == ""
