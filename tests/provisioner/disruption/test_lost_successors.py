from datetime import timedelta

import pytest

from provisioner.disruption.start import start_commands
from provisioner.disruption.steering import SteeringController
from provisioner.provisioning.controller import ProvisioningController
from provisioner.runtime.context import EVERYTHING
from rabbet.api import names
from rabbet.disruption.command import Method
from rabbet.disruption.simulation.reschedule import Rescheduler
from rabbet.kube.client import ApiError
from tests.builders import pod_spec


@pytest.fixture(autouse=True)
def _half_empty(rig):
    rig.restart(steering=False)
    rig.set_pool(disruption={"consolidateAfter": "0s", "budgets": [{"nodes": "100%"}]})
    rig.add_node("stays")
    rig.add_pod("other", "stays", cpu="1")
    rig.add_node("old")
    rig.add_pod("web", "old", cpu="100m")


def consolidate(rig, name):
    inputs = rig.history.inputs(rig.context.snapshot())
    hosts = [host for host in inputs.snapshot.hosts if host.name == name]
    command = Rescheduler(inputs).reschedule(Method.UNDERUTILIZED, hosts, {}, may_launch=False)
    start_commands(rig.context, [command], inputs, rig.history)
    rig.step()


def add_gated_successor(rig):
    rig.add_pod("successor", app="web", cpu="100m")
    gated = {"spec": {"schedulingGates": [{"name": names.STEERING_GATE}]}, "status": {"conditions": []}}
    rig.api.edit("pods", "default/successor", gated)


def test_a_pod_whose_successors_keep_needing_a_new_node_is_left_alone_ever_longer(rig):
    node, waits = "old", []
    for pod in ("first", "second", "third"):
        consolidate(rig, node)
        # It starts with a larger request, and is resized in place once it runs.
        rig.add_pod(pod, app="web")
        ProvisioningController(rig.context).reconcile(EVERYTHING)
        rig.step()
        (node,) = rig.join_launched()
        running = {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}
        rig.api.edit("pods", f"default/{pod}", {"spec": pod_spec("100m", nodeName=node), "status": running})
        rig.step()
        waits.append(rig.history.current().claims[node].until - rig.now)
        rig.now += waits[-1]
    assert waits == [timedelta(minutes=minutes) for minutes in (1, 2, 4)]


def test_a_drain_is_rolled_back_when_a_successor_stays_gated(rig):
    consolidate(rig, "old")
    add_gated_successor(rig)
    rig.step(120)
    assert (rig.claim("old").meta.is_deleting, rig.tainted()) == (False, [])


def test_no_more_pods_are_gated_once_lifting_a_gate_keeps_being_refused(rig):
    controller = SteeringController(rig.context)
    add_gated_successor(rig)
    rig.api.refusals["PATCH pods/successor"] = 403
    for _ in range(10):
        with pytest.raises(ApiError):
            controller.release_pods()
    assert rig.context.gate_health.is_paused(rig.now)
