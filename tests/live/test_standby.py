"""Who leads. Karpenter is played by the tests: a Deployment whose pods never run, and a Lease."""

import json
import sysconfig
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest

from rabbet.api import names
from rabbet.kube.client import ApiError, Client
from rabbet.kube.leader_election import LeaderElection
from rabbet.kube.standby import Standby
from testkit.driver import deployment, holds, until
from testkit.manifests import node_class, node_pool

LEASE = "karpenter-leader-election"
RABBET = Path(sysconfig.get_path("scripts")) / "rabbet"
SECOND = timedelta(seconds=1)


def karpenter(replicas, **variables):
    """As its chart renders it under another name, in another namespace than Rabbet's."""
    manifest = deployment("nodes", replicas, schedulerName="nobody")
    variables = {"KARPENTER_SERVICE": "nodes", **variables}
    manifest["spec"]["template"]["spec"]["containers"][0]["env"] = [
        {"name": k, "value": v} for k, v in variables.items()
    ]
    return manifest


def hold_lease(cluster, holder, seconds=600, name=LEASE):
    now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
    spec = {"holderIdentity": holder, "leaseDurationSeconds": seconds, "renewTime": now}
    metadata = {"name": name, "namespace": "default", "labels": {"kept": "yes"}}
    cluster.apply({"apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "metadata": metadata, "spec": spec})


def holder(cluster, name=LEASE, namespace="kube-system"):
    return (cluster.get("Lease", name, namespace) or {"spec": {}})["spec"].get("holderIdentity")


@pytest.fixture
def shared(cluster):
    yield cluster
    for lease in cluster.list("Lease", "default"):
        cluster.delete("Lease", lease["metadata"]["name"])
    # Scaled down first, or the programs that outlive this test would wait for it to be created again.
    if cluster.get("Deployment", "nodes"):
        cluster.scale("nodes", 0)
        until(lambda: not cluster.get("Deployment", "nodes")["status"].get("replicas"), "its pods to go")


@pytest.fixture
def candidate(shared):
    """Starts an election in this process, for a Lease that no program wants."""
    started = []

    def start(client=shared.client, delay=600 * SECOND):
        standby = Standby(client, delay).start()
        election = LeaderElection(client, "default", "candidate", 3 * SECOND, objection=standby.objection).start()
        started.append((standby, election))
        return standby, election

    yield start
    for standby, election in started:
        election.release()
        standby.stop()


@pytest.mark.sandbox(register_extender=False, settings={"LEASE_DURATION": "6s"})
def test_rabbet_gives_the_cluster_back_when_karpenter_returns_and_takes_it_only_when_karpenter_has_gone(shared):
    cluster, pool = shared, node_pool()
    pool["metadata"]["annotations"] = {names.POOL_HASH_VERSION: "v3"}
    # No driver lifts this taint, so the node stays held.
    pool["spec"]["template"]["spec"]["startupTaints"] = [{"key": "example.test/driver", "effect": "NoSchedule"}]
    cluster.apply(node_class(), pool, deployment("first", 1))
    (held,) = until(lambda: [n for n in cluster.list("Node") if names.HOLD in n["metadata"].get("annotations", {})])

    cluster.apply(karpenter(2))

    until(lambda: not holder(cluster) and not holder(cluster, "rabbet-binder"), "both Leases to be given back")
    until(lambda: not cluster.get("Node", held["metadata"]["name"])["spec"].get("unschedulable"), "the hold to end")
    until(lambda: names.POOL_HASH_VERSION not in cluster.get("NodePool", "default")["metadata"].get("annotations", {}))
    hold_lease(cluster, "nodes-0_1")

    def versions():
        found = [each for kind in ("NodeClaim", "NodePool", "EC2NodeClass") for each in cluster.list(kind)]
        found += [cluster.get("Lease", name, "kube-system") for name in (LEASE, "rabbet-binder")]
        return [each["metadata"]["resourceVersion"] for each in found]

    status = json.loads(cluster.run(RABBET, "status", "-o", "json").stdout)["data"]
    assert (status["autoscaler"], status["standby"]) == (
        "Karpenter",
        "Karpenter's Deployment default/nodes wants 2 replicas",
    )
    doctor = json.loads(cluster.run(RABBET, "doctor", "-o", "json").stdout)
    assert [row["result"] for row in doctor["checks"] if row["check"] in ("leader", "webhook")] == ["ok", "ok"]
    before = versions()
    cluster.apply(deployment("second", 1, cpu="6"))
    hold_lease(cluster, "")
    holds(lambda: versions() == before, "Rabbet to write nothing while Karpenter restarts")
    hold_lease(cluster, "nodes-1_1")
    cluster.scale("nodes", 0)
    holds(lambda: versions() == before, "Rabbet to wait for Karpenter's last pod")

    hold_lease(cluster, "")

    until(lambda: len(cluster.list("NodeClaim")) == 2 and holder(cluster, "rabbet-binder"), "Rabbet to take over")
    assert cluster.get("Node", held["metadata"]["name"])["metadata"]["uid"] == held["metadata"]["uid"]


def test_a_deployment_that_is_deleted_and_created_again_keeps_rabbet_standing_by(shared, candidate):
    shared.apply(karpenter(1))
    standby, election = candidate()
    until(lambda: standby.karpenter, "the Deployment to be seen")

    shared.delete("Deployment", "nodes")

    until(lambda: "a moment ago" in standby.reason, "the deletion to be seen")
    holds(lambda: not holder(shared, "candidate", "default"), "the Lease to stay free", seconds=1)
    shared.apply(karpenter(0))
    assert election.wait_until_leading(60)


def test_rabbet_takes_over_once_a_deleted_karpenters_lease_and_the_delay_have_run_out(shared, candidate):
    shared.apply(karpenter(1, LEADER_ELECTION_NAME="own"))
    hold_lease(shared, "nodes-0_1", name="own")
    standby, election = candidate(delay=SECOND / 2)
    until(lambda: standby.karpenter, "the Deployment to be seen")

    shared.delete("Deployment", "nodes")

    until(lambda: "holds Lease default/own" in standby.reason, "its Lease to be the reason")
    holds(lambda: not election.is_leading, "Rabbet to wait", seconds=1)
    hold_lease(shared, "nodes-0_1", seconds=1, name="own")
    assert election.wait_until_leading(60)


class Faulty(Client):
    def __init__(self, credentials):
        super().__init__(credentials)
        self.faults, self.methods = {}, set()

    def open(self, method, path, *arguments, **keywords):
        for ending, error in self.faults.copy().items():
            if path.endswith(ending):
                self.methods.add("failed")
                raise error
        self.methods.add(method)
        return super().open(method, path, *arguments, **keywords)


@pytest.mark.parametrize(
    "fault",
    [{"/deployments": ApiError(403, "Forbidden", "no")}, {"/candidate": ValueError("not JSON")}],
    ids=["forbidden", "undecodable"],
)
def test_no_lease_is_taken_while_reads_fail_and_it_is_updated_whole_once_they_work(shared, candidate, fault):
    hold_lease(shared, "", name="candidate")
    client = Faulty(shared.client.credentials)
    client.faults.update(fault)
    _, election = candidate(client)
    until(lambda: "failed" in client.methods, "a read to fail")
    assert not election.wait_until_leading(1)

    client.faults.clear()

    assert election.wait_until_leading(60)
    assert client.methods == {"failed", "GET", "PUT"}
    assert shared.get("Lease", "candidate")["metadata"]["labels"] == {"kept": "yes"}


def test_with_the_election_off_a_replica_leads_at_once_and_renews_its_lease_when_that_is_free(shared):
    hold_lease(shared, "gone_rabbet_1", name="candidate")
    election = LeaderElection(shared.client, "default", "candidate", 3 * SECOND, is_disabled=True).start()
    try:
        assert election.wait_until_leading(60)
        hold_lease(shared, "", name="candidate")
        until(lambda: holder(shared, "candidate", "default") == election.identity, "the Lease to be taken")
    finally:
        election.release()
