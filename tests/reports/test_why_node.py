"""`why node` answers from the same inputs as the provisioner."""

from dataclasses import replace
from datetime import timedelta

import msgspec
import pytest

from rabbet.api import names
from rabbet.api.core.workloads import decode_disruption_budget
from rabbet.api.meta import Meta
from rabbet.cli.commands.why import show_node
from rabbet.disruption.policy import Policy
from rabbet.disruption.surge import Deployment
from rabbet.reports.why_node import explain_node, find_node
from rabbet.state.config_map import PUBLISHED_SETTINGS, SavedState
from testkit.manifests import pod_budget
from tests.builders import pod
from tests.provisioner.rig import Rig
from tests.reports.views import machine, view

LEAVING = ["Launched", "Registered", "Initialized", "DisruptionReason"]


def why(cluster):
    return explain_node(find_node(cluster, "a"), cluster)


def web(owner="web-1", **fields):
    return pod("web", owner=owner, labels={"app": "web", names.POD_TEMPLATE_HASH: "1"}, nodeName="a", **fields)


def spent_budget(needed, expected, healthy=1):
    status = {"desiredHealthy": needed, "expectedPods": expected, "currentHealthy": healthy}
    manifest = {**pod_budget("web", minAvailable=needed), "status": status}
    return decode_disruption_budget(msgspec.json.encode(manifest))


def with_published_settings(cluster, saved):
    return replace(cluster, saved_state=SavedState(sections={PUBLISHED_SETTINGS: msgspec.Raw(saved)}))


def published(**settings):
    rig = Rig()
    rig.restart(**settings)
    (dump,) = (
        call.args[1] for call in rig.context.state_store.keep.call_args_list if call.args[0] == PUBLISHED_SETTINGS
    )
    return rig.context.settings.disruption, dump()


def test_every_setting_of_disruption_reaches_the_answer():
    policy, saved = published(
        consolidation_threshold=0.7,
        min_node_age=timedelta(hours=2),
        workload_cooldown=timedelta(seconds=1),
        rollout_patience=timedelta(0),
        steered_schedulers=("second", "third"),
        feature_gates=("SpotToSpotConsolidation=true",),
    )
    cluster = view([web()], [machine("a")])
    assert why(cluster).blockers == []
    cluster = with_published_settings(cluster, saved)
    assert cluster.inputs.policy == policy
    assert [each.code for each in why(cluster).blockers] == ["young"]


def test_state_that_was_saved_without_a_policy_still_tells_of_steering():
    cluster = with_published_settings(view(), b'{"is_steering":true,"options":{},"paused":{},"v":1}')
    assert cluster.inputs.policy == Policy(steering=True)


@pytest.mark.parametrize("node", [machine("a"), machine("a", conditions=LEAVING)], ids=["staying", "leaving"])
def test_a_budget_does_not_keep_a_pod_that_surges(node):
    def codes(**deployments):
        pods = [web(annotations={names.SURGE: "true"})]
        return {each.code for each in why(view(pods, [node], budgets=[spent_budget(1, 1)], **deployments)).blockers}

    assert "pdb" in codes()
    assert "pdb" not in codes(deployments={"default/web": Deployment(Meta("web"))})


@pytest.mark.parametrize("node", [machine("a"), machine("a", conditions=LEAVING)], ids=["staying", "leaving"])
@pytest.mark.parametrize(
    ("owner", "needed", "remedy"),
    [
        ("web-1", 1, "more replicas, surge or another budget"),
        ("web-1", 2, "more replicas or another budget"),
        ("StatefulSet/web", 1, "more replicas or another budget"),
    ],
)
def test_a_budget_that_needs_every_pod_is_not_shown_as_a_wait(node, owner, needed, remedy, capsys):
    cluster = view([web(owner)], [node], budgets=[spent_budget(needed, 1)])
    answer = why(cluster)
    assert answer.blockers[0].message.endswith(f"it needs {needed} of 1 pod(s) available, so it takes {remedy}")
    show_node(answer, cluster)
    assert "never, until" in capsys.readouterr().out


def test_a_budget_that_waits_for_a_replica_to_recover_is_shown_as_a_wait(capsys):
    cluster = view([web()], [machine("a")], budgets=[spent_budget(1, 2)])
    show_node(why(cluster), cluster)
    text = capsys.readouterr().out
    assert "when the budget allows" in text
    assert "never" not in text
