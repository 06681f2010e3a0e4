"""What EC2 refuses in a launch's list of network interfaces."""

from moto.ec2.models.instance_types import INSTANCE_TYPES

from rabbet.sandbox.ec2.launch.launch_templates import LaunchSettings
from rabbet.sandbox.ec2.protocol.wire import AwsError

_ABOUT_ADDRESSES = (
    *("AssociatePublicIpAddress", "ConnectionTrackingSpecification"),
    *("Ipv4PrefixCount", "Ipv6PrefixCount", "Ipv6AddressCount", "PrimaryIpv6"),
)


def check_interfaces(settings: LaunchSettings, instance_type: str) -> None:
    cards = {
        card["NetworkCardIndex"]: card["MaximumNetworkInterfaces"]
        for card in INSTANCE_TYPES[instance_type]["NetworkInfo"]["NetworkCards"]
    }
    places = [(each.get("NetworkCardIndex", 0), each.get("DeviceIndex", 0)) for each in settings.interfaces]
    if len(set(places)) < len(places):
        raise AwsError("InvalidParameterValue", "Each network interface requires a unique device index.")
    for (card, device), interface in zip(places, settings.interfaces, strict=True):
        if device >= cards.get(card, 0):
            raise AwsError("AttachmentLimitExceeded", f"{instance_type} has no device {device} on network card {card}")
        if interface.get("InterfaceType") == "efa-only":
            if (card, device) == (0, 0):
                raise AwsError("InvalidParameterValue", "The primary network interface cannot be efa-only.")
            if given := [name for name in _ABOUT_ADDRESSES if interface.get(name)]:
                raise AwsError("InvalidParameterCombination", f"An efa-only interface takes no {given[0]}.")
    addressed = [each for each in settings.interfaces if each.get("InterfaceType") != "efa-only"]
    if len(addressed) > 1 and any(each.get("AssociatePublicIpAddress") for each in addressed):
        raise AwsError("InvalidParameterCombination", "A public address cannot go with several network interfaces.")
