from types import SimpleNamespace

import pytest

from provisioner.runtime.stand_down import StandDown
from rabbet.api import names
from tests.cloud import fake
from tests.provisioner.disruption.test_drain import is_set_aside, ready_to_drain, start_renewing
from tests.provisioner.rig import Crash

WRITES = "(POST|PUT|PATCH|DELETE) .*"
THEIRS = {"key": "karpenter.sh/disrupted", "effect": "NoSchedule"}


@pytest.fixture
def stand_down(rig, monkeypatch):
    def step(karpenter="it wants 2 replicas"):
        monkeypatch.setattr(type(rig.informers), "is_fresh", True)
        StandDown(rig.api, rig.informers, SimpleNamespace(karpenter=karpenter, is_fresh=True), rig.events).step()

    return step


def marks(rig):
    taints = [taint.key for node in rig.informers.nodes.all() for taint in node.taints]
    return taints + [
        key for claim in rig.claims() for key in claim.meta.annotations if key in (names.MOVE, names.RESERVATION)
    ]


def test_a_disruption_that_waits_for_its_replacement_is_rolled_back_only_once_karpenter_is_back(rig, stand_down):
    start_renewing(rig, 1)
    before = marks(rig)

    stand_down(karpenter=None)
    assert marks(rig) == before != []

    stand_down()
    assert marks(rig) == []


@pytest.mark.parametrize("writes", range(4))
def test_a_drain_with_a_surge_is_undone_wherever_the_first_attempt_is_cut_short(rig, stand_down, writes):
    ready_to_drain(rig, 1, surges=True)
    rig.step(30)
    assert is_set_aside(rig, "on-old-0")
    rig.api.writes_until_crash = writes
    with pytest.raises(Crash):
        stand_down()
    rig.restart()

    stand_down()

    assert marks(rig) == []
    assert (rig.pod("on-old-0").owner_kind, is_set_aside(rig, "on-old-0")) == ("ReplicaSet", False)
    done = rig.api.count(WRITES)
    stand_down()
    assert rig.api.count(WRITES) == done


def test_nothing_of_karpenters_own_is_written_to(rig, stand_down):
    rig.add_node("theirs")
    versions = {names.POOL_HASH_VERSION: "v3", names.CLASS_HASH_VERSION: "v4"}
    for plural, name in (("nodeclaims", "theirs"), ("nodepools", "default"), (fake.CLASS_KIND.plural, "default")):
        rig.api.edit(plural, name, {"metadata": {"annotations": versions}})
    rig.api.edit("nodes", "theirs", {"spec": {"unschedulable": True, "taints": [THEIRS]}})

    stand_down()
    assert rig.api.count(WRITES) == 0

    rig.add_node("ours")
    stand_down()
    assert names.POOL_HASH_VERSION not in rig.informers.pools.get("default").meta.annotations
    assert names.CLASS_HASH_VERSION not in rig.informers.classes.get("default").meta.annotations
