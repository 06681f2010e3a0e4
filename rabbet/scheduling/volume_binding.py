"""Whether unbound claims would get volumes on one node, as the scheduler's VolumeBinding plugin decides it."""

from collections.abc import Iterable, Sequence

from rabbet.api import names
from rabbet.api.core.volumes import Storage, Volume
from rabbet.scheduling.refusal import Refusal
from rabbet.scheduling.snapshot import StateNode
from rabbet.scheduling.volumes import Mount, free_volumes


def binding_refusal(own: Sequence[Mount], others: Iterable[Mount], host: StateNode, storage: Storage) -> Refusal | None:
    """Why one of a pod's unbound claims gets no volume. `others` are those of the pods already on the node."""
    taken: set[str] = set()
    earlier = {mount.claim: mount for mount in others}
    awaited = {mount.seeks_in for mount in earlier.values() if not _take(mount, host, storage, taken)}
    for mount in sorted(own, key=lambda each: storage.claims[each.claim].size_bytes):
        if mount.claim in earlier or _take(mount, host, storage, taken):
            continue
        # Nothing tells how many volumes a node will publish, so only one pod waits for them.
        can_appear = not mount.is_local or (mount.seeks_in not in awaited and _may_publish(mount, host, storage))
        if not can_appear or not any(term.matches(host.name, host.labels) for term in mount.node_terms):
            message = f"volume claim {mount.claim} finds no free volume of StorageClass {mount.seeks_in} there"
            return Refusal("volume-topology", message, is_temporary=True)
    return None


def _take(mount: Mount, host: StateNode, storage: Storage, taken: set[str]) -> bool:
    """Adds to `taken` the smallest free volume that the claim could have on the node, if there is one."""

    def is_reachable(volume: Volume) -> bool:
        return any(term.matches(host.name, host.labels) for term in volume.node_terms)

    claim = storage.claims[mount.claim]
    local = storage.index.local.get(mount.seeks_in, {}).get(host.labels.get(names.HOSTNAME, host.name), ())
    for alike in (*([each] for each in local if each.suits(claim)), *free_volumes(mount, storage)):
        if is_reachable(alike[0]) and (volume := next((each for each in alike if each.meta.name not in taken), None)):
            taken.add(volume.meta.name)
            return True
    return False


def _may_publish(mount: Mount, host: StateNode, storage: Storage) -> bool:
    """Whether the node has no volume of the class yet, and is new enough to have been launched for the claim."""
    if host.labels.get(names.HOSTNAME, host.name) in storage.index.local.get(mount.seeks_in, {}):
        return False
    if host.is_starting or host.node is None:
        return True
    claimed, joined = storage.claims[mount.claim].meta.created_at, host.node.meta.created_at
    return host.claim is not None and claimed is not None and joined is not None and claimed <= joined
