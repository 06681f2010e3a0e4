"""Shows the race's manifests and the simulated cluster's pods in an API server."""

import msgspec
from msgspec.structs import replace

from benchmarks.race.manifests import daemon_sets, general_pool, workload
from provisioner.simulation.api_server import ApiServer
from rabbet.api import names
from rabbet.api.core.pod import decode_pod
from rabbet.api.meta import Owner
from rabbet.cloud.aws.api.kind import EC2_NODE_CLASS
from rabbet.kube.kinds import DAEMON_SET, NODE_POOL, POD
from testkit.manifest_builders import node_class


def _pod_of(manifest, owner, labels):
    template = manifest["spec"]["template"]
    labels = {**template["metadata"]["labels"], **labels}
    metadata = {"namespace": "default", "labels": labels, "ownerReferences": [owner]}
    return decode_pod(msgspec.json.encode({"metadata": metadata, "spec": template["spec"]}))


class ClusterObjects:
    def __init__(self, cluster, random):
        self._clock, self._templates, self._daemons = cluster.clock, {}, []
        self.api = ApiServer(cluster.clock, random, EC2_NODE_CLASS)
        self.pods = {}
        """Paper pods by name."""
        self.api.create(EC2_NODE_CLASS, node_class())
        self.pool = self.api.create(NODE_POOL, general_pool()).value
        for manifest in daemon_sets():
            meta = self.api.create(DAEMON_SET, manifest).meta
            self._daemons.append(_pod_of(manifest, Owner("apps/v1", "DaemonSet", meta.name, meta.uid, True), {}))
        cluster.pod_listeners.append(self._show_pod)

    def template(self, pod):
        key = pod.service, pod.revision
        if key not in self._templates:
            name, labels = f"{pod.service.name}-r{pod.revision}", {names.POD_TEMPLATE_HASH: f"r{pod.revision}"}
            owner = Owner("apps/v1", "ReplicaSet", name, name, True)
            self._templates[key] = _pod_of(workload(pod.service), owner, labels)
        return self._templates[key]

    def start_daemons(self, node_name):
        for daemon in self._daemons:
            pod = self._named(daemon, f"{daemon.meta.controller.name}-{node_name}")
            self.api.put(POD, replace(pod, node_name=node_name, phase="Running", is_ready=True))

    def _show_pod(self, pod):
        key, now = f"default/{pod.name}", self._clock.now().replace(microsecond=0)
        if pod.is_gone:
            del self.pods[pod.name]
            self.api.remove(POD, key)
            return
        self.pods[pod.name] = pod
        shown = self.api.get(POD, key) or self._named(self.template(pod), pod.name)
        changes = {
            "meta": replace(shown.meta, deleted_at=pod.stopped_at and now),
            "node_name": pod.node.name if pod.node else "",
            "phase": "Running" if pod.ready_at else "Pending",
            "is_ready": bool(pod.ready_at and not pod.stopped_at),
            "is_unschedulable": pod.is_unschedulable,
            "is_evicted": pod.is_evicted,
            "started_at": shown.started_at or (pod.node and now),
        }
        self.api.put(POD, replace(shown, **changes))

    def _named(self, template, name):
        created_at = self._clock.now().replace(microsecond=0)
        return replace(template, meta=replace(template.meta, name=name, uid=name, created_at=created_at))
