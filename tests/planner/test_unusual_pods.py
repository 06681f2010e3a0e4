import pytest
from msgspec.structs import replace

from rabbet.api import names
from rabbet.cloud.aws.api.traits import AWS_TRAITS
from rabbet.disruption.decide import decide
from rabbet.planner.plan import plan
from rabbet.scheduling.snapshot import NodePoolState, Snapshot
from tests.builders import M5, pod, pool, replicas
from tests.disruption.builders import HOUR, LARGE, codes, host, inputs, pod_budget, removed

ANYWHERE = {"tolerations": [{"operator": "Exists"}]}
PINNED = {"nodeSelector": {names.HOSTNAME: "a"}}
DEVICE = {"resourceClaims": [{"name": "gpu", "resourceClaimTemplateName": "gpu"}]}
WEB = {"labels": {"app": "web"}}


def outcome(pods, *, drifted, budgets=(), **claim):
    """For node a, beside a node that fits all its pods and cannot go itself."""
    roomy = host("b", pods=[pod()], annotations={names.DO_NOT_DISRUPT: "true"})
    decision = decide(inputs(host("a", LARGE, pods, drifted=drifted, **claim), roomy, pod_budgets=budgets))
    return "goes" if removed(decision) == ["a"] else codes(decision, "a")[0]


@pytest.mark.parametrize(
    ("subject", "to_save", "when_drifted"),
    [
        (pod(owner="web", **ANYWHERE), "goes", "goes"),
        (replace(pod(owner="web"), has_node_name=True), "pod-unmovable", "pod-unmovable"),
        (replace(pod(), has_node_name=True), "goes", "goes"),
        (pod(**PINNED, **ANYWHERE), "goes", "goes"),
        (pod(**PINNED, **DEVICE, **ANYWHERE), "goes", "goes"),
        (pod(**PINNED), "pod-unmovable", "goes"),
        (pod(owner="Workflow/build", **PINNED), "pod-unmovable", "goes"),
        (pod(**PINNED, annotations={names.DO_NOT_DISRUPT: "true"}), "pod-protected", "pod-protected"),
        (pod(owner="StatefulSet/db", **PINNED), "pod-unmovable", "goes"),
        (pod(owner="web", **DEVICE), "pod-unmovable", "pod-unmovable"),
        (pod(owner="DaemonSet/monitor", **DEVICE), "goes", "goes"),
        (pod(owner="Job/train", schedulingGroup={"podGroupName": "all"}), "pod-unmovable", "goes"),
        (pod(owner="Job/report"), "goes", "goes"),
    ],
)
def test_a_pod_keeps_its_node_as_the_table_says(subject, to_save, when_drifted):
    assert [outcome([subject], drifted=each) for each in (False, True)] == [to_save, when_drifted]


def test_a_bare_pinned_pod_goes_with_the_pods_that_it_serves():
    assert outcome([pod(**PINNED), pod(owner="web")], drifted=False) == "goes"


def test_a_daemon_set_keeps_no_node_by_budgets_that_only_the_eviction_api_would_trip_over():
    agent = [pod(owner="DaemonSet/web", **WEB, **ANYWHERE)]
    assert outcome(agent, drifted=False, budgets=[pod_budget("web", 5), pod_budget("web", 5, "twin")]) == "goes"
    uncounted = [[pod_budget("web", 0, max_unavailable=n)] for n in (1, 0)]
    assert [outcome(agent, drifted=False, budgets=each) for each in uncounted] == ["goes", "pdb"]


def test_no_more_nodes_go_than_the_budget_of_their_daemon_set_allows():
    a, b, c = (host(name, pods=[pod(owner="DaemonSet/web", **WEB, **ANYWHERE)]) for name in "abc")
    budgets = [pod_budget("web", 1)]
    decision = decide(inputs(a, b, c, pod_budgets=budgets))
    assert (removed(decision), codes(decision, "b")) == (["a"], ["pdb"])
    assert removed(decide(inputs(replace(a, is_leaving=True), b, c, pod_budgets=budgets))) == []


def test_a_grace_period_does_not_send_a_pod_with_resource_claims_to_a_node_without_its_device():
    assert outcome([pod(owner="web", **DEVICE)], drifted=True, termination_grace_period=HOUR) == "pod-unmovable"


@pytest.mark.parametrize("drifted", [False, True])
@pytest.mark.parametrize(
    "spec",
    [{"owner": "web", **ANYWHERE}, PINNED | ANYWHERE, {"owner": "DaemonSet/web", **ANYWHERE}, {"owner": "Node/a"}],
)
def test_the_budget_of_any_pod_keeps_its_node(spec, drifted):
    pods = [pod(**WEB, **spec)]
    assert [outcome(pods, drifted=drifted, budgets=[pod_budget("web", n)]) for n in (0, 1)] == ["pdb", "goes"]


def test_pods_that_no_eviction_can_move_need_their_budget_all_at_once():
    pods = replicas(2, **PINNED, **ANYWHERE)
    assert [outcome(pods, drifted=True, budgets=[pod_budget("web", n)]) for n in (1, 2)] == ["pdb", "goes"]


def test_no_node_is_launched_for_resource_claims_or_pinned_pods_and_the_plan_says_why():
    plain = pod(cpu="1")
    pending = (*replicas(2, "model", cpu="1", **DEVICE), pod(cpu="1", **PINNED), plain)
    made = plan(Snapshot((NodePoolState(pool(), M5, AWS_TRAITS),), pending=pending))
    assert [node.pods for node in made.nodes] == [(plain,)]
    pinned, claiming = made.unplaced
    assert (len(claiming.pods), claiming.refusals[0].code) == (2, "resource-claims")
    assert names.HOSTNAME in pinned.reason
