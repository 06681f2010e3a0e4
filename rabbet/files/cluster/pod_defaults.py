"""What the API server adds to a pod on its way in: its priority, and its RuntimeClass's overhead and placement."""

from typing import Any

from rabbet.api.core.pod_constraints import CRITICAL_PRIORITIES
from rabbet.files.by_kind import Manifest, Manifests


class PodDefaults:
    def __init__(self, manifests: Manifests) -> None:
        self._notes = manifests.notes
        classes = manifests.checked("PriorityClass")
        self._priorities = CRITICAL_PRIORITIES | {each.name: each.body["value"] for each in classes}
        self._priorities[""] = min((e.body["value"] for e in classes if e.body.get("globalDefault")), default=0)
        self._runtimes = {each.name: each.body for each in manifests.checked("RuntimeClass")}

    def admit(self, manifest: Manifest, spec: dict[str, Any]) -> None:
        """Adds the defaults to the spec, in place. One with a priority has been admitted already."""
        if "priority" not in spec:
            name = spec.get("priorityClassName", "")
            if name not in self._priorities:
                self._notes.append(f"PriorityClass {name} is not in the files; its pods are given priority 0")
            spec["priority"] = self._priorities.get(name, 0)
        if name := spec.get("runtimeClassName"):
            self._apply_runtime(manifest, spec, name)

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
                at = ("spec",) if manifest.document.kind == "Pod" else ("spec", "template", "spec")
                raise manifest.document.error((*at, "nodeSelector", key), f"RuntimeClass {name} requires {value}")
        own = spec.get("tolerations", [])
        spec["tolerations"] = own + [each for each in scheduling.get("tolerations", []) if each not in own]
