import copy
import json
from collections import Counter

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from rabbet.cloud.aws.cloud import AwsCloud
from rabbet.files.cluster.build import read_cluster
from rabbet.files.documents import read_text
from rabbet.files.errors import InputError
from rabbet.scheduling.volumes import mounts_of
from rabbet.state.zones import named_region, named_zones
from tests.builders import pod_spec
from tests.planner.builders import node_term, on_nodes

VERSIONS = {"Job": "batch/v1", "PriorityClass": "scheduling.k8s.io/v1", "RuntimeClass": "node.k8s.io/v1"}
VERSIONS |= dict.fromkeys(["Deployment", "ReplicaSet", "StatefulSet", "DaemonSet"], "apps/v1")
VERSIONS |= {"StorageClass": "storage.k8s.io/v1", "NodePool": "karpenter.sh/v1", "EC2NodeClass": "karpenter.k8s.aws/v1"}


def manifest(kind, name, owner=None, labels=None, **fields):
    metadata = {"name": name, "labels": labels, "creationTimestamp": None}
    if owner:
        metadata["ownerReferences"] = [dict(zip(("kind", "name"), owner.split("/"), strict=True), controller=True)]
    return {"apiVersion": VERSIONS.get(kind, "v1"), "kind": kind, "metadata": metadata, **fields}


def workload(kind, name="web", pod=None, owner=None, status=None, **spec):
    template = {"metadata": {"labels": {"app": name}}, "spec": pod_spec(**{"cpu": "1", **(pod or {})})}
    return manifest(kind, name, owner, spec={"template": template, **spec}, status=status)


def listed_pod(name, owner=None, labels=None, status=None, **spec):
    return manifest("Pod", name, owner, labels, spec=pod_spec(**spec), status=status)


NODE = manifest("Node", "n1", status={"allocatable": {"cpu": 4, "memory": "8Gi"}})


def read(*manifests):
    return read_cluster(AwsCloud(), read_text(yaml.safe_dump_all(manifests, sort_keys=False), "f.yaml").documents)


def waiting(*manifests):
    return Counter(pod.workload for pod in read(*manifests).objects.pods if pod.is_unbound)


def test_each_kind_of_workload_gives_the_pods_that_it_runs_at_once():
    assert waiting(
        workload("Deployment", "three", replicas=3),
        workload("Deployment", "unset"),
        workload("Deployment", "none", replicas=0),
        workload("ReplicaSet", "set", replicas=2),
        workload("StatefulSet", "db", replicas=2),
        workload("Job", "wide", parallelism=4, completions=100),
        workload("Job", "short", parallelism=4, completions=2),
        workload("Job", "ending", parallelism=4, completions=10, status={"succeeded": 7}),
        workload("Job", "held", suspend=True),
        workload("Job", "done", status={"conditions": [{"type": "Complete", "status": "True"}]}),
        workload("DaemonSet", "agent"),
        listed_pod("bare"),
        listed_pod("over", status={"phase": "Succeeded"}),
    ) == {
        f"default/{name}": count
        for name, count in {
            "three": 3,
            "unset": 1,
            "set": 2,
            "db": 2,
            "wide": 4,
            "short": 2,
            "ending": 3,
            "bare": 1,
        }.items()
    }


@pytest.mark.parametrize("with_replica_set", [True, False])
def test_a_dump_counts_each_replica_once(with_replica_set):
    own = {"owner": "ReplicaSet/web-abc", "labels": {"pod-template-hash": "abc"}}
    dump = [workload("Deployment", replicas=5), NODE, listed_pod("web-abc-0", **own, nodeName="n1")]
    dump += [listed_pod("web-abc-y", **own), listed_pod("web-abc-z", **own, status={"phase": "Failed"})]
    dump += [workload("ReplicaSet", "web-abc", owner="Deployment/web", replicas=5)] * with_replica_set
    pods = read(*dump).objects.pods
    assert Counter((pod.workload, pod.node_name) for pod in pods) == {("default/web", ""): 4, ("default/web", "n1"): 1}
    assert {pod.meta.labels["pod-template-hash"] for pod in pods} == {"abc"}
    assert len({pod.meta.key for pod in pods}) == 5


def test_a_later_manifest_replaces_its_namesake():
    both = (workload("Deployment", replicas=2), workload("Deployment", replicas=7))
    assert waiting(*both) == {"default/web": 7}
    assert "Deployment web replaces the one at f.yaml:1" in read(*both).notes[0]


def test_pods_of_a_node_that_is_not_in_the_files_are_planned_as_pending():
    dump = (listed_pod("a", nodeName="gone"), listed_pod("agent-x", "DaemonSet/agent", nodeName="gone"))
    assert waiting(*dump) == {"default/a": 1}
    assert ["as pending" in note or "DaemonSet default/agent" in note for note in read(*dump).notes] == [True, True]


def test_a_stateful_set_fills_its_gaps_and_keeps_the_volumes_that_it_has():
    in_b = {"nodeSelectorTerms": [{"matchExpressions": [{"key": "zone", "operator": "In", "values": ["b"]}]}]}
    claims = [{"metadata": {"name": "data"}, "spec": {"storageClassName": "gp3"}}]
    cluster = read(
        workload("StatefulSet", "db", replicas=3, volumeClaimTemplates=claims),
        NODE,
        listed_pod("db-1", "StatefulSet/db", nodeName="n1"),
        manifest("PersistentVolumeClaim", "data-db-0", spec={"volumeName": "pv"}),
        manifest("PersistentVolume", "pv", spec={"nodeAffinity": {"required": in_b}}),
    )
    mounts = {pod.meta.name: mounts_of(pod, cluster.objects.storage) for pod in cluster.objects.pods if pod.is_unbound}
    (first,), (third,) = mounts.pop("db-0"), mounts.pop("db-2")
    assert not mounts
    assert (first.problem, str(first.node_terms[0].labels)) == (None, "zone In [b]")
    assert (third.problem, third.claim, third.driver) == (None, "default/data-db-2", "ebs.csi.aws.com")
    assert cluster.notes == ("StorageClass gp3 is not in the files; it is taken to make EBS volumes in any zone",)


def test_each_replica_gets_its_own_ephemeral_volume():
    volumes = [{"name": "scratch", "ephemeral": {"volumeClaimTemplate": {"spec": {}}}}]
    objects = read(workload("Job", parallelism=2, pod={"volumes": volumes})).objects
    mounts = [mount for pod in objects.pods for mount in mounts_of(pod, objects.storage)]
    assert [(each.claim, each.problem) for each in mounts] == [(f"default/web-{n}-scratch", None) for n in (0, 1)]


def test_the_volume_claims_of_replicas_have_a_limit_too():
    templates = [{"metadata": {"name": f"data-{n}"}} for n in range(99)]
    volumes = [{"name": "scratch", "ephemeral": {"volumeClaimTemplate": {}}}]
    volumes.append({"name": "shared", "persistentVolumeClaim": {"claimName": "shared"}})
    with pytest.raises(InputError, match=r"spec\.replicas: .* volume claims .* to 252,500 in all"):
        read(workload("StatefulSet", pod={"volumes": volumes}, replicas=2500, volumeClaimTemplates=templates))


def test_the_beta_annotation_makes_a_storage_class_the_default():
    old = manifest("StorageClass", "old", provisioner="old.example.com")
    old["metadata"]["annotations"] = {"storageclass.beta.kubernetes.io/is-default-class": "true"}
    objects = read(old, workload("StatefulSet", volumeClaimTemplates=[{"metadata": {"name": "data"}}])).objects
    assert [mount.driver for mount in mounts_of(objects.pods[0], objects.storage)] == ["old.example.com"]


@pytest.mark.parametrize(("value", "told"), [("a, b", "is not a label value"), ("${TEAM}", "export TEAM")])
def test_required_node_affinity_takes_only_label_values(value, told):
    with pytest.raises(InputError, match=told):
        read(listed_pod("web", affinity=on_nodes(node_term(("team", "In", value)))))


def test_priority_and_runtime_classes_apply_as_at_admission():
    scheduling = {"nodeSelector": {"kata": "yes"}, "tolerations": [{"key": "kata", "operator": "Exists"}]}
    boxed, plain = read(
        workload("Deployment", "boxed", {"runtimeClassName": "kata", "priorityClassName": "high"}),
        workload("Deployment", "plain"),
        manifest("RuntimeClass", "kata", handler="k", overhead={"podFixed": {"cpu": "250m"}}, scheduling=scheduling),
        manifest("PriorityClass", "high", value=100),
        manifest("PriorityClass", "usual", value=10, globalDefault=True),
    ).objects.pods
    assert (boxed.constraints.requests["cpu"], boxed.constraints.priority, plain.constraints.priority) == (
        1250,
        100,
        10,
    )
    assert (str(boxed.constraints.node_terms[0].labels), boxed.constraints.tolerations[0].key) == (
        "kata In [yes]",
        "kata",
    )


def test_other_kinds_are_skipped_with_a_note():
    foreign = {"apiVersion": "batch.volcano.sh/v1alpha1", "kind": "Job", "metadata": {"name": "x"}}
    notes = read(manifest("Service", "a"), manifest("Service", "b"), foreign).notes
    assert notes == ("skipped kinds that are not read: 1 Job, 2 Service",)


def test_a_node_written_by_hand_is_ready_and_takes_pods():
    (node,) = read(NODE).objects.nodes
    assert (node.is_ready, node.allocatable["pods"], node.meta.labels) == (True, 110, {"kubernetes.io/hostname": "n1"})


WEB = """\
apiVersion: apps/v1
kind: Deployment
metadata: {name: web}
spec:
  replicas: 2
  template:
    spec:
      nodeSelector: {gpu: "true"}
      containers:
        - name: web
          resources:
            requests:
              cpu: 500m
"""


@pytest.mark.parametrize(
    ("old", "new", "line", "told"),
    [
        ("500m", "5 cores", 13, "containers[0].resources.requests.cpu: '5 cores' is not a quantity"),
        ("500m", "-1", 13, "must not be negative"),
        ("500m", "${CPU}", 13, "${CPU} has no value; export CPU"),
        ("cpu:", "gpu:", 13, "nvidia.com/gpu"),
        ("500m", "2\n            limits: {cpu: 1}", 13, "more than the limit"),
        ("requests", "request", 12, "did you mean requests?"),
        ("resources", "resource", 11, "did you mean resources?"),
        ("nodeSelector", "nodeselector", 8, "did you mean nodeSelector?"),
        ("      nodeSelector", "      nodeAffinity", 8, "move it under affinity"),
        ("replicas: 2", "tolerations: []", 5, "move it under spec.template.spec"),
        ('"true"', "true", 8, "put it in quotes"),
        ("replicas", "replica", 5, "did you mean replicas?"),
        ("2", '"2"', 5, "whole number without quotes"),
        ("2", "-2", 5, "at least 0"),
        ("2", "1000000000000", 5, "the limit is 250,000"),
        ("Deployment", "Deploymnet", 2, "did you mean Deployment?"),
        ("{name: web}", "{}", 3, "metadata.name: is required"),
    ],
)
def test_a_mistake_is_named_with_its_line_field_and_fix(old, new, line, told):
    with pytest.raises(InputError) as caught:
        read_cluster(AwsCloud(), read_text(WEB.replace(old, new), "web.yaml").documents)
    assert str(caught.value).startswith(f"web.yaml:{line}: ")
    assert told in str(caught.value)


def test_a_field_from_a_newer_kubernetes_is_passed_over():
    assert waiting(workload("Deployment", pod={"somethingNew": {"a": 1}})) == {"default/web": 1}


def a_pool(*zones):
    requirements = [{"key": "topology.kubernetes.io/zone", "operator": "In", "values": list(zones)}]
    reference = {"group": "karpenter.k8s.aws", "kind": "EC2NodeClass", "name": "default"}
    spec = {"template": {"spec": {"requirements": requirements, "nodeClassRef": reference}}}
    return {**manifest("NodePool", "default", spec=spec), "metadata": {"name": "default"}}


def test_zones_and_the_region_come_from_what_the_files_name():
    elsewhere = workload("Deployment", pod={"nodeSelector": {"failure-domain.beta.kubernetes.io/zone": "us-east-1f"}})
    objects = read(a_pool("eu-west-1a", "eu-west-1-lax-1a"), elsewhere).objects
    assert named_zones(objects) == {"eu-west-1a", "eu-west-1-lax-1a", "us-east-1f"}
    assert (named_region(objects), named_region(read(elsewhere).objects)) == ("eu-west-1", "us-east-1")


@pytest.mark.parametrize("images", [{"alias": "al2023@${VERSION}"}, {"id": "${AMI_ID}"}])
def test_unset_variables_that_change_no_price_do_not_stop_a_plan(images):
    spec = {"amiFamily": "AL2023", "role": "Role-${NAME}", "amiSelectorTerms": [images]}
    spec |= {"subnetSelectorTerms": [{"id": "${SUBNET}"}], "securityGroupSelectorTerms": [{"tags": {"a": "${NAME}"}}]}
    cluster = read(a_pool("eu-west-1a"), manifest("EC2NodeClass", "default", spec=spec))
    assert cluster.problems == ()
    assert cluster.objects.classes[0].value.spec.family == "AL2023"


def paths(value, at=()):
    children = value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ()
    return [path for key, child in children for path in ((*at, key), *paths(child, (*at, key)))]


EVERYTHING = [
    workload(
        "StatefulSet", "db", volumeClaimTemplates=[{"metadata": {"name": "d"}, "spec": {"storageClassName": "s"}}]
    ),
    workload("Job", pod={"runtimeClassName": "r"}, status={"conditions": [{"type": "Failed", "status": "False"}]}),
    workload("Deployment"),
    workload("DaemonSet"),
    workload("ReplicaSet", "web-a", owner="Deployment/web"),
    listed_pod("p", "ReplicaSet/web-a", nodeName="n1", status={"conditions": [{"type": "Ready", "status": "True"}]}),
    manifest("PersistentVolume", "pv", spec={"claimRef": {"name": "d-db-0"}, "csi": {"driver": "x"}}),
    manifest("RuntimeClass", "r", overhead={"podFixed": {"cpu": 1}}),
    manifest("StorageClass", "s", provisioner="x"),
    a_pool("eu-west-1a"),
    NODE,
]


@settings(max_examples=250, derandomize=True, deadline=None)
@given(st.sampled_from(paths(EVERYTHING)), st.sampled_from([None, 7, -1, 1.5, True, "", "x", [], [1], {}, {"a": 1}]))
def test_any_wrong_value_is_read_or_refused_and_never_crashes(path, value):
    broken = place = copy.deepcopy(EVERYTHING)
    for step in path[:-1]:
        place = place[step]
    place[path[-1]] = value
    try:
        outcome = read_cluster(AwsCloud(), read_text(json.dumps(broken), "f.json").documents).problems
    except InputError as error:
        outcome = [str(error)]
    assert all(message.startswith("f.json:1: ") for message in outcome)
