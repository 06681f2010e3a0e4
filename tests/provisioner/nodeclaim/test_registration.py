from datetime import timedelta
from unittest.mock import Mock

import msgspec
import pytest

from provisioner.nodeclaim.registration import RegistrationController
from rabbet.api import names
from rabbet.api.karpenter.gang_launch import GANG_LAUNCH, GangLaunch
from rabbet.api.karpenter.nodeclaim import ATTEMPT, Attempt
from rabbet.api.karpenter.pod_reservation import RESERVATION, PodReservation
from rabbet.api.taints import UNREGISTERED
from tests.builders import NOW
from tests.cloud import fake

AGENT = {"key": "example.com/agent-not-ready", "effect": "NoSchedule"}
MINUTE = timedelta(minutes=1)
EVICTED = {"conditions": [{"type": "DisruptionTarget", "status": "True", "reason": "EvictionByEvictionAPI"}]}


@pytest.fixture
def binder():
    return Mock(**{"expires_at.return_value": NOW + 60 * MINUTE})


@pytest.fixture
def reconcile(rig, binder):
    """Of node `new`, which has just joined and never loses its start-up taint."""
    rig.add_node("new", startupTaints=[AGENT])
    notes = {
        **ATTEMPT.patch(Attempt("token", NOW)),
        **RESERVATION.patch(PodReservation("plan", NOW, NOW + 60 * MINUTE, ())),
    }
    rig.api.edit("nodeclaims", "new", {"metadata": {"annotations": notes}, "status": {"conditions": []}})
    labels, taints = {names.REGISTERED: None, names.INITIALIZED: None}, [msgspec.to_builtins(UNREGISTERED)]
    rig.api.edit("nodes", "new", {"metadata": {"labels": labels}, "spec": {"taints": taints}})
    registration = RegistrationController(rig.context)
    registration.binder = binder

    def run(after=0 * MINUTE):
        rig.now += after
        return registration.reconcile(fake.provider_id("new"))

    return run


def state(rig):
    node = rig.informers.nodes.get("new")
    return "held" if node.hold else "cordoned" if node.is_cordoned else "open"


@pytest.mark.parametrize("expires_at", [None, NOW - MINUTE])
def test_with_no_binder_a_new_node_is_not_held(rig, reconcile, binder, expires_at):
    binder.expires_at.return_value = expires_at
    reconcile()
    assert state(rig) == "open"


def test_a_hold_ends_when_the_binders_lease_expires(rig, reconcile, binder):
    binder.expires_at.return_value = NOW + MINUTE
    reconcile()
    assert (reconcile(), state(rig)) == (MINUTE, "held")
    reconcile(MINUTE)
    assert state(rig) == "open"


def test_a_node_that_was_drained_during_its_hold_stays_cordoned(rig, reconcile):
    reconcile()
    rig.add_pod("web", "new")
    rig.api.edit("pods", "default/web", {"status": EVICTED})
    rig.informers.pods._change("default/web", None)
    reconcile(11 * MINUTE)
    assert state(rig) == "cordoned"
    assert "kubectl uncordon" in rig.told("CordonKept")[0]


def test_a_node_that_never_initialises_is_kept_only_while_a_workload_runs_on_it(rig, reconcile):
    reconcile()
    rig.add_pod("worker", "new")
    assert reconcile(16 * MINUTE) == MINUTE
    assert rig.claim("new").is_overdue
    assert not rig.claim("new").meta.is_deleting
    assert AGENT["key"] in rig.told("InitializationTimeout")[0]

    rig.api.edit("pods", "default/worker", {"status": {"phase": "Succeeded"}})
    reconcile(MINUTE)
    assert rig.claim("new").meta.is_deleting


@pytest.mark.parametrize(
    "change",
    [
        {"status": {"phase": "Pending"}},
        {"metadata": {"ownerReferences": [{"kind": "DaemonSet", "name": "agent", "controller": True}]}},
    ],
    ids=["cannot start", "DaemonSet"],
)
def test_a_pod_that_does_no_work_there_does_not_keep_it(rig, reconcile, change):
    reconcile()
    rig.add_pod("worker", "new")
    rig.api.edit("pods", "default/worker", change)
    reconcile(16 * MINUTE)
    assert rig.claim("new").meta.is_deleting


def test_a_running_pod_that_the_cache_lacks_keeps_it_too(rig, reconcile):
    reconcile()
    rig.add_pod("worker", "new")
    rig.informers.pods._change("default/worker", None)
    reconcile(16 * MINUTE)
    assert not rig.claim("new").meta.is_deleting


def test_a_gangs_node_is_registered_only_once_its_launch_is_complete(rig, reconcile):
    for is_complete in (False, True):
        mark = GANG_LAUNCH.patch(GangLaunch("id", "train", 2, is_complete))
        rig.api.edit("nodeclaims", "new", {"metadata": {"annotations": mark}})

        reconcile()

        assert rig.informers.nodes.get("new").has_taint(UNREGISTERED) != is_complete
