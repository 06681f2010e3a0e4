"""The CPU time of one disruption pass over a large cluster, and its effect on scale-up. Needs no cluster."""

import threading
import time
from datetime import UTC, datetime, timedelta
from functools import partial

import numpy as np
from msgspec.structs import replace

from benchmarks.targets import exit_status, verdict
from benchmarks.workloads import pods_of, random_services, snapshot_of
from provisioner.disruption.controller import is_out_of_time
from rabbet.api import names
from rabbet.api.core.node import Node
from rabbet.api.karpenter.nodeclaim import INITIALIZED, NodeClaim
from rabbet.api.meta import READY, TRUE, Condition, Meta
from rabbet.api.resources import Resources
from rabbet.disruption.decide import decide
from rabbet.disruption.inputs import DisruptionInputs
from rabbet.disruption.policy import Policy
from rabbet.planner.offerings.node_labels import node_labels
from rabbet.planner.plan import plan
from rabbet.scheduling.prices import with_prices
from rabbet.scheduling.snapshot import StateNode

NODES, PODS, MOST_SECONDS = 2000, 50_000, 5
BORN = datetime(2026, 1, 1, tzinfo=UTC)


def state_node(name, pool, kind, pods):
    labels = {**node_labels(pool, kind, kind.offerings[0]), names.HOSTNAME: name}
    meta = Meta(name, labels=labels, created_at=BORN)
    node = Node(meta, capacity=kind.capacity, conditions=(Condition.met(READY),))
    claim = NodeClaim(meta, conditions=(Condition(INITIALIZED, TRUE, since=BORN),))
    bound = tuple(replace(pod, node_name=name) for pod in pods)
    return StateNode(name, labels, kind.allocatable, pods=bound, node=node, claim=claim)


def large_cluster():
    """Pods are dealt out at random, and each node is of the cheapest type that holds its share."""
    random, empty = np.random.default_rng(0), snapshot_of((), "cmr32")
    services = (each._replace(cpu_millis=min(each.cpu_millis, 1500)) for each in random_services(500, PODS, random))
    pods, (pool_state,), hosts = pods_of(services), empty.pool_states, []
    types = sorted(pool_state.types, key=lambda each: (each.offerings[0].price, each.name))
    for index, share in enumerate(np.array_split(random.permutation(len(pods)), NODES)):
        together = [pods[each] for each in share]
        asked = Resources.total(pod.constraints.requests for pod in (*together, *(d.pod for d in empty.daemon_sets)))
        kind = next(each for each in types if asked.fits_in(each.allocatable))
        hosts.append(state_node(f"node-{index:06}", pool_state.pool, kind, together))
    return replace(empty, hosts=with_prices(hosts, empty.pool_states))


def scale_up_beside(inputs):
    """Median seconds to plan 300 pods while passes run back to back, over the same with none running."""
    pending = snapshot_of(pods_of(random_services(10, 300, np.random.default_rng(1))), "cmr32")
    launching, done = threading.Lock(), threading.Event()

    def median_seconds():
        seconds = []
        for _ in range(7):
            time.sleep(0.5)
            with launching:
                began = time.monotonic()
                plan(pending)
                seconds.append(time.monotonic() - began)
        return float(np.median(seconds))

    def passes():
        while not done.is_set():
            decide(inputs, None, partial(is_out_of_time, launching, time.monotonic() + 5))

    alone, thread = median_seconds(), threading.Thread(target=passes)
    thread.start()
    beside = median_seconds()
    done.set()
    thread.join()
    return beside / alone


def main():
    snapshot = large_cluster()
    print(f"One pass over {NODES} nodes and {PODS} pods")
    for title, threshold in (("until the budget is used", Policy().threshold), ("finding nothing", 1e9)):
        inputs = DisruptionInputs(snapshot, BORN + timedelta(hours=1), policy=Policy(threshold, steering=True))
        started = time.process_time()
        decision = decide(inputs)
        seconds = time.process_time() - started
        figure = f"{seconds:.1f}, for {len(decision.commands)} disruptions"
        verdict(f"at most {MOST_SECONDS} CPU seconds, {title}", figure, seconds <= MOST_SECONDS)
    ratio = scale_up_beside(inputs)
    verdict("a scale-up plan takes at most 1.5 times as long beside a pass", f"x{ratio:.2f}", ratio <= 1.5)
    return exit_status()


if __name__ == "__main__":
    raise SystemExit(main())
