"""How soon a launch goes out, how many calls a large one takes, and how many an idle cluster makes. Runs a sandbox."""

import argparse
import statistics
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

from rabbet.kube.client import Client
from rabbet.kube.informer import Informer
from rabbet.kube.kinds import POD
from rabbet.sandbox.options import Options
from testkit.driver import Cluster, condition, deployment, pod, until
from testkit.manifests import node_class, node_pool, pod_budget

BATCH_WINDOW_SECONDS = 1
LONE_PODS = 5


def lone_pod_delays(cluster):
    """Seconds past the batch window, from the scheduler's verdict on a watch like the provisioner's to the call."""
    refused_at = {}

    def note(_, new):
        if new and new.is_unschedulable:
            refused_at.setdefault(new.meta.name, time.time())

    pods = Informer(Client.connect(cluster.kubeconfig), POD).start()
    pods.listen(note)
    pods.wait_until_synced()
    delays = []
    for name in (f"lone-{number}" for number in range(LONE_PODS)):
        began = time.time()
        cluster.create(pod(name, cpu="1500m"))
        cluster.wait_running(name, 1)
        delays.append(cluster.ec2.calls("CreateFleet", since=began)[0].at - refused_at[name] - BATCH_WINDOW_SECONDS)
    pods.stop()
    return delays


def seconds_to_replace(cluster):
    """Seconds from interruptions for ten of twenty spot nodes, under a tight PodDisruptionBudget, to the last
    replacement.
    """
    cluster.apply(
        node_pool("spot", types=["m5.large"], capacity_types=["spot"]), pod_budget("spot", minAvailable="90%")
    )
    cluster.apply(deployment("spot", 20, cpu="1500m", nodeSelector={"karpenter.sh/nodepool": "spot"}))
    cluster.wait_running("spot", 20)
    began = time.time()
    cluster.fault("spot-notice", times=10)

    def launches():
        return [each.launched_at for each in cluster.ec2.instances() if each.launched_at > began]

    until(lambda: len(launches()) >= 10, "ten replacements")
    seconds = max(launches()) - began
    cluster.delete("PodDisruptionBudget", "spot")
    cluster.delete("Deployment", "spot")
    cluster.delete("NodePool", "spot")
    cluster.wait_matched(LONE_PODS)
    return seconds


def calls_to_launch(cluster, count):
    """The pods wait for a NodePool, so that how fast this machine creates them does not decide the batches."""
    wanted = [
        pod(f"many-{number}", {"app": "many"}, cpu="1500m", nodeSelector={"karpenter.sh/nodepool": "many"})
        for number in range(count)
    ]
    with ThreadPoolExecutor(8) as threads:
        list(threads.map(cluster.create, wanted))
    until(lambda: all(condition(each, "PodScheduled") for each in cluster.pods("many")), "the scheduler's verdicts")
    began = time.time()
    cluster.apply(node_pool("many", types=["m5.large"]))
    while sum("karpenter.sh/nodeclaim" in each.tags for each in cluster.instances()) < count + LONE_PODS:
        assert time.time() < began + 900, "the nodes did not all join"
        time.sleep(2)
    cluster.wait_running("many", count, timeout=600)
    return len(cluster.ec2.calls("CreateFleet", since=began))


def idle_calls(cluster, seconds):
    began = time.time()
    time.sleep(seconds)
    return Counter(call.action for call in cluster.ec2.calls(since=began) if call.action != "ReceiveMessage")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=500)
    parser.add_argument("--idle-seconds", type=float, default=60)
    arguments = parser.parse_args()
    options = Options(boot_seconds=0, settings={"BATCH_IDLE_DURATION": f"{BATCH_WINDOW_SECONDS}s"})
    with Cluster.start_temporary(options) as cluster:
        cluster.apply(node_class(), node_pool(types=["m5.large"]))
        until(lambda: condition(cluster.get("NodePool", "default"), "Ready").get("status") == "True", "the pool")
        delays = lone_pod_delays(cluster)
        print(
            f"Lone pod to CreateFleet, past the batch window: median {statistics.median(delays):.2f} s, "
            f"worst {max(delays):.2f} s of {LONE_PODS} (target 0.30)",
            flush=True,
        )
        print(
            f"Ten spot interruptions to ten replacements: {seconds_to_replace(cluster):.1f} s (target 10)", flush=True
        )
        calls = calls_to_launch(cluster, arguments.nodes)
        print(f"CreateFleet calls for {arguments.nodes} identical nodes: {calls} (target 5)", flush=True)
        idle = idle_calls(cluster, arguments.idle_seconds)
        per_minute = idle.total() * 60 / arguments.idle_seconds
        print(f"AWS calls a minute when idle, besides the SQS poll: {per_minute:.1f} (target 10) {dict(idle)}")


if __name__ == "__main__":
    main()
