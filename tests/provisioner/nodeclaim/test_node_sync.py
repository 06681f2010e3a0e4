import msgspec
import pytest
from msgspec.structs import replace

from provisioner.nodeclaim.node_sync import registration_patch
from rabbet.api import names
from rabbet.api.core.node import Hold
from rabbet.api.karpenter.initialization import what_node_lacks
from rabbet.api.karpenter.nodeclaim import NodeClaim
from rabbet.api.karpenter.pod_reservation import PodReservation
from rabbet.api.meta import Meta
from rabbet.api.taints import UNREGISTERED, Taint
from tests.builders import NOW, node, resources

AGENT = Taint("ebs.csi.aws.com/agent-not-ready", "NoExecute")
CLAIM = NodeClaim(Meta("claim", uid="1"), startup_taints=(AGENT,), reservation=PodReservation("plan", NOW, NOW, ()))


def tainted(*taints, **keywords):
    return node(taints=msgspec.to_builtins(taints), **keywords)


def test_one_patch_removes_the_taint_and_holds_the_node():
    patch = registration_patch(CLAIM, tainted(UNREGISTERED), Hold(NOW))
    assert patch["spec"] == {"taints": [AGENT], "unschedulable": True}
    assert names.HOLD in patch["metadata"]["annotations"]
    assert "resourceVersion" in patch["metadata"]


def test_a_node_that_joins_cordoned_is_never_held():
    patch = registration_patch(CLAIM, tainted(UNREGISTERED, unschedulable=True), Hold(NOW))
    assert names.HOLD not in patch["metadata"]["annotations"]


@pytest.mark.parametrize("joined", [tainted(), tainted(UNREGISTERED, labels={names.DO_NOT_SYNC_TAINTS: "true"})])
def test_a_start_up_taint_that_a_driver_may_have_removed_is_not_put_back(joined):
    assert registration_patch(CLAIM, joined, Hold(NOW))["spec"]["taints"] == []


def test_a_node_is_usable_only_when_ready_untainted_and_equipped():
    needs_gpu = replace(CLAIM, requests=resources(**{"nvidia.com/gpu": 1}))
    assert what_node_lacks(CLAIM, node(ready=False)).reason == "NodeNotReady"
    assert what_node_lacks(CLAIM, tainted(AGENT)).reason == "StartupTaintsExist"
    assert what_node_lacks(needs_gpu, node()).reason == "ResourceNotRegistered"
    assert what_node_lacks(CLAIM, tainted(Taint("team", "NoSchedule"))) is None
