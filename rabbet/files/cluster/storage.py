"""PersistentVolumes and PersistentVolumeClaims from files, as the cluster's controllers would leave them."""

from collections.abc import Mapping
from typing import Any

from msgspec.structs import replace

from rabbet.api.core.volumes import (
    BIND_COMPLETED,
    EBS_DRIVER,
    NO_PROVISIONER,
    Storage,
    StorageClass,
    Volume,
    VolumeClaim,
    decode_storage_class,
    decode_volume,
    decode_volume_claim,
)
from rabbet.api.meta import Meta
from rabbet.files.by_kind import Manifest, Manifests
from rabbet.state.objects import by_key

_DEFAULT_CLASS = "(default)"


class StorageBuilder:
    def __init__(self, manifests: Manifests) -> None:
        self._notes = manifests.notes
        self._claims = by_key(each.decode(decode_volume_claim) for each in manifests.checked("PersistentVolumeClaim"))
        self._classes = by_key(each.decode(decode_storage_class) for each in manifests.checked("StorageClass"))
        self._volumes = by_key(each.decode(decode_volume) for each in manifests.checked("PersistentVolume"))
        self._waiting = {name for name, each in self._classes.items() if each.waits_for_consumer}
        self._promised: dict[str, str] = {}
        self._free: dict[str, list[Volume]] = {}
        taken = {claim.volume_name for claim in self._claims.values()}
        for each in sorted(self._volumes.values(), key=lambda volume: (volume.size_bytes, volume.meta.name)):
            if each.claim and not each.is_released:
                self._promised[each.claim] = each.meta.name
            elif not each.claim and each.meta.name not in taken:
                self._free.setdefault(each.storage_class, []).append(each)

    def add_claim(self, owner: Manifest, name: str, template: Mapping[str, Any]) -> None:
        """Adds the PersistentVolumeClaim that a controller would make from a template, unless it exists."""
        metadata = {**template.get("metadata", {}), "name": name, "namespace": owner.namespace}
        claim = owner.decode(decode_volume_claim, {**template, "metadata": metadata})
        self._claims.setdefault(claim.meta.key, claim)

    def build(self) -> Storage:
        claims = {key: self._settled(claim) for key, claim in sorted(self._claims.items())}
        return Storage(claims, self._volumes, self._classes)

    def _settled(self, claim: VolumeClaim) -> VolumeClaim:
        class_name = claim.storage_class
        if class_name is None:
            class_name = next((name for name, each in self._classes.items() if each.is_default), None)
        volume = claim.volume_name or self._promised.get(claim.meta.key) or self._take_free(claim, class_name or "")
        if volume:
            if volume not in self._volumes:
                self._notes.append(
                    "some claims' PersistentVolumes are not in the files; any zone is taken to suit them"
                )
                self._volumes[volume] = Volume(Meta(volume), driver=EBS_DRIVER)
            meta = replace(claim.meta, annotations={**claim.meta.annotations, BIND_COMPLETED: "yes"})
            return replace(claim, meta=meta, volume_name=volume)
        if class_name is None:
            claim = replace(claim, storage_class=(class_name := _DEFAULT_CLASS))
        if class_name:
            self._assume_class(class_name)
        return claim

    def _take_free(self, claim: VolumeClaim, class_name: str) -> str:
        """The name of the volume that the claim is bound to at once, if any. Otherwise the plan chooses."""
        if class_name in self._waiting:
            return ""
        free = self._free.get(class_name, [])
        position = next((position for position, each in enumerate(free) if each.suits(claim)), None)
        return "" if position is None else free.pop(position).meta.name

    def _assume_class(self, name: str) -> None:
        known = self._classes.get(name)
        if known is None:
            which = "a default StorageClass" if name == _DEFAULT_CLASS else f"StorageClass {name}"
            self._notes.append(f"{which} is not in the files; it is taken to make EBS volumes in any zone")
            self._classes[name] = StorageClass(Meta(name), EBS_DRIVER, waits_for_consumer=True)
        elif not known.waits_for_consumer and known.driver != NO_PROVISIONER:
            if known.driver == EBS_DRIVER:
                self._notes.append(f"StorageClass {name} binds at once, so real volumes may be in other zones")
            self._classes[name] = replace(known, waits_for_consumer=True)
