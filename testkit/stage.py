"""Plays the provisioner's and the kubelet's parts by hand, so that a test decides when each thing happens.

Pods are bound to these nodes but never run.
"""

from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta

import msgspec

from rabbet.api import names
from rabbet.api.core.node import Hold, decode_node
from rabbet.api.core.pod import decode_pod
from rabbet.api.karpenter.nodeclaim import NodeClaim
from rabbet.api.karpenter.pod_reservation import RESERVATION, PodReservation
from rabbet.api.meta import Meta
from rabbet.api.resources import Resources
from rabbet.cloud.aws.api.kind import EC2_NODE_CLASS
from rabbet.kube import kinds
from testkit.driver import condition, node, until

PATIENT = {"extender": {"httpTimeout": "30s"}}
"""On a loaded machine the scheduler would otherwise give up on the extender now and then."""
BY_HAND = {
    "programs": ("extender",),
    # These nodes send no heartbeats, and would be tainted unreachable in the middle of a slow test.
    "flags": {"kube-controller-manager": ["--node-monitor-grace-period=1h"]},
    # A killed extender's Lease would keep the next test waiting.
    "settings": {"extender.DISABLE_LEADER_ELECTION": "true"},
}


def in_parallel(function, items):
    with ThreadPoolExecutor(8) as pool:
        return list(pool.map(function, items))


def reserve(cluster, name, pods, *, plan="plan", seconds=600):
    """Creates the NodeClaim of node `name`, with a reservation for the pods."""
    now = datetime.now(UTC)
    decoded = [decode_pod(msgspec.json.encode(pod)) for pod in pods]
    reservation = PodReservation.of(plan, decoded, now, now + timedelta(seconds=seconds))
    metadata = {"name": name, "annotations": RESERVATION.patch(reservation)}
    cluster.client.create(
        kinds.NODE_CLAIM,
        {"metadata": metadata, "spec": NodeClaim(Meta(), "none").spec_manifest(EC2_NODE_CLASS.class_type)},
    )
    cluster.client.patch(kinds.NODE_CLAIM, name, {"status": {"providerID": f"test://{name}"}}, "status")


def join(cluster, name, *, held=True, ready=True, started=True, labels=None, hold_seconds=600, **keywords):
    labels = {names.REGISTERED: "true", **({names.INITIALIZED: "true"} if started else {}), **(labels or {})}
    manifest = node(name, labels=labels, providerID=f"test://{name}", **{"unschedulable": held, **keywords})
    manifest["status"]["conditions"][0]["status"] = str(ready)
    if held:
        hold = Hold(datetime.now(UTC) + timedelta(seconds=hold_seconds))
        manifest["metadata"]["annotations"] = {names.HOLD: hold.encode()}
    cluster.create(manifest)


def wait_unschedulable(cluster, count, app=None, saying=""):
    def refused():
        found = [pod for pod in cluster.pods(app) if condition(pod, "PodScheduled").get("reason") == "Unschedulable"]
        found = [pod for pod in found if saying in condition(pod, "PodScheduled")["message"]]
        assert len(found) == count, f"There are {len(found)}"
        return found

    return until(refused, f"{count} unschedulable pods")


def wait_bound(cluster, count, app=None):
    def bound():
        found = [pod for pod in cluster.pods(app) if pod["spec"].get("nodeName")]
        assert len(found) == count, f"There are {len(found)}"
        return found

    return until(bound, f"{count} bound pods")


def node_of(cluster, pod_name):
    return cluster.get("Pod", pod_name)["spec"].get("nodeName")


def bound_by(pod):
    return pod["metadata"].get("annotations", {}).get(names.BOUND_BY)


def held_nodes(cluster):
    return sorted(
        each["metadata"]["name"]
        for each in cluster.list("Node")
        if names.HOLD in each["metadata"].get("annotations", {})
    )


def overbooked_nodes(cluster):
    asked = defaultdict(Resources)
    for pod in cluster.client.list(kinds.POD):
        asked[pod.node_name] += pod.constraints.requests
    nodes = (decode_node(msgspec.json.encode(each)) for each in cluster.list("Node"))
    return [each.meta.name for each in nodes if not asked[each.meta.name].fits_in(each.allocatable)]
