from datetime import timedelta

from msgspec.structs import replace

from rabbet.api.karpenter.nodeclaim import REGISTERED, ClaimedInstance, NodeClaim
from rabbet.api.meta import Condition, Meta
from rabbet.cloud.provider import Instance
from rabbet.nodeclaim.garbage_collection import ended_before_joining, has_lost_instance, past_grace, unclaimed
from tests.builders import NOW, node

MINUTE = timedelta(minutes=1)
RUNNING = Instance("i-1", "m5.large", "a", "on-demand", NOW, token="token")
ENDED = replace(RUNNING, is_ending=True, has_ended=True, state_reason="no such key")
CLAIM = NodeClaim(Meta("a", created_at=NOW), provider_id="i-1")


def test_only_an_old_running_instance_that_nobody_owns_or_awaits_has_leaked():
    assert past_grace([RUNNING], MINUTE, NOW + MINUTE) == []
    assert past_grace([RUNNING, ENDED], MINUTE, NOW + 2 * MINUTE) == [RUNNING]
    assert unclaimed([RUNNING], [ClaimedInstance(Meta("owner"), "i-1", None)]) == []
    assert unclaimed([RUNNING], [ClaimedInstance(Meta("waiting"), "", "token")]) == []
    assert unclaimed([RUNNING], [ClaimedInstance(Meta("other"), "i-2", None)]) == [RUNNING]


def test_an_unlisted_instance_is_lost_only_once_it_must_be_visible_and_its_node_is_not_ready():
    later = NOW + 2 * MINUTE
    assert not has_lost_instance(CLAIM, None, None, MINUTE, NOW + MINUTE)
    assert not has_lost_instance(CLAIM, None, node(), MINUTE, later)
    assert not has_lost_instance(CLAIM, RUNNING, None, MINUTE, later)
    assert has_lost_instance(CLAIM, None, node(ready=False), MINUTE, later)
    assert has_lost_instance(CLAIM, ENDED, node(), MINUTE, NOW)


def test_an_instance_that_ends_is_a_failed_launch_only_if_it_never_joined():
    assert ended_before_joining(CLAIM, ENDED).message == "i-1 ended before it joined: no such key"
    assert ended_before_joining(replace(CLAIM, conditions=(Condition.met(REGISTERED),)), ENDED) is None
