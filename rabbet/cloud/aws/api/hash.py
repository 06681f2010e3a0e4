"""The drift hash of an EC2NodeClass. It covers the attribute names of ClassSpec and of the structs in it."""

from msgspec.structs import replace

from rabbet.api.karpenter.drift_hash import digest
from rabbet.api.karpenter.kubelet import Kubelet
from rabbet.api.meta import Meta
from rabbet.cloud.aws.api.block_devices import UBUNTU_DISK
from rabbet.cloud.aws.api.ec2nodeclass import ClassSpec, EC2NodeClass, Family


def hashed_class(meta: Meta, spec: ClassSpec) -> EC2NodeClass:
    return EC2NodeClass(meta, spec.kubelet, _class_hash(spec), spec)


def _class_hash(spec: ClassSpec) -> str:
    if spec.family is Family.UBUNTU:
        # v1 has no such family, and says the same with AL2's user data and Ubuntu's disk.
        spec = replace(spec, family=Family.AL2, disks=spec.disks or (UBUNTU_DISK,))
    # Selectors are left out: what counts is whether they still select what the instance has.
    return digest(
        replace(
            spec,
            alias=None,
            image_terms=(),
            subnet_terms=(),
            security_group_terms=(),
            capacity_reservation_terms=(),
            placement_group=None,
            ip_prefix_count=None,
            kubelet=Kubelet(),
            tags=tuple(sorted(spec.tags)),
            disks=tuple(sorted(spec.disks, key=lambda disk: disk.device_name)),
            detailed_monitoring=spec.detailed_monitoring or None,
        )
    )
