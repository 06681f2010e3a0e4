"""NodeOverlays on a real control plane."""

import pytest

from rabbet.api import names
from rabbet.api.karpenter.nodeoverlay import CAPACITY_APPLIED, PRICE_APPLIED
from rabbet.sandbox import installation
from testkit.driver import condition, deployment, until
from testkit.manifests import node_class, node_overlay, node_pool
from tests.live.witness import QUICK, name_of, set_disruption

pytestmark = pytest.mark.sandbox(settings=QUICK | {"FEATURE_GATES": "NodeOverlay=true"})

FUSE = "smarter-devices/fuse"
CRD = "CustomResourceDefinition"


def test_overlays_steer_the_fleet_and_consolidation_and_need_no_crd_until_there_is_one(cluster):
    def launched():
        return sorted(each["metadata"]["labels"].get(names.INSTANCE_TYPE, "") for each in cluster.list("NodeClaim"))

    def reason(name):
        return (condition(cluster.get("NodeOverlay", name), "ValidationSucceeded") or {}).get("reason")

    crd = next(each for each in installation.crds() if name_of(each) == "nodeoverlays.karpenter.sh")
    cluster.delete(CRD, name_of(crd))
    try:
        until(lambda: cluster.get(CRD, name_of(crd)) is None, "the CRD to go")
        cluster.terminate("provisioner")
        cluster.start("provisioner")
        cluster.apply(node_class(), node_pool(), deployment("web", 1, cpu="1"))
        cluster.wait_running("web", 1)
        assert launched() == ["m5.large"]
    finally:
        cluster.apply(crd)
        until(lambda: cluster.kubectl("get", "nodeoverlays", check=False).returncode == 0, "the CRD to be served")

    largest = {names.INSTANCE_TYPE: ["m5.2xlarge"]}
    cluster.apply(
        node_overlay("deal", largest, priceAdjustment="-90%"),
        node_overlay("clash", price="9"),
        node_overlay("broken", capacity={"vpc.amazonaws.com/efa": 1}),
    )
    expected = {"deal": "ValidationSucceeded", "clash": "Conflict", "broken": "RuntimeValidation"}
    until(lambda: {name: reason(name) for name in expected} == expected, "a verdict on each overlay")
    assert condition(cluster.get("NodeOverlay", "clash"), "Ready")["status"] == "False"
    assert not condition(cluster.list("NodeClaim")[0], "Drifted")
    set_disruption(cluster, consolidateAfter="0s")
    until(lambda: launched() == ["m5.2xlarge"], "consolidation to follow the price")
    cost = "rabbet_nodepool_cost_dollars_per_hour"
    assert 0 < cluster.metric("provisioner", cost, nodepool="default", capacity_type="on-demand") < 0.06

    set_disruption(cluster, consolidateAfter="Never")
    cluster.apply(node_overlay("fuse", capacity={FUSE: 2}))
    until(lambda: reason("fuse"), "the overlay to be seen")
    mounter = deployment("mounter", 2, requests={FUSE: 1})
    mounter["spec"]["template"]["spec"]["containers"][0]["resources"]["limits"] = {FUSE: 1}
    cluster.apply(mounter)

    def joined():
        claims = (each for each in cluster.list("NodeClaim") if CAPACITY_APPLIED in each["metadata"]["annotations"])
        return next((each for each in claims if each.get("status", {}).get("nodeName")), None)

    claim = until(joined, "a node for the device")
    allowed = next(each["values"] for each in claim["spec"]["requirements"] if each["key"] == names.INSTANCE_TYPE)
    # By its own prices, Fleet would have taken the smallest.
    assert (len(allowed), claim["metadata"]["labels"][names.INSTANCE_TYPE]) == (3, "m5.2xlarge")
    assert (claim["metadata"]["annotations"][PRICE_APPLIED], claim["status"]["allocatable"][FUSE]) == ("true", "2")
    advertised = {"status": {"capacity": {FUSE: "2"}, "allocatable": {FUSE: "2"}}}
    path = cluster.path("Node", claim["status"]["nodeName"]) + "/status"
    cluster.request("PATCH", path, advertised, "application/merge-patch+json")
    cluster.wait_running("mounter", 2)
    cluster.wait_matched(2)
