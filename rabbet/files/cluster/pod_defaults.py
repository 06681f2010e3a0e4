"""What the API server adds to a pod on its way in: priority, default requests, and its RuntimeClass's fields."""

from typing import Any

from rabbet.api.core.pod_constraints import CRITICAL_PRIORITIES
from rabbet.files.by_kind import Manifest, Manifests
from rabbet.files.cluster.limit_ranges import LimitRanges

_POD_SPECS = {"Pod": ("spec",), "CronJob": ("spec", "jobTemplate", "spec", "template", "spec")}


class PodDefaults:
    def __init__(self, manifests: Manifests) -> None:
        self._notes = manifests.notes
        classes = manifests.checked("PriorityClass")
        self._priorities = CRITICAL_PRIORITIES | {each.name: each.body["value"] for each in classes}
        self._priorities[""] = min((e.body["value"] for e in classes if e.body.get("globalDefault")), default=0)
        self._runtimes = {each.name: each.body for each in manifests.checked("RuntimeClass")}
        self._limit_ranges = LimitRanges(manifests.checked("LimitRange"))

    def admit(self, manifest: Manifest, spec: dict[str, Any]) -> None:
        """Adds the defaults to the spec, in place. One with a priority has been admitted already."""
        if "priority" not in spec:
            name = spec.get("priorityClassName", "")
            if name not in self._priorities:
                self._notes.append(f"PriorityClass {name} is not in the files; its pods are given priority 0")
            spec["priority"] = self._priorities.get(name, 0)
        if name := spec.get("runtimeClassName"):
            self._apply_runtime(manifest, spec, name)
        exists = manifest.document.kind == "Pod" and "phase" in manifest.body.get("status", {})
        if not exists and (refusal := self._limit_ranges.apply(manifest.namespace, spec)):
            self._notes.append(f"Kubernetes would refuse the pods of {manifest.document.title}: {refusal}")

    def _apply_runtime(self, manifest: Manifest, spec: dict[str, Any], name: str) -> None:
        runtime = self._runtimes.get(name)
        if runtime is None:
            if "overhead" not in spec:
                self._notes.append(f"RuntimeClass {name} is not in the files; its pods are given no overhead")
            return
        spec.setdefault("overhead", runtime.get("overhead", {}).get("podFixed", {}))
        scheduling = runtime.get("scheduling", {})
        for key, value in scheduling.get("nodeSelector", {}).items():
            if spec.setdefault("nodeSelector", {}).setdefault(key, value) != value:
                at = _POD_SPECS.get(manifest.document.kind, ("spec", "template", "spec"))
                raise manifest.document.error((*at, "nodeSelector", key), f"RuntimeClass {name} requires {value}")
        own = spec.get("tolerations", [])
        spec["tolerations"] = own + [each for each in scheduling.get("tolerations", []) if each not in own]
