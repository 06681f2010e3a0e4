from datetime import timedelta

import pytest

from provisioner.runtime.launch_backoff import LaunchBackoff
from rabbet.api import names
from rabbet.api.karpenter.nodeclaim import NodeClaim
from rabbet.api.meta import Meta
from tests.builders import NOW


def at(seconds):
    return NOW + timedelta(seconds=seconds)


def claim(created):
    return NodeClaim(Meta("claim", labels={names.NODE_POOL: "pool"}, created_at=at(created)))


@pytest.fixture
def launch_backoff():
    launch_backoff = LaunchBackoff(timedelta(seconds=30))
    launch_backoff.follow("pool", "first spec")
    return launch_backoff


def fail_a_batch(launch_backoff, created):
    for _ in range(10):
        launch_backoff.failed(claim(created), "never joined", at(created + 900))


def test_each_round_of_failures_doubles_the_pause_and_then_one_node_is_tried(launch_backoff):
    fail_a_batch(launch_backoff, 0)
    assert "never joined" in launch_backoff.pause("pool", [], at(929))
    assert launch_backoff.pause("pool", [], at(931)) == ""
    assert "one is being tried" in launch_backoff.pause("pool", [claim(931)], at(932))

    fail_a_batch(launch_backoff, 1000)
    assert launch_backoff.pause("pool", [], at(1959))
    assert launch_backoff.pause("pool", [], at(1961)) == ""


def test_a_few_duds_in_a_batch_that_worked_do_not_stop_the_pool(launch_backoff):
    launch_backoff.succeeded(claim(1), at(60))
    fail_a_batch(launch_backoff, 0)
    assert launch_backoff.health("pool").is_true


def test_an_edit_or_a_success_releases_the_pool(launch_backoff):
    fail_a_batch(launch_backoff, 0)
    launch_backoff.follow("pool", "first spec")
    assert launch_backoff.is_tripped("pool")
    launch_backoff.follow("pool", "second spec")
    assert not launch_backoff.is_tripped("pool")

    fail_a_batch(launch_backoff, 1000)
    launch_backoff.succeeded(claim(2000), at(2060))
    assert not launch_backoff.is_tripped("pool")


def test_one_pod_causes_a_bounded_number_of_launches_even_across_leaders(launch_backoff):
    launches = 0
    for minute in range(0, 60 * 24 * 30, 10):
        if not launch_backoff.objection("pod", at(minute * 60)):
            launches += 1
            launch_backoff.launched(f"claim-{minute}", ["pod"], at(minute * 60))
            if launches > 1:
                saved, launch_backoff = launch_backoff.dump(), LaunchBackoff(timedelta(seconds=30))
                launch_backoff.restore(saved)
    assert launches == 8


def test_claims_that_never_had_an_instance_are_not_held_against_the_pod(launch_backoff):
    for n in range(20):
        launch_backoff.launched(f"claim-{n}", ["pod"], NOW)
        launch_backoff.refund(f"claim-{n}")
    assert launch_backoff.objection("pod", NOW) == ""
