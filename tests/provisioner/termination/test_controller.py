from datetime import timedelta

import pytest

from provisioner.runtime.nodeclaim_writes import create_claims
from provisioner.termination.controller import TerminationController
from provisioner.termination.eviction_queue import evict
from rabbet.api import names
from rabbet.api.karpenter.nodeclaim import INSTANCE_TERMINATING
from rabbet.api.meta import timestamp
from rabbet.kube.kinds import NODE_CLAIM, VOLUME_ATTACHMENT
from rabbet.planner.plan import plan
from rabbet.planner.upkeep import SCALE_UP

ANYWHERE = {"spec": {"tolerations": [{"operator": "Exists"}]}}
NODE_NAME = {"metadata": {"managedFields": [{"fieldsV1": {"f:spec": {"f:nodeName": {}}}}]}}
DAEMON = {"metadata": {"ownerReferences": [{"kind": "DaemonSet", "name": "web", "controller": True}]}, **ANYWHERE}
STATIC = {"metadata": {"ownerReferences": [{"kind": "Node", "name": "old", "controller": True}]}}


def add(rig, name, edit, node="old", app="web"):
    rig.add_pod(name, node, app=app)
    rig.api.edit("pods", f"default/{name}", edit)


def delete(rig, *claims):
    rig.now += timedelta(minutes=1)
    for name in claims:
        rig.api.delete(NODE_CLAIM, rig.claim(name).meta)


def drain(rig, claim="old", then=lambda pod: None, turns=10):
    """A new leader's turns. Evicted pods end at once, and are returned in order."""
    rig.restart()
    termination, evicted = TerminationController(rig.context), []
    termination.evictions.add = lambda pod: evict(rig.context, pod, "test") or evicted.append(pod.meta.name)
    for _ in range(turns):
        before = len(evicted)
        termination.reconcile(f"claim/{claim}")
        for name in evicted[before:]:
            rig.api.edit("pods", f"default/{name}", {"status": {"phase": "Succeeded"}})
            then(name)
        rig.now += timedelta(seconds=1)
    return evicted


def is_ending(rig, claim="old"):
    return bool(rig.claim(claim).true_since(INSTANCE_TERMINATING))


def test_a_volume_that_never_detaches_keeps_the_instance_only_for_the_grace_period(rig):
    rig.add_node("old", terminationGracePeriod="10m")
    spec = {"nodeName": "old", "attacher": "ebs.csi.aws.com", "source": {"persistentVolumeName": "data"}}
    rig.api.store(VOLUME_ATTACHMENT.plural, {"metadata": {"name": "attached"}, "spec": spec})
    rig.api.delete(NODE_CLAIM, rig.claim("old").meta)
    termination = TerminationController(rig.context)

    def is_ending_after(minutes):
        rig.now += timedelta(minutes=minutes)
        termination.reconcile("claim/old")
        return bool(rig.claim("old").true_since(INSTANCE_TERMINATING))

    assert [is_ending_after(minutes) for minutes in (0, 9, 1)] == [False, False, True]


@pytest.mark.parametrize(("edit", "evictions"), [(ANYWHERE, 1), (NODE_NAME, 1), ({}, 2)])
def test_a_pod_that_comes_back_is_not_chased_even_by_a_new_leader_and_its_budget_keeps_the_instance(
    rig, edit, evictions
):
    def come_back(name):
        add(rig, f"{name}-again", edit)
        rig.allow_evictions("web", 0)

    rig.add_node("old")
    add(rig, "web", edit)
    delete(rig, "old")
    assert len(drain(rig, then=come_back) + drain(rig, then=come_back)) == evictions
    assert not is_ending(rig)
    assert (
        "PodDisruptionBudget default/web does not allow ending pod default/web-again" in rig.told("FailedDraining")[-1]
    )

    rig.allow_evictions("web", 1)
    assert (drain(rig), is_ending(rig)) == ([], True)


@pytest.mark.parametrize("edit", [DAEMON, STATIC])
def test_the_budget_of_a_pod_that_is_never_evicted_keeps_the_instance_until_the_grace_period_ends(rig, edit):
    rig.add_node("old", terminationGracePeriod="10m")
    add(rig, "web", edit)
    rig.allow_evictions("web", 0)
    delete(rig, "old")
    assert (drain(rig), is_ending(rig)) == ([], False)
    rig.now += timedelta(minutes=10)
    assert (drain(rig), is_ending(rig)) == ([], True)


def test_a_tolerating_pod_is_not_evicted_before_the_node_that_was_launched_for_it_is_ready(rig):
    rig.add_node("old")
    add(rig, "web", ANYWHERE)
    delete(rig, "old")
    launched = plan(rig.context.snapshot()).nodes
    create_claims(rig.context, launched, "plan", SCALE_UP)
    assert drain(rig) == []
    rig.join_launched()
    assert drain(rig) == ["web"]


@pytest.mark.parametrize(("capacity_type", "evicted"), [(names.SPOT, ["web"]), (names.ON_DEMAND, [])])
def test_a_slow_replacement_does_not_use_up_a_spot_interruption(rig, capacity_type, evicted):
    rig.add_node("old")
    rig.api.edit("nodes", "old", {"metadata": {"labels": {names.CAPACITY_TYPE: capacity_type}}})
    add(rig, "web", ANYWHERE)
    delete(rig, "old")
    create_claims(rig.context, plan(rig.context.snapshot()).nodes, "plan", SCALE_UP)
    assert drain(rig, turns=70) == evicted


def test_the_last_disruption_of_a_budget_is_not_spent_twice(rig):
    for name in ("old", "other", "third"):
        rig.add_node(name)
        add(rig, f"on-{name}", {} if name == "third" else DAEMON, node=name)
    rig.allow_evictions("web", 1)
    delete(rig, "old", "other", "third")
    assert [drain(rig, name) for name in ("old", "other", "third")] == [[], [], []]
    assert [is_ending(rig, name) for name in ("old", "other", "third")] == [True, False, False]


def test_pods_leave_in_tiers_with_pinned_pods_after_those_that_they_may_serve(rig):
    daemon, critical = {"metadata": DAEMON["metadata"]}, {"spec": {"priorityClassName": "system-node-critical"}}
    pinned = {"spec": {"nodeSelector": {names.HOSTNAME: "old"}, **ANYWHERE["spec"]}}
    tiers = {"plain": {}, "logs": daemon, "critical": critical, "mount": pinned, "network": daemon | critical}
    stuck = {"metadata": {"deletionTimestamp": timestamp(rig.now - timedelta(minutes=1))}}
    not_awaited = {"static": STATIC, "agent": DAEMON, "done": {"status": {"phase": "Succeeded"}}, "stuck": stuck}
    rig.add_node("old")
    for name, edit in reversed((tiers | not_awaited).items()):
        add(rig, name, edit)
    delete(rig, "old")
    assert (drain(rig), is_ending(rig)) == (list(tiers), True)


@pytest.mark.parametrize("status", [400, 401, 403, 404, 409, 413, 422, 429, 500, 503])
def test_every_refusal_of_an_eviction_is_shown(rig, status):
    rig.add_node("old")
    rig.add_pod("web", "old")
    rig.api.refusals["POST .*/eviction"] = status
    assert evict(rig.context, rig.pod("web"), "test") == "refused"
    assert rig.told("FailedDraining") == ["cannot evict default/web: refused"]


def test_a_pod_that_may_not_even_be_deleted_does_not_outlast_the_grace_period(rig):
    rig.add_node("old", terminationGracePeriod="5s")
    rig.add_pod("web", "old")
    rig.api.refusals["POST .*/eviction|DELETE pods/.*"] = 422
    delete(rig, "old")
    assert (drain(rig), is_ending(rig)) == ([], True)
    assert "cannot delete default/web: refused" in rig.told("FailedDraining")


@pytest.mark.parametrize("spec", [{"maxUnavailable": 1}, {"maxUnavailable": "10%"}, {"minAvailable": "50%"}])
def test_a_budget_that_kubernetes_cannot_count_lets_a_daemon_sets_nodes_go_in_turn(rig, spec):
    for name in ("old", "other"):
        rig.add_node(name)
        add(rig, f"on-{name}", DAEMON, node=name)
    rig.allow_evictions("web", 0)
    rig.api.edit("poddisruptionbudgets", "default/web", {"spec": spec})
    delete(rig, "old", "other")
    assert [drain(rig, name) or is_ending(rig, name) for name in ("old", "other")] == [True, False]


def test_an_ordinary_pod_that_once_came_back_is_still_evicted_when_its_node_is_deleted(rig):
    rig.add_node("old")
    add(rig, "web", {})
    rig.api.edit("nodeclaims", "old", {"metadata": {"annotations": {names.RETURNED: rig.pod("web").meta.uid}}})
    delete(rig, "old")
    assert drain(rig) == ["web"]


def test_a_pod_that_its_budget_keeps_on_a_deleted_node_keeps_the_pods_that_serve_it(rig):
    def come_back(name):
        add(rig, "back", ANYWHERE)
        rig.allow_evictions("web", 0)

    rig.add_node("old")
    add(rig, "web", ANYWHERE)
    add(rig, "dns", {"metadata": DAEMON["metadata"]}, app="dns")
    delete(rig, "old")
    assert drain(rig, then=come_back) == ["web"]
    rig.allow_evictions("web", 1)
    assert (drain(rig), is_ending(rig)) == (["dns"], True)
