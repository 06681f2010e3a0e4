"""The steering controller: nominates a reserved node for each pod that the webhook has gated, and lifts the gate."""

import time
from datetime import timedelta

import structlog
from prometheus_client import Counter, Gauge, Histogram

from provisioner.runtime.context import Context, now
from provisioner.runtime.watches import watch
from rabbet.api import names
from rabbet.api.core.node import Node
from rabbet.api.core.pod import Pod
from rabbet.api.core.pod_constraints import DEFAULT_SCHEDULER
from rabbet.disruption.execution.nomination import Release, next_releases
from rabbet.kube.client import (
    APPLY_PATCH,
    STRATEGIC_PATCH,
    ApiError,
    ConflictError,
    NotFoundError,
    with_resource_version,
)
from rabbet.kube.gates import PROBE_LEASE, STEERING_LEASE, lift_patch
from rabbet.kube.kinds import LEASE, POD
from rabbet.kube.workqueue import WorkQueue
from rabbet.scheduling.reservations import owner_key_of
from rabbet.state.reserved_owners import ReservedOwners
from rabbet.state.snapshot_builder import scheduler_snapshot

log = structlog.get_logger()

PODS, RENEW = "pods", "renew"
_BATCH = timedelta(seconds=0.05)
_RECHECK = timedelta(seconds=0.5)
_RENEW_INTERVAL = timedelta(seconds=3)
_LEASE_SECONDS = 10
# The scheduler learns of an uncordon from a watch, and would send the pod elsewhere until then.
_UNCORDON_SECONDS = 1.0

_PODS = Counter("rabbet_steering_pods", "Pods of owners that a disruption has reserved capacity for.", ["result"])
_GATE_SECONDS = Histogram(
    "rabbet_steering_gate_duration_seconds", "How long pods were gated.", buckets=(0.1, 0.25, 0.5, 1, 2.5, 5, 10, 15)
)
_ACTIVE = Gauge("rabbet_steering_gates_active", "1 while this replica leads and disruptions rely on scheduling gates.")


class SteeringController:
    def __init__(self, context: Context) -> None:
        self._context, self._health = context, context.gate_health
        if not context.settings.uses_gates:
            return
        informers = context.informers
        self._owners = ReservedOwners(informers.claims)
        self._gated = informers.pods.index(lambda pod: PODS if pod.awaits_nomination else "")
        self._gated_at: dict[str, float] = {}
        self._opened_at: dict[str, float] = {}
        self._failed_probes = 0
        _ACTIVE.set_function(lambda: context.leadership.is_active and not self._health.problem(now()))
        context.controller(
            "steering",
            lambda key: self.renew() if key == RENEW else self.release_pods(),
            watch(informers.pods, self._pod_changed),
            watch(informers.nodes, self._node_changed),
            initial_keys=[RENEW],
            workers=2,
            first_retry=0.1,
            longest_retry=1,
        )

    def release_pods(self) -> timedelta | None:
        if not (pods := self._gated.get(PODS)):
            return None
        context, moment = self._context, time.monotonic()
        gated = [(pod, timedelta(seconds=moment - self._gated_at.get(pod.meta.uid, moment))) for pod in pods]
        just_opened = {name for name, at in self._opened_at.copy().items() if moment - at < _UNCORDON_SECONDS}
        snapshot = scheduler_snapshot(context.informers.objects())
        context.each(self._release, next_releases(snapshot, gated, just_opened, now()))
        return _RECHECK

    def _release(self, release: Release) -> None:
        context, (pod, node_name) = self._context, release
        gated_at = self._gated_at.get(pod.meta.uid, time.monotonic())
        try:
            if node_name and not pod.nominated_node:
                self._nominate(pod, node_name)
            lifted = context.client.patch(POD, pod.meta.key, lift_patch(pod.meta), content_type=STRATEGIC_PATCH)
        except (ConflictError, NotFoundError):
            return
        except ApiError:
            # An admission policy may refuse every update of the pod. Then no more pods must be gated.
            self._record("lift_refused")
            raise
        context.informers.pods.record(lifted)
        _GATE_SECONDS.observe(time.monotonic() - gated_at)
        if not node_name:
            _PODS.labels("not_nominated").inc()

    def _nominate(self, pod: Pod, node_name: str) -> None:
        """A refusal only costs the pod its nomination."""
        context = self._context
        patch = {
            "metadata": with_resource_version(pod.meta, annotations={names.NOMINATED: node_name}),
            "status": {"nominatedNodeName": node_name},
        }
        try:
            context.informers.pods.record(context.client.patch(POD, pod.meta.key, patch, "status"))
        except (ConflictError, NotFoundError):
            raise
        except ApiError as error:
            log.warning("could not nominate a node", pod=pod.meta.key, node=node_name, error=str(error))
            self._record("nomination_refused")

    def renew(self) -> timedelta:
        """Tells the webhook that it may gate pods, and finds out whether it would."""
        if self._health.is_paused(now()):
            return _RENEW_INTERVAL
        try:
            self._renew_lease()
            is_answering = self._probe()
        except ApiError as error:
            log.warning("could not renew the steering Lease", error=str(error))
            is_answering = False
        self._failed_probes = 0 if is_answering else self._failed_probes + 1
        # One slow answer, or one from a replica that is stopping, changes nothing.
        if self._failed_probes != 1 and is_answering != self._health.is_webhook_answering:
            self._health.is_webhook_answering = is_answering
            log.info("the pod webhook answers" if is_answering else "the pod webhook has stopped answering")
        return _RECHECK if self._failed_probes == 1 else _RENEW_INTERVAL

    def _renew_lease(self) -> None:
        context = self._context
        spec = {
            "holderIdentity": context.leadership.election.identity,
            "leaseDurationSeconds": _LEASE_SECONDS,
            "renewTime": f"{now():%Y-%m-%dT%H:%M:%S.%fZ}",
        }
        context.client.request(
            "PATCH",
            LEASE.path(f"{context.settings.system_namespace}/{STEERING_LEASE}"),
            {"apiVersion": LEASE.api_version, "kind": LEASE.name, "metadata": {"name": STEERING_LEASE}, "spec": spec},
            query={"fieldManager": "rabbet", "force": "true"},
            content_type=APPLY_PATCH,
            timeout=5,
        )

    def _probe(self) -> bool:
        """A dry run with a pod would need the right to create pods."""
        context = self._context
        path, probe = LEASE.path(f"{context.settings.system_namespace}/"), {"metadata": {"name": PROBE_LEASE}}
        answer = context.client.request("POST", path, probe, query={"dryRun": "All"}, timeout=5)
        return names.GATED in LEASE.decode(answer).meta.labels

    def _pod_changed(self, queue: WorkQueue, old: Pod | None, new: Pod | None) -> None:
        if new and new.awaits_nomination:
            self._gated_at.setdefault(new.meta.uid, time.monotonic())
        elif old:
            self._gated_at.pop(old.meta.uid, None)
        if old and new and not old.node_name and not old.is_unschedulable:
            planned = new.meta.annotations.get(names.NOMINATED)
            if planned and (new.node_name or new.is_unschedulable):
                self._record("as_planned" if new.node_name == planned else "elsewhere")
        elif new and not old and self._has_missed_gate(new):
            self._record("not_gated")
        # A pod that is bound lets the next of its spread go.
        if self._gated_at and new and (new.awaits_nomination or (old and old.nominated_node)):
            queue.add(PODS, _BATCH)

    def _has_missed_gate(self, pod: Pod) -> bool:
        return (
            pod.is_unbound
            and not pod.is_unschedulable
            and pod.constraints.scheduler_name == DEFAULT_SCHEDULER
            and not self._health.problem(now())
            and self._owners.has(owner_key_of(pod), now())
        )

    def _node_changed(self, _: WorkQueue, old: Node | None, new: Node | None) -> None:
        if old and new and old.is_cordoned and not new.is_cordoned:
            self._opened_at[new.meta.name] = time.monotonic()
        elif old and not new:
            self._opened_at.pop(old.meta.name, None)

    def _record(self, result: str) -> None:
        if not self._context.leadership.is_active:
            return
        _PODS.labels(result).inc()
        was_paused = self._health.is_paused(now())
        self._health.record_landing(result == "as_planned", now())
        if not was_paused and self._health.is_paused(now()):
            log.warning("falling back to unsteered disruptions", reason=self._health.problem(now()))
