from datetime import timedelta

from rabbet.api.karpenter.nodeclaim import NodeClaim
from rabbet.api.meta import Meta
from rabbet.cloud.provider import FailedCheck, StatusCheck
from rabbet.nodeclaim.status_checks import removals
from tests.builders import NOW

SCHEDULED = FailedCheck("i-1", StatusCheck.EVENT, "retirement")


def failing(seconds):
    return FailedCheck("i-1", StatusCheck.SYSTEM, "unreachable", NOW - timedelta(seconds=seconds))


def outcomes(nodes, deleted=None, ready=(), **failed):
    claims = [NodeClaim(Meta(name, deleted_at=(deleted or {}).get(name)), "default") for name in "abcdefghij"[:nodes]]
    return {
        each.claim.name: "paused" if each.paused else "forced" if each.is_forceful else "drained"
        for each in removals(claims, failed, ready, NOW)
    }


def test_a_check_must_fail_for_two_minutes_while_maintenance_drains_at_once():
    assert outcomes(10, a=[failing(119)], b=[failing(120), SCHEDULED], c=[SCHEDULED]) == {"b": "forced", "c": "drained"}


def test_a_node_that_is_still_ready_is_drained_within_its_pod_budgets():
    assert outcomes(10, ready={"a"}, a=[failing(200)], b=[failing(200)]) == {"a": "drained", "b": "forced"}


def test_no_node_is_forced_out_while_over_a_fifth_of_the_nodepool_is_impaired():
    assert outcomes(1, a=[failing(200)]) == {"a": "forced"}
    found = outcomes(10, a=[failing(200)], b=[failing(1)], c=[failing(200), SCHEDULED])
    assert found == {"a": "paused", "c": "drained"}


def test_maintenance_drains_a_fifth_of_the_nodepool_at_a_time_and_a_blocked_drain_loses_its_turn():
    due = {name: [SCHEDULED] for name in "abcd"}
    assert outcomes(10, **due) == {"a": "drained", "b": "drained", "c": "paused", "d": "paused"}
    assert outcomes(10, {"a": NOW, "b": NOW}, **due) == {"c": "paused", "d": "paused"}
    assert outcomes(10, {"a": NOW - timedelta(minutes=10), "b": NOW}, **due) == {"c": "drained", "d": "paused"}
