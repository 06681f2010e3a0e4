from datetime import timedelta

import pytest
from msgspec.structs import replace

from rabbet.api.karpenter.nodeclaim import Attempt, NodeClaim
from rabbet.api.karpenter.stored import Stored
from rabbet.api.meta import READY, Condition, Meta
from rabbet.cloud.provider import Instance, LaunchResult, Shortfall
from rabbet.nodeclaim.launch import (
    after_shortfall,
    class_to_launch_with,
    launch_failure,
    launch_timed_out,
    left_over,
    new_batches,
    pair_instances,
    result_without_call,
)
from tests.builders import NOW
from tests.cloud.fake import TRAITS

MINUTE = timedelta(minutes=1)


def instance(provider_id, **fields):
    return Instance(provider_id, "m5.large", "a", "on-demand", NOW, **fields)


def test_a_batch_has_at_most_500_and_none_that_has_a_token_or_backs_off():
    waiting = [NodeClaim(Meta(f"n{index}")) for index in range(502)]
    waiting.append(NodeClaim(Meta("sent"), attempt=Attempt("token", NOW)))
    waiting.append(NodeClaim(Meta("other", labels={"team": "b"})))
    assert [len(batch) for batch in new_batches(waiting, {"n0"}, TRAITS)] == [500, 1, 1]


def test_a_token_that_may_have_been_sent_is_followed_up_though_the_nodeclass_is_not_ready():
    unready = Stored(Meta("default"), "the class")
    assert class_to_launch_with(unready, is_unsent=False) == "the class"
    assert class_to_launch_with(unready, is_unsent=True) is None
    assert class_to_launch_with(replace(unready, conditions=(Condition.met(READY),)), is_unsent=True) == "the class"


def test_a_token_is_not_sent_once_its_instances_are_found_or_it_is_spent():
    found = (instance("i-1"),)
    assert result_without_call(found, 1, is_spent=True) == LaunchResult(found)
    assert result_without_call(found, 2, is_spent=True).shortfall is Shortfall.TOKEN_SPENT
    assert result_without_call(found, 2, is_spent=False) is None


@pytest.mark.parametrize(
    ("shortfall", "minutes", "expected", "keeps_token"),
    [
        (Shortfall.UNKNOWN, 60, Shortfall.UNKNOWN, True),
        (Shortfall.TOKEN_SPENT, 4, Shortfall.TOKEN_SPENT, True),
        (Shortfall.TOKEN_SPENT, 5, Shortfall.RETRY, False),
        (Shortfall.NO_CAPACITY, 0, Shortfall.NO_CAPACITY, False),
        (None, 0, Shortfall.RETRY, False),
    ],
)
def test_a_token_is_kept_while_its_instances_may_exist(shortfall, minutes, expected, keeps_token):
    step = after_shortfall(LaunchResult((), shortfall), spent_for=minutes * MINUTE, visibility=5 * MINUTE)
    assert (step.shortfall, step.keeps_token) == (expected, keeps_token)
    assert step.wait > timedelta()


def test_running_instances_go_to_the_nodeclaims_that_stay():
    staying, deleted = NodeClaim(Meta("b")), NodeClaim(Meta("a", deleted_at=NOW))
    ending, running = instance("i-1", is_ending=True), instance("i-2")
    assert pair_instances([deleted, staying], [ending, running]) == [(staying, running), (deleted, ending)]
    assert left_over([ending, running, instance("i-3")], {"i-2"}) == ["i-3"]


def test_a_launch_times_out_only_after_a_recorded_failure():
    failure = launch_failure(LaunchResult((), Shortfall.RETRY, "Client.Throttled", "slow down"))
    assert (failure.reason, failure.message) == ("ClientThrottled", "Client.Throttled: slow down")
    untried = NodeClaim(Meta("a", created_at=NOW))
    failed = replace(untried, conditions=(failure,))
    assert launch_timed_out(untried, failure, MINUTE, NOW + 2 * MINUTE) is None
    assert launch_timed_out(failed, failure, MINUTE, NOW + MINUTE) is None
    assert launch_timed_out(failed, failure, MINUTE, NOW + 2 * MINUTE).reason == "LaunchTimeout"
