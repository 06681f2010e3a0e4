"""The pods that the files hold, and those that their workloads would still create."""

import hashlib
import itertools
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import msgspec
from msgspec.structs import replace

from rabbet.api import names
from rabbet.api.core.pod import Pod, decode_pod
from rabbet.api.meta import Meta, Owner
from rabbet.files.by_kind import Manifest, Manifests
from rabbet.files.cluster.application import JOB_KINDS, Application, Count, Key, controller_of, key_of
from rabbet.files.cluster.pod_defaults import PodDefaults
from rabbet.files.cluster.storage import StorageBuilder

MAX_PODS = 250_000
MAX_MOUNTS = 250_000

_REVISION_LABELS = {
    "Deployment": names.POD_TEMPLATE_HASH,
    "Rollout": names.ROLLOUT_TEMPLATE_HASH,
    "StatefulSet": "controller-revision-hash",
}
_WITH_REPLICA_SETS = ("Deployment", "Rollout")


class Workloads:
    def __init__(
        self, manifests: Manifests, application: Application, admission: PodDefaults, storage: StorageBuilder
    ) -> None:
        self._admission, self._storage = admission, storage
        self._workloads = dict(application.workloads)
        self._counts = application.counts
        self._sets: dict[Key, list[Manifest]] = defaultdict(list)
        self._deployments: dict[Key, Key] = {}
        for key, each in list(self._workloads.items()):
            if key[0] == "ReplicaSet" and (owner := controller_of(each)) and owner in self._workloads:
                self._sets[owner].append(self._workloads.pop(key))
                self._deployments[key] = owner
        _check_total((each, self._counts[key]) for key, each in self._workloads.items())
        self._listed = [self._listed_pod(each) for each in manifests.checked("Pod")]
        self._taken = {pod.meta.key for pod in self._listed}

    def pods(self) -> list[Pod]:
        owned: dict[Key | None, list[Pod]] = defaultdict(list)
        for pod in self._listed:
            if not pod.is_finished:
                owned[self._owner(pod)].append(pod)
        pods = owned.pop(None, [])
        # StatefulSets first, because only their pods' names are not ours to choose.
        for key, workload in sorted(self._workloads.items(), key=lambda item: (item[0][0] != "StatefulSet", item[0])):
            present = [pod for pod in owned[key] if pod.is_active]
            bound = [pod for pod in present if pod.node_name]
            wanted = self._counts[key].pods
            waiting = [pod for pod in present if not pod.node_name][: max(0, wanted - len(bound))]
            pods += bound + waiting + [pod for pod in owned[key] if not pod.is_active and key[0] != "StatefulSet"]
            if (missing := wanted - len(bound) - len(waiting)) > 0:
                pods += itertools.islice(self._new_pods(workload, bound + waiting), missing)
        return pods

    def _owner(self, pod: Pod) -> Key | None:
        controller = pod.meta.controller
        if controller is None:
            return None
        key = (controller.kind, pod.meta.namespace, controller.name)
        candidates = [self._deployments.get(key, key)]
        if controller.kind == "ReplicaSet":
            kind = "Rollout" if names.ROLLOUT_TEMPLATE_HASH in pod.meta.labels else "Deployment"
            candidates.append((kind, pod.meta.namespace, pod.workload.partition("/")[2]))
        return next((each for each in candidates if each in self._workloads), None)

    def _listed_pod(self, manifest: Manifest) -> Pod:
        self._admission.admit(manifest, manifest.spec)
        self._add_ephemeral_claims(manifest, manifest.name, manifest.spec)
        return manifest.decode(decode_pod)

    def _add_ephemeral_claims(self, owner: Manifest, pod_name: str, spec: dict[str, Any]) -> None:
        for volume in spec.get("volumes", ()):
            if "ephemeral" in volume:
                template = volume["ephemeral"]["volumeClaimTemplate"]
                self._storage.add_claim(owner, f"{pod_name}-{volume.get('name', '')}", template)

    def _new_pods(self, workload: Manifest, present: Sequence[Pod]) -> Iterator[Pod]:
        kind, namespace, name = key_of(workload)
        template = workload.spec["template"]
        spec, labels = template["spec"], template.get("metadata", {}).get("labels", {})
        self._admission.admit(workload, spec)
        claims = workload.spec.get("volumeClaimTemplates", [])
        templates = {each.get("metadata", {}).get("name", ""): each for each in claims}
        # A claim template takes the place of a volume of the same name.
        spec["volumes"] = [each for each in spec.get("volumes", []) if each.get("name") not in templates]
        labels = labels | self._controller_labels(workload, present)
        owner = Owner("", "Job" if kind in JOB_KINDS else kind, name, workload.body["metadata"]["uid"], controller=True)
        if kind in _WITH_REPLICA_SETS:
            owner = replace(owner, kind="ReplicaSet", name=f"{name}-{labels[_REVISION_LABELS[kind]]}")
        annotations = template.get("metadata", {}).get("annotations", {})
        metadata = {"namespace": namespace, "labels": labels, "annotations": annotations}
        sample = workload.decode(decode_pod, {"metadata": metadata, "spec": spec})
        sample = replace(sample, has_node_name=bool(sample.node_name))
        shared = tuple(e["persistentVolumeClaim"]["claimName"] for e in spec["volumes"] if "persistentVolumeClaim" in e)
        ephemeral = [each.get("name", "") for each in spec["volumes"] if "ephemeral" in each]
        owners, running = (owner,), {pod.meta.name for pod in present}
        for ordinal in itertools.count(workload.spec.get("ordinals", {}).get("start", 0)):
            pod_name, own_labels = f"{owner.name}-{ordinal}", labels
            key = f"{namespace}/{pod_name}"
            if pod_name in running or (kind != "StatefulSet" and key in self._taken):
                continue
            self._taken.add(key)
            if kind == "StatefulSet":
                identity = {
                    "statefulset.kubernetes.io/pod-name": pod_name,
                    "apps.kubernetes.io/pod-index": f"{ordinal}",
                }
                own_labels = labels | identity
            used = shared
            if templates or ephemeral:
                for prefix, claim in templates.items():
                    self._storage.add_claim(workload, f"{prefix}-{pod_name}", claim)
                self._add_ephemeral_claims(workload, pod_name, spec)
                used += (*(f"{each}-{pod_name}" for each in templates), *(f"{pod_name}-{each}" for each in ephemeral))
            meta = Meta(pod_name, namespace, key, labels=own_labels, annotations=sample.meta.annotations, owners=owners)
            yield replace(sample, meta=meta, volume_claims=used)

    def _controller_labels(self, workload: Manifest, present: Sequence[Pod]) -> dict[str, str]:
        """The labels that a controller adds. `matchLabelKeys` often names them, so they are the newest pod's."""
        kind = workload.document.kind
        if kind in JOB_KINDS:
            return dict.fromkeys(("job-name", "batch.kubernetes.io/job-name"), workload.name)
        if kind == "ReplicaSet":
            return {}
        key = _REVISION_LABELS[kind]
        sets = sorted((each.body["metadata"] for each in self._sets[key_of(workload)]), key=_revision)
        pods = sorted(present, key=lambda pod: pod.meta.created_at.timestamp() if pod.meta.created_at else 0)
        known = [pod.meta.labels.get(key) for pod in pods] + [each.get("labels", {}).get(key) for each in sets]
        digest = hashlib.sha256(msgspec.json.encode([workload.name, workload.spec["template"]], order="sorted"))
        return {key: next(filter(None, reversed(known)), digest.hexdigest()[:10])}


def _revision(metadata: dict[str, Any]) -> tuple[int, str]:
    revision = metadata.get("annotations", {}).get(names.DEPLOYMENT_REVISION, "")
    return len(revision), revision


def _mounts_of_replica(workload: Manifest) -> int:
    volumes = workload.spec["template"]["spec"].get("volumes", ())
    claimed = sum("ephemeral" in each or "persistentVolumeClaim" in each for each in volumes)
    return claimed + len(workload.spec.get("volumeClaimTemplates", ()))


def _check_total(workloads: Iterable[tuple[Manifest, Count]]) -> None:
    """Refuses workloads with more pods or volume claims than memory holds."""
    pods = mounts = 0
    for workload, count in workloads:
        pods += count.pods
        mounts += count.pods * _mounts_of_replica(workload)
        for what, total, limit in (("replicas", pods, MAX_PODS), ("volume claims of replicas", mounts, MAX_MOUNTS)):
            if total > limit:
                problem = f"brings the {what} to {total:,} in all; the limit is {limit:,}"
                raise count.source.document.error(count.path, problem)
