"""Clusters for the commands that ask, as Karpenter leaves them: no state of Rabbet's, and Karpenter's own hashes."""

from datetime import timedelta

import msgspec

from rabbet.api import names
from rabbet.api.core.node import decode_node
from rabbet.api.karpenter.nodeclaim import decode_claim
from rabbet.api.meta import timestamp
from rabbet.cloud.aws.api.validate import decode_class
from rabbet.cloud.aws.cloud import AwsCloud
from rabbet.cloud.aws.instance_types import saved_state
from rabbet.cloud.aws.instance_types.saved_offerings import AwsOfferings
from rabbet.cloud.aws.pricing.prices import Prices
from rabbet.reports.cluster_view import ClusterView
from rabbet.schema.validate import decode_pool
from rabbet.state.config_map import SavedState
from rabbet.state.objects import Objects
from testkit.driver import node
from testkit.manifests import node_class, node_pool
from tests.builders import NOW

PRICES = {"m5.large": 0.1, "m5.xlarge": 0.2, "m5.2xlarge": 0.4, "m6g.large": 0.08}
SIZES = {"m5.large": (2, 8), "m5.xlarge": (4, 16), "m5.2xlarge": (8, 32)}
CONSOLIDATING = {"consolidationPolicy": "WhenEmptyOrUnderutilized", "consolidateAfter": "1m"}


def machine(name, kind="m5.2xlarge", conditions=("Launched", "Registered", "Initialized"), annotations=None):
    """The manifests of a Node and its NodeClaim."""
    labels = {names.NODE_POOL: "default", names.INSTANCE_TYPE: kind, names.CAPACITY_TYPE: "on-demand"}
    labels |= {names.ZONE: "ap-northeast-2a", names.ARCH: "amd64", names.OS: "linux"}
    (cpus, gibibytes), provider_id = SIZES[kind], f"aws:///ap-northeast-2a/i-{name}"
    since = timestamp(NOW - timedelta(hours=1))
    hashes = {names.POOL_HASH: "123", names.POOL_HASH_VERSION: "v3", names.CLASS_HASH: "456"}
    hashes |= {names.CLASS_HASH_VERSION: "v4", **(annotations or {})}
    claim = {
        "apiVersion": "karpenter.sh/v1",
        "kind": "NodeClaim",
        "metadata": {"name": f"default-{name}", "labels": labels, "annotations": hashes, "creationTimestamp": since},
        "spec": {
            "nodeClassRef": {"group": "karpenter.k8s.aws", "kind": "EC2NodeClass", "name": "default"},
            "requirements": [{"key": names.INSTANCE_TYPE, "operator": "In", "values": [kind]}],
            "expireAfter": "720h",
        },
        "status": {
            "providerID": provider_id,
            "conditions": [
                {"type": each, "status": "True", "reason": each, "message": "", "lastTransitionTime": since}
                for each in conditions
            ],
        },
    }
    return node(name, str(cpus), f"{gibibytes}Gi", labels, providerID=provider_id), claim


def view(pods=(), machines=(), pools=None, classes=None, leader="Karpenter", blocks=(), **objects):
    def decoded(decode, manifests):
        return [decode(msgspec.json.encode(each)) for each in manifests if each]

    found = Objects(
        pods=pods,
        nodes=decoded(decode_node, (each[0] for each in machines)),
        claims=decoded(decode_claim, (each[1] for each in machines)),
        pools=decoded(decode_pool, pools or [node_pool(disruption=CONSOLIDATING)]),
        classes=decoded(decode_class, classes or [node_class()]),
        **objects,
    )
    region_catalog = saved_state.RegionData("ap-northeast-2", prices=Prices("file", PRICES))
    offerings = AwsOfferings(saved_state.SavedCloudState(saved_state.VERSION, region_catalog, blocks))
    return ClusterView(AwsCloud(), found, NOW, offerings, SavedState(), leader)
