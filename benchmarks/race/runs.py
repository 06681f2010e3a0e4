"""Plays one scenario on one side. Nothing here reads either autoscaler's own metrics."""

import re
import time
from itertools import pairwise

from benchmarks.race import scenarios, sides
from benchmarks.race.figures import bill_at, observed_figures, timed_figures
from benchmarks.race.manifests import daemon_sets, general_pool, workload
from benchmarks.workloads import Service
from testkit import observer
from testkit.driver import condition, until
from testkit.manifests import node_pool, pod_budget
from testkit.stage import in_parallel

SAMPLE_SECONDS = 3
QUIET_CORES = 0.5
_EVICTIONS = re.compile(r'^apiserver_request_total\{code="201",.*subresource="eviction".*\} (\S+)$', re.MULTILINE)


def _evictions(cluster):
    return sum(map(float, _EVICTIONS.findall(cluster.client.request("GET", "/metrics", timeout=60).decode())))


def _not_ready(cluster):
    found = cluster.list("Deployment", "default")
    return sum(max(0, each["spec"]["replicas"] - each["status"].get("readyReplicas", 0)) for each in found)


def _instances(cluster, zero):
    return [
        (each.price_per_hour, each.launched_at - zero, each.terminated_at and each.terminated_at - zero)
        for each in cluster.ec2.instances()
    ]


def _usage_since(cluster, before):
    cpu, peak = sides.usage(cluster)
    return {"CPU seconds": cpu - before[0], "peak MiB": peak}


def timed(side, arguments, say):
    scenario = scenarios.TIMED[arguments.scenario](arguments.seed)
    by_name, changes = {each.name: each for each in scenario.services}, list(scenario.changes)
    with sides.running(side, arguments, general_pool()) as cluster:
        cluster.apply(daemon_sets())
        zero, before = time.time(), sides.usage(cluster)
        cluster.apply([workload(each) for each in scenario.services])
        if scenario.starts_when_ready:
            until(lambda: not _not_ready(cluster), "the first pods to be Ready", 900)
            zero, before = time.time(), sides.usage(cluster)
        evictions, waiting, observed = [], [], []
        for at in range(0, int(scenario.ends) + 1, SAMPLE_SECONDS):
            time.sleep(max(0, zero + at - time.time()))
            if at % 30 == 0:
                evictions.append((at, _evictions(cluster)))
            if side == sides.OBSERVER and at in (scenario.counted_from, scenario.ends):
                observed.append(observer.observation(cluster))
            due, changes = [each for each in changes if each.at <= at], [each for each in changes if each.at > at]
            in_parallel(lambda each: cluster.apply(workload(by_name[each.service], *each[2:])), due)
            waiting.append((time.time() - zero, _not_ready(cluster)))
            if at % 120 == 0:
                bill = bill_at(_instances(cluster, zero), at)
                say(f"minute {at // 60} of {scenario.ends // 60}: ${bill:.2f}/h, {evictions[-1][1]:.0f} evictions")
        result = timed_figures(scenario, _instances(cluster, zero), evictions, waiting)
        result["figures"] |= _usage_since(cluster, before) | (observed_figures(*observed) if observed else {})
        return result


def burst(side, arguments, say):
    """3,000 pods are pending under a CPU limit of 0, which is then raised. No node joins."""
    services = scenarios.burst(arguments.seed)
    # The pods exist before anything is timed, so they may as well be created and refused quickly.
    quick = {"kube-controller-manager": ["--kube-api-qps=1000", "--kube-api-burst=2000"]}
    scheduler = {"clientConnection": {"qps": 1000, "burst": 2000}}
    pool = general_pool({"spec.limits": {"cpu": "0"}})
    with sides.running(side, arguments, pool, kubelets=False, flags=quick, scheduler_config=scheduler) as cluster:
        cluster.apply(daemon_sets(), [workload(each) for each in services])

        def are_all_unschedulable():
            time.sleep(5)
            refused = sum(condition(pod, "PodScheduled").get("status") == "False" for pod in cluster.pods())
            return refused == sum(each.replicas for each in services)

        until(are_all_unschedulable, "the scheduler to refuse every pod", 900)

        def is_quiet():
            load = sides.control_plane_load(cluster, 3)
            say(f"the control plane uses {load:.2f} cores")
            return load < QUIET_CORES

        until(is_quiet, "the control plane to finish with the pods' creation", 900)
        say("raising the limit")
        zero, before = time.time(), sides.usage(cluster)
        cluster.apply(general_pool())

        def first_batch():
            """Karpenter launches more in each pass while no node joins, so the batch ends at the first pause."""
            found = sorted(_instances(cluster, zero), key=lambda each: each[1])
            times = [*(at for _, at, _ in found), time.time() - zero]
            return next((found[: n + 1] for n, (at, later) in enumerate(pairwise(times)) if later > at + 5), None)

        batch = until(first_batch, "the first launches", 600)
        figures = {
            "seconds to the first launch": batch[0][1],
            "seconds to the last launch": batch[-1][1],
            "nodes": len(batch),
            "bill": sum(price for price, _, _ in batch),
        }
        return {"figures": figures | _usage_since(cluster, before)}


def scale(side, arguments, say):
    """`kubectl scale` takes a Deployment from one running pod to 1,000, at the controller manager's stock rate."""
    service = scenarios.scale(arguments.seed)
    with sides.running(side, arguments, general_pool()) as cluster:

        def has_ready(count):
            return cluster.get("Deployment", service.name)["status"].get("readyReplicas") == count

        cluster.apply(daemon_sets(), workload(service, 1))
        until(lambda: has_ready(1), "the first pod to be Ready", 300)
        say(f"scaling to {service.replicas}")
        zero, before = time.time(), sides.usage(cluster)
        cluster.kubectl("scale", f"deployment/{service.name}", f"--replicas={service.replicas}")
        until(lambda: has_ready(service.replicas), "every pod to be Ready", 600)
        seconds, instances = time.time() - zero, _instances(cluster, zero)
        launches = [at for _, at, _ in instances if at > 0]
        figures = {
            "seconds until all are Ready": seconds,
            "seconds to the last launch": max(launches),
            "launches": len(launches),
            "bill": bill_at(instances, seconds),
        }
        return {"figures": figures | _usage_since(cluster, before)}


def drift(side, arguments, say):
    """24 nodes drift at once, under 12 services of 2 pods that each allow one disruption."""
    services = [Service(f"svc-{index:02}", 2, 1500, 1024) for index in range(12)]
    pool = node_pool(types=["m5.large"], disruption={"consolidateAfter": "Never", "budgets": [{"nodes": "100%"}]})
    with sides.running(side, arguments, pool, boot_seconds=2) as cluster:
        cluster.apply(
            [[workload(each, start_seconds=20), pod_budget(each.name, maxUnavailable=1)] for each in services]
        )
        until(lambda: not _not_ready(cluster), "the pods to be Ready", 600)
        old = {each.id for each in cluster.instances()}
        say(f"drifting {len(old)} nodes")
        zero = time.time()
        cluster.patch("NodePool", "default", {"spec": {"template": {"metadata": {"labels": {"revision": "2"}}}}})

        def is_done():
            return old.isdisjoint(each.id for each in cluster.instances()) and not _not_ready(cluster)

        until(is_done, "every node to be replaced", 1500)
        launches = len(cluster.ec2.instances()) - len(old)
        return {"figures": {"seconds": time.time() - zero, "evictions": _evictions(cluster), "launches": launches}}
