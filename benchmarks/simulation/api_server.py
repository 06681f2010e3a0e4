"""An API server in memory, with the methods of the product's client. Its watches have no lag."""

import itertools
from collections import defaultdict

import msgspec
from msgspec.structs import replace

from rabbet.api.meta import timestamp
from rabbet.cloud.aws.api.kind import EC2_NODE_CLASS
from rabbet.kube.client import ConflictError, NotFoundError
from rabbet.kube.kinds import DAEMON_SET, NODE, NODE_CLAIM, NODE_POOL, POD
from rabbet.state.informers import InformersWithNodePools


def _merged(old, patch):
    if not isinstance(patch, dict):
        return patch
    old = old if isinstance(old, dict) else {}
    merged = old | {key: _merged(old.get(key), value) for key, value in patch.items()}
    return {key: value for key, value in merged.items() if value is not None}


class ApiServer:
    """Pods are kept decoded, for speed, and the only write to them is an eviction."""

    def __init__(self, clock, random, evict):
        self._clock, self._random, self._evict = clock, random, evict
        self._versions, self._manifests = itertools.count(1), defaultdict(dict)
        self.informers = informers = InformersWithNodePools(self, EC2_NODE_CLASS)
        caches = (
            informers.pods,
            informers.nodes,
            informers.claims,
            informers.pools,
            informers.classes,
            informers.daemon_sets,
        )
        self._caches = dict(zip((POD, NODE, NODE_CLAIM, NODE_POOL, EC2_NODE_CLASS, DAEMON_SET), caches, strict=True))
        for cache in caches:
            cache._synced.set()

    def get(self, kind, key):
        return self._caches[kind].get(key)

    def list(self, kind, *, fields):
        assert kind is POD
        return self.informers.pods_by_node.get(fields.removeprefix("spec.nodeName="))

    def create(self, kind, body):
        suffix, given = f"{self._random.getrandbits(32):08x}", body["metadata"]
        name, now = given.get("name") or given["generateName"] + suffix, timestamp(self._clock.now())
        metadata = {**given, "name": name, "uid": suffix, "generation": 1, "creationTimestamp": now}
        return self._store(kind, {}, {**body, "apiVersion": kind.api_version, "kind": kind.name, "metadata": metadata})

    def patch(self, kind, key, patch, subresource=""):
        if (old := self._manifests[kind].get(key)) is None:
            raise NotFoundError(404, "NotFound", f"{key} does not exist")
        version = old["metadata"]["resourceVersion"]
        if patch.get("metadata", {}).get("resourceVersion", version) != version:
            raise ConflictError(409, "Conflict", f"{key} has changed")
        return self._store(kind, old, patch)

    def delete(self, kind, meta, *, if_unchanged=False):
        """The object stays, as if for a finalizer, until it is removed."""
        return bool(self.patch(kind, meta.key, {"metadata": {"deletionTimestamp": timestamp(self._clock.now())}}))

    def request(self, method, path, body, **_):
        assert path.endswith("/eviction"), f"{method} {path} is not simulated"
        self._evict(body["metadata"]["name"])

    def put_pod(self, pod):
        self.informers.pods.record(replace(pod, meta=replace(pod.meta, resource_version=str(next(self._versions)))))

    def remove(self, kind, key):
        self._manifests[kind].pop(key, None)
        self._caches[kind]._change(key, None)

    def _store(self, kind, old, patch):
        manifest = _merged(old, msgspec.json.decode(msgspec.json.encode(patch)))
        manifest["metadata"] = {**manifest["metadata"], "resourceVersion": str(next(self._versions))}
        item = kind.decode(msgspec.json.encode(manifest))
        self._manifests[kind][item.meta.key] = manifest
        return self._caches[kind].record(item)
