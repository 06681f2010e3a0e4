import copy
import json
from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rabbet.cloud.aws.cloud import AwsCloud
from rabbet.files.cluster.build import read_cluster
from rabbet.files.documents import read_text
from rabbet.files.errors import InputError
from tests.files.test_cluster import NODE, listed_pod, manifest, paths, workload

WEB = workload("Deployment", replicas=3)


def of(api_version, kind, name="web", namespace=None, annotations=None, owner=None, **fields):
    made = manifest(kind, name, owner, **fields) | {"apiVersion": api_version}
    made["metadata"] |= {"namespace": namespace, "annotations": annotations}
    return made


def hpa(kind="Deployment", least=5, most=9, **more):
    spec = {"scaleTargetRef": {"kind": kind, "name": "web"}, "minReplicas": least, "maxReplicas": most}
    return of("autoscaling/v2", "HorizontalPodAutoscaler", spec=spec, **more)


def scaled_object(annotations=None, **spec):
    spec = {"scaleTargetRef": {"name": "web"}, "triggers": [], **spec}
    return of("keda.sh/v1alpha1", "ScaledObject", annotations=annotations, spec=spec)


def rollout(**spec):
    return of("argoproj.io/v1alpha1", "Rollout", spec=spec)


def cron_job(suspend=False, **spec):
    job = {"spec": workload("Job", **spec)["spec"]}
    return of("batch/v1", "CronJob", spec={"schedule": "@daily", "suspend": suspend, "jobTemplate": job})


def limit_range(namespace=None, **item):
    return of("v1", "LimitRange", "usual", namespace, spec={"limits": [{"type": "Container", **item}]})


def read(*manifests, at_peak=False):
    return read_cluster(AwsCloud(), read_text(json.dumps(manifests), "f.json").documents, at_peak=at_peak)


def reference(**more):
    return {"apiVersion": "apps/v1", "kind": "Deployment", "name": "web", **more}


ROLLOUT = rollout(replicas=4, template=WEB["spec"]["template"], strategy={"canary": {}})
BY_REFERENCE = rollout(replicas=4, workloadRef=reference(scaleDown="onsuccess"), template={"spec": {}})


@pytest.mark.parametrize(
    ("manifests", "at_rest", "at_peak"),
    [
        ([WEB, hpa()], 5, 9),
        ([WEB, hpa(least=None)], 1, 9),
        ([WEB, hpa(namespace="other")], 3, 3),
        ([WEB, hpa("StatefulSet")], 3, 3),
        ([workload("StatefulSet"), hpa("StatefulSet")], 5, 9),
        ([workload("Deployment", replicas=0), hpa()], 0, 0),
        ([WEB, hpa(least=2, status={"desiredReplicas": 3})], 3, 9),
        ([WEB, hpa(least=2, status={"desiredReplicas": 0})], 2, 9),
        ([WEB, scaled_object()], 0, 100),
        ([workload("Deployment", replicas=0), scaled_object(minReplicaCount=2, maxReplicaCount=7)], 2, 7),
        ([WEB, scaled_object({"autoscaling.keda.sh/paused-replicas": "6"})], 6, 6),
        ([WEB, scaled_object({"autoscaling.keda.sh/paused": "true"})], 3, 3),
        ([WEB, scaled_object(maxReplicaCount=4), hpa(owner="ScaledObject/web")], 0, 4),
        ([WEB, scaled_object(maxReplicaCount=20), hpa()], 5, 20),
        ([ROLLOUT], 4, 4),
        ([ROLLOUT, hpa("Rollout")], 5, 9),
        ([WEB, BY_REFERENCE], 4, 4),
        ([WEB, rollout(replicas=4, workloadRef=reference())], 7, 7),
        ([cron_job(parallelism=50)], 0, 50),
        ([cron_job(parallelism=50, completions=8)], 0, 8),
        ([cron_job(suspend=True)], 0, 0),
        ([cron_job(parallelism=2), workload("Job", "web-1", owner="CronJob/web", parallelism=2)], 2, 2),
    ],
)
def test_an_application_has_its_pods_at_rest_and_at_the_peak(manifests, at_rest, at_peak):
    rest, peak = read(*manifests), read(*manifests, at_peak=True)
    assert [len({pod.meta.key for pod in each.objects.pods}) for each in (rest, peak)] == [at_rest, at_peak]
    assert (rest.more_at_peak, peak.more_at_peak) == (at_peak - at_rest, 0)


def test_a_rollouts_running_pods_count_towards_its_replicas_under_its_name():
    running = listed_pod("p", "ReplicaSet/web-abc", {"rollouts-pod-template-hash": "abc"}, nodeName="n1")
    pods = read(ROLLOUT, NODE, running).objects.pods
    assert Counter((pod.workload, pod.is_unbound) for pod in pods) == {
        ("default/web", True): 3,
        ("default/web", False): 1,
    }


@pytest.mark.parametrize(
    ("resources", "item", "millis", "refusal"),
    [
        ({}, {"defaultRequest": {"cpu": "200m"}, "default": {"cpu": 1}}, 200, None),
        ({}, {"default": {"cpu": 1}, "max": {"cpu": 2}}, 1000, None),
        ({}, {"max": {"cpu": 2}, "min": {"cpu": 1}}, 2000, None),
        ({}, {"min": {"cpu": 1}}, 1000, None),
        ({}, {"namespace": "other", "min": {"cpu": 1}}, 0, None),
        ({}, {"type": "Pod", "max": {"cpu": 1}}, 0, None),
        ({"limits": {"cpu": 3}}, {"defaultRequest": {"cpu": 1}}, 3000, None),
        ({"requests": {"cpu": 3}}, {"default": {"cpu": 1}}, 3000, "above the default limit of 1"),
        ({"limits": {"cpu": 3}}, {"max": {"cpu": 1}}, 3000, "above the maximum of 1"),
        ({"requests": {"cpu": 1}}, {"min": {"cpu": 2}}, 1000, "below the minimum of 2"),
        ({"requests": {"cpu": 1}}, {"default": {"cpu": 4}, "maxLimitRequestRatio": {"cpu": 2}}, 1000, "2 times"),
    ],
)
def test_a_limit_range_fills_in_requests_as_admission_does(resources, item, millis, refusal):
    pod = {"containers": [{"name": "app", "resources": resources}]}
    cluster = read(limit_range(**item), workload("Deployment", pod=pod), workload("DaemonSet", pod=pod))
    (made,), (daemon_set,) = cluster.objects.pods, cluster.objects.daemon_sets
    assert made.constraints.requests.of("cpu") == daemon_set.pod.constraints.requests.of("cpu") == millis
    assert [refusal in note for note in cluster.notes] == ([True, True] if refusal else [])


def test_a_pod_that_exists_gets_no_defaults():
    running = listed_pod("p", status={"phase": "Pending"}, containers=[{"name": "app"}])
    (pod,) = read(limit_range(default={"cpu": 1}), running).objects.pods
    assert pod.constraints.requests.of("cpu") == 0


def test_only_what_may_make_pods_is_listed_as_skipped():
    with_pods = [
        of("kafka.strimzi.io/v1beta2", "Kafka"),
        of("keda.sh/v1alpha1", "ScaledJob"),
        of("monitoring.coreos.com/v1", "Prometheus"),
        of("jobset.x-k8s.io/v1alpha2", "JobSet"),
        of("rollouts.kruise.io/v1beta1", "Rollout"),
        of("v1", "ReplicationController"),
        of("sparkoperator.k8s.io/v1beta2", "SparkApplication", spec={"executor": {"instances": 50}}),
        of("emrcontainers.services.k8s.aws/v1alpha1", "JobRun"),
        of("argoproj.io/v1alpha1", "AnalysisTemplate", spec={"metrics": [{"containers": [{"image": "x"}]}]}),
    ]
    without = [
        of("v1", "Service"),
        of("networking.k8s.io/v1", "Ingress"),
        of("rbac.authorization.k8s.io/v1", "Role"),
        of("gateway.networking.k8s.io/v1", "HTTPRoute"),
        of("policy/v1", "PodDisruptionBudget"),
        of("monitoring.coreos.com/v1", "ServiceMonitor"),
        of("cert-manager.io/v1", "Certificate"),
    ]
    assert [each.kind for each in read(*without, *with_pods).skipped] == [each["kind"] for each in with_pods]
    assert [(each.kind, each.reason) for each in read(BY_REFERENCE, hpa("Rollout")).skipped] == [
        ("Rollout", "it refers to Deployment web, which was not read"),
        ("HorizontalPodAutoscaler", "it refers to Rollout web, which was not read"),
    ]


def test_an_autoscaler_in_another_namespace_than_its_workload_says_so():
    (skipped,) = read(WEB, hpa(namespace="shop")).skipped
    assert "Deployment web, which is in namespace default, not shop" in skipped.reason


@pytest.mark.parametrize(
    ("bad", "message"),
    [
        (hpa(least=10), "spec.maxReplicas: must be at least minReplicas, which is 10"),
        (hpa(most=10**9), "HorizontalPodAutoscaler web: spec.maxReplicas: brings the replicas to 1,000,000,000"),
        (scaled_object(minReplicaCount=101), "spec.minReplicaCount: must be at most maxReplicaCount, which is 100"),
        (scaled_object(maxReplicasCount=5), "did you mean maxReplicaCount"),
        (scaled_object({"autoscaling.keda.sh/paused-replicas": "few"}), "must be a number of replicas"),
        (rollout(replicas=2), "spec.template: is required, unless"),
        (cron_job(parallelism=10**6), "spec.jobTemplate.spec.parallelism: brings the replicas"),
        (limit_range(defaultRequests={"cpu": 1}), "did you mean defaultRequest"),
        (limit_range(type="container"), "type: .* is not one of Container"),
    ],
)
def test_a_mistake_is_refused_by_its_field(bad, message):
    with pytest.raises(InputError, match=message):
        read(WEB, bad, at_peak=True)


WHOLE = [WEB, BY_REFERENCE, hpa("Rollout"), scaled_object(maxReplicaCount=2), cron_job(), limit_range(max={"cpu": 2})]


@settings(max_examples=200, derandomize=True, deadline=None)
@given(st.sampled_from(paths(WHOLE)), st.sampled_from([None, 7, -1, 1.5, True, "", "x", [], [1], {}, {"a": 1}]))
def test_any_wrong_value_is_read_or_refused_and_never_crashes(path, value):
    broken = place = copy.deepcopy(WHOLE)
    for step in path[:-1]:
        place = place[step]
    place[path[-1]] = value
    try:
        outcome = read(*broken, at_peak=True).problems
    except InputError as error:
        outcome = [str(error)]
    assert all(message.startswith("f.json:1: ") for message in outcome)
