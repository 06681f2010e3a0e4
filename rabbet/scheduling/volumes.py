"""What a pod's PersistentVolumeClaims require of its node."""

from collections.abc import Iterator
from functools import lru_cache

from msgspec import Struct
from msgspec.structs import replace

from rabbet.api import names
from rabbet.api.core.pod import Pod
from rabbet.api.core.volumes import (
    LOCAL_DISK_GB,
    NO_PROVISIONER,
    UNATTACHED_DRIVERS,
    Storage,
    StorageClass,
    Volume,
    VolumeClaim,
)
from rabbet.api.requirements import Expression, Requirements
from rabbet.api.selectors import NodeTerm
from rabbet.scheduling.refusal import Refusal

_SELECTED_NODE = "volume.kubernetes.io/selected-node"
_PLACES = (names.ZONE, names.ZONE_ID, names.REGION)


class Mount(Struct, frozen=True):
    """One PersistentVolumeClaim of a pod, with the nodes that could mount it."""

    claim: str
    """`namespace/name`."""
    driver: str = ""
    node_terms: tuple[NodeTerm, ...] = ()
    """The node must match one, unless the claim finds a free volume there."""
    is_exclusive: bool = False
    """ReadWriteOncePod."""
    problem: Refusal | None = None
    """Why no node will do."""
    is_single_node: bool = False
    """ReadWriteOnce: the pods that share it must share a node."""
    seeks_in: str = ""
    """The StorageClass among whose free volumes the scheduler looks for one, if the claim is unbound."""
    is_local: bool = False
    """Whether it is unbound, and nodes publish the volumes of its class once they have joined."""

    @property
    def no_volume(self) -> Refusal:
        what = f"suits no free volume of StorageClass {self.seeks_in}, which cannot create one"
        return _problem(self.claim, what, "create a PersistentVolume of its size and access modes")

    @property
    def in_use(self) -> Refusal:
        message = f"volume claim {self.claim} is ReadWriteOncePod and another pod has it"
        return Refusal("volume-in-use", message, is_temporary=True)


def mounts_of(pod: Pod, storage: Storage) -> tuple[Mount, ...]:
    """For a pod that has a node, these are the mounts of the pod that would succeed it."""
    keys = (f"{pod.meta.namespace}/{name}" for name in dict.fromkeys(pod.volume_claims))
    return tuple(_successors_mount(pod, key, storage) or _mount(key, storage) for key in keys)


def is_ephemeral(claim: VolumeClaim, pod: Pod) -> bool:
    """Whether the claim is deleted with the pod, as that of a generic ephemeral volume is."""
    return any(owner.uid == pod.meta.uid for owner in claim.meta.owners)


def _successors_mount(pod: Pod, key: str, storage: Storage) -> Mount | None:
    """The new volume that replaces an ephemeral one, if its StorageClass makes it wherever the successor goes."""
    claim = storage.claims.get(key)
    if claim is None or not pod.node_name or not is_ephemeral(claim, pod):
        return None
    storage_class = _class_of(claim, storage)
    if storage_class is None or not storage_class.waits_for_consumer or storage_class.driver == NO_PROVISIONER:
        return None
    return Mount(key, storage_class.driver, storage_class.node_terms)


def _mount(key: str, storage: Storage) -> Mount:
    claim = storage.claims.get(key)
    if claim is None:
        return Mount(key, problem=_problem(key, "does not exist", hint="create the PersistentVolumeClaim"))
    mount = _bound(claim, storage) if claim.volume_name else _unbound(claim, storage)
    if "ReadWriteOncePod" in claim.access_modes:
        mount = replace(mount, is_exclusive=True)
    if claim.meta.is_deleting:
        return replace(mount, problem=_problem(key, "is being deleted"))
    if claim.phase == "Lost":
        return replace(mount, problem=_problem(key, f"has lost its volume {claim.volume_name}"))
    return mount


def mount_on(claim: VolumeClaim, volume: Volume) -> Mount:
    """The claim's mount once it has that volume."""
    is_single_node = _is_single_node(volume.driver, volume.access_modes or claim.access_modes)
    return Mount(claim.meta.key, volume.driver, volume.node_terms, is_single_node=is_single_node)


def _is_single_node(driver: str, access_modes: tuple[str, ...]) -> bool:
    return access_modes == ("ReadWriteOnce",) and driver not in ("", *UNATTACHED_DRIVERS)


def _bound(claim: VolumeClaim, storage: Storage) -> Mount:
    key, volume = claim.meta.key, storage.volumes.get(claim.volume_name)
    if volume is None:
        return Mount(key, problem=_problem(key, f"names volume {claim.volume_name}, which does not exist"))
    mount = mount_on(claim, volume)
    return mount if claim.is_bound else replace(mount, problem=_problem(key, "is not bound yet", is_temporary=True))


def _class_of(claim: VolumeClaim, storage: Storage) -> StorageClass | None:
    if claim.storage_class is not None:
        return storage.classes.get(claim.storage_class)
    # Of several defaults, Kubernetes takes the newest, and then the first by name.
    return min(
        (each for each in storage.classes.values() if each.is_default),
        key=lambda each: (-each.meta.created_at.timestamp() if each.meta.created_at else 0, each.meta.name),
        default=None,
    )


def _unbound(claim: VolumeClaim, storage: Storage) -> Mount:
    key, storage_class = claim.meta.key, _class_of(claim, storage)
    if storage_class is None and claim.storage_class:
        return Mount(key, problem=_problem(key, f"names StorageClass {claim.storage_class}, which does not exist"))
    if storage_class is None:
        return Mount(key, problem=_problem(key, "has no volume and no StorageClass", hint="set its storageClassName"))
    name, driver, terms = storage_class.meta.name, storage_class.driver, storage_class.node_terms
    if not storage_class.waits_for_consumer:
        hint = f"set volumeBindingMode: WaitForFirstConsumer on StorageClass {name}"
        return Mount(key, driver, terms, problem=_problem(key, "is not bound yet", hint, is_temporary=True))
    index = storage.index
    if promised := index.promised.get(key):
        return mount_on(claim, promised)
    is_single_node = _is_single_node(driver, claim.access_modes)
    if selected := claim.meta.annotations.get(_SELECTED_NODE):
        only = Requirements.of_labels({"metadata.name": selected})
        return Mount(key, driver, tuple(NodeTerm(term.labels, only) for term in terms), is_single_node=is_single_node)
    if driver != NO_PROVISIONER:
        has_volumes = name in index.local or bool(index.remote.get(name))
        return Mount(key, driver, terms, is_single_node=is_single_node, seeks_in=name if has_volumes else "")
    # A class with no volume at all may be one whose nodes have yet to be launched.
    if name in index.local or name not in index.remote:
        terms = _with_local_disks(terms, claim.size_bytes)
        return Mount(key, "", terms, is_single_node=is_single_node, seeks_in=name, is_local=True)
    mount = Mount(key, seeks_in=name)
    return mount if any(free_volumes(mount, storage)) else replace(mount, problem=mount.no_volume)


def free_volumes(mount: Mount, storage: Storage) -> Iterator[list[Volume]]:
    """The free volumes that suit its claim and are not local, in lists of interchangeable ones, smallest first."""
    claim = storage.claims[mount.claim]
    return (alike for alike in storage.index.remote.get(mount.seeks_in, {}).values() if alike[0].suits(claim))


@lru_cache(maxsize=256)
def _with_local_disks(terms: tuple[NodeTerm, ...], size_bytes: int) -> tuple[NodeTerm, ...]:
    """The nodes that could publish a volume of that size, unless the StorageClass itself says which nodes do."""
    if any(names.LEGACY_LABELS.get(each.key, each.key) not in _PLACES for term in terms for each in term.labels):
        return terms
    disks = Requirements.parse([Expression(LOCAL_DISK_GB, "Gt", (str(max(0, size_bytes - 1) // 10**9),))])
    return tuple(NodeTerm(term.labels & disks, term.fields) for term in terms)


def _problem(claim: str, what: str, hint: str = "", is_temporary: bool = False) -> Refusal:
    return Refusal("volume-unusable", f"volume claim {claim} {what}", is_temporary=is_temporary, hint=hint)
