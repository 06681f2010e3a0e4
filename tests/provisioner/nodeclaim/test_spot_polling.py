"""Spot interruptions for a cluster whose interruption queue is missing or cannot be read."""

from datetime import timedelta

import pytest

from provisioner.nodeclaim.interruption import InterruptionController
from provisioner.nodepool import NodePoolController
from provisioner.runtime.context import EVERYTHING
from rabbet.api import names
from rabbet.api.meta import READY, find_condition, is_true
from rabbet.cloud.provider import CloudError, Interruption, InterruptionKind
from tests.provisioner.rig import LARGE, ZONES

DENIED = CloudError("Denied", "the role lacks an action")


def add_spot_node(rig, name):
    rig.add_node(name)
    rig.api.edit("nodeclaims", name, {"metadata": {"labels": {names.CAPACITY_TYPE: names.SPOT}}})


def reclaim(rig, *nodes):
    rig.provider.reclaimed = [Interruption(InterruptionKind.SPOT_INTERRUPTED, (n,), "") for n in nodes]


def without_queue(rig, queue_error=None):
    if queue_error:
        rig.provider.errors["interruptions"] = queue_error
    reclaim(rig)
    interruptions = InterruptionController(rig.context)
    interruptions.reconcile(EVERYTHING)
    assert rig.take_due("interruption.poll") == [EVERYTHING]
    return interruptions


def poll_for(rig, interruptions, seconds):
    end = rig.now + timedelta(seconds=seconds)
    while rig.now < end and (again := interruptions.reconcile_poll(EVERYTHING)):
        rig.now += again


def warning(rig, pool="default"):
    NodePoolController(rig.context).reconcile(pool)
    return find_condition(rig.informers.pools.get(pool).conditions, "SpotInterruptionsHandled")


@pytest.mark.parametrize("queue", [None, CloudError("QueueDoesNotExist", "misspelt")], ids=["missing", "broken"])
def test_a_reclaimed_node_is_deleted_once_however_long_its_request_stays_listed(rig, queue):
    add_spot_node(rig, "doomed")
    add_spot_node(rig, "spared")
    interruptions = without_queue(rig, queue)
    reclaim(rig, "doomed", "long-gone")

    poll_for(rig, interruptions, 30)

    assert [claim.name for claim in rig.claims()] == ["spared"]
    assert rig.provider.avoided == [(LARGE.name, ZONES[0], names.SPOT)]


def test_an_interruption_is_not_lost_to_a_throttled_poll_or_a_refused_write(rig):
    add_spot_node(rig, "doomed")
    interruptions = without_queue(rig)
    reclaim(rig, "doomed")
    rig.provider.errors["poll_interruptions"] = CloudError("RequestLimitExceeded", "slow down")
    poll_for(rig, interruptions, 5)
    assert warning(rig) is None
    del rig.provider.errors["poll_interruptions"]
    rig.api.refusals["DELETE nodeclaims/doomed"] = 503
    poll_for(rig, interruptions, 5)
    assert len(rig.claims()) == 1

    rig.api.refusals.clear()
    poll_for(rig, interruptions, 5)
    assert rig.claims() == []


@pytest.mark.parametrize(
    ("capacity_type", "has_spot_node", "error", "calls"),
    [("on-demand", False, None, 0), ("spot", False, None, 2), ("spot", True, None, 24), ("spot", True, DENIED, 2)],
    ids=["no spot", "no spot node", "spot node", "denied"],
)
def test_polls_are_frequent_only_while_they_can_save_a_node(rig, capacity_type, has_spot_node, error, calls):
    rig.set_pool(capacity_types=[capacity_type])
    if has_spot_node:
        add_spot_node(rig, "a")
    if error:
        rig.provider.errors["poll_interruptions"] = error
    poll_for(rig, without_queue(rig), 120)
    assert rig.provider.calls["poll_interruptions"] == calls


def test_a_queue_that_recovers_ends_the_polls_and_the_warning(rig):
    add_spot_node(rig, "a")
    interruptions = without_queue(rig, CloudError("NoAnswer", "timed out"))
    rig.provider.errors["poll_interruptions"] = DENIED
    poll_for(rig, interruptions, 5)
    assert warning(rig)

    del rig.provider.errors["interruptions"]
    rig.provider.queue = []
    interruptions.reconcile(EVERYTHING)
    poll_for(rig, interruptions, 120)
    assert rig.provider.calls["poll_interruptions"] == 1
    assert warning(rig) is None


def test_only_spot_pools_warn_and_only_while_the_poll_is_denied(rig):
    rig.add_pool("cheap", capacity_types=["spot", "on-demand"])
    interruptions = without_queue(rig)
    poll_for(rig, interruptions, 5)
    assert warning(rig, "cheap") is None

    rig.provider.errors["poll_interruptions"] = DENIED
    poll_for(rig, interruptions, 60)
    assert warning(rig) is None
    assert warning(rig, "cheap").message.endswith("queue, and the role lacks an action")
    assert rig.told("SpotNoticesUnavailable")
    assert is_true(rig.informers.pools.get("cheap").conditions, READY)

    rig.restart()
    assert warning(rig, "cheap")
    del rig.provider.errors["poll_interruptions"]
    poll_for(rig, without_queue(rig), 5)
    assert warning(rig, "cheap") is None
