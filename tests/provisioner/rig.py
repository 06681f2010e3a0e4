"""The provisioner's parts over an API server in memory, which a test can make refuse a write or cut the process short.

Nothing runs by itself: the test takes each turn, moves the clock, and plays kubelet and ReplicaSet.
"""

import itertools
import json
import re
import threading
from collections import defaultdict
from datetime import timedelta
from types import SimpleNamespace
from unittest.mock import Mock

import urllib3

from provisioner.disruption.command_queue import CommandQueue
from provisioner.disruption.conditions import mark_drift, record_blockers
from provisioner.disruption.history_store import HistoryStore
from provisioner.disruption.rollback import clear_leftovers
from provisioner.disruption.start import start_commands
from provisioner.runtime.context import Context
from provisioner.settings import ProvisionerSettings
from rabbet.api import names
from rabbet.api.meta import timestamp
from rabbet.api.taints import has_disruption_taint
from rabbet.disruption.decide import decide
from rabbet.disruption.methods.drift import hash_annotations
from rabbet.kube.client import Client
from rabbet.kube.credentials import Credentials
from rabbet.kube.kinds import DISRUPTION_BUDGET, NODE, NODE_CLAIM, NODE_POOL, POD
from rabbet.state.disruption_inputs import DEPLOYMENT
from rabbet.state.informers import InformersWithNodePools
from testkit.manifests import ZONES, node_pool, pod_budget
from tests.builders import NOW, instance_type, pod_spec
from tests.cloud import fake

LARGE = instance_type("m5.large", "1930m", "6903Mi", 0.096, zones=ZONES)
STARTED = ("Launched", "Registered", "Initialized")
_PATH = re.compile(r"/(?:api|apis/[^/]+)/[^/]+/(?:namespaces/([^/]+)/)?([^/]+)/?([^/]*)/?([^/]*)")


class Crash(BaseException):
    pass


def _merged(old, patch):
    if not isinstance(patch, dict):
        return patch
    old = old if isinstance(old, dict) else {}
    merged = old | {key: _merged(old.get(key), value) for key, value in patch.items()}
    return {key: value for key, value in merged.items() if value is not None}


class ApiServer(Client):
    def __init__(self, rig):
        super().__init__(Credentials("http://127.0.0.1:1"), qps=1e6, burst=10**6)
        self.objects, self.requests, self.caches = defaultdict(dict), [], {}
        self.refusals = {}
        """Statuses, by a pattern for "METHOD plural/name/subresource"."""
        self.writes_until_crash = float("inf")
        self._rig, self._serial, self._lock = rig, itertools.count(1), threading.RLock()

    def count(self, pattern):
        return sum(bool(re.fullmatch(pattern, request)) for request in self.requests)

    def store(self, plural, manifest):
        meta, serial = manifest["metadata"], next(self._serial)
        meta = {"name": f"{meta.get('generateName')}{serial}", "uid": f"uid-{serial}", "generation": 1, **meta}
        meta = {"creationTimestamp": timestamp(self._rig.now), **meta, "resourceVersion": str(serial)}
        key = "/".join(filter(None, (meta.get("namespace"), meta["name"])))
        self.objects[plural][key] = manifest = {**manifest, "metadata": meta}
        self.show(plural, manifest)
        return manifest

    def edit(self, plural, key, patch):
        return self.store(plural, _merged(self.objects[plural][key], patch))

    def show(self, plural, manifest):
        cache = self.caches[plural]
        cache.record(cache.kind.decode(json.dumps(manifest).encode()))

    def open(self, method, path, query, timeout, data=None, *_, **__):
        namespace, plural, name, part = _PATH.fullmatch(path).groups()
        request = f"{method} {'/'.join(filter(None, (plural, name, part)))}"
        with self._lock:
            self.writes_until_crash -= method != "GET"
            if self.writes_until_crash < 0:
                raise Crash
            self.requests.append(request)
            status = next((status for pattern, status in self.refusals.items() if re.fullmatch(pattern, request)), 0)
            key = "/".join(filter(None, (namespace, name)))
            answer = status or self._answer(method, plural, key, part, query, data and json.loads(data))
        status, body = (answer, {"message": "refused"}) if isinstance(answer, int) else (200, answer)
        return urllib3.HTTPResponse(json.dumps(body).encode(), status=status)

    def _answer(self, method, plural, key, part, query, body):
        stored = self.objects[plural]
        if not key and method == "POST":
            return self.store(plural, body)
        if not key:
            node = query["fieldSelector"].removeprefix("spec.nodeName=")
            return {"metadata": {}, "items": [each for each in stored.values() if each["spec"]["nodeName"] == node]}
        if key not in stored:
            return 404
        if method == "DELETE" or part == "eviction":
            return self.edit(plural, key, {"metadata": {"deletionTimestamp": timestamp(self._rig.now)}})
        if method == "GET":
            return stored[key]
        version = stored[key]["metadata"]["resourceVersion"]
        return self.edit(plural, key, body) if body["metadata"].get("resourceVersion", version) == version else 409


class Rig:
    def __init__(self):
        self.now = NOW
        self.api = ApiServer(self)
        self.events = Mock()
        self.provider = fake.FakeProvider((LARGE,), lambda: self.now)
        self.restart()
        self.api.store(fake.CLASS_KIND.plural, fake.node_class())
        self.set_pool()
        self.restart()

    def restart(self, **settings):
        """A new leader, which knows only what is stored."""
        self.informers = informers = InformersWithNodePools(self.api, fake.CLASS_KIND)
        leadership = Mock(client=self.api)
        settings = ProvisionerSettings(
            cluster_name="demo", **{"steering": True, "batch_idle_duration": timedelta(), **settings}
        )
        self.context = Context(settings, leadership, informers, self.provider, self.events)
        self.history = HistoryStore(self.context)
        self.commands = CommandQueue(self.context, self.history)
        self.api.caches = {cache.kind.plural: cache for cache in informers._informers}
        self.api.writes_until_crash = float("inf")
        for plural, manifests in self.api.objects.items():
            for manifest in manifests.values():
                self.api.show(plural, manifest)
        for stored in informers.classes.all():
            self.context.mark_resolved(stored.meta)

    def clock(self):
        return SimpleNamespace(now=lambda _: self.now)

    def set_pool(self, budget="100%", **spec):
        disruption = {"consolidateAfter": "Never", "budgets": [{"nodes": budget}]}
        self.add_pool("default", **{"disruption": disruption, **spec})

    def add_pool(self, name, **spec):
        manifest = node_pool(name, **spec)
        manifest["spec"]["template"]["spec"]["nodeClassRef"] = fake.CLASS_KIND.class_type.reference("default")
        self.api.store(NODE_POOL.plural, manifest)

    def add_node(self, name, type=LARGE.name, **spec):
        """The claim has the same name."""
        made_from = hash_annotations(self.context.pool("default"), self.context.node_class("default"))
        metadata = {"name": name, "labels": {names.NODE_POOL: "default"}, "annotations": made_from}
        self.api.store(NODE_CLAIM.plural, {"metadata": metadata, "spec": {"nodeClassRef": {"name": "default"}, **spec}})
        self.join(name, type)

    def join(self, name, type=LARGE.name):
        labels = {**LARGE.labels, **LARGE.offerings[0].labels, names.INSTANCE_TYPE: type, names.NODE_POOL: "default"}
        labels |= {names.HOSTNAME: name, names.REGISTERED: "true", names.INITIALIZED: "true"}
        sizes = {"capacity": LARGE.capacity.to_quantities(), "allocatable": LARGE.allocatable.to_quantities()}
        ids = {"providerID": fake.provider_id(name)}
        status = {**ids, **sizes, "nodeName": name, "conditions": self._met(*STARTED)}
        self.api.edit(NODE_CLAIM.plural, name, {"metadata": {"labels": labels}, "status": status})
        status = {**sizes, "conditions": self._met("Ready")}
        self.api.store(NODE.plural, {"metadata": {"name": name, "labels": labels}, "spec": ids, "status": status})

    def add_pod(self, name, node="", *, app=None, cpu="1500m", surges=False):
        app = app or name
        owner = {"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": f"{app}-1", "uid": app, "controller": True}
        metadata = {"name": name, "namespace": "default", "ownerReferences": [owner]}
        metadata |= {"labels": {"app": app, names.POD_TEMPLATE_HASH: "1"}}
        if surges:
            metadata["annotations"] = {names.SURGE: "true"}
            self.api.store(DEPLOYMENT.plural, {"metadata": {"name": app, "namespace": "default"}, "spec": {}})
        pending = {"conditions": [{"type": "PodScheduled", "status": "False", "reason": "Unschedulable"}]}
        status = {"phase": "Running", "conditions": self._met("Ready")} if node else pending
        self.api.store(POD.plural, {"metadata": metadata, "spec": pod_spec(cpu, nodeName=node), "status": status})

    def allow_evictions(self, app, count):
        status = {"observedGeneration": 1, "disruptionsAllowed": count}
        self.api.store(DISRUPTION_BUDGET.plural, {**pod_budget(app), "status": status})

    def drift(self, *claims):
        self.provider.drifted = set(claims)

    def choose(self):
        """A pass of the disruption controller."""
        self.commands.advance()
        clear_leftovers(self.context)
        mark_drift(self.context)
        inputs = self.history.inputs(self.context.snapshot())
        decision = decide(inputs)
        start_commands(self.context, decision.commands, inputs, self.history)
        record_blockers(self.context, inputs, decision.stays)

    def step(self, seconds=10, every=10):
        for _ in range(int(seconds / every)):
            self.now += timedelta(seconds=every)
            self.commands.advance()

    def take_due(self, controller):
        """Takes the keys that are due off that controller's work queue."""
        queue = self.context.queues[controller]
        keys = [queue.take() for _ in range(queue.depth())]
        for key in keys:
            queue.done(key)
        return keys

    def join_launched(self):
        launched = [claim.name for claim in self.claims() if not claim.is_launched]
        for name in launched:
            self.join(name)
        return launched

    def claims(self):
        return [claim for claim in self.informers.claims.all() if not claim.meta.is_deleting]

    def claim(self, name):
        return self.informers.claims.get(name)

    def pod(self, name):
        return self.informers.pods.get(f"default/{name}")

    def tainted(self):
        return sorted(node.meta.name for node in self.informers.nodes.all() if has_disruption_taint(node.taints))

    def told(self, reason):
        return [call.args[3] for call in self.events.method_calls if call.args[2] == reason]

    def _met(self, *types):
        return [{"type": each, "status": "True", "lastTransitionTime": timestamp(self.now)} for each in types]
