import math

import msgspec
import pytest

from rabbet.sandbox.kubelet.admission import demand, refusal
from rabbet.sandbox.kubelet.behaviour import JOB_SECONDS, Behaviour
from rabbet.sandbox.kubelet.objects import Node, Pod

NODE = msgspec.convert(
    {
        "metadata": {"name": "n", "labels": {"size": "4", "kubernetes.io/os": "linux"}},
        "spec": {"taints": [{"key": "ours", "effect": "NoExecute"}, {"key": "soft", "effect": "NoSchedule"}]},
        "status": {"allocatable": {"cpu": "2", "memory": "1Gi", "pods": "3"}},
    },
    Node,
)


def container(cpu="1", **more):
    return {"name": "c", "resources": {"requests": {"cpu": cpu}}, **more}


def pod(metadata=None, **spec):
    spec = {"containers": [container()], "tolerations": [{"key": "ours", "operator": "Exists"}], **spec}
    return msgspec.convert({"metadata": metadata or {}, "spec": spec}, Pod)


def requiring(*terms):
    return {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}}}


def size(operator, *values):
    return {"matchExpressions": [{"key": "size", "operator": operator, "values": values}]}


@pytest.mark.parametrize(
    ("spec", "reason"),
    [
        ({}, None),
        ({"containers": [container("1001m")]}, "OutOfcpu"),
        ({"overhead": {"cpu": "1m"}}, "OutOfcpu"),
        ({"resources": {"requests": {"cpu": "1100m"}}}, "OutOfcpu"),
        ({"initContainers": [container("1")]}, None),
        ({"initContainers": [container("1m", restartPolicy="Always")]}, "OutOfcpu"),
        ({"containers": [{"name": "c", "resources": {"requests": {"nvidia.com/gpu": "1"}}}]}, "OutOfnvidia.com/gpu"),
        ({"containers": [container(ports=[{"hostPort": 80, "hostIP": "127.0.0.2"}])]}, "NodePorts"),
        ({"containers": [container(ports=[{"hostPort": 80, "protocol": "UDP"}])]}, None),
        ({"nodeSelector": {"size": "2"}}, "NodeAffinity"),
        ({"affinity": requiring(size("Gt", "4"))}, "NodeAffinity"),
        ({"affinity": requiring(size("DoesNotExist"), size("Lt", "5"))}, None),
        ({"affinity": requiring({})}, "NodeAffinity"),
        ({"affinity": requiring({"matchFields": [{"key": "metadata.name", "values": ["n"]}]})}, None),
        ({"tolerations": [{"key": "ours", "operator": "Exists", "effect": "NoSchedule"}]}, "TaintToleration"),
        ({"os": {"name": "windows"}}, "PodOSNotSupported"),
    ],
)
def test_pod_beside_one_that_has_half_the_cpu_and_port_80(spec, reason):
    found = refusal(pod(**spec), NODE, [demand(pod(containers=[container(ports=[{"hostPort": 80}])]))])
    assert (found and found.reason) == reason


def test_pods_are_counted():
    idle = pod(containers=[{"name": "c"}])
    assert refusal(idle, NODE, [demand(idle)] * 3).reason == "OutOfpods"


def test_init_container_runs_beside_the_sidecars_before_it():
    sidecar, setup = container("1", restartPolicy="Always"), container("3")
    assert demand(pod(initContainers=[sidecar, setup])).amounts["cpu"] == 4000
    assert demand(pod(initContainers=[setup, sidecar])).amounts["cpu"] == 3000


@pytest.mark.parametrize(
    ("metadata", "spec", "seconds"),
    [
        ({}, {"restartPolicy": "Never"}, math.inf),
        ({"ownerReferences": [{"kind": "Job", "controller": True}]}, {"restartPolicy": "Never"}, JOB_SECONDS),
        ({}, {"restartPolicy": "Never", "containers": [container(command=["sh", "-c", "sleep 30"])]}, 30),
        ({"annotations": {"sandbox.rabbet.sh/run-seconds": "0"}}, {"restartPolicy": "OnFailure"}, 0),
        ({"annotations": {"sandbox.rabbet.sh/run-seconds": "1"}}, {}, math.inf),
    ],
)
def test_how_long_a_pod_runs(metadata, spec, seconds):
    assert Behaviour(pod(metadata, **spec)).run_seconds == seconds
