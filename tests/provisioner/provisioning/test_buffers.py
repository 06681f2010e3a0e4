"""The buffer controller's launches, which hold the lock that pending pods wait for."""

from datetime import timedelta

import pytest

from provisioner.provisioning.buffers import BufferController
from provisioner.runtime.context import EVERYTHING
from rabbet.api import names
from tests.disruption.simulation.test_buffers import buffer


@pytest.mark.parametrize(("plan_time", "launched"), [(timedelta(hours=1), 2), (timedelta(microseconds=1), 0)])
def test_it_launches_nothing_if_the_deadline_leaves_pending_pods_unplanned(rig, monkeypatch, plan_time, launched):
    for index in range(3):
        rig.add_pod(f"worker-{index}", app="train")
        rig.api.edit("pods", f"default/worker-{index}", {"metadata": {"annotations": {names.GANG: f"g{index}:1"}}})
    rig.restart(plan_time=plan_time)
    monkeypatch.setattr(rig.context.buffers, "current", lambda: [buffer(replicas=2)])
    monkeypatch.setattr(BufferController, "_report", lambda *_: None)

    BufferController(rig.context).reconcile(EVERYTHING)

    assert [names.BUFFER in claim.meta.annotations for claim in rig.claims()] == [True] * launched
