"""Gives the binder and the stock scheduler the same job on a real control plane, and times it from a watch.

The plan is made here and the nodes are made by hand, so that every contender gets exactly the same ones.
"""

import time
from collections import Counter
from dataclasses import dataclass

from msgspec.structs import replace

from rabbet.api import names
from rabbet.api.taints import NO_SCHEDULE, NOT_READY_KEY
from rabbet.kube import kinds
from rabbet.kube.informer import Informer
from rabbet.sandbox.options import Options
from testkit.driver import Cluster, deployment, until
from testkit.stage import in_parallel, join, overbooked_nodes, reserve, wait_unschedulable

NODE_MILLIS = 8000
# The scheduler backs a pod off for up to 10 s.
STALL_SECONDS = 12

_BASE = Options(
    programs=(), ec2=False, kubelets=False, flags={"kube-controller-manager": ["--node-monitor-grace-period=1h"]}
)
_MOST_ALLOCATED = {"name": "NodeResourcesFit", "args": {"scoringStrategy": {"type": "MostAllocated"}}}
STOCK = replace(_BASE, register_extender=False)
PACKING = replace(STOCK, scheduler_config={"profiles": [{"pluginConfig": [_MOST_ALLOCATED]}]})
REGISTERED = replace(_BASE, programs=("extender",))
UNREGISTERED = replace(REGISTERED, register_extender=False)


@dataclass
class Race:
    """The timings of one run."""

    latencies: list[float]
    """Seconds from a node being usable to each of its pods being bound, in rising order."""
    seconds: float
    """From the first node being usable to the last pod being bound."""
    on_plan: float
    stranded_millis: list[int]
    overbooked: int
    extender_cpu_seconds: float

    def percentile(self, share):
        return self.latencies[min(len(self.latencies) - 1, int(share * len(self.latencies)))]


class Stopwatch:
    """Records when nodes become usable and when pods are bound."""

    def __init__(self, cluster):
        self.usable_at, self.bound_at = {}, {}
        self.pods, self.nodes = Informer(cluster.client, kinds.POD), Informer(cluster.client, kinds.NODE)
        self.pods.listen(self._pod_changed)
        self.nodes.listen(self._node_changed)

    def __enter__(self):
        for cache in (self.pods, self.nodes):
            cache.start().wait_until_synced()
        return self

    def __exit__(self, *_):
        self.pods.stop()
        self.nodes.stop()

    def wait_for(self, count):
        """Returns when that many pods are bound, or no more are being."""
        started = time.monotonic()
        while len(self.bound_at) < count:
            if time.monotonic() - max([started, *list(self.bound_at.values())]) > STALL_SECONDS:
                return
            time.sleep(0.2)

    def _pod_changed(self, old, new):
        if new and new.node_name:
            self.bound_at.setdefault(new.meta.name, time.monotonic())

    def _node_changed(self, old, new):
        if new and new.is_ready and not any((t.key, t.effect) == (NOT_READY_KEY, NO_SCHEDULE) for t in new.taints):
            self.usable_at.setdefault(new.meta.name, time.monotonic())


def race(options, plan, *, boot_spread_seconds, all_tried_first):
    """`plan` has the CPU millicores of each node's pods, by node name. Pods of one size are one Deployment."""
    with Cluster.start_temporary(options) as cluster, Stopwatch(cluster) as watch:
        total = _stage(cluster, watch, plan)
        if all_tried_first:
            wait_unschedulable(cluster, total)
        cpu_before = _extender_cpu(cluster)
        started = time.monotonic()

        def boot(numbered):
            index, name = numbered
            time.sleep(max(0, started + boot_spread_seconds * index / len(plan) - time.monotonic()))
            cluster.client.patch(
                kinds.NODE, name, {"status": {"conditions": [{"type": "Ready", "status": "True"}]}}, "status"
            )

        in_parallel(boot, enumerate(plan))
        until(lambda: len(watch.usable_at) == len(plan), "the nodes to be usable")
        in_parallel(
            lambda name: cluster.patch("Node", name, {"metadata": {"labels": {names.INITIALIZED: "true"}}}), plan
        )
        watch.wait_for(total)
        cpu = _extender_cpu(cluster) - cpu_before
        return _result(watch, plan, len(overbooked_nodes(cluster)), cpu)


def _stage(cluster, watch, plan):
    sizes = Counter(size for pods in plan.values() for size in pods)
    cluster.apply([deployment(f"cpu-{size}", count, cpu=f"{size}m", memory="64Mi") for size, count in sizes.items()])
    until(lambda: len(watch.pods) == sizes.total(), "the pods to be created", timeout=600)
    is_ours = bool(cluster.options.programs)
    if is_ours:
        samples = {each["metadata"]["labels"]["app"]: each for each in cluster.pods()}
        in_parallel(lambda name: reserve(cluster, name, [samples[f"cpu-{size}"] for size in plan[name]]), plan)
    size = {"cpu": f"{NODE_MILLIS}m", "memory": "32Gi"}
    in_parallel(lambda name: join(cluster, name, held=is_ours, ready=False, started=False, **size), plan)
    until(lambda: all(node.taints for node in watch.nodes.all()) and len(watch.nodes) == len(plan), "the nodes")
    return sizes.total()


def _extender_cpu(cluster):
    return cluster.metric("extender", "process_cpu_seconds_total") if cluster.options.programs else 0.0


def _result(watch, plan, overbooked, cpu):
    pods = watch.pods.all()
    bound = [pod for pod in pods if pod.node_name]
    planned = Counter((name, size) for name, sizes in plan.items() for size in sizes)
    placed = Counter((pod.node_name, pod.constraints.requests["cpu"]) for pod in bound)
    return Race(
        sorted(watch.bound_at[pod.meta.name] - watch.usable_at[pod.node_name] for pod in bound),
        max(watch.bound_at.values()) - min(watch.usable_at.values()),
        (planned & placed).total() / len(pods),
        [pod.constraints.requests["cpu"] for pod in pods if not pod.node_name],
        overbooked,
        cpu,
    )
