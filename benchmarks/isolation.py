"""How long one team's pod waits for its launch beside a hard workload. Runs a sandbox."""

import argparse
import time
from concurrent.futures import ThreadPoolExecutor

from benchmarks.targets import exit_status, verdict
from rabbet.sandbox.options import Options
from testkit.driver import Cluster, condition, pod, until
from testkit.manifests import node_class, node_pool

MOST_DELAY = 3.0
"""Seconds more than on an idle cluster."""


def seconds_to_launch(cluster, name, start=None):
    """From creating the pod, or from `start` for one that exists, to its NodeClaim having an instance."""
    selector = f"karpenter.sh/nodepool={name}"
    began = time.time()
    (start or (lambda: cluster.create(small_pod(name))))()

    def launched():
        return any(each.get("status", {}).get("providerID") for each in cluster.list("NodeClaim", labels=selector))

    until(launched, f"the launch for {name}")
    return time.time() - began


def small_pod(name):
    return pod(name, {"app": name}, cpu="1500m", nodeSelector={"karpenter.sh/nodepool": name})


def hard_workload(cluster, count):
    """Each pod needs its own value of a label, so its own node and CreateFleet call. They wait for their NodePool."""
    pods = [pod(f"hard-{n}", {"app": "hard"}, cpu=f"{100 + n}m", nodeSelector={"team": f"t{n}"}) for n in range(count)]
    with ThreadPoolExecutor(8) as threads:
        list(threads.map(cluster.create, [*pods, small_pod("together")]))
    until(lambda: all(condition(each, "PodScheduled") for each in cluster.pods()), "the scheduler's verdicts")
    pool = node_pool("hard")
    pool["spec"]["template"]["spec"]["requirements"] = [{"key": "team", "operator": "Exists"}]
    return pool


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--values", type=int, default=1000)
    arguments = parser.parse_args()
    # No node joins, which would only load this machine.
    with Cluster.start_temporary(Options(boot_seconds=900, settings={"BATCH_IDLE_DURATION": "1s"})) as cluster:
        names = ["warm", "alone", "later-0", "later-1", "later-2"]
        cluster.apply(node_class(), *map(node_pool, names))
        until(lambda: condition(cluster.get("NodePool", names[-1]), "Ready").get("status") == "True", "the pools")
        alone = min(seconds_to_launch(cluster, name) for name in names[:2])
        print(f"On an idle cluster: {alone:.1f} s", flush=True)
        pool = hard_workload(cluster, arguments.values)
        waits = {
            "pending together with": seconds_to_launch(
                cluster, "together", lambda: cluster.apply(node_pool("together"), pool)
            )
        }
        for name in names[2:]:
            done = len(cluster.instances())
            waits[f"arriving after {done} launches of"] = seconds_to_launch(cluster, name)
        for when, seconds in waits.items():
            target = f"a pod {when} {arguments.values} label values waits at most {MOST_DELAY:g} s more"
            verdict(target, f"{seconds:.1f} s in all", seconds <= alone + MOST_DELAY)
    return exit_status()


if __name__ == "__main__":
    raise SystemExit(main())
