"""From Karpenter to Rabbet and back, as the migration guide does it, with a restart of Karpenter before the switch."""

import time

from benchmarks.race import sides
from benchmarks.race.manifests import workload
from benchmarks.workloads import Service
from rabbet.api.karpenter.deployment import LEASE_NAME
from rabbet.sandbox.layout import PROGRAMS
from testkit.driver import condition, deployment, until
from testkit.manifests import node_pool

NODES = 6
OBSERVED_SECONDS = 45
"""Longer than a Lease, and than either side takes to notice drift."""


def handover(side, arguments, say):
    with sides.running(sides.KARPENTER, arguments, node_pool(types=["m5.large"]), boot_seconds=2) as cluster:
        wrong_leaders, drifted = 0, set()

        def leader():
            holder = cluster.get("Lease", LEASE_NAME, "kube-system")["spec"].get("holderIdentity")
            return holder and (sides.RABBET if holder in cluster.log("provisioner") else sides.KARPENTER)

        def observe(*allowed):
            nonlocal wrong_leaders
            leaders, deadline = set(), time.monotonic() + OBSERVED_SECONDS
            while time.monotonic() < deadline:
                leaders.add(leader() or None)
                for claim in cluster.list("NodeClaim"):
                    if condition(claim, "Drifted").get("status") == "True":
                        drifted.add(claim["metadata"]["name"])
                time.sleep(1)
            wrong_leaders += not leaders <= set(allowed)

        def scale_karpenter(replicas):
            # The object stands for the process, so its own pods must stay pending.
            cluster.apply(deployment("karpenter", replicas, namespace="kube-system", nodeSelector={"system": "true"}))

        scale_karpenter(1)
        cluster.apply(workload(Service("web", NODES, 1500, 1024)))
        cluster.wait_running("web", NODES, timeout=300)
        first = {each.id for each in cluster.instances()}
        say("installing Rabbet, and restarting Karpenter")
        # This also stops Karpenter, which the sandbox's options do not name.
        cluster.configure(programs=PROGRAMS)
        observe(None, sides.KARPENTER)
        sides.start_karpenter(cluster, arguments.karpenter)
        until(lambda: leader() == sides.KARPENTER, "Karpenter to lead again")
        say("handing over")
        scale_karpenter(0)
        cluster.sandbox.processes.stop([sides.KARPENTER], grace_seconds=30)
        until(lambda: leader() == sides.RABBET, "Rabbet to lead")
        observe(sides.RABBET)
        say("handing back")
        scale_karpenter(1)
        sides.start_karpenter(cluster, arguments.karpenter)
        until(lambda: leader() == sides.KARPENTER, "Karpenter to lead")
        observe(sides.KARPENTER)
        figures = {
            "nodes": len(first),
            "nodes replaced": len(first - {each.id for each in cluster.instances()}),
            "nodes drifted": len(drifted),
            "stages with the wrong leader": wrong_leaders,
        }
        return {"figures": figures}
