"""`spec.networkInterfaces`: which lists are valid, and which instance types can take one."""

from collections.abc import Sequence

from rabbet.cloud.aws.api.ec2nodeclass import Interface
from rabbet.cloud.aws.api.hardware import Hardware
from rabbet.cloud.aws.api.schema import ClassSpecManifest
from rabbet.schema.findings import Findings, Path

_FIELD: Path = ("spec", "networkInterfaces")


def to_interfaces(spec: ClassSpecManifest) -> tuple[Interface, ...]:
    """Sorted, since their order means nothing and must not change the drift hash."""
    return tuple(sorted(_as_written(spec)))


def _as_written(spec: ClassSpecManifest) -> list[Interface]:
    return [
        Interface(each.network_card_index, each.device_index, each.interface_type == "efa-only")
        for each in spec.network_interfaces
    ]


def check_interfaces(spec: ClassSpecManifest, findings: Findings) -> None:
    interfaces = _as_written(spec)
    if not interfaces or not findings.is_intact(_FIELD):
        return
    if Interface(0, 0) not in interfaces:
        fix = "add {networkCardIndex: 0, deviceIndex: 0, interfaceType: interface}"
        findings.refuse(_FIELD, "has no primary interface", fix)
    for index, each in enumerate(interfaces):
        on_card = [other for other in interfaces[:index] if other.card == each.card]
        if any(other.device == each.device for other in on_card):
            message = f"is taken on network card {each.card}"
            findings.refuse((*_FIELD, index, "deviceIndex"), message, "give each interface its own", each.device)
        elif each.is_efa_only and any(other.is_efa_only for other in on_card):
            message = f"is the second efa-only interface on network card {each.card}"
            findings.refuse((*_FIELD, index), message, "keep one on each card")
    if spec.associate_public_ip_address and sum(not each.is_efa_only for each in interfaces) > 1:
        message = "makes EC2 refuse every launch, since several networkInterfaces have addresses"
        findings.warn(("spec", "associatePublicIPAddress"), message, "remove it, or make the others efa-only")


def can_attach(hardware: Hardware, interfaces: Sequence[Interface]) -> bool:
    return not interfaces or (
        hardware.has_ena
        and all(each.device < hardware.enis_on(each.card) for each in interfaces)
        and sum(each.is_efa_only for each in interfaces) <= hardware.efa_interfaces
    )
