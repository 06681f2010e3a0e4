import threading
import time
from datetime import timedelta

import pytest

from provisioner.disruption import controller
from provisioner.provisioning.controller import ProvisioningController
from provisioner.runtime.context import EVERYTHING
from rabbet.disruption.decide import decide


@pytest.mark.parametrize(("has_gone", "launched"), [(False, 0), (True, 1)])
def test_a_node_keeps_its_share_of_the_limits_while_its_disruption_can_be_rolled_back(rig, has_gone, launched):
    rig.set_pool(limits={"cpu": "4"})
    rig.add_node("old")
    rig.add_pod("web", "old")
    rig.drift("old")
    rig.choose()
    rig.join_launched()
    if has_gone:
        rig.api.delete(rig.informers.claims.kind, rig.claim("old").meta)
    scale_up = ProvisioningController(rig.context)
    rig.add_pod("pending")

    scale_up.reconcile(EVERYTHING)

    assert rig.api.count("POST nodeclaims") == 1 + launched


@pytest.mark.parametrize(("more", "is_at_once"), [({}, True), ({"weight": 5}, False)])
def test_a_new_limit_alone_does_not_wait_for_other_manifests(rig, more, is_at_once):
    rig.restart(batch_idle_duration=timedelta(hours=1))
    ProvisioningController(rig.context)
    queue = rig.context.queues["provisioner"]
    queue.discard(EVERYTHING)
    rig.api.edit("nodepools", "default", {"metadata": {"generation": 9}, "spec": {"limits": {"cpu": "4"}, **more}})
    assert (queue._due[EVERYTHING] < time.monotonic() + 60) == is_at_once


def test_a_disruption_pass_does_not_hold_up_a_launch(rig, monkeypatch):
    scale_up, launched_meanwhile = ProvisioningController(rig.context), []

    def decide_slowly(*arguments):
        rig.add_pod("pending")
        buyer = threading.Thread(target=scale_up.reconcile, args=[EVERYTHING], daemon=True)
        buyer.start()
        buyer.join(timeout=60)
        launched_meanwhile.append(rig.api.count("POST nodeclaims"))
        return decide(*arguments)

    monkeypatch.setattr(controller, "decide", decide_slowly)
    controller.DisruptionController(rig.context).reconcile(controller.PASS)
    assert launched_meanwhile == [1]
