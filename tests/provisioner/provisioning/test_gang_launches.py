"""A gang's launch, with the provisioner killed before each of its writes in turn."""

from contextlib import suppress

import pytest

from provisioner.provisioning.controller import ProvisioningController
from provisioner.provisioning.gang_launches import GangLaunchController
from provisioner.runtime.context import EVERYTHING
from rabbet.api import names
from rabbet.api.karpenter.gang_launch import GANG_LAUNCH, unfinished_launch
from tests.provisioner.rig import Crash


def add_gang(rig, count=3):
    for index in range(count):
        rig.add_pod(f"worker-{index}", app="train")
        rig.api.edit("pods", f"default/worker-{index}", {"metadata": {"annotations": {names.GANG: f"train:{count}"}}})


def give_instance(rig, claim):
    status = {"providerID": f"fake:///{claim.name}", "conditions": [{"type": "Launched", "status": "True"}]}
    rig.api.edit("nodeclaims", claim.name, {"metadata": {"labels": {names.ZONE: claim.planned.zone}}, "status": status})


def settle(rig):
    controller = GangLaunchController(rig.context)
    for launch_id in rig.take_due("nodeclaim.gang"):
        controller.reconcile(launch_id)


def killed_after(rig, writes, act):
    rig.api.writes_until_crash = writes
    with suppress(Crash):
        act()
    rig.restart()


def provision(rig):
    ProvisioningController(rig.context).reconcile(EVERYTHING)


@pytest.mark.parametrize("writes", range(4))
def test_a_launch_that_was_half_created_is_ended_and_not_added_to(rig, writes):
    add_gang(rig)
    killed_after(rig, writes, lambda: provision(rig))
    for claim in rig.claims():
        give_instance(rig, claim)
    provision(rig)

    settle(rig)

    assert len(rig.claims()) == (3 if writes in (0, 3) else 0)


@pytest.mark.parametrize("writes", range(3))
def test_a_shortage_ends_every_node_and_the_next_launch_is_in_another_zone(rig, writes):
    add_gang(rig)
    provision(rig)
    short, *launched = rig.claims()
    for claim in launched:
        give_instance(rig, claim)
    settle(rig)
    assert all(map(unfinished_launch, rig.claims()))
    rig.api.delete(rig.informers.claims.kind, short.meta)

    killed_after(rig, writes, lambda: settle(rig)) if writes < 2 else None
    settle(rig)

    assert rig.claims() == []
    provision(rig)
    (zone,) = {claim.planned.zone for claim in rig.claims()}
    assert (len(rig.claims()), zone != short.planned.zone) == (3, True)


@pytest.mark.parametrize("writes", range(1, 4))
def test_once_one_node_may_run_pods_none_is_ended(rig, writes):
    add_gang(rig)
    provision(rig)
    for claim in rig.claims():
        give_instance(rig, claim)
    killed_after(rig, writes, lambda: settle(rig))
    lost = next(claim for claim in rig.claims() if not unfinished_launch(claim))
    rig.api.delete(rig.informers.claims.kind, lost.meta)

    settle(rig)

    assert [GANG_LAUNCH.read(claim.meta).is_complete for claim in rig.claims()] == [True, True]
