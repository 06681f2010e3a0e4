"""A stand-in for the EBS CSI driver's controller: it provisions zonal volumes, and attaches and detaches them."""

import time
from datetime import timedelta

from rabbet.api.meta import Object
from rabbet.kube.client import Client
from rabbet.kube.informer import Informer
from rabbet.kube.workqueue import WorkQueue
from rabbet.sandbox.ec2.account import ZONE_IDS
from rabbet.sandbox.kubelet.machines import Machines
from rabbet.sandbox.kubelet.objects import ATTACHMENT, CLAIM, STORAGE_CLASS, VOLUME, Claim, Node, Pod, StorageClass

DRIVER = "ebs.csi.aws.com"
DRIVER_ZONE_LABEL = "topology.ebs.csi.aws.com/zone"
_ZONE_LABEL = "topology.kubernetes.io/zone"
_FINALIZER = "external-attacher/ebs-csi-aws-com"
_PROVISIONED_BY = "pv.kubernetes.io/provisioned-by"
_LOOK_AGAIN = timedelta(seconds=0.5)


def _queued(cache: Informer) -> WorkQueue:  # type: ignore[type-arg]
    queue = WorkQueue(cache.kind.plural, longest_retry=2)

    def on_change(_: Object | None, new: Object | None) -> None:
        if new:
            queue.add(new.meta.key)

    cache.listen(on_change)
    return queue


class Volumes:
    """The simulated EBS CSI controller."""

    def __init__(self, client: Client, machines: Machines, nodes: Informer[Node]) -> None:
        self._client, self._machines, self._nodes = client, machines, nodes
        self._claims, self._volumes = Informer(client, CLAIM), Informer(client, VOLUME)
        self._attachments = Informer(client, ATTACHMENT)
        self._by_node = self._attachments.index(lambda attachment: attachment.spec.node_name)
        self._detaching_since: dict[str, float] = {}
        self.caches = (self._claims, self._volumes, self._attachments)

    def start(self) -> None:
        _queued(self._claims).run(self._provision)
        _queued(self._volumes).run(self._reclaim)
        _queued(self._attachments).run(self._attach_or_detach)

    def are_attached(self, pod: Pod) -> bool:
        """Whether the pod's EBS volumes are on its node. Any other volume is taken to be there."""
        here = self._by_node.get(pod.spec.node_name)
        attached = {a.spec.source.persistent_volume_name for a in here if a.status.attached and not a.meta.is_deleting}
        for mount in pod.spec.volumes:
            if source := mount.persistent_volume_claim or mount.ephemeral:
                claim = self._claims.get(f"{pod.meta.namespace}/{source.claim_name or f'{pod.meta.name}-{mount.name}'}")
                volume = self._volumes.get(claim.spec.volume_name) if claim else None
                if volume is None or (volume.spec.csi.driver == DRIVER and volume.meta.name not in attached):
                    return False
        return True

    def _provision(self, key: str) -> timedelta | None:
        claim = self._claims.get(key)
        if claim is None or claim.spec.volume_name or claim.meta.is_deleting:
            return None
        name = f"pvc-{claim.meta.uid}"
        if claim.meta.annotations.get("volume.kubernetes.io/storage-provisioner") != DRIVER or self._volumes.get(name):
            return None
        storage_class = self._client.get(STORAGE_CLASS, claim.spec.storage_class_name)
        zone = self._zone(claim, storage_class) if storage_class else None
        if storage_class is None or zone is None:
            return _LOOK_AGAIN
        in_zone = {"matchExpressions": [{"key": _ZONE_LABEL, "operator": "In", "values": [zone]}]}
        owner = {"namespace": claim.meta.namespace, "name": claim.meta.name, "uid": claim.meta.uid}
        spec = {
            "capacity": claim.spec.resources.requests,
            "accessModes": claim.spec.access_modes,
            "volumeMode": claim.spec.volume_mode,
            "storageClassName": storage_class.meta.name,
            "persistentVolumeReclaimPolicy": storage_class.reclaim_policy,
            "claimRef": {"apiVersion": "v1", "kind": "PersistentVolumeClaim", **owner},
            "csi": {"driver": DRIVER, "volumeHandle": f"vol-0{claim.meta.uid.replace('-', '')[:16]}"},
            "nodeAffinity": {"required": {"nodeSelectorTerms": [in_zone]}},
        }
        metadata = {"name": name, "annotations": {_PROVISIONED_BY: DRIVER}}
        self._volumes.record(self._client.create(VOLUME, {"metadata": metadata, "spec": spec}))
        return None

    def _zone(self, claim: Claim, storage_class: StorageClass) -> str | None:
        if storage_class.volume_binding_mode == "WaitForFirstConsumer":
            node = self._nodes.get(claim.meta.annotations.get("volume.kubernetes.io/selected-node", ""))
            # A node has this label once the driver runs there.
            return node.meta.labels.get(DRIVER_ZONE_LABEL) if node else None
        expressions = (e for topology in storage_class.allowed_topologies for e in topology.match_label_expressions)
        allowed = (zone for e in expressions if e.key in (_ZONE_LABEL, DRIVER_ZONE_LABEL) for zone in e.values)
        return next(allowed, next(iter(ZONE_IDS)))

    def _reclaim(self, key: str) -> None:
        volume = self._volumes.get(key)
        if volume is None or volume.meta.is_deleting or volume.meta.annotations.get(_PROVISIONED_BY) != DRIVER:
            return
        if (volume.status.phase, volume.spec.persistent_volume_reclaim_policy) == ("Released", "Delete"):
            self._client.delete(VOLUME, volume.meta)

    def _attach_or_detach(self, key: str) -> timedelta | None:
        attachment = self._attachments.get(key)
        if attachment is None or attachment.spec.attacher != DRIVER:
            self._detaching_since.pop(key, None)
            return None
        machine = self._machines.under(self._nodes.get(attachment.spec.node_name))
        others = [finalizer for finalizer in attachment.meta.finalizers if finalizer != _FINALIZER]
        if attachment.meta.is_deleting:
            since = self._detaching_since.setdefault(key, time.time())
            if machine and machine.state != "terminated" and time.time() < since + machine.detach_delay:
                return _LOOK_AGAIN
            del self._detaching_since[key]
            if _FINALIZER in attachment.meta.finalizers:
                self._client.patch(ATTACHMENT, key, {"metadata": {"finalizers": others}})
        elif machine and not attachment.status.attached:
            self._client.patch(ATTACHMENT, key, {"metadata": {"finalizers": [*others, _FINALIZER]}})
            self._attachments.record(self._client.patch(ATTACHMENT, key, {"status": {"attached": True}}, "status"))
        return None
