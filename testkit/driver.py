"""Drives a sandbox the way a user would. Cluster tests and benchmarks share it."""

import os
import shlex
import signal
import subprocess
import sys
import time
from collections import Counter
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path
from string import Template

import msgspec
import urllib3
from prometheus_client.parser import text_string_to_metric_families

from rabbet.cloud.aws.instance_types.saved_state import SavedCloudState, read_cloud_state
from rabbet.kube.client import NotFoundError
from rabbet.sandbox.bundled import EXAMPLES, parse_manifests
from rabbet.sandbox.ec2.account import CLUSTER_NAME, NODE_ROLE
from rabbet.sandbox.ec2.control import Ec2Control
from rabbet.sandbox.ec2.faults import Fault
from rabbet.sandbox.layout import HOST
from rabbet.sandbox.lifecycle import Sandbox
from rabbet.sandbox.objects import Objects
from rabbet.state.config_map import CLOUD, SavedState, read_saved_state

WORKLOAD_KINDS = ("Deployment", "StatefulSet", "DaemonSet", "Job", "ReplicaSet", "PodDisruptionBudget")
CLUSTER_KINDS = ("PersistentVolume", "StorageClass", "CSIDriver", "CSINode", "VolumeAttachment", "RuntimeClass")
RABBET_KINDS = ("Commitment", "NodeOverlay", "CapacityBuffer", "NodePool", "NodeClaim", "EC2NodeClass")


def until(condition, what="", timeout=120):
    """Returns the condition's first true value. A condition may also assert: its last failure is then the report."""
    deadline = time.monotonic() + timeout
    pause = 0.05
    while True:
        failure = None
        try:
            if value := condition():
                return value
        except AssertionError as error:
            failure = error
        if time.monotonic() > deadline:
            raise AssertionError(f"waited {timeout} s for {what or 'a condition'}. {failure or ''}") from failure
        time.sleep(pause)
        pause = min(pause * 1.3, 0.5)


def holds(condition, what="", seconds=3):
    """Shows that something does not happen: the condition must stay true throughout."""
    deadline = time.monotonic() + seconds
    while True:
        assert condition(), f"{what or 'a condition'} stopped being true"
        if time.monotonic() > deadline:
            return
        time.sleep(0.2)


def processes_in(folder):
    """The ids of processes that work in this folder, as all of a sandbox's do. It asks the kernel, not the sandbox."""
    found = []
    for link in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            if (link / "cwd").readlink().is_relative_to(folder):
                found.append(int(link.name))
    return found


def pod_spec(cpu="100m", memory="128Mi", requests=None, **spec):
    resources = {"requests": {"cpu": cpu, "memory": memory, **(requests or {})}}
    if extended := {name: amount for name, amount in (requests or {}).items() if "/" in name}:
        resources["limits"] = extended
    return {"containers": [{"name": "app", "image": "example.test/app", "resources": resources}], **spec}


def pod(name, labels=None, annotations=None, namespace="default", **spec):
    """Takes `cpu`, `memory`, further `requests`, and any field of a pod's spec, such as `nodeSelector`."""
    labels = {"app": name, **(labels or {})}
    metadata = {"name": name, "namespace": namespace, "labels": labels, "annotations": annotations or {}}
    return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": pod_spec(**spec)}


def deployment(name, replicas=1, **pod_arguments):
    """Its pods are `pod(name, ...)`, and so are labelled `app: <name>`."""
    return _workload("Deployment", name, {"replicas": replicas}, pod_arguments)


def daemon_set(name, **pod_arguments):
    return _workload("DaemonSet", name, {}, pod_arguments)


def _workload(kind, name, spec, pod_arguments):
    sample = pod(name, **pod_arguments)
    template = {"metadata": {key: sample["metadata"][key] for key in ("labels", "annotations")}, "spec": sample["spec"]}
    return {
        "apiVersion": "apps/v1",
        "kind": kind,
        "metadata": {"name": name, "namespace": sample["metadata"]["namespace"]},
        "spec": {**spec, "selector": {"matchLabels": {"app": name}}, "template": template},
    }


def node(name, cpu="4", memory="16Gi", labels=None, allocatable=None, **spec):
    """A Ready node with no instance and no kubelet: pods are bound to it but never run."""
    resources = {"cpu": cpu, "memory": memory, "pods": "110", **(allocatable or {})}
    return {
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {"name": name, "labels": {"kubernetes.io/hostname": name, **(labels or {})}},
        "spec": spec,
        "status": {
            "capacity": resources,
            "allocatable": resources,
            "conditions": [{"type": "Ready", "status": "True"}],
        },
    }


def example(name="first-cluster.yaml"):
    """The manifests of a file in examples/, with the sandbox's values for its variables."""
    text = Template((EXAMPLES / name).read_text()).safe_substitute(CLUSTER_NAME=CLUSTER_NAME, NODE_ROLE=NODE_ROLE)
    return parse_manifests(text)


def condition(manifest, kind):
    """One status condition, or {} when the object or the condition is missing."""
    conditions = (manifest or {}).get("status", {}).get("conditions") or []
    return next((entry for entry in conditions if entry["type"] == kind), {})


class Cluster(Objects):
    """A sandbox as tests use it.

    `get`, `list`, `patch`, `delete` and `request` come from Objects, and use dictionaries.
    """

    def __init__(self, sandbox, options):
        super().__init__(sandbox.layout.kubeconfig)
        self.sandbox = sandbox
        self.options = options
        self.layout = sandbox.layout
        self.kubeconfig = sandbox.layout.kubeconfig

    @classmethod
    @contextmanager
    def start_temporary(cls, options):
        with Sandbox.temporary(options) as sandbox:
            yield cls(sandbox, options)

    def configure(self, **changes):
        """Changes some Options, restarting only the processes that they affect."""
        if changes.get("prices", self.options.prices) != self.options.prices:
            self.delete("ConfigMap", "rabbet-state", "kube-system")
        self.options = msgspec.structs.replace(self.options, **changes)
        self.sandbox.configure(self.options)

    # Objects

    def apply(self, *sources):
        """Takes dictionaries, lists of them, YAML text or paths. Returns the last object as stored."""
        stored = None
        for source in sources:
            if isinstance(source, dict):
                stored = super().apply(source)
            elif isinstance(source, list | tuple):
                stored = self.apply(*source)
            else:
                stored = self.apply(parse_manifests(source.read_text() if isinstance(source, Path) else source))
        return stored

    def create(self, manifest):
        """A POST, which unlike `apply` stores a Node's status."""
        namespace = manifest["metadata"].get("namespace", "default")
        return self.request("POST", self.path(manifest["kind"], "", namespace, manifest["apiVersion"]), manifest)

    def scale(self, name, replicas, kind="Deployment", namespace="default"):
        self.patch(kind, f"{name}/scale", {"spec": {"replicas": replicas}}, namespace)

    def pods(self, app=None):
        """Those that are not being deleted."""
        found = self.list("Pod", labels=f"app={app}" if app else "")
        return [item for item in found if "deletionTimestamp" not in item["metadata"]]

    def wait_running(self, app, count, timeout=120):
        """Returns the app's pods once there are exactly `count` and all are Running."""

        def all_running():
            pods = self.pods(app)
            phases = dict(Counter(item["status"]["phase"] for item in pods))
            assert len(pods) == phases.get("Running", 0) == count, f"Its pods: {phases}"
            return [pods]

        return until(all_running, f"{count} pods of {app} to run", timeout)[0]

    def events(self, reason=None, name=None):
        selectors = {"reason": reason, "involvedObject.name": name}
        return self.list("Event", fields=",".join(f"{key}={value}" for key, value in selectors.items() if value))

    def kubectl(self, *arguments, stdin=None, check=True):
        return self.run(self.layout.bin_dir / "kubectl", *arguments, stdin=stdin, check=check)

    def run(self, *argv, stdin=None, check=True):
        """Runs a command as after `source D/env`, with this environment's scripts on the PATH."""
        inherited = {name: value for name, value in os.environ.items() if not name.startswith("AWS_")}
        env = {"KUBECONFIG": str(self.kubeconfig), "KUBECACHEDIR": str(self.layout.root / "kubectl-cache")}
        env["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
        env = inherited | env | self.layout.aws_env()
        done = subprocess.run(argv, input=stdin, env=env, capture_output=True, text=True, timeout=300)
        assert not check or done.returncode == 0, f"{shlex.join(map(str, argv))} failed:\n{done.stdout}{done.stderr}"
        return done

    # The simulated EC2

    @cached_property
    def ec2(self):
        """Faults, instances and the record of calls: see Ec2Control."""
        return Ec2Control(self.layout.ec2_url)

    def aws(self, service):
        """An unrestricted boto3 client."""
        import boto3

        env = self.layout.aws_env()
        keys = (env["AWS_ACCESS_KEY_ID"], env["AWS_SECRET_ACCESS_KEY"])
        return boto3.Session(*keys, region_name=env["AWS_REGION"]).client(service, endpoint_url=self.layout.ec2_url)

    def fault(self, kind, **scope):
        self.ec2.inject(Fault(kind, **scope))

    def instances(self):
        """Those that are running."""
        return self.ec2.running()

    def wait_matched(self, count=None, timeout=120):
        """Waits until running instances, NodeClaims and Nodes match one to one, none leaving. Returns the Nodes."""

        def instance_id(provider_id):
            return provider_id.rpartition("/")[2]

        def matched():
            claims, nodes = self.list("NodeClaim"), self.list("Node")
            of_instances = sorted(instance.id for instance in self.instances())
            of_claims = sorted(instance_id(claim.get("status", {}).get("providerID", "")) for claim in claims)
            of_nodes = sorted(instance_id(item["spec"].get("providerID", "")) for item in nodes)
            assert of_instances == of_claims == of_nodes, f"Instances {of_instances}, claims {of_claims}, {of_nodes}"
            assert not any("deletionTimestamp" in item["metadata"] for item in claims + nodes), "Some are leaving"
            assert count in (None, len(nodes)), f"There are {len(nodes)}, not {count}"
            return [nodes]

        return until(matched, "instances, NodeClaims and Nodes to match", timeout)[0]

    # Processes: webhook, extender, provisioner, a replica such as extender-2, kube-apiserver, kube-scheduler, ...

    def kill(self, name):
        self.sandbox.kill(name)

    def start(self, name):
        self.sandbox.start(name)

    def restart(self, name):
        self.kill(name)
        self.start(name)

    def terminate(self, name):
        """SIGTERM, as the kubelet sends it; returns when the process has gone."""
        os.kill(self.sandbox.processes.pid(name), signal.SIGTERM)
        until(lambda: not self.sandbox.processes.pid(name), f"{name} to exit")

    def freeze(self, name):
        self.sandbox.processes.send(name, signal.SIGSTOP)

    def resume(self, name):
        self.sandbox.processes.send(name, signal.SIGCONT)

    def log(self, name):
        return self.sandbox.processes.log_path(name).read_text(errors="replace")

    def url(self, name, purpose):
        """Where a program's replica serves `metrics`, `health` or `https`."""
        variable = {"metrics": "METRICS_PORT", "health": "HEALTH_PROBE_PORT", "https": "HTTPS_PORT"}[purpose]
        port = self.sandbox.processes.command(name).env[variable]
        return f"{'https' if purpose == 'https' else 'http'}://{HOST}:{port}"

    def metric_families(self, name, prefix=""):
        """Those with a prefix come untyped. Parsing every offering's samples takes about a second."""
        text = urllib3.request("GET", f"{self.url(name, 'metrics')}/metrics", timeout=30).data.decode()
        wanted = (line for line in text.splitlines(keepends=True) if line.startswith(prefix))
        return [*text_string_to_metric_families("".join(wanted))]

    def metric(self, name, metric, **labels):
        """The sum of a program's samples that have this name and these labels."""
        samples = (sample for family in self.metric_families(name, metric) for sample in family.samples)
        return sum(s.value for s in samples if s.name == metric and labels.items() <= s.labels.items())

    # Between tests

    def reset(self):
        """Empties the cluster, and leaves the provisioner stopped so that it forgets its saved state.

        `configure` starts it again, and whatever else a test has killed.
        """
        processes = self.sandbox.processes
        processes.stop([name for name in processes.names() if name.startswith("provisioner")], grace_seconds=0)
        for name in processes.names():
            self.resume(name)
        self.start("etcd")
        self.start("kube-apiserver")
        if self.options.ec2:
            self.start("ec2")
            self.ec2.reset()
        self._forget_all_but_prices()
        self._remove("Lease", {"name": "karpenter-leader-election", "namespace": "kube-system"})
        kinds = (*WORKLOAD_KINDS, "Pod", "PersistentVolumeClaim", *RABBET_KINDS, "Node", *CLUSTER_KINDS)
        # Controllers make pods for a moment after their owner is gone, so go round until a pass finds nothing.
        until(lambda: not sum(self._remove_all(kind) for kind in kinds), "the cluster to be empty")
        for namespace in {event["metadata"]["namespace"] for event in self.list("Event")}:
            self.delete("Event", namespace=namespace)
        for priority in self.list("PriorityClass"):
            if not priority["metadata"]["name"].startswith("system-"):
                self.delete("PriorityClass", priority["metadata"]["name"])

    def _forget_all_but_prices(self):
        """Listing every offering and price again would cost each test seconds."""
        saved = read_cloud_state(read_saved_state(self.client, "kube-system").section(CLOUD))
        if saved is None or saved.region_data.prices.source != "live" or not saved.region_data.prices.spot:
            self.delete("ConfigMap", "rabbet-state", "kube-system")
            return
        kept = msgspec.Raw(msgspec.json.encode(SavedCloudState(saved.v, saved.region_data)))
        patch = {"binaryData": SavedState(sections={CLOUD: kept}).to_binary_data()}
        self.patch("ConfigMap", "rabbet-state", patch, "kube-system")

    def _remove_all(self, kind):
        found = self.list(kind)
        for item in found:
            self._remove(kind, item["metadata"])
        return len(found)

    def _remove(self, kind, metadata):
        name, namespace = metadata["name"], metadata.get("namespace")
        self.delete(kind, name, namespace, grace_seconds=0)
        if metadata.get("finalizers"):
            with suppress(NotFoundError):
                self.patch(kind, name, {"metadata": {"finalizers": None}}, namespace)
