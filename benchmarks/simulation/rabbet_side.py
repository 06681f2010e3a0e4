"""Joins the simulated cluster to Rabbet's controllers, and models launch, registration, binding and termination."""

from collections import Counter
from contextlib import contextmanager

import msgspec
from msgspec.structs import replace

from benchmarks.race.manifests import daemon_sets, general_pool, workload
from benchmarks.simulation import provisioner
from benchmarks.simulation.api_server import ApiServer
from benchmarks.simulation.cluster import LATENCY
from provisioner.nodeclaim.node_sync import registration_patch
from provisioner.runtime.nodeclaim_writes import annotate, set_status
from rabbet.api import names
from rabbet.api.core.node import Hold
from rabbet.api.core.pod import decode_pod
from rabbet.api.karpenter.nodeclaim import INITIALIZED, INSTANCE_TERMINATING, LAUNCHED, REGISTERED
from rabbet.api.karpenter.pod_reservation import RESERVATION
from rabbet.api.meta import READY, Condition, Owner
from rabbet.api.taints import DISRUPTED, PREFER_NO_SCHEDULE
from rabbet.cloud.aws.api.kind import EC2_NODE_CLASS
from rabbet.disruption.blockers import recorded_blockers
from rabbet.kube.kinds import DAEMON_SET, NODE, NODE_CLAIM, NODE_POOL, POD
from rabbet.planner.offerings.node_labels import node_labels
from rabbet.planner.upkeep import is_for_scale_up
from rabbet.scheduling.reservations import reservation_on
from testkit.manifest_builders import node_class

_TRACED = ("Planned", "Cancelled", "DisruptionStarted", "DisruptionBackedOut")
_BINDER_TICK, _QUIET_SECONDS, _PLAN_WAIT_SECONDS = 0.5, 1, 30
_GATE_SECONDS = 1
"""Every gate lasts this long. The steering controller does not run here, and the webhook never fails."""


def _pod_of(manifest, owner, labels):
    template = manifest["spec"]["template"]
    labels = {**template["metadata"]["labels"], **labels}
    metadata = {"namespace": "default", "labels": labels, "ownerReferences": [owner]}
    return decode_pod(msgspec.json.encode({"metadata": metadata, "spec": template["spec"]}))


class RabbetSide:
    """Rabbet's controllers on the simulated cluster."""

    def __init__(self, cluster, scheduler, settings, trace, pass_seconds=provisioner.PASS_SECONDS):
        self._cluster, self._clock, self._scheduler = cluster, cluster.clock, scheduler
        self._settings, self._trace, self._pass_seconds = settings, trace, pass_seconds
        self._api = ApiServer(cluster.clock, cluster.random, lambda name: cluster.evict(self._pods[name]))
        self._informers = self._api.informers
        self._pods, self._templates, self._daemons = {}, {}, []
        self._nodes, self._claim_names = {}, {}
        """Paper nodes by name, and the names of their NodeClaims."""

    @contextmanager
    def running(self):
        self._api.create(EC2_NODE_CLASS, node_class())
        self._pool = self._api.create(NODE_POOL, general_pool()).value
        for manifest in daemon_sets():
            meta = self._api.create(DAEMON_SET, manifest).meta
            self._daemons.append(_pod_of(manifest, Owner("apps/v1", "DaemonSet", meta.name, meta.uid, True), {}))
        self._cluster.pod_listeners.append(self._show_pod)
        self._cluster.node_listeners.append(self._show_node)
        self._informers.claims.listen(self._claim_changed)
        self._informers.nodes.listen(self._node_changed)
        if self._settings.steering or self._settings.uses_gates:
            self._scheduler.nominees = self._reserved_for
            self._scheduler.gate_seconds = _GATE_SECONDS * self._settings.uses_gates
        controllers = provisioner.running(self._cluster, self._api, self._settings, self._on_event, self._pass_seconds)
        with controllers as self._context:
            self._context.gate_health.is_webhook_answering = True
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

    def _template(self, pod):
        key = pod.service, pod.revision
        if key not in self._templates:
            name, labels = f"{pod.service.name}-r{pod.revision}", {names.POD_TEMPLATE_HASH: f"r{pod.revision}"}
            owner = Owner("apps/v1", "ReplicaSet", name, name, True)
            self._templates[key] = _pod_of(workload(pod.service), owner, labels)
        return self._templates[key]

    def _show_pod(self, pod):
        key, now = f"default/{pod.name}", self._clock.now().replace(microsecond=0)
        if pod.is_gone:
            del self._pods[pod.name]
            self._api.remove(POD, key)
            return
        self._pods[pod.name] = pod
        shown = self._informers.pods.get(key) or self._named(self._template(pod), pod.name)
        changes = {
            "meta": replace(shown.meta, deleted_at=pod.stopped_at and now),
            "node_name": pod.node.name if pod.node else "",
            "phase": "Running" if pod.ready_at else "Pending",
            "is_ready": bool(pod.ready_at and not pod.stopped_at),
            "is_unschedulable": pod.is_unschedulable,
            "started_at": shown.started_at or (pod.node and now),
        }
        self._api.put_pod(replace(shown, **changes))

    def _named(self, template, name):
        created_at = self._clock.now().replace(microsecond=0)
        return replace(template, meta=replace(template.meta, name=name, uid=name, created_at=created_at))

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
        instance_type, offering = self._cluster.catalog.cheapest(claim.requirements)
        node = self._cluster.launch(instance_type.name, offering.zone)
        self._nodes[node.name], self._claim_names[node.name] = node, claim_name
        labels = node_labels(self._pool, instance_type, offering)
        claim = self._api.patch(NODE_CLAIM, claim_name, {"metadata": {"labels": labels}})
        fields = {"providerID": node.name, **_sizes(instance_type)}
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
            "status": {**_sizes(node.instance_type), "conditions": [Condition.met(READY)]},
        }
        hold = Hold(self._clock.now() + self._settings.hold_duration)
        self._api.patch(NODE, node.name, registration_patch(claim, self._api.create(NODE, manifest), hold))
        for daemon in self._daemons:
            pod = self._named(daemon, f"{daemon.meta.controller.name}-{node.name}")
            self._api.put_pod(replace(pod, node_name=node.name, phase="Running", is_ready=True))
        started = map(Condition.met, (REGISTERED, INITIALIZED))
        set_status(self._context, claim, *started, fields={"nodeName": node.name})
        self._clock.once(LATENCY, self._bind)

    def _bind(self):
        """Binds pending pods to the held nodes that have reservations for them, and uncordons each plan's nodes
        together.
        """
        hosts = {host.name: host for host in self._context.snapshot().hosts}
        held = [node for node in self._nodes.values() if node.is_cordoned and not node.is_tainted]
        planned = [(self._pods.get(pod.meta.name), node) for node in held for pod in hosts[node.name].pods]
        waiting, count = [(pod, node) for pod, node in planned if pod and not pod.node], None
        while count != len(waiting):
            count = len(waiting)
            for pod, node in waiting:
                if self._scheduler.feasible(pod, [node]):
                    self._cluster.bind(pod, node)
            waiting = [(pod, node) for pod, node in waiting if not pod.node]

        def plan_of(host):
            reservation = reservation_on(host, self._clock.now())
            return reservation and reservation.plan

        unfinished = {plan_of(host) for host in hosts.values() if not host.node and host.pods}
        for node in held:
            host = hosts[node.name]
            waited = (self._clock.now() - host.claim.true_since(INITIALIZED)).total_seconds()
            if plan_of(host) in unfinished and waited < _PLAN_WAIT_SECONDS:
                self._clock.once(_BINDER_TICK, self._bind)
            else:
                self._clock.once(_QUIET_SECONDS, self._release, node.name)

    def _release(self, node_name):
        if (node := self._informers.nodes.get(node_name)) is None:
            return
        self._api.patch(NODE, node_name, node.release_patch())
        claim, latest = self._claim_of(node_name), self._clock.now() + self._settings.reservation_linger
        if (reservation := claim.reservation) and is_for_scale_up(reservation) and reservation.expires > latest:
            annotate(self._context, claim, RESERVATION.patch(replace(reservation, expires=latest)))

    def _reserved_for(self, pod):
        template, now = self._template(pod), self._clock.now()
        for name, node in self._nodes.items():
            reservation = self._claim_of(name).reservation
            if reservation and now < reservation.expires and any(each.covers(template) for each in reservation.entries):
                remaining = reservation.remaining(self._informers.pods_by_node.get(name))
                if any(entry.covers(template) for entry in remaining):
                    yield node


def _sizes(instance_type):
    return {
        "capacity": instance_type.capacity.to_quantities(),
        "allocatable": instance_type.allocatable.to_quantities(),
    }
