"""From nothing to a full cluster and back, on the real API server: time, CPU, memory and API calls of each program."""

import argparse
import random
import time
from typing import NamedTuple

from msgspec.structs import replace

from benchmarks.targets import exit_status, verdict
from rabbet.api import names
from rabbet.api.karpenter.nodeclaim import CONSOLIDATABLE
from rabbet.cloud.aws.api.kind import EC2_NODE_CLASS
from rabbet.disruption.blockers import recorded_blockers
from rabbet.kube.informer import Informer
from rabbet.kube.kinds import NODE_CLAIM, POD
from rabbet.sandbox.options import Options
from testkit.driver import Cluster, condition, deployment, until
from testkit.manifests import node_class, node_pool
from testkit.process_usage import cpu_seconds, memory_mib

PROGRAMS = ("provisioner", "extender", "webhook")
PODS_PER_NODE = 20
PODS_PER_SERVICE = 200
PATIENCE_SECONDS = 3000
# With no rate limit the scheduler takes minutes less to call every pod unschedulable.
OPTIONS = Options(boot_seconds=1, scheduler_config={"clientConnection": {"qps": 2000, "burst": 2000}})


class Use(NamedTuple):
    cpu_seconds: float
    resident_mib: float
    peak_mib: float
    api_calls: float


def use_of(cluster, program):
    pids = cluster.sandbox.processes.pids(program)
    return Use(cpu_seconds(pids), memory_mib(pids, "VmRSS"), memory_mib(pids, "VmHWM"), 0)


def set_up(cluster):
    disruption = {"consolidateAfter": "0s", "budgets": [{"nodes": "100%"}]}
    cluster.apply(node_class(), node_pool(types=["m5.xlarge"], disruption=disruption))
    until(lambda: condition(cluster.get("NodePool", "default"), "Ready").get("status") == "True", "the pool")


def service(number, replicas):
    return deployment(f"service-{number}", replicas, cpu="190m", memory=f"{256 + number}Mi")


def fill(cluster, nodes):
    """Returns the numbers of the services, once all their pods run."""
    count, services = nodes * PODS_PER_NODE, range(max(1, nodes * PODS_PER_NODE // PODS_PER_SERVICE))
    pods, began = Informer(cluster.client, POD).start(), time.monotonic()
    ready = pods.index(lambda pod: "ready" if pod.is_ready else "")
    cluster.apply([service(number, count // len(services)) for number in services])
    until(lambda: len(ready.get("ready")) == count, "every pod to run", PATIENCE_SECONDS)
    pods.stop()
    print(f"{count} pods run on {len(cluster.instances())} nodes after {time.monotonic() - began:.0f} s", flush=True)
    return services


def there_and_back(nodes, idle_seconds):
    """Returns each program's use over the whole run."""
    with Cluster.start_temporary(OPTIONS) as cluster:
        set_up(cluster)
        claims = Informer(cluster.client, NODE_CLAIM.referring_to(EC2_NODE_CLASS)).start()
        before = {name: use_of(cluster, name) for name in PROGRAMS}
        services = fill(cluster, nodes)
        rest(cluster, idle_seconds)
        began = time.monotonic()
        for number in services:
            cluster.scale(f"service-{number}", 0)
        until(lambda: not len(claims), "every node to go", PATIENCE_SECONDS)
        took, launched = time.monotonic() - began, len(cluster.ec2.instances())
        print(f"Back to nothing after {took:.0f} s; {launched} instances launched, {len(cluster.instances())} left")
        claims.stop()
        used = {}
        for name in PROGRAMS:
            use, calls = use_of(cluster, name), cluster.metric(name, "rest_client_requests_total")
            used[name] = use = use._replace(cpu_seconds=use.cpu_seconds - before[name].cpu_seconds, api_calls=calls)
            print(f"{name}: {use.cpu_seconds:.1f} CPU-s, {use.api_calls:.0f} API calls")
            verdict(f"{name} under 400 MiB", f"peak {use.peak_mib:.0f}", use.peak_mib < 400)
        return used


def wait_for_rest(cluster):
    """Until every NodeClaim is tagged and has on record that moving its pods would not pay."""

    def is_at_rest():
        time.sleep(5)
        return all(
            claim.true_since(CONSOLIDATABLE)
            and names.TAGGED in claim.meta.annotations
            and (stays := recorded_blockers(claim))
            and stays.blockers[0].code.endswith("-saving")
            for claim in cluster.client.list(NODE_CLAIM.referring_to(EC2_NODE_CLASS))
        )

    until(is_at_rest, "the cluster to come to rest", PATIENCE_SECONDS)


def rest(cluster, seconds):
    wait_for_rest(cluster)
    before = {name: use_of(cluster, name) for name in PROGRAMS}
    time.sleep(seconds)
    for name in PROGRAMS:
        share = (use_of(cluster, name).cpu_seconds - before[name].cpu_seconds) / seconds
        verdict(f"{name} under 3% of a core when idle", f"{share:.1%}", share < 0.03)
    print(f"One scrape of the provisioner's metrics: {min(scrape(cluster) for _ in range(3)):.2f} CPU-s")


def scrape(cluster):
    """Whatever else the provisioner does meanwhile is counted too."""
    before = use_of(cluster, "provisioner").cpu_seconds
    cluster.metric("provisioner", "rabbet_provisioner_leader")
    return use_of(cluster, "provisioner").cpu_seconds - before


def compare_sizes(sizes, idle_seconds):
    used = [there_and_back(nodes, idle_seconds) for nodes in sizes]
    for name in PROGRAMS[:2] if len(sizes) > 1 else ():
        small, large, most = used[0][name], used[-1][name], sizes[-1] / sizes[0]
        cpu, memory = large.cpu_seconds / small.cpu_seconds, large.peak_mib / small.peak_mib
        for what, growth in (("CPU", cpu), ("memory", memory)):
            verdict(f"the {name}'s {what} grows at most {most:g} times", f"{growth:.1f}", growth <= most)


def fail_over(nodes):
    """From the end of the leader to the next one's first launch, for a pod that is made at that moment."""
    with Cluster.start_temporary(replace(OPTIONS, replicas=2)) as cluster:
        set_up(cluster)
        endings = [(cluster.terminate, "SIGTERM", 3), (cluster.kill, "SIGKILL", 20)]
        for number, (stop, how, target) in enumerate(endings, start=len(fill(cluster, nodes))):
            wait_for_rest(cluster)
            leader = next(n for n in ("provisioner", "provisioner-2") if cluster.metric(n, "rabbet_provisioner_leader"))
            began = time.time()
            stop(leader)
            cluster.apply(service(number, PODS_PER_NODE))
            took = until(lambda began=began: cluster.ec2.calls("CreateFleet", since=began), "a launch")[0].at - began
            verdict(f"a launch within {target} s of {how}", f"{took:.1f} s", took <= target)
            cluster.wait_running(f"service-{number}", PODS_PER_NODE)
            cluster.start(leader)


def churn(minutes):
    """Workloads that keep being made, scaled and deleted, so that no name is used twice."""
    dice, samples, live = random.Random(0), [], []
    with Cluster.start_temporary(OPTIONS) as cluster:
        set_up(cluster)
        pods = 0
        for step in range(int(minutes * 6)):
            live.append(step)
            pods += (replicas := dice.randint(5, 60))
            cluster.apply(service(step, replicas))
            cluster.scale(f"service-{dice.choice(live)}", dice.randint(0, 60))
            if len(live) > 4:
                cluster.delete("Deployment", f"service-{live.pop(0)}")
            time.sleep(10)
            samples.append({name: use_of(cluster, name).resident_mib for name in PROGRAMS})
        print(f"{len(cluster.ec2.instances())} instances and at least {pods} pods in {minutes:g} minutes")
    for name in PROGRAMS:
        sizes = [samples[len(samples) * sixth // 6 - 1][name] for sixth in range(1, 7)]
        figures = f"{', '.join(f'{size:.1f}' for size in sizes)} MiB at each sixth of the run"
        verdict(f"the {name} grows under 2% in the second half", figures, sizes[-1] < 1.02 * sizes[2])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, nargs="+", default=[100, 1000], help=f"with {PODS_PER_NODE} pods each")
    parser.add_argument("--idle-seconds", type=float, default=120)
    parser.add_argument("--fail-over", action="store_true", help="instead, time the change of leader at the last size")
    parser.add_argument("--churn", type=float, metavar="MINUTES", help="instead, follow memory under churn")
    arguments = parser.parse_args()
    if arguments.fail_over:
        fail_over(arguments.nodes[-1])
    elif arguments.churn:
        churn(arguments.churn)
    else:
        compare_sizes(arguments.nodes, arguments.idle_seconds)


if __name__ == "__main__":
    main()
    raise SystemExit(exit_status())
