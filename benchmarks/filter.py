"""What the extender costs the scheduler: its throughput, and the time of one call over TLS with 5,000 nodes."""

import argparse
import base64
import http.client
import json
import ssl
import time
from urllib.parse import urlsplit

from msgspec.structs import replace

from benchmarks.binder_trial import REGISTERED, Stopwatch
from benchmarks.targets import exit_status, verdict
from testkit.driver import Cluster, pod, until
from testkit.stage import in_parallel, join, reserve

# With no controller manager, nothing removes the taint that every new node gets.
TOLERANT = {"tolerations": [{"operator": "Exists"}]}
SCHEDULER_BURST = 100
SMALL_CLUSTER = 200
RESERVED_SHARE = 20
"""One node in this many has a reservation for a pending pod, as when a twentieth of a cluster is being disrupted."""


def node_name(index):
    return f"ip-10-{index // 65536}-{index // 256 % 256}-{index % 256}.ap-northeast-2.compute.internal"


def add_nodes(cluster, indexes):
    """Adds the nodes, and returns the pods that have reservations.

    Their scheduler does not exist, so they stay pending.
    """
    in_parallel(lambda index: join(cluster, node_name(index), held=False, cpu="8"), indexes)

    def add_reservation(index):
        waiting = cluster.create(pod(f"planned-{index}", cpu="6", schedulerName="absent", **TOLERANT))
        reserve(cluster, node_name(index), [waiting], seconds=3600)
        return waiting

    return in_parallel(add_reservation, indexes[::RESERVED_SHARE])


def pods_a_second(cluster, count, *, registered):
    """Once the scheduler's burst allowance is spent."""
    cluster.configure(scheduler=False)
    prefix = "with" if registered else "without"
    in_parallel(
        lambda index: cluster.create(pod(f"{prefix}-{index}", cpu="10m", memory="1Mi", **TOLERANT)), range(count)
    )
    with Stopwatch(cluster) as watch:
        earlier = len(watch.bound_at)
        cluster.configure(scheduler=True, register_extender=registered)
        until(lambda: len(watch.bound_at) == earlier + count, "the pods to be bound", timeout=600)
    times = sorted(at for name, at in watch.bound_at.items() if name.startswith(f"{prefix}-"))[2 * SCHEDULER_BURST :]
    return (len(times) - 1) / (times[-1] - times[0])


class Caller:
    """Calls the extender as the scheduler does."""

    def __init__(self, cluster, node_names):
        secret = cluster.get("Secret", "rabbet-extender-cert", "kube-system")
        context = ssl.create_default_context(cadata=base64.b64decode(secret["data"]["ca.crt"]).decode())
        self._connection = http.client.HTTPSConnection(
            urlsplit(cluster.url("extender", "https")).netloc, context=context
        )
        self._cluster, self._node_names = cluster, node_names

    def call(self, verb, manifest):
        body = json.dumps({"Pod": manifest, "Nodes": None, "NodeNames": self._node_names}).encode()
        started = time.perf_counter()
        self._connection.request("POST", f"/{verb}", body, {"Content-Type": "application/json"})
        answer = self._connection.getresponse().read()
        return time.perf_counter() - started, answer

    def allowed(self, manifest):
        return len(json.loads(self.call("filter", manifest)[1])["NodeNames"])

    def measure(self, title, verb, manifest, calls):
        before = self._cluster.metric("extender", "process_cpu_seconds_total")
        millis = sorted(1000 * self.call(verb, manifest)[0] for _ in range(calls))
        cpu = 1000 * (self._cluster.metric("extender", "process_cpu_seconds_total") - before) / calls
        p50, p99 = (millis[int(share * calls)] for share in (0.5, 0.99))
        print(f"{verb + ', ' + title:48} p50 {p50:5.1f} ms  p99 {p99:5.1f} ms  extender CPU {cpu:4.1f} ms a call")
        return p99


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=5000)
    parser.add_argument("--calls", type=int, default=500)
    parser.add_argument("--pods", type=int, default=700, help="For throughput; 0 leaves that out.")
    arguments = parser.parse_args()
    with Cluster.start_temporary(replace(REGISTERED, controller_manager=False, scheduler=False)) as cluster:
        planned = add_nodes(cluster, range(SMALL_CLUSTER))
        if arguments.pods:
            without, with_us = (pods_a_second(cluster, arguments.pods, registered=each) for each in (False, True))
            filtered = cluster.metric("extender", "rabbet_extender_request_duration_seconds_count", verb="filter")
            figure = f"{with_us:.1f} pods a second against {without:.1f}, with {filtered:.0f} filter calls"
            verdict(
                "no loss of throughput (within 2%)", figure, with_us >= 0.98 * without and filtered >= arguments.pods
            )
            cluster.configure(scheduler=False)
        planned += add_nodes(cluster, range(SMALL_CLUSTER, arguments.nodes))
        count = max(SMALL_CLUSTER, arguments.nodes)
        caller = Caller(cluster, [node_name(index) for index in range(count)])
        small, large = (cluster.create(pod(f"rival-{cpu}", cpu=cpu, **TOLERANT)) for cpu in ("1", "4"))
        until(lambda: caller.allowed(large) == count - len(planned), "the extender to know of every reservation")
        print(f"{count} nodes, {len(planned)} with reservations")
        cases = {
            "a pod that may go anywhere": small,
            "a pod kept off reserved capacity": large,
            "a planned pod": planned[0],
        }
        slowest = max(caller.measure(title, "filter", each, arguments.calls) for title, each in cases.items())
        caller.measure("any pod", "prioritize", small, arguments.calls)
        verdict("filter p99 under 25 ms", f"{slowest:.1f} ms", slowest < 25)


if __name__ == "__main__":
    main()
    raise SystemExit(exit_status())
