"""A forecast on virtual time, beside a "real" cluster that a test writes by hand."""

import itertools
from random import Random
from types import SimpleNamespace

from msgspec.structs import replace

from benchmarks.simulation.catalog import Catalog
from benchmarks.simulation.provisioner import provider_of, resolve_classes
from provisioner.observer.forecast import Forecast
from provisioner.observer.saved_nodes import sizes_of
from provisioner.settings import ProvisionerSettings
from provisioner.simulation.api_server import ApiServer
from provisioner.simulation.clock import Clock
from rabbet.api import names
from rabbet.api.meta import Condition, Owner, with_conditions
from rabbet.api.taints import DISRUPTED
from rabbet.cloud.aws.api.kind import EC2_NODE_CLASS
from rabbet.kube.kinds import NODE, NODE_CLAIM, NODE_POOL, POD
from rabbet.planner.offerings.node_labels import node_labels
from testkit.manifest_builders import node_class
from testkit.manifests import node_pool
from tests import builders

SMALL, LARGE = "m5.large", "m5.2xlarge"


class Rig:
    def __init__(self):
        self.clock, self.random, self._serial = Clock(), Random(0), itertools.count()
        self.real = ApiServer(self.clock, self.random, EC2_NODE_CLASS)
        self.types = {each.name: each for each in Catalog().known if each.name in (SMALL, LARGE)}
        self.real.create(EC2_NODE_CLASS, node_class())
        manifest = node_pool(types=[SMALL, LARGE], disruption={"consolidateAfter": "0s", "budgets": [{"nodes": "9"}]})
        self.pool = self.real.create(NODE_POOL, manifest).value

    def start(self, *saved):
        provider = provider_of(SimpleNamespace(known=tuple(self.types.values())))
        settings = ProvisionerSettings(cluster_name="test")
        self.forecast = Forecast(settings, self.clock, self.real.informers, provider, random=Random(0))
        resolve_classes(self.forecast.context)
        self.forecast.start(*saved)
        self.simulated = self.forecast.context.informers

    def run(self, seconds):
        self.clock.run_until(self.clock.seconds + seconds)
        return self.forecast.observation

    def price(self, name):
        return self.types[name].offerings[0].price

    def node(self, name, type_name=SMALL, is_managed=True):
        kind = self.types[type_name]
        labels = {**node_labels(self.pool, kind, kind.offerings[0]), names.HOSTNAME: name}
        metadata = {"name": name, "labels": labels if is_managed else {names.HOSTNAME: name}}
        if is_managed:
            spec, status = {"nodeClassRef": {"name": "default"}}, {"providerID": name, "nodeName": name}
            self.real.create(NODE_CLAIM, {"metadata": metadata, "spec": spec, "status": status | sizes_of(kind)})
            self.mark(name, "Launched", "Registered", "Initialized")
        status = {**sizes_of(kind), "conditions": [Condition.met("Ready")]}
        self.real.create(NODE, {"metadata": metadata, "spec": {"providerID": name}, "status": status})

    def mark(self, name, *conditions):
        met = with_conditions(self.real.get(NODE_CLAIM, name).conditions, map(Condition.met, conditions), 1, self.now)
        self.real.patch(NODE_CLAIM, name, {"status": {"conditions": met}})

    @property
    def now(self):
        return self.clock.now()

    def pod(self, node_name, owner="web", kind="ReplicaSet", name=None, cpu="1", **keywords):
        serial = next(self._serial)
        made = builders.pod(name or f"{owner}-{serial}", labels={"app": owner}, cpu=cpu, memory="1Gi", **keywords)
        owners = (Owner("apps/v1", kind, owner, owner, controller=True),)
        meta = replace(made.meta, uid=f"uid-{serial}", owners=owners, created_at=self.now)
        return self.real.put(POD, replace(made, meta=meta, node_name=node_name, phase="Running", is_ready=True))

    def evict(self, pod, *reason):
        """As Karpenter drains a node. Without a reason, as it does after an interruption."""
        self.mark(pod.node_name, *reason)
        self.real.patch(NODE, pod.node_name, {"spec": {"taints": [DISRUPTED]}})
        self.real.put(POD, replace(pod, meta=replace(pod.meta, deleted_at=self.now), is_evicted=True))
        self.run(5)
        self.real.remove(POD, pod.meta.key)

    def remove_node(self, name):
        self.real.remove(NODE, name)
        self.real.remove(NODE_CLAIM, name)

    def places(self):
        return sorted(pod.node_name for pod in self.simulated.pods.all())
