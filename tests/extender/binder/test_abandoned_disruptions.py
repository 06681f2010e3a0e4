from unittest.mock import Mock

import pytest
from msgspec.structs import replace

from extender.binder.abandoned_disruptions import AbandonedDisruptions
from rabbet.api import names
from rabbet.api.taints import DISRUPTED, DISRUPTING, Taint
from tests.extender.rig import SECOND, deleting, now

TEAM = Taint("team", "NoSchedule")


def taints_written(rig, *, expired_for=1, taint=DISRUPTED, change=lambda claim: claim):
    claim = rig.reserve("old", [])
    rig.put(change(replace(claim, meta=replace(claim.meta, annotations={names.MOVE: "{}"}))))
    node = rig.join("old", taints=[{"key": each.key, "effect": each.effect} for each in (taint, TEAM)])
    rig.client.patch = Mock(return_value=node)
    moves = AbandonedDisruptions(rig.client, rig.informers, rig.election)
    moves._provisioner.expires_at = lambda: expired_for and now() - expired_for * SECOND
    moves._step()
    return [call.args[2]["spec"]["taints"] for call in rig.client.patch.call_args_list]


@pytest.mark.parametrize("taint", [DISRUPTING, DISRUPTED])
def test_a_disruptions_taint_is_removed_once_the_provisioner_is_down(rig, taint):
    assert taints_written(rig, taint=taint) == [[TEAM]]


@pytest.mark.parametrize(
    "case",
    [
        {"expired_for": -60},
        {"expired_for": None},
        {"change": deleting},
        {"change": lambda claim: replace(claim, meta=replace(claim.meta, annotations={}))},
    ],
    ids=["the provisioner leads", "it was never seen", "the claim is deleted", "no move of ours"],
)
def test_otherwise_it_stays(rig, case):
    assert taints_written(rig, **case) == []
