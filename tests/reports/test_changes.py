"""`diff --prune`, the length of a rollout, and Markdown."""

import json
from datetime import timedelta

import pytest
import yaml
from markdown_it import MarkdownIt

from rabbet.api import names
from rabbet.api.capacity_buffer import resolve
from rabbet.api.core.workloads import decode_disruption_budget
from rabbet.cli.commands.diff import as_markdown
from rabbet.cli.markdown import MarkdownScreen
from rabbet.cloud.aws.cloud import AwsCloud
from rabbet.reports.diff import make_diff
from rabbet.reports.proposal import read_proposal
from testkit.driver import deployment
from testkit.manifests import capacity_buffer, node_class, node_pool, pod_budget
from tests.builders import NOW, pod
from tests.reports.views import machine, view

# No start was observed: 90 s for a node, 7 to settle, and a pod's 30 s of grace.
WAVE = 127
RELABELLED = {"metadata": {"labels": {"revision": "2"}}}


def cluster(nodes=3, **more):
    found = [f"n{index}" for index in range(nodes)]
    pods = [pod(owner="web", cpu="500m", nodeName=name, labels={"app": "web"}) for name in found]
    return view(pods, [machine(name) for name in found], **more)


def rolled(*budgets):
    pool = node_pool(disruption={"consolidateAfter": "1m", "budgets": list(budgets)})
    pool["spec"]["template"] |= RELABELLED
    return pool


@pytest.fixture
def diff(tmp_path):
    def compare(before, *manifests, most=None, prune=False):
        (tmp_path / "change.yaml").write_text(yaml.safe_dump_all(manifests))
        proposal = read_proposal(AwsCloud(), [str(tmp_path / "change.yaml")], may_be_empty=prune)
        return make_diff(proposal, before, most, prune=prune)

    return compare


def actions(answer):
    return {(each.kind, each.name): each.action for each in answer.changes if each.action != "none"}


def test_a_renamed_pool_loses_every_node_at_once_but_only_with_prune(diff):
    renamed = (node_pool("general"), node_class())
    assert diff(cluster(), *renamed, most=0).failures == []

    answer = diff(cluster(), *renamed, most=2, prune=True)

    assert actions(answer) == {("NodePool", "general"): "create", ("NodePool", "default"): "delete"}
    assert (len(answer.replaced), answer.restarted_pods, answer.unschedulable) == (3, {"default/web": 3}, [])
    assert (answer.at_once, answer.rollout_seconds, answer.cost_after_per_hour) == ({}, WAVE, 0.1)
    assert answer.failures == ["3 nodes would be replaced; --max-replaced is 2"]


def test_pruning_everything_strands_the_pods(diff):
    answer = diff(cluster(), prune=True)
    assert actions(answer) == {("NodePool", "default"): "delete", ("EC2NodeClass", "default"): "delete"}
    assert (len(answer.replaced), answer.failures) == (3, ["3 pods would have nowhere to run"])


def test_a_pruned_class_counts_its_nodes_and_breaks_its_pool(diff):
    answer = diff(cluster(), node_pool(), prune=True)
    assert [each.reason.split(",")[0] for each in answer.replaced] == ["EC2NodeClass default is deleted"] * 3
    assert answer.failures[0].startswith("NodePool default could not launch nodes")


def test_neither_a_protected_pool_nor_one_with_an_invalid_manifest_is_pruned(diff):
    protected = node_pool()
    protected["metadata"]["annotations"] = {names.PROTECT: "true"}
    answer = diff(cluster(pools=[protected]), node_class(), prune=True)
    assert (answer.replaced, answer.failures) == (
        [],
        [f"NodePool default cannot be deleted while it has {names.PROTECT}=true"],
    )
    answer = diff(cluster(), node_pool(weight=-1), node_class(role=7), prune=True)
    assert (answer.replaced, actions(answer)) == ([], {})


def test_a_nodes_own_do_not_disrupt_does_not_hold_up_its_pools_deletion(diff):
    before = view([], [machine("a", annotations={names.DO_NOT_DISRUPT: "true"})])
    assert [each.blocked_by for each in diff(before, node_class(), prune=True).replaced] == [[]]
    held = diff(before, rolled({"nodes": "1"}))
    assert ([len(each.blocked_by) for each in held.replaced], held.rollouts) == ([1], [])


CLOSED_NOW = {"nodes": "0", "schedule": f"{NOW.minute} {NOW.hour} * * *", "duration": "5h"}
SOON = NOW + timedelta(minutes=1)


@pytest.mark.parametrize(
    ("budgets", "seconds"),
    [
        ([{"nodes": "10%"}], 10 * WAVE),
        ([{"nodes": "3"}], 4 * WAVE),
        ([{"nodes": "100%"}, {"nodes": "0", "reasons": ["Empty"]}], 2 * WAVE),
        ([{"nodes": "100%"}, CLOSED_NOW], 5 * 3600 + 2 * WAVE),
        ([{"nodes": "0", "schedule": f"{SOON.minute} {SOON.hour} * * *", "duration": "1h"}], 3660 + WAVE),
        ([{"nodes": "0"}], None),
        ([{"nodes": "0", "schedule": "@daily", "duration": "24h"}], None),
    ],
)
def test_a_rollout_is_a_canary_and_then_waves_as_the_budgets_allow(diff, budgets, seconds):
    assert diff(cluster(10), rolled(*budgets)).rollout_seconds == seconds


def test_a_pod_disruption_budget_lengthens_a_wave(diff):
    status = {"disruptionsAllowed": 2, "currentHealthy": 10, "desiredHealthy": 8, "expectedPods": 10}
    budget = decode_disruption_budget(json.dumps(pod_budget("web", maxUnavailable=2) | {"status": status}).encode())
    # After the canary, nine pods go two at a time: four more turns of 15 s.
    assert diff(cluster(10, budgets=[budget]), rolled({"nodes": "100%"})).rollout_seconds == 2 * WAVE + 4 * 15


def test_markdown_leads_with_the_verdict_and_lists_the_nodes(diff):
    text = as_markdown(diff(cluster(), rolled({"nodes": "1"}), most=1))
    html = MarkdownIt().enable("table").render(text)
    assert text.startswith("### rabbet diff fails\n\n**FAIL: 3 nodes would be replaced")
    assert "<li>The rollout of 3 nodes of NodePool default takes about 6m.</li>" in html
    assert "<td>n2</td>" in html


def test_markdown_repeats_warnings_since_a_comment_has_no_stderr(diff):
    text = as_markdown(diff(cluster(), node_pool()), ["the files lack NodePool old"])
    assert text.startswith("### rabbet diff passes\n\n**Warning: the files lack NodePool old.**")


@pytest.mark.parametrize(
    "text", ["<img src=x>", "[a](b) ![c](d)", "a | b", "`x` **y** _z_ ~~s~~", "# a", "1. a", "&amp; \\", "@team #12"]
)
def test_users_text_stays_text_in_markdown(text):
    screen = MarkdownScreen()
    screen.line(text)
    screen.line(f"  {text}")
    screen.table(["A"], [[text]])
    inline = [token.children for token in MarkdownIt().enable(["table", "strikethrough"]).parse(screen.text())]
    shown = [[(each.type, each.content.replace("\u200b", "")) for each in found] for found in inline if found]
    assert shown == [[("text", each)] for each in (text, text, "A", text)]
    assert "@team" not in screen.text()


def test_markdown_fits_in_a_comment():
    screen = MarkdownScreen()
    screen.table(["A"], [["x" * 100]] * 1000)
    assert 50_000 < len(screen.text()) < 65_536


def test_a_new_buffer_costs_the_nodes_that_it_adds(tmp_path):
    def compare(*manifests):
        (tmp_path / "change.yaml").write_text(yaml.safe_dump_all(manifests))
        proposal = read_proposal(AwsCloud(), [str(tmp_path / "change.yaml")])
        return make_diff(proposal.with_buffers(lambda each: resolve(each, None)), cluster(1), None)

    fitting, larger = (compare(capacity_buffer("web", replicas=n), deployment("web", cpu="3")) for n in (2, 3))

    assert actions(larger) == {("CapacityBuffer", "default/spare"): "create"}
    assert fitting.cost_before_per_hour == fitting.cost_after_per_hour < larger.cost_after_per_hour
    (failure,) = compare(capacity_buffer("web", replicas=1)).failures
    assert failure.endswith("Deployment default/web does not exist")
