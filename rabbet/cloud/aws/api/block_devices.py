"""Which disks an instance gets, and how much of them pods can use."""

from rabbet.api.resources import GIB
from rabbet.cloud.aws.api.ami_aliases import image_family
from rabbet.cloud.aws.api.ec2nodeclass import ClassSpec, Disk, Family

UBUNTU_DISK = Disk("/dev/sda1", is_root=True, size_bytes=20 * GIB, volume_type="gp3", encrypted=True)
"""What a v1 EC2NodeClass spells out in place of v1beta1's Ubuntu family. It is part of the drift hash."""

DEFAULT_BYTES = 20 * GIB
"""What a disk is taken to hold when its size is left to the image."""
_SYSTEM_DEVICE = "/dev/xvda"


def _gp3(device_name: str, gib: int) -> Disk:
    return Disk(device_name, size_bytes=gib * GIB, volume_type="gp3", encrypted=True)


def _family_disks(family: Family) -> tuple[Disk, ...]:
    """The family's default disks. The last holds the pods' storage."""
    if family.is_windows:
        return (_gp3("/dev/sda1", 50),)
    return {
        Family.BOTTLEROCKET: (_gp3(_SYSTEM_DEVICE, 4), _gp3("/dev/xvdb", 20)),
        Family.UBUNTU: (_gp3("/dev/sda1", 20),),
        Family.CUSTOM: (),
    }.get(family, (_gp3("/dev/xvda", 20),))


def disks_of(spec: ClassSpec) -> tuple[Disk, ...]:
    """The disks to launch with. Empty when the image's own are used."""
    return spec.disks or _family_disks(spec.family)


def attached_disks(spec: ClassSpec) -> tuple[Disk, ...]:
    """The disks that an instance ends up with. The image's own, where no mapping replaces them, are assumed."""
    named = {disk.device_name for disk in spec.disks}
    # `rootVolume` marks the mapping that stands for the disk with the pods' storage.
    of_image = _family_disks(spec.family)[: -1 if any(disk.is_root for disk in spec.disks) else None]
    return (*spec.disks, *(disk for disk in of_image if disk.device_name not in named)) or (Disk(),)


def pod_storage_bytes(spec: ClassSpec) -> int:
    """The size of the EBS volume that holds images and ephemeral storage."""
    is_bottlerocket = image_family(spec) is Family.BOTTLEROCKET
    # Bottlerocket's first disk holds only its read-only system, whatever `rootVolume` says.
    marked = [
        disk for disk in spec.disks if disk.is_root and not (is_bottlerocket and disk.device_name == _SYSTEM_DEVICE)
    ]
    usual = _family_disks(Family.BOTTLEROCKET if is_bottlerocket else spec.family)[-1:]
    on_usual_device = [disk for disk in spec.disks if usual and disk.device_name == usual[0].device_name]
    candidates = (*marked, *on_usual_device, *(usual or spec.disks[-1:]))
    return next((disk.size_bytes for disk in candidates if disk.size_bytes), DEFAULT_BYTES)
