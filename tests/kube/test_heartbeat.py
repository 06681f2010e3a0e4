import itertools
from datetime import timedelta
from types import SimpleNamespace

import pytest

from rabbet.api.meta import Meta
from rabbet.kube.heartbeat import Heartbeat
from rabbet.kube.leader_election import Lease, LeaseSpec
from tests.builders import NOW

SECOND = timedelta(seconds=1)
RABBET = "host_rabbet_1"


@pytest.fixture
def program(monkeypatch):
    heartbeat, versions = Heartbeat(None, "lease", 5 * SECOND), itertools.count(1)
    heartbeat.leases._synced.set()
    heartbeat.leases.unreachable_at = NOW

    def renew(at, holder=RABBET, seconds=15):
        monkeypatch.setattr("rabbet.kube.heartbeat.datetime", SimpleNamespace(now=lambda _: NOW + at * SECOND))
        # Its clock is a day behind ours.
        spec = LeaseSpec(holder, seconds, NOW + at * SECOND - timedelta(days=1))
        heartbeat.leases.record(Lease(Meta("lease", resource_version=str(next(versions))), spec))

    return SimpleNamespace(heartbeat=heartbeat, renew=renew)


def test_a_program_is_down_once_its_lease_has_not_changed_for_its_duration_and_the_grace(program):
    program.renew(0)
    program.renew(100)
    assert program.heartbeat.expires_at() == NOW + 120 * SECOND


def test_a_lease_that_is_given_back_leaves_the_next_replica_time_to_take_it(program):
    program.renew(0)
    program.renew(1, holder="", seconds=1)
    assert program.heartbeat.expires_at() == NOW + 7 * SECOND


@pytest.mark.parametrize("holder", ["", "karpenter-5d8_1"])
def test_a_lease_that_rabbet_has_not_held_says_nothing(program, holder):
    program.renew(0, holder)
    assert program.heartbeat.expires_at() is None


def test_an_outage_of_the_api_server_is_not_held_against_the_program(program):
    program.renew(0)
    program.heartbeat.leases.unreachable_at = NOW + 300 * SECOND
    assert program.heartbeat.expires_at() == NOW + 320 * SECOND
