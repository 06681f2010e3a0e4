"""What a pod's PersistentVolumeClaims require of its node."""

from msgspec import Struct
from msgspec.structs import replace

from rabbet.api.core.pod import Pod
from rabbet.api.core.volumes import NO_PROVISIONER, Storage, VolumeClaim
from rabbet.api.requirements import Requirements
from rabbet.api.selectors import NodeTerm
from rabbet.scheduling.refusal import Refusal

_SELECTED_NODE = "volume.kubernetes.io/selected-node"


class Mount(Struct, frozen=True):
    """One PersistentVolumeClaim of a pod, with the nodes that could mount it."""

    claim: str
    """`namespace/name`."""
    driver: str = ""
    node_terms: tuple[NodeTerm, ...] = ()
    """The node must match one."""
    is_exclusive: bool = False
    """ReadWriteOncePod."""
    problem: Refusal | None = None
    """Why no node will do."""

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
    driver, terms, problem = _unbound(replace(claim, meta=replace(claim.meta, annotations={})), storage)
    return None if problem else Mount(key, driver, terms)


def _mount(key: str, storage: Storage) -> Mount:
    claim = storage.claims.get(key)
    if claim is None:
        return Mount(key, problem=_problem(key, "does not exist", hint="create the PersistentVolumeClaim"))
    is_exclusive = "ReadWriteOncePod" in claim.access_modes
    driver, terms, problem = _bound(claim, storage) if claim.volume_name else _unbound(claim, storage)
    if claim.meta.is_deleting:
        problem = _problem(key, "is being deleted")
    elif claim.phase == "Lost":
        problem = _problem(key, f"has lost its volume {claim.volume_name}")
    return Mount(key, driver, terms, is_exclusive, problem)


def _bound(claim: VolumeClaim, storage: Storage) -> tuple[str, tuple[NodeTerm, ...], Refusal | None]:
    volume = storage.volumes.get(claim.volume_name)
    if volume is None:
        return "", (), _problem(claim.meta.key, f"names volume {claim.volume_name}, which does not exist")
    waiting = None if claim.is_bound else _problem(claim.meta.key, "is not bound yet", is_temporary=True)
    return volume.driver, volume.node_terms, waiting


def _unbound(claim: VolumeClaim, storage: Storage) -> tuple[str, tuple[NodeTerm, ...], Refusal | None]:
    key = claim.meta.key
    if claim.storage_class is None:
        defaults = [each for each in storage.classes.values() if each.is_default]
        # Of several defaults, Kubernetes takes the newest, and then the first by name.
        defaults.sort(
            key=lambda each: (-each.meta.created_at.timestamp() if each.meta.created_at else 0, each.meta.name)
        )
        storage_class = next(iter(defaults), None)
    else:
        storage_class = storage.classes.get(claim.storage_class)
    if storage_class is None and claim.storage_class:
        return "", (), _problem(key, f"names StorageClass {claim.storage_class}, which does not exist")
    if storage_class is None:
        return "", (), _problem(key, "has no volume and no StorageClass", hint="set its storageClassName")
    name, driver, terms = storage_class.meta.name, storage_class.driver, storage_class.node_terms
    if not storage_class.waits_for_consumer:
        hint = f"set volumeBindingMode: WaitForFirstConsumer on StorageClass {name}"
        return driver, terms, _problem(key, "is not bound yet", hint, is_temporary=True)
    if driver == NO_PROVISIONER:
        return driver, terms, _problem(key, f"is not bound, and StorageClass {name} cannot create volumes")
    if selected := claim.meta.annotations.get(_SELECTED_NODE):
        only = Requirements.of_labels({"metadata.name": selected})
        terms = tuple(NodeTerm(term.labels, only) for term in terms)
    return driver, terms, None


def _problem(claim: str, what: str, hint: str = "", is_temporary: bool = False) -> Refusal:
    return Refusal("volume-unusable", f"volume claim {claim} {what}", is_temporary=is_temporary, hint=hint)
