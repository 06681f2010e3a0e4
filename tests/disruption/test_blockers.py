from datetime import timedelta

import pytest
from msgspec.structs import replace

from rabbet.api import names
from rabbet.api.karpenter.nodeclaim import NodeClaim
from rabbet.api.karpenter.nodepool import ConsolidationPolicy
from rabbet.api.meta import Meta
from rabbet.disruption.blocker_codes import BlockerCode
from rabbet.disruption.blockers import Blocker, RecordedBlocker, blockers_annotation, blockers_of, recorded_blockers
from rabbet.disruption.history import History, decode_history, with_backoffs
from rabbet.disruption.policy import Policy
from rabbet.disruption.surge import Deployment
from tests.builders import NOW, pod, pool, replicas
from tests.disruption.builders import HOUR, OPEN, host, inputs, pod_budget

MINUTE = timedelta(minutes=1)


def why(subject, *others, **fields):
    return [(each.code, each.clears_at) for each in blockers_of(subject, inputs(subject, *others, **fields))]


@pytest.mark.parametrize(
    ("annotations", "expected"),
    [
        ({names.DO_NOT_DISRUPT: "true"}, [("pod-protected", None)]),
        ({names.DO_NOT_EVICT: "true"}, [("pod-protected", None)]),
        ({names.DO_NOT_DISRUPT: "90m"}, [("pod-protected", NOW + 30 * MINUTE)]),
        ({names.DO_NOT_DISRUPT: "1h"}, []),
        ({names.DO_NOT_DISRUPT: "false"}, []),
        ({names.DO_NOT_DISRUPT: "0s"}, []),
    ],
)
def test_a_pod_can_protect_its_node(annotations, expected):
    assert why(host("a", pods=[replace(pod(annotations=annotations), started_at=NOW - HOUR)])) == expected


def test_a_grace_period_lets_drift_past_pods_but_not_past_the_node_or_for_savings():
    pods, grace = [pod(annotations={names.DO_NOT_DISRUPT: "true"})], {"termination_grace_period": HOUR}
    assert why(host("a", pods=pods, drifted=True, **grace)) == []
    assert why(host("a", pods=pods, drifted=True)) == why(host("a", pods=pods, **grace)) == [("pod-protected", None)]
    protected = host("a", pods=pods, drifted=True, annotations={names.DO_NOT_DISRUPT: "true"}, **grace)
    assert why(protected) == [("node-protected", None)]


def test_do_not_consolidate_does_not_stop_drift():
    fields = {"pods": [pod()], "annotations": {names.DO_NOT_CONSOLIDATE: "true"}}
    assert why(host("a", **fields)) == [("node-protected", None)]
    assert why(host("a", drifted=True, **fields)) == []


def test_a_pod_budget_blocks_when_spent_or_when_two_cover_a_pod():
    subject = host("a", pods=replicas(2))
    assert why(subject, pod_budgets=[pod_budget("web", 1), pod_budget("other", 0)]) == []
    assert why(subject, pod_budgets=[pod_budget("web", 0)]) == [("pdb", None)] * 2
    assert why(subject, pod_budgets=[pod_budget("web", 1), pod_budget("web", 1, "twin")]) == [("pdb", None)] * 2


def test_a_pod_budget_is_judged_as_it_will_stand_after_a_surge():
    labels = {"app": "web", names.POD_TEMPLATE_HASH: "x"}
    subject = host("a", pods=[pod(owner="web-x", labels=labels, annotations={names.SURGE: "true"})])
    met = pod_budget("web", current_healthy=1, desired_healthy=1)
    rolling, recreating = ({"default/web": Deployment(Meta("web"), recreates=each)} for each in (False, True))
    assert why(subject, pod_budgets=[met], deployments=rolling) == []
    assert why(subject, pod_budgets=[met], deployments=recreating) == [("pdb", None)]
    assert why(subject, pod_budgets=[replace(met, desired_healthy=2)], deployments=rolling) == [("pdb", None)]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("2026-06-01T15:00:00+02:00", [("paused", NOW + HOUR)]),
        ("2026-06-01T11:59:59Z", []),
        ("tomorrow", [("paused", None)]),
    ],
)
def test_a_pool_can_be_paused_and_a_typo_does_not_end_the_pause(text, expected):
    paused = pool(meta=Meta("default", annotations={names.PAUSED_UNTIL: text}))
    assert why(host("a"), pools=[paused]) == expected


def test_consolidate_after_runs_from_the_last_pod_event():
    patient = replace(OPEN, consolidate_after=10 * MINUTE)
    assert why(host("a"), pools=[patient]) == []
    assert why(host("a"), pools=[patient], pod_events={"a": NOW - MINUTE}) == [("consolidate-after", NOW + 9 * MINUTE)]
    assert why(host("a"), pools=[replace(OPEN, consolidate_after=None)]) == [("policy", None)]


def test_when_empty_keeps_a_node_with_pods_but_not_one_with_only_daemons():
    pools = [replace(OPEN, consolidation_policy=ConsolidationPolicy.WHEN_EMPTY)]
    assert why(host("a", pods=[pod()]), pools=pools) == [("policy", None)]
    assert why(host("a", pods=[pod(owner="DaemonSet/agent")]), pools=pools) == []


def test_a_rollout_is_left_alone_until_it_looks_stuck():
    def revision(hash, age):
        made = pod(owner=f"web-{hash}", labels={names.POD_TEMPLATE_HASH: hash})
        return replace(made, meta=replace(made.meta, created_at=NOW - age))

    old = host("a", pods=[revision("old", HOUR)])
    assert why(old, host("b", pods=[revision("new", MINUTE)])) == [("rollout", NOW + 14 * MINUTE)]
    assert why(old, host("b", pods=[revision("new", 20 * MINUTE)])) == []
    assert why(old, host("b", pods=[revision("old", MINUTE)])) == []


def test_a_workload_that_was_just_disrupted_is_left_alone_for_a_cool_down_that_is_set_but_for_drift():
    history, policy = History().with_moved(["default/web"], NOW - MINUTE), Policy(workload_cooldown=5 * MINUTE)
    assert why(host("a", pods=replicas(1)), history=history) == []
    assert why(host("a", pods=replicas(1)), history=history, policy=policy) == [("moved-recently", NOW + 4 * MINUTE)]
    assert why(host("a", pods=replicas(1), drifted=True), history=history, policy=policy) == []


def test_nodes_of_a_refused_pool_stay():
    broken = {"broken_pools": {"default": "spec.disruption.budgets[0].schedule is wrong"}}
    assert why(host("a"), pools=[], snapshot=broken) == [("pool-unusable", None)]


def test_waits_double_up_to_a_limit_and_survive_a_restart():
    backoffs, waits = {}, []
    for _ in range(4):
        backoffs = with_backoffs(backoffs, ["a"], "no", MINUTE, 5 * MINUTE, NOW)
        waits.append((backoffs["a"].until - NOW) / MINUTE)
    assert waits == [1, 2, 4, 5]
    history = decode_history(History(claims=backoffs).encode())
    assert why(host("a", pods=[pod()]), history=history) == [("backed-out", NOW + 5 * MINUTE)]
    assert decode_history(b'{"v": 2}') == decode_history(b"[") == History()


def test_the_record_of_reasons_is_bounded():
    annotations = blockers_annotation([Blocker(BlockerCode.PDB, f"pod {index}", NOW) for index in range(100)])
    stays = recorded_blockers(NodeClaim(Meta("a", annotations=annotations)))
    assert (stays.blockers[0], len(stays.blockers) + stays.more) == (RecordedBlocker("pdb", "pod 0", NOW), 100)
    assert len(annotations[names.STAYS]) < 1000


def test_a_recorded_code_from_a_later_release_is_kept():
    text = '{"blockers":[{"code":"brand-new","message":"why"}],"more":0,"v":1}'
    recorded = recorded_blockers(NodeClaim(Meta("a", annotations={names.STAYS: text})))
    assert recorded.blockers == (RecordedBlocker("brand-new", "why"),)
    assert blockers_annotation([Blocker(BlockerCode.PDB, "why")]) == {names.STAYS: text.replace("brand-new", "pdb")}
