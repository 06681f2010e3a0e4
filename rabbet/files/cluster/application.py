"""The workloads of an application, each with the number of pods that it has at rest or at its peak."""

import copy
from collections.abc import Iterator

from msgspec import Struct

from rabbet.api.core.replicated import job_parallelism
from rabbet.files.by_kind import Manifest, Manifests
from rabbet.files.skipped import Skipped, unknown_makers_of_pods

JOB_KINDS = ("Job", "CronJob")
_SCALED_KINDS = ("Deployment", "ReplicaSet", "StatefulSet", "Rollout")
_PAUSED, _PAUSED_REPLICAS = "autoscaling.keda.sh/paused", "autoscaling.keda.sh/paused-replicas"

Key = tuple[str, str, str]
"""Kind, namespace and name. Not the uid, so that a manifest can stand in for its namesake in a dump."""


class Count(Struct, frozen=True):
    """A number of pods, and the field that asks for it."""

    pods: int
    source: Manifest
    path: tuple[str, ...]


def key_of(manifest: Manifest) -> Key:
    return manifest.document.kind, manifest.namespace, manifest.name


def controller_of(manifest: Manifest) -> Key | None:
    owners = (each for each in manifest.body["metadata"].get("ownerReferences", ()) if each.get("controller"))
    return next(((each.get("kind", ""), manifest.namespace, each.get("name", "")) for each in owners), None)


class Application:
    """Every workload has `spec.template`: a CronJob's spec is its Job's, and a workloadRef is resolved."""

    def __init__(self, manifests: Manifests, *, at_peak: bool) -> None:
        self._notes = manifests.notes
        self.workloads = {key_of(each): each for kind in (*_SCALED_KINDS, "Job") for each in manifests.checked(kind)}
        self.skipped = list(unknown_makers_of_pods(manifests.unread))
        rest = {key: _as_written(each) for key, each in self.workloads.items()}
        for key, count in self._resolve_references(manifests):
            rest[key] = count
        peak, scaled = dict(rest), set[Key]()
        for key, least, most in self._autoscaled(manifests):
            if key in scaled:
                self._notes.append(f"{key[0]} {key[2]} has several autoscalers; the largest counts are used")
                least, most = (
                    max(pair, key=lambda each: each.pods) for pair in ((least, rest[key]), (most, peak[key]))
                )
            rest[key], peak[key] = least, most
            scaled.add(key)
        running = {controller_of(self.workloads[key]) for key in self.workloads if key[0] == "Job" and rest[key].pods}
        for each in manifests.checked("CronJob"):
            key, job = key_of(each), Manifest(each.document, each.body | {"spec": each.spec["jobTemplate"]["spec"]})
            path = ("spec", "jobTemplate", "spec", "parallelism")
            self.workloads[key], rest[key] = job, Count(0, each, path)
            peak[key] = Count(0 if each.spec.get("suspend") or key in running else _job_pods(job), each, path)
        self.counts = peak if at_peak else rest
        self.more_at_peak = sum(peak[key].pods - self.counts[key].pods for key in self.workloads)

    def _resolve_references(self, manifests: Manifests) -> Iterator[tuple[Key, Count]]:
        """Gives each Rollout the template that it refers to. Yields the workloads that are then scaled to nothing."""
        templates = {key: each.spec["template"] for key, each in self.workloads.items() if key[0] != "Rollout"}
        templates |= {key_of(each): each.body["template"] for each in manifests.checked("PodTemplate")}
        for key, rollout in list(self.workloads.items()):
            if not (reference := rollout.spec.get("workloadRef")):
                continue
            source = (reference["kind"], rollout.namespace, reference["name"])
            if source not in templates:
                self._skip(rollout, source)
                del self.workloads[key]
                continue
            rollout.spec["template"] = copy.deepcopy(templates[source])
            if source[0] == "Deployment" and reference.get("scaleDown") in ("onsuccess", "progressively"):
                yield source, Count(0, rollout, ("spec", "workloadRef"))

    def _autoscaled(self, manifests: Manifests) -> Iterator[tuple[Key, Count, Count]]:
        scaled_objects = {key_of(each): each for each in manifests.checked("ScaledObject")}
        hpas = (e for e in manifests.checked("HorizontalPodAutoscaler") if controller_of(e) not in scaled_objects)
        kinds = {kind.lower(): kind for kind in _SCALED_KINDS}
        for scaler in (*hpas, *scaled_objects.values()):
            target = scaler.spec["scaleTargetRef"]
            kind = target.get("kind") or "Deployment"
            key = (kinds.get(kind.lower(), kind), scaler.namespace, target["name"])
            if key not in self.workloads or key[0] not in _SCALED_KINDS:
                self._skip(scaler, key)
            elif counts := self._range(scaler, self.workloads[key]):
                yield key, *counts

    def _range(self, scaler: Manifest, workload: Manifest) -> tuple[Count, Count] | None:
        """At rest and at the peak. None when the autoscaler leaves the workload alone."""
        written, is_keda = _as_written(workload), scaler.document.kind == "ScaledObject"
        annotations = scaler.body["metadata"].get("annotations", {}) if is_keda else {}
        if "deletionTimestamp" in workload.body["metadata"]:
            return None
        if (paused_at := annotations.get(_PAUSED_REPLICAS)) is not None:
            path = ("metadata", "annotations", _PAUSED_REPLICAS)
            if not (paused_at.isascii() and paused_at.isdecimal() and len(paused_at) < 10):
                raise scaler.document.error(path, 'must be a number of replicas, such as "0"')
            return (Count(int(paused_at), scaler, path),) * 2
        if annotations.get(_PAUSED, "").lower() in ("true", "t", "1"):
            return None
        fields = ("minReplicaCount", "maxReplicaCount") if is_keda else ("minReplicas", "maxReplicas")
        least, most = (Count(scaler.spec[field], scaler, ("spec", field)) for field in fields)
        is_kedas = is_keda or (controller_of(scaler) or ("",))[0] == "ScaledObject"
        if least.pods and not written.pods and not is_kedas:
            self._notes.append(f"{workload.document.title} has replicas: 0, which turns its autoscaler off")
            return None
        # One that was read from a cluster has been at work, and the workload's replicas are its doing.
        status = scaler.body.get("status", {})
        if (status.get("desiredReplicas") or status.get("conditions")) and written.pods <= most.pods:
            return (written if written.pods >= least.pods or not written.pods else least), most
        return least, most

    def _skip(self, manifest: Manifest, missing: Key) -> None:
        kind, namespace, name = missing
        # A chart may write the namespace on some objects and leave it to the release on others.
        namesakes = (each[1] for each in self.workloads if each[::2] == (kind, name) and each != missing)
        other = next(namesakes, None)
        where = f"is in namespace {other}, not {namespace}; -n sets the default" if other else "was not read"
        self.skipped.append(Skipped.of(manifest.document, f"it refers to {kind} {name}, which {where}"))


def _as_written(workload: Manifest) -> Count:
    if workload.document.kind == "Job":
        return Count(_job_pods(workload), workload, ("spec", "parallelism"))
    is_deleting = "deletionTimestamp" in workload.body["metadata"]
    return Count(0 if is_deleting else workload.spec.get("replicas", 1), workload, ("spec", "replicas"))


def _job_pods(job: Manifest) -> int:
    spec, status = job.spec, job.body.get("status", {})
    conditions = status.get("conditions", ())
    has_ended = any(each.get("type") in ("Complete", "Failed") and each["status"] == "True" for each in conditions)
    if has_ended or spec.get("suspend") or "deletionTimestamp" in job.body["metadata"]:
        return 0
    return job_parallelism(spec.get("parallelism", 1), spec.get("completions"), status.get("succeeded", 0))
