import contextlib
from datetime import timedelta

import pytest

from rabbet.api import names
from rabbet.api.karpenter.nodeclaim import DISRUPTION_REASON
from tests.provisioner.rig import Crash

PAUSED = {"metadata": {"annotations": {names.PAUSED_UNTIL: "2999-01-01T00:00:00Z"}}}


def drifted_node(rig, **pod):
    rig.add_node("old")
    rig.add_pod("web", "old", **pod)
    rig.drift("old")


def test_a_node_is_drained_only_once_its_replacement_has_joined(rig):
    drifted_node(rig)
    rig.choose()
    rig.step(60)
    assert (rig.tainted(), rig.pod("web").is_active) == (["old"], True)

    (new,) = rig.join_launched()
    rig.step()
    assert (rig.pod("web").is_active, rig.claim("old").meta.is_deleting) == (False, False)

    rig.add_pod("successor", new, app="web")
    rig.step()
    assert [claim.name for claim in rig.claims()] == [new]


@pytest.mark.parametrize("writes", range(1, 6))
def test_a_crash_at_any_point_of_a_start_launches_one_replacement(rig, writes):
    drifted_node(rig)
    rig.api.writes_until_crash = writes
    with pytest.raises(Crash):
        rig.choose()

    rig.restart()
    rig.step(120)
    rig.choose()
    rig.join_launched()
    rig.step()

    assert rig.api.count("POST nodeclaims") == 1
    assert not rig.pod("web").is_active


def test_a_start_that_had_launched_only_some_of_its_nodes_is_rolled_back(rig):
    drifted_node(rig)
    rig.add_pod("other", "old")
    rig.api.writes_until_crash = 4
    with pytest.raises(Crash):
        rig.choose()
    assert len(rig.claims()) == 2

    rig.restart()
    rig.step()

    assert (rig.tainted(), [claim.name for claim in rig.claims()]) == ([], ["old"])


@pytest.mark.parametrize("writes", range(5))
def test_a_crash_at_any_point_of_a_rollback_leaves_nothing_behind(rig, writes):
    drifted_node(rig)
    rig.choose()
    rig.api.edit("nodepools", "default", PAUSED)
    rig.api.writes_until_crash = writes
    with contextlib.suppress(Crash):
        rig.step()

    rig.restart()
    rig.step(20)

    (old,) = rig.claims()
    assert (rig.tainted(), old.true_since(DISRUPTION_REASON), names.MOVE in old.meta.annotations) == ([], None, False)


def test_a_claim_that_cannot_be_patched_still_loses_its_taint_and_its_replacement(rig):
    drifted_node(rig)
    rig.choose()
    rig.api.refusals["PATCH nodeclaims/old.*"] = 403
    rig.api.edit("nodepools", "default", PAUSED)
    rig.step()
    assert (rig.tainted(), [claim.name for claim in rig.claims()]) == ([], ["old"])

    rig.api.refusals.clear()
    rig.step(20)
    assert names.MOVE not in rig.claim("old").meta.annotations


def test_a_rollback_that_takes_many_tries_counts_once_and_keeps_its_reason(rig):
    drifted_node(rig)
    rig.choose()
    rig.api.refusals["PATCH nodes/old"] = 403
    rig.api.edit("nodepools", "default", PAUSED)
    rig.step(30, every=0.5)
    rig.api.refusals.clear()
    rig.step(20)

    backoff = rig.history.current().claims["old"]
    assert (backoff.count, rig.tainted()) == (1, [])
    assert "paused" in backoff.why
    assert "paused" in rig.told("DisruptionBackedOut")[0]


@pytest.mark.parametrize("trouble", ["none", "drift", "stray taint"])
def test_a_claim_that_cannot_be_patched_holds_up_no_other_node(rig, trouble):
    rig.set_pool(disruption={"consolidateAfter": "0s", "budgets": [{"nodes": "100%"}]})
    for name in "ab":
        rig.add_node(name)
    if trouble == "drift":
        rig.drift("a")
    elif trouble == "stray taint":
        rig.api.edit("nodeclaims", "a", {"metadata": {"annotations": {names.MOVE: "unreadable"}}})
    rig.api.refusals["PATCH nodeclaims/a.*"] = 403

    rig.choose()
    rig.step()

    assert [claim.name for claim in rig.claims()] == ["a"]
    assert rig.told("DisruptionFailed")


def test_a_claim_that_cannot_be_patched_does_not_use_up_the_budget(rig):
    rig.set_pool(disruption={"consolidateAfter": "0s", "budgets": [{"nodes": "1"}]})
    for name in "ab":
        rig.add_node(name)
    rig.api.refusals["PATCH nodeclaims/a.*"] = 403
    for _ in range(2):
        rig.choose()
        rig.step()
    assert [claim.name for claim in rig.claims()] == ["a"]


def test_a_replacement_that_is_refused_leaves_no_taint_and_is_not_asked_for_again_at_once(rig):
    drifted_node(rig)
    rig.api.refusals["POST nodeclaims"] = 403
    for _ in range(3):
        rig.choose()
        rig.now += timedelta(seconds=10)
    assert (rig.tainted(), rig.api.count("POST nodeclaims")) == ([], 1)
