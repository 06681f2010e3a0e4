"""Joins the simulated cluster to Rabbet's controllers, and models launch, registration, binding and termination."""

from collections import Counter
from contextlib import contextmanager

from benchmarks.simulation import provisioner
from benchmarks.simulation.objects import ClusterObjects
from provisioner.nodeclaim.node_sync import registration_patch
from provisioner.observer.saved_nodes import sizes_of
from provisioner.runtime.nodeclaim_writes import set_status
from provisioner.simulation.api_server import LATENCY
from provisioner.simulation.binder import Binder
from provisioner.simulation.controllers import SimulatedContext
from rabbet.api import names
from rabbet.api.core.node import Hold
from rabbet.api.karpenter.nodeclaim import INITIALIZED, INSTANCE_TERMINATING, LAUNCHED, REGISTERED
from rabbet.api.meta import READY, Condition
from rabbet.api.taints import DISRUPTED, PREFER_NO_SCHEDULE
from rabbet.disruption.blockers import recorded_blockers
from rabbet.kube.kinds import NODE, NODE_CLAIM, POD
from rabbet.planner.offerings.node_labels import node_labels

_TRACED = ("Planned", "Cancelled", "DisruptionStarted", "DisruptionBackedOut")
_GATE_SECONDS = 1
"""Every gate lasts this long. The steering controller does not run here, and the webhook never fails."""


class RabbetSide:
    """Rabbet's controllers on the simulated cluster."""

    def __init__(self, cluster, scheduler, settings, trace, pass_seconds=provisioner.PASS_SECONDS):
        self._cluster, self._clock, self._scheduler = cluster, cluster.clock, scheduler
        self._settings, self._trace, self._pass_seconds = settings, trace, pass_seconds
        self._objects = ClusterObjects(cluster, cluster.random)
        self._api, self._informers, self._pods = self._objects.api, self._objects.api.informers, self._objects.pods
        self._api.evict = lambda key: cluster.evict(self._pods[key.removeprefix("default/")])
        self._nodes, self._claim_names = {}, {}
        """Paper nodes by name, and the names of their NodeClaims."""

    @contextmanager
    def running(self):
        self._cluster.node_listeners.append(self._show_node)
        self._informers.claims.listen(self._claim_changed)
        self._informers.nodes.listen(self._node_changed)
        if self._settings.steering or self._settings.uses_gates:
            self._scheduler.nominees = self._reserved_for
            self._scheduler.gate_seconds = _GATE_SECONDS * self._settings.uses_gates
        with provisioner.on_virtual_time(self._cluster, self._pass_seconds):
            provider = provisioner.provider_of(self._cluster.catalog)
            self._context = SimulatedContext(self._settings, self._clock, self._api, provider, self._on_event)
            provisioner.resolve_classes(self._context)
            Binder(self._context, lambda pod, name: self._cluster.bind(self._pods[pod.meta.name], self._nodes[name]))
            yield

    def describe(self):
        """Dollars an hour by the first reason for which nodes stay."""
        bills = Counter()
        for name, node in self._nodes.items():
            claim = self._claim_of(name)
            stays, is_leaving = recorded_blockers(claim), claim.meta.is_deleting or names.MOVE in claim.meta.annotations
            bills["leaving" if is_leaving else stays.blockers[0].code if stays else "starting"] += node.price
        return bills

    def _on_event(self, kind, meta, reason, message):
        if kind is NODE_CLAIM and reason in _TRACED:
            self._trace(f"{reason}: {message}")

    def _claim_of(self, node_name):
        return self._informers.claims.get(self._claim_names[node_name])

    def _claim_changed(self, old, new):
        if new and not old:
            self._clock.after(LATENCY, self._launch, new.name)
        elif new and new.meta.is_deleting and not old.meta.is_deleting:
            self._clock.after(LATENCY, self._terminate, new.name)

    def _node_changed(self, old, new):
        if new and (not old or (old.taints, old.is_cordoned) != (new.taints, new.is_cordoned)):
            effects = {taint.effect == PREFER_NO_SCHEDULE for taint in new.taints}
            changes = {"is_cordoned": new.is_cordoned, "is_tainted": False in effects, "is_avoided": True in effects}
            self._cluster.update(self._nodes[new.meta.name], **changes)

    def _launch(self, claim_name):
        claim = self._informers.claims.get(claim_name)
        instance_type, offering = self._cluster.catalog.cheapest(
            claim.requirements, claim.meta.annotations.get(names.PREFERRED_ZONE)
        )
        node = self._cluster.launch(instance_type.name, offering.zone)
        self._nodes[node.name], self._claim_names[node.name] = node, claim_name
        labels = node_labels(self._objects.pool, instance_type, offering)
        claim = self._api.patch(NODE_CLAIM, claim_name, {"metadata": {"labels": labels}})
        fields = {"providerID": node.name, **sizes_of(instance_type)}
        set_status(self._context, claim, Condition.met(LAUNCHED), fields=fields)

    def _terminate(self, claim_name):
        node, settings = self._nodes[self._informers.claims.get(claim_name).provider_id], self._settings
        if node.has_joined:
            self._api.patch(NODE, node.name, {"spec": {"taints": [DISRUPTED]}})
        waits = (settings.min_drain_time, settings.termination_poll_interval)
        self._clock.start(self._cluster.terminate(node, *(wait.total_seconds() for wait in waits)))

    def _show_node(self, node):
        claim, is_shown = self._claim_of(node.name), self._informers.nodes.get(node.name) is not None
        if node not in self._cluster.nodes:
            for pod in self._informers.pods_by_node.get(node.name):
                self._api.remove(POD, pod.meta.key)
            if is_shown:
                self._api.remove(NODE, node.name)
            self._api.remove(NODE_CLAIM, claim.name)
            del self._nodes[node.name]
        elif node.ended_at is not None:
            set_status(self._context, claim, Condition.met(INSTANCE_TERMINATING))
        elif node.has_joined and not is_shown:
            self._register(node, claim)

    def _register(self, node, claim):
        manifest = {
            "metadata": {"name": node.name, "labels": {names.HOSTNAME: node.name}},
            "spec": {"providerID": node.name},
            "status": {**sizes_of(node.instance_type), "conditions": [Condition.met(READY)]},
        }
        hold = Hold(self._clock.now() + self._settings.hold_duration)
        self._api.patch(NODE, node.name, registration_patch(claim, self._api.create(NODE, manifest), hold))
        self._objects.start_daemons(node.name)
        started = map(Condition.met, (REGISTERED, INITIALIZED))
        set_status(self._context, claim, *started, fields={"nodeName": node.name})

    def _reserved_for(self, pod):
        template, now = self._objects.template(pod), self._clock.now()
        for name, node in self._nodes.items():
            reservation = self._claim_of(name).reservation
            if reservation and now < reservation.expires and any(each.covers(template) for each in reservation.entries):
                remaining = reservation.remaining(self._informers.pods_by_node.get(name))
                if any(entry.covers(template) for entry in remaining):
                    yield node
