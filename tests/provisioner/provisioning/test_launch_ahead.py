"""Each pod asks for 900m, so two fill a node."""

from datetime import timedelta

import pytest

from provisioner.disruption.controller import PASS, DisruptionController
from provisioner.provisioning.controller import ProvisioningController
from provisioner.runtime.context import EVERYTHING
from rabbet.planner.ahead.expectations import MOST_EXPECTED
from tests.builders import pod_spec

UNSCHEDULABLE = {"conditions": [{"type": "PodScheduled", "status": "False", "reason": "Unschedulable"}]}
PLURALS = {"ReplicaSet": "replicasets", "StatefulSet": "statefulsets", "Job": "jobs"}


class Workloads:
    """Plays the controller manager."""

    def __init__(self, rig):
        self.rig, self.made = rig, {}
        self.start()

    def start(self):
        rig, expected = self.rig, self.rig.context.expected_pods
        for informer in (*expected.workloads.values(), expected.quotas):
            informer._synced.set()
            rig.api.caches[informer.kind.plural] = informer
            for manifest in rig.api.objects[informer.kind.plural].values():
                rig.api.show(informer.kind.plural, manifest)
        self.controller = ProvisioningController(rig.context)

    def restart(self):
        kept = {plural: self.rig.api.objects.pop(plural, {}) for plural in (*PLURALS.values(), "resourcequotas")}
        self.rig.restart()
        self.rig.api.objects.update(kept)
        self.start()

    def set(self, name="web", kind="ReplicaSet", status=None, deployment=None, **spec):
        metadata = {"name": name, "namespace": "default", "uid": name}
        if deployment:
            metadata["ownerReferences"] = [{"kind": "Deployment", "uid": deployment, "controller": True}]
        status = {"replicas": self.made.get(name, 0), **(status or {})}
        self.rig.api.store(PLURALS[kind], {"metadata": metadata, "spec": spec, "status": status})

    def create(self, count, name="web", kind="ReplicaSet", status=UNSCHEDULABLE, cpu="900m", **spec):
        owner = {"kind": kind, "name": name, "uid": name, "controller": True}
        for _ in range(count):
            ordinal = self.made.get(name, 0)
            self.made[name] = ordinal + 1
            metadata = {"name": f"{name}-{ordinal}", "namespace": "default", "ownerReferences": [owner]}
            self.rig.api.store("pods", {"metadata": metadata, "spec": pod_spec(cpu) | spec, "status": status})

    def scale(self, replicas, created=2, **pod):
        self.set(replicas=0)
        self.set(replicas=replicas)
        self.create(created, **pod)

    def quota(self, hard, used, **spec):
        manifest = {"metadata": {"name": "team", "namespace": "default"}, "spec": {"hard": hard, **spec}}
        self.rig.api.store("resourcequotas", {**manifest, "status": {"used": used}})

    def nodes_after(self, *waits):
        for seconds in waits:
            self.rig.now += timedelta(seconds=seconds)
            self.controller.reconcile(EVERYTHING)
        return len(self.rig.claims())

    @property
    def launches(self):
        return self.rig.api.count("POST nodeclaims")

    def virtual_pods(self):
        self.rig.now += timedelta(seconds=1)
        return self.rig.context.expected_pods.objects().virtual_pods


@pytest.fixture
def workloads(rig):
    return Workloads(rig)


def test_nodes_are_launched_for_pods_that_do_not_exist_yet_and_not_again_when_they_do(workloads, rig):
    workloads.scale(20)
    assert workloads.nodes_after(1) == 10
    assert rig.told("LaunchingAhead") == ["launching nodes for 18 pod(s) that have yet to be created"]
    assert len(rig.told("Nominated")) == 2
    for status in (UNSCHEDULABLE, {}, UNSCHEDULABLE):
        workloads.create(6, status=status)
        assert workloads.nodes_after(5) == 10
    assert workloads.launches == 10


def test_a_batch_does_not_wait_for_pods_that_are_expected(workloads, rig):
    rig.restart(batch_idle_duration=timedelta(hours=1), batch_max_duration=timedelta(hours=1))
    workloads.start()
    workloads.scale(20)
    workloads.set("other", replicas=4)
    assert workloads.nodes_after(1) == 0, "the other workload has no pod to go by yet"
    workloads.create(1, "other")
    assert workloads.nodes_after(1) == 12


def test_the_newest_pod_is_the_model_so_a_newly_injected_sidecar_counts(workloads, rig):
    workloads.scale(10)
    rig.now += timedelta(seconds=1)
    workloads.create(1, containers=pod_spec("900m")["containers"] + pod_spec("200m")["containers"])
    assert {pod.constraints.requests["cpu"] for pod in workloads.virtual_pods()} == {1100}


def test_a_new_leader_neither_cancels_nor_repeats_the_launches(workloads):
    workloads.scale(20)
    workloads.nodes_after(1)
    workloads.restart()
    for _ in range(3):
        workloads.create(5)
        assert workloads.nodes_after(6, 6) == 10
    assert workloads.launches == 10


def test_nodes_are_cancelled_when_the_count_is_lowered_again(workloads):
    workloads.scale(20)
    workloads.nodes_after(1)
    workloads.set(replicas=2)
    assert workloads.nodes_after(5, 10) == 1


def test_pods_that_stop_coming_lose_their_nodes_and_neither_a_trickle_nor_another_rise_brings_them_back(workloads):
    workloads.scale(20)
    assert workloads.nodes_after(1, 10) == 10
    assert workloads.nodes_after(10, 10) == 1
    workloads.set(replicas=40)
    workloads.create(6)
    assert workloads.nodes_after(5, 5) == 4


def test_a_workload_that_has_caught_up_after_a_stall_is_launched_ahead_again(workloads):
    workloads.scale(4)
    workloads.nodes_after(1, 20)
    workloads.create(2)
    workloads.set(replicas=4)
    workloads.set(replicas=10)
    assert len(workloads.virtual_pods()) == 6


def test_a_replica_set_keeps_its_nodes_while_the_controller_is_busy_with_another(workloads):
    workloads.scale(10)
    workloads.set("other", replicas=30)
    for _ in range(6):
        workloads.create(5, "other")
        assert workloads.nodes_after(10) == 20
    assert workloads.nodes_after(1, 1) == workloads.launches == 20
    assert len(workloads.virtual_pods()) == 8


def test_nothing_is_expected_of_a_replica_set_that_cannot_create_pods(workloads):
    workloads.scale(20)
    workloads.set(replicas=20, status={"conditions": [{"type": "ReplicaFailure", "status": "True"}]})
    assert workloads.nodes_after(1) == 1


@pytest.mark.parametrize(
    "spec",
    [{"schedulingGates": [{"name": "example.com/queue"}]}, {"schedulerName": "fargate-scheduler"}],
    ids=["gated", "another scheduler"],
)
def test_nothing_is_expected_when_someone_else_decides_whether_and_where_pods_run(workloads, spec):
    workloads.scale(20, status={}, **spec)
    assert not workloads.virtual_pods()


def test_nothing_is_expected_without_the_right_to_read_quotas(workloads, rig):
    rig.context.expected_pods.quotas._synced.clear()
    workloads.scale(20)
    assert workloads.nodes_after(1) == 1


def test_a_mistyped_count_is_followed_only_so_far(workloads):
    workloads.scale(10**9)
    assert len(workloads.virtual_pods()) == MOST_EXPECTED


def _classes(operator, *values):
    return {
        "scopeSelector": {"matchExpressions": [{"scopeName": "PriorityClass", "operator": operator, "values": values}]}
    }


@pytest.mark.parametrize(
    ("hard", "used", "scope", "expected"),
    [
        ({"pods": "7"}, {"pods": "2"}, {}, 5),
        ({"count/pods": "7"}, {"count/pods": "9"}, {}, 0),
        ({"requests.cpu": "5"}, {"requests.cpu": "1800m"}, {}, 3),
        ({"cpu": "5", "pods": "4"}, {"cpu": "1800m", "pods": "2"}, {}, 2),
        ({"limits.cpu": "12"}, {"limits.cpu": "4"}, {}, 4),
        ({"pods": "7"}, {}, {}, 0),
        ({"services": "1"}, {"services": "1"}, {}, 18),
        ({"pods": "0"}, {"pods": "0"}, {"scopes": ["BestEffort"]}, 18),
        ({"pods": "0"}, {"pods": "0"}, {"scopes": ["Terminating"]}, 18),
        ({"pods": "0"}, {"pods": "0"}, {"scopes": ["NotTerminating", "NotBestEffort"]}, 0),
        ({"pods": "0"}, {"pods": "0"}, _classes("In", "high"), 18),
        ({"pods": "0"}, {"pods": "0"}, _classes("NotIn", "high"), 0),
        ({"pods": "0"}, {"pods": "0"}, _classes("Exists"), 0),
    ],
)
def test_only_the_pods_that_a_quota_admits_are_expected(workloads, hard, used, scope, expected):
    workloads.quota(hard, used, **scope)
    container = {"resources": {"requests": {"cpu": "900m"}, "limits": {"cpu": "2"}}}
    workloads.scale(20, containers=[container], priorityClassName="low")
    assert len(workloads.virtual_pods()) == expected


def test_workloads_of_one_namespace_share_its_quota(workloads):
    workloads.quota({"pods": "13"}, {"pods": "3"})
    workloads.scale(8)
    workloads.set("other", replicas=8)
    workloads.create(1, "other")
    assert len(workloads.virtual_pods()) == 10


def test_a_rollout_counts_on_the_capacity_that_old_pods_are_giving_up(workloads, rig):
    workloads.create(20, "old", nodeName="somewhere", status={"phase": "Running"})
    workloads.set("old", deployment="shop", replicas=15)
    rig.api.delete(rig.informers.pods.kind, rig.pod("old-0").meta)
    workloads.set("new", deployment="shop", replicas=10)
    workloads.create(1, "new")
    assert len(workloads.virtual_pods()) == 4


def test_expected_pods_leave_a_limit_to_pods_that_exist(workloads, rig):
    rig.set_pool(limits={"cpu": "4"})
    workloads.scale(20, priority=10)
    rig.add_pod("other-team")
    workloads.nodes_after(1)
    assert {entry.owner for claim in rig.claims() for entry in claim.reservation.entries} == {"web", "other-team"}
    assert not rig.told("FailedScheduling")
    workloads.nodes_after(5)
    assert not rig.told("FailedScheduling")


def test_a_node_that_is_ready_before_its_pods_exist_is_not_removed_as_empty(workloads, rig):
    rig.set_pool(disruption={"consolidateAfter": "0s", "budgets": [{"nodes": "100%"}]})
    workloads.scale(8)
    workloads.nodes_after(1)
    rig.join_launched()
    DisruptionController(rig.context).reconcile(PASS)
    assert not rig.tainted()
    workloads.set(replicas=2)
    DisruptionController(rig.context).reconcile(PASS)
    assert len(rig.tainted()) == 3


@pytest.mark.parametrize(("policy", "names"), [("Parallel", ["db-1", "db-2", "db-3"]), ("OrderedReady", [])])
def test_a_stateful_set_is_launched_ahead_only_if_its_pods_come_in_parallel(workloads, policy, names):
    workloads.set("db", "StatefulSet", replicas=4, podManagementPolicy=policy)
    workloads.create(1, "db", "StatefulSet")
    assert [pod.meta.name for pod in workloads.virtual_pods()] == names


def test_a_stateful_set_must_be_seen_to_create_a_pod(workloads, rig):
    workloads.create(1, "db", "StatefulSet")
    workloads.set("db", "StatefulSet", replicas=1, podManagementPolicy="Parallel")
    rig.now += timedelta(hours=1)
    workloads.set("db", "StatefulSet", replicas=9, podManagementPolicy="Parallel")
    assert not workloads.virtual_pods()
    workloads.create(1, "db", "StatefulSet")
    assert len(workloads.virtual_pods()) == 7


def test_a_stateful_sets_pods_get_their_old_volume_claims_or_new_ones_like_their_siblings(workloads, rig):
    for ordinal in (0, 2):
        metadata = {"name": f"data-db-{ordinal}", "namespace": "default"}
        spec = {"storageClassName": "fast", "volumeName": f"volume-{ordinal}"}
        rig.api.store("persistentvolumeclaims", {"metadata": metadata, "spec": spec})
    workloads.set("db", "StatefulSet", replicas=3, podManagementPolicy="Parallel")
    workloads.create(1, "db", "StatefulSet", volumes=[{"persistentVolumeClaim": {"claimName": "data-db-0"}}])
    pods, claims = workloads.virtual_pods(), rig.context.expected_pods.objects().storage.claims
    used = [claims[f"default/{name}"] for pod in pods for name in pod.volume_claims]
    assert [(claim.storage_class, claim.volume_name) for claim in used] == [("fast", ""), ("fast", "volume-2")]
    workloads.quota({"requests.storage": "1Ti"}, {"requests.storage": "0"})
    assert not workloads.virtual_pods()


@pytest.mark.parametrize(
    ("spec", "statuses", "expected"),
    [
        ({"completions": 100}, [UNSCHEDULABLE], 9),
        ({"completions": 4}, [UNSCHEDULABLE], 3),
        ({"suspend": True}, [UNSCHEDULABLE], 0),
        ({"managedBy": "example.com/elsewhere"}, [UNSCHEDULABLE], 0),
        ({}, [{"phase": "Running"}], 0),
        ({}, [UNSCHEDULABLE, {"phase": "Succeeded"}], 0),
    ],
)
def test_a_job_is_launched_ahead_once_a_pod_is_pending_and_while_none_has_finished(workloads, spec, statuses, expected):
    workloads.set("batch", "Job", parallelism=10, **spec)
    for status in statuses:
        workloads.create(1, "batch", "Job", status)
    assert len(workloads.virtual_pods()) == expected
