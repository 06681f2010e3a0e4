"""The caches, the snapshot and the planner at Kubernetes' own limit of 5,000 nodes and 150,000 pods. No cluster."""

import json
import resource
import time
from collections import Counter
from contextlib import contextmanager
from datetime import UTC, datetime

import numpy as np

from benchmarks.workloads import ZONES, pool_types, random_services
from rabbet.api import names
from rabbet.api.karpenter.nodepool import NodePool
from rabbet.api.karpenter.stored import Stored
from rabbet.api.meta import Meta
from rabbet.cloud.aws.api.ec2nodeclass import ClassSpec
from rabbet.cloud.aws.api.hash import hashed_class
from rabbet.cloud.aws.api.kind import EC2_NODE_CLASS
from rabbet.disruption.decide import decide
from rabbet.disruption.inputs import DisruptionInputs
from rabbet.disruption.policy import Policy
from rabbet.kube.client import Client
from rabbet.kube.credentials import Credentials
from rabbet.planner.options import Options
from rabbet.planner.plan import plan
from rabbet.state.informers import InformersWithNodePools
from rabbet.state.snapshot_builder import build_snapshot
from testkit.stored_samples import sample

NODES, PODS, SERVICES, PENDING = 5000, 150_000, 2000, 10_000
UNSCHEDULABLE = {
    "phase": "Pending",
    "conditions": [{"type": "PodScheduled", "status": "False", "reason": "Unschedulable"}],
}


@contextmanager
def measured(what):
    began = time.process_time()
    yield
    peak_mib = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    print(f"{what:<52} {time.process_time() - began:6.2f} CPU-s, peak {peak_mib:4.0f} MiB", flush=True)


def store(cache, manifest, name):
    """Returns the CPU seconds spent in taking it in, without those spent in writing it."""
    manifest["metadata"] |= {"name": name, "uid": f"{name:0>36}", "resourceVersion": "1"}
    raw, began = json.dumps(manifest).encode(), time.process_time()
    cache.record(cache.kind.decode(raw))
    return time.process_time() - began


def store_pod(informers, manifest, service, number):
    manifest["metadata"] |= {"labels": {"app": service.name}, "annotations": {}}
    manifest["metadata"]["ownerReferences"] = [
        {"kind": "ReplicaSet", "name": service.name, "uid": service.name, "controller": True}
    ]
    requests = {"cpu": f"{service.cpu_millis}m", "memory": f"{service.memory_mib}Mi"}
    manifest["spec"]["containers"][0]["resources"] = {"requests": requests}
    manifest["status"].pop("containerStatuses", None)
    return store(informers.pods, manifest, f"{service.name}-{number}")


def fill(informers, types, services, random):
    """With objects as a real API server gave them. Each node is of the cheapest type that holds its share."""
    node, claim, pod, spent = sample("node"), sample("nodeclaim"), sample("pod-surging"), 0
    node["spec"], node["metadata"]["annotations"] = {}, {}
    node["status"]["conditions"] = [{"type": "Ready", "status": "True"}]
    replicas = [service for service in services for _ in range(service.replicas)]
    for number, share in enumerate(np.array_split(random.permutation(len(replicas)), NODES)):
        name, together = f"node-{number}", [replicas[index] for index in share]
        cpu, memory = sum(each.cpu_millis for each in together), sum(each.memory_mib for each in together) * 2**20
        chosen = next(t for t in types if t.allocatable["cpu"] >= cpu and t.allocatable["memory"] >= memory)
        for manifest in (node, claim):
            manifest["metadata"]["labels"] |= {**chosen.labels, names.ZONE: ZONES[number % 3]}
            manifest["status"] |= {key: chosen.allocatable.to_quantities() for key in ("capacity", "allocatable")}
        node["spec"]["providerID"] = claim["status"]["providerID"] = node["metadata"]["labels"][names.HOSTNAME] = name
        claim["status"]["nodeName"] = pod["spec"]["nodeName"] = name
        spent += store(informers.nodes, node, name) + store(informers.claims, claim, name)
        spent += sum(store_pod(informers, pod, replicas[index], index) for index in share)
    return spent


def main():
    random, informers = (
        np.random.default_rng(0),
        InformersWithNodePools(Client(Credentials("http://127.0.0.1:1")), EC2_NODE_CLASS),
    )
    types = tuple(sorted(pool_types("cmr"), key=lambda each: each.offerings[0].price))
    meta = Meta("default", resource_version="1")
    informers.pools.record(Stored(meta, NodePool(meta, "default", expire_after=None)))
    informers.classes.record(Stored(meta, hashed_class(meta, ClassSpec())))
    services = random_services(SERVICES, PODS, random)
    with measured(f"Making and caching {NODES} nodes and {PODS} pods"):
        print(f"Decoding and indexing alone: {fill(informers, types, services, random):.2f} CPU-s")
    now = datetime(2027, 1, 1, tzinfo=UTC)
    with measured("One snapshot"):
        snapshot = build_snapshot(informers.objects(), lambda *_: types, now)
    for title, threshold in (("that uses up the budget", Policy().threshold), ("that finds no command", 1e9)):
        with measured(f"A whole disruption pass {title}"):
            decision = decide(DisruptionInputs(snapshot, now, policy=Policy(threshold, steering=True)))
        print(
            f"  {len(decision.commands)} commands; staying: {dict(Counter(b[0].code for b in decision.stays.values()))}"
        )
    waiting = sample("pod-surging") | {"status": UNSCHEDULABLE}
    del waiting["spec"]["nodeName"]
    for count, more in ((1, 1), (PENDING, 300)):
        for service in random_services(more, count, random):
            for number in range(service.replicas):
                store_pod(informers, waiting, service._replace(name=f"new-{service.name}"), number)
        with measured(f"A snapshot and a plan for {count} pending"):
            plan(build_snapshot(informers.objects(), lambda *_: types, now), Options())


if __name__ == "__main__":
    main()
