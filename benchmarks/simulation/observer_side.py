"""Runs observe mode beside the model of Karpenter, which it sees only as objects in an API server."""

from contextlib import contextmanager
from random import Random

from benchmarks.simulation import provisioner
from benchmarks.simulation.karpenter_side import KarpenterSide
from benchmarks.simulation.objects import ClusterObjects
from provisioner.observer.forecast import Forecast
from provisioner.observer.saved_nodes import sizes_of
from rabbet.api import names
from rabbet.api.karpenter.nodeclaim import DISRUPTION_REASON, INITIALIZED, INSTANCE_TERMINATING, LAUNCHED, REGISTERED
from rabbet.api.meta import READY, Condition, with_conditions
from rabbet.api.taints import DISRUPTED
from rabbet.kube.kinds import NODE, NODE_CLAIM
from rabbet.planner.offerings.node_labels import node_labels


class ObserverSide(KarpenterSide):
    """Karpenter acts, and `forecast` follows."""

    def __init__(self, cluster, settings, trace, pass_seconds=provisioner.PASS_SECONDS):
        super().__init__(cluster, False, trace)
        self._settings, self._pass_seconds = settings, pass_seconds
        self.objects = ClusterObjects(cluster, Random(0))

    @contextmanager
    def running(self):
        with super().running(), provisioner.on_virtual_time(self._cluster, self._pass_seconds):
            self._cluster.node_listeners.append(self._show_node)
            self.start_forecast()
            yield

    def start_forecast(self, *saved):
        cluster, real = self._cluster, self.objects.api.informers
        provider, chance = provisioner.provider_of(cluster.catalog), Random(cluster.random.getrandbits(32))
        self.forecast = Forecast(self._settings, cluster.clock, real, provider, random=chance)
        provisioner.resolve_classes(self.forecast.context)
        self.forecast.start(*saved)

    def _launch(self, claim):
        node = super()._launch(claim)
        offering = next(each for each in node.instance_type.offerings if each.zone == node.zone)
        metadata = {"name": node.name, "labels": node_labels(self.objects.pool, node.instance_type, offering)}
        body = {"metadata": metadata, "spec": {"nodeClassRef": {"name": self.objects.pool.class_name}}}
        self.objects.api.create(NODE_CLAIM, body | {"status": {"providerID": node.name}})
        self._show_node(node)
        return node

    def _show_node(self, node):
        api = self.objects.api
        claim, is_shown = api.get(NODE_CLAIM, node.name), api.get(NODE, node.name) is not None
        if node not in self._cluster.nodes:
            api.remove(NODE, node.name)
            api.remove(NODE_CLAIM, node.name)
            return
        if node.has_joined and not is_shown:
            metadata = {"name": node.name, "labels": {**claim.meta.labels, names.HOSTNAME: node.name}}
            status = {**sizes_of(node.instance_type), "conditions": [Condition.met(READY)]}
            api.create(NODE, {"metadata": metadata, "spec": {"providerID": node.name}, "status": status})
        if node.has_joined and node.is_tainted:
            api.patch(NODE, node.name, {"spec": {"taints": [DISRUPTED]}})
        states = dict.fromkeys((REGISTERED, INITIALIZED), node.has_joined)
        states |= {LAUNCHED: True, DISRUPTION_REASON: node.is_tainted, INSTANCE_TERMINATING: node.ended_at is not None}
        met = (Condition.met(name) for name, holds in states.items() if holds)
        conditions = with_conditions(claim.conditions, met, 1, self._clock.now())
        api.patch(NODE_CLAIM, node.name, {"status": {"nodeName": node.name, "conditions": conditions}})
