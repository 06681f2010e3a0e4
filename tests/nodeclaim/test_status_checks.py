from datetime import timedelta

from rabbet.api.karpenter.nodeclaim import NodeClaim
from rabbet.api.meta import Meta
from rabbet.cloud.provider import FailedCheck, StatusCheck
from rabbet.nodeclaim.status_checks import removals
from tests.builders import NOW

SCHEDULED = FailedCheck("i-1", StatusCheck.EVENT, "retirement")


def failing(seconds):
    return FailedCheck("i-1", StatusCheck.SYSTEM, "unreachable", NOW - timedelta(seconds=seconds))


def outcomes(nodes, **failed):
    claims = [NodeClaim(Meta(name), "default") for name in "abcdefghij"[:nodes]]
    return {
        each.claim.name: "paused" if each.paused else "forced" if each.is_forceful else "drained"
        for each in removals(claims, failed, NOW)
    }


def test_a_check_must_fail_for_two_minutes_while_maintenance_drains_at_once():
    assert outcomes(10, a=[failing(119)], b=[failing(120), SCHEDULED], c=[SCHEDULED]) == {"b": "forced", "c": "drained"}


def test_no_node_is_forced_out_while_over_a_fifth_of_the_nodepool_is_impaired():
    assert outcomes(1, a=[failing(200)]) == {"a": "forced"}
    found = outcomes(10, a=[failing(200)], b=[failing(1)], c=[failing(200), SCHEDULED])
    assert found == {"a": "paused", "c": "drained"}
