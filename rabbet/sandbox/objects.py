"""kubectl's verbs on objects of any kind, without a process for each call."""

import json
from contextlib import suppress
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

from rabbet.kube.client import APPLY_PATCH, JSON, MERGE_PATCH, Client, NotFoundError
from rabbet.sandbox.bundled import Manifest
from rabbet.sandbox.errors import SandboxError


class Objects:
    """A client for objects of any kind, named as in a manifest (`NodeClaim`).

    A cluster-scoped kind ignores the namespace.
    """

    def __init__(self, kubeconfig: Path) -> None:
        self.client = Client.connect(kubeconfig, agent="rabbet-sandbox", qps=5000, burst=5000)
        self._kinds: dict[str, tuple[str, str, bool]] = {}

    def request(self, method: str, path: str, body: object = None, content_type: str = JSON) -> Any:
        return json.loads(self.client.request(method, path, body, content_type=content_type, timeout=120))

    def path(self, kind: str, name: str = "", namespace: str | None = "default", api_version: str = "") -> str:
        if kind not in self._kinds:
            self._discover()
        if kind not in self._kinds:
            raise SandboxError(f"the API server has no kind {kind}")
        preferred_version, plural, is_namespaced = self._kinds[kind]
        scope = f"/namespaces/{namespace}" if is_namespaced and namespace else ""
        return f"{_prefix(api_version or preferred_version)}{scope}/{plural}/{name}".rstrip("/")

    def get(self, kind: str, name: str, namespace: str = "default") -> Manifest | None:
        try:
            found: Manifest = self.request("GET", self.path(kind, name, namespace))
        except NotFoundError:
            return None
        return found

    def apply(self, manifest: Manifest) -> Manifest:
        """Server-side apply."""
        metadata = manifest["metadata"]
        namespace = metadata.get("namespace", "default")
        path = self.path(manifest["kind"], metadata["name"], namespace, manifest["apiVersion"])
        query = "?fieldManager=rabbet-sandbox&force=true&fieldValidation=Strict"
        stored: Manifest = self.request("PATCH", path + query, manifest, APPLY_PATCH)
        return stored

    def patch(self, kind: str, name: str, patch: Manifest, namespace: str = "default") -> Manifest:
        """A JSON merge patch. The name may end in a subresource, as in `web/status`."""
        stored: Manifest = self.request("PATCH", self.path(kind, name, namespace), patch, MERGE_PATCH)
        return stored

    def delete(self, kind: str, name: str = "", namespace: str = "default", grace_seconds: int | None = None) -> None:
        """With no name, all of the kind. It neither waits for finalizers nor minds that the object is gone."""
        options = {"propagationPolicy": "Background", "gracePeriodSeconds": grace_seconds}
        with suppress(NotFoundError):
            self.request("DELETE", self.path(kind, name, namespace), options)

    def list(self, kind: str, namespace: str | None = None, labels: str = "", fields: str = "") -> list[Manifest]:
        """In all namespaces unless one is given."""
        query = urlencode({"labelSelector": labels, "fieldSelector": fields})
        items: list[Manifest] = self.request("GET", f"{self.path(kind, '', namespace)}?{query}")["items"]
        return items

    def _discover(self) -> None:
        groups = self.request("GET", "/apis")["groups"]
        # Later ones win: each group's preferred version, and then the core group, so that Event is the core one.
        for version in [*(each["groupVersion"] for group in groups for each in reversed(group["versions"])), "v1"]:
            for resource in self.request("GET", _prefix(version))["resources"]:
                if "/" not in resource["name"]:
                    self._kinds[resource["kind"]] = (version, resource["name"], resource["namespaced"])


def _prefix(api_version: str) -> str:
    return f"/apis/{api_version}" if "/" in api_version else f"/api/{api_version}"
