"""Launch templates. Like EC2, creating one checks little: most mistakes show only at launch."""

import base64
import re
from collections.abc import Callable
from dataclasses import dataclass

from rabbet.sandbox.ec2.faults import FaultList
from rabbet.sandbox.ec2.protocol import listing
from rabbet.sandbox.ec2.protocol.wire import AwsError, Document, new_id, tag_list, tags_by_resource
from rabbet.sandbox.ec2.tags import check_tag_specifications

MAX_USER_DATA_BYTES = 16_384
MAX_TEMPLATES = 5_000
NAME_NOT_FOUND = "InvalidLaunchTemplateName.NotFoundException"
ID_NOT_FOUND = "InvalidLaunchTemplateId.NotFound"
_TAGGABLE = ("instance", "volume", "network-interface", "spot-instances-request")
_FILTERS = {"launch-template-name": "LaunchTemplateName"}


@dataclass(frozen=True)
class LaunchSettings:
    """A template's data, or the same fields as RunInstances takes them."""

    data: Document

    @property
    def user_data(self) -> bytes:
        try:
            return base64.b64decode(self.data.get("UserData", ""), validate=True)
        except ValueError:
            raise AwsError("InvalidUserData.Malformed", "Invalid BASE64 encoding of user data.") from None

    @property
    def profile_name(self) -> str:
        profile = self.data.get("IamInstanceProfile", {})
        return str(profile.get("Name") or profile.get("Arn", "").rpartition("/")[2])

    @property
    def interfaces(self) -> list[Document]:
        return list(self.data.get("NetworkInterfaces", ()))

    @property
    def placement(self) -> Document:
        placement: Document = self.data.get("Placement", {})
        return placement

    @property
    def group_ids(self) -> list[str]:
        on_interfaces = [group for interface in self.interfaces for group in interface.get("Groups", ())]
        return list(dict.fromkeys([*self.data.get("SecurityGroupIds", ()), *on_interfaces]))

    @property
    def efa_interfaces(self) -> int:
        return sum(interface.get("InterfaceType", "").startswith("efa") for interface in self.interfaces)

    @property
    def market(self) -> str:
        """Empty for an on-demand instance."""
        market = str(self.data.get("InstanceMarketOptions", {}).get("MarketType", ""))
        return "" if market == "on-demand" else market

    @property
    def capacity_reservation_preference(self) -> str:
        return str(self.data.get("CapacityReservationSpecification", {}).get("CapacityReservationPreference", "open"))

    @property
    def disks_gib(self) -> dict[str, int]:
        mappings = self.data.get("BlockDeviceMappings", ())
        return {m.get("DeviceName", ""): m["Ebs"]["VolumeSize"] for m in mappings if "VolumeSize" in m.get("Ebs", {})}


@dataclass(frozen=True)
class LaunchTemplate:
    """A launch template."""

    id: str
    name: str
    settings: LaunchSettings
    tags: dict[str, str]
    created_at: float
    visible_at: float

    def view(self) -> Document:
        return {
            "LaunchTemplateId": self.id,
            "LaunchTemplateName": self.name,
            "CreateTime": self.created_at,
            "DefaultVersionNumber": 1,
            "LatestVersionNumber": 1,
            "Tags": tag_list(self.tags),
        }


class LaunchTemplates:
    """The account's launch templates."""

    def __init__(self, clock: Callable[[], float], faults: FaultList) -> None:
        self._clock = clock
        self._faults = faults
        self.by_name: dict[str, LaunchTemplate] = {}

    def _visible(self) -> list[LaunchTemplate]:
        now = self._clock()
        lagging = self._faults.invisible_for("launch-template")
        return [template for template in self.by_name.values() if not lagging or template.visible_at <= now]

    def find(self, reference: Document) -> LaunchTemplate:
        name, wanted_id = reference.get("LaunchTemplateName"), reference.get("LaunchTemplateId")
        if (name is None) == (wanted_id is None):
            raise AwsError("InvalidParameterCombination", "Specify either a launch template ID or a name")
        for template in self._visible():
            if template.name == name or template.id == wanted_id:
                return template
        message = f"The specified launch template, {name or wanted_id}, does not exist."
        raise AwsError(NAME_NOT_FOUND if name else ID_NOT_FOUND, message)

    def create(self, params: Document) -> Document:
        name, settings = params.get("LaunchTemplateName", ""), LaunchSettings(params.get("LaunchTemplateData", {}))
        if not re.fullmatch(r"[a-zA-Z0-9().\-/_]{3,128}", name):
            raise AwsError("InvalidLaunchTemplateName.MalformedException", f"The name {name!r} is not valid.")
        if len(settings.user_data) > MAX_USER_DATA_BYTES:
            raise AwsError("InvalidUserData.Malformed", f"User data is limited to {MAX_USER_DATA_BYTES} bytes.")
        check_tag_specifications(params, ("launch-template",))
        check_tag_specifications(settings.data, _TAGGABLE)
        if name in self.by_name:
            raise AwsError("InvalidLaunchTemplateName.AlreadyExistsException", "Launch template name already in use.")
        if len(self.by_name) >= MAX_TEMPLATES:
            raise AwsError("LaunchTemplateLimitExceeded", f"A region holds at most {MAX_TEMPLATES} launch templates.")
        now, tags = self._clock(), tags_by_resource(params).get("launch-template", {})
        visible_at = now + self._faults.invisible_for("launch-template")
        self.by_name[name] = LaunchTemplate(new_id("lt"), name, settings, tags, now, visible_at)
        return {"LaunchTemplate": self.by_name[name].view()}

    def delete(self, params: Document) -> Document:
        return {"LaunchTemplate": self.by_name.pop(self.find(params).name).view()}

    def describe(self, params: Document) -> Document:
        views = [template.view() for template in self._visible()]
        views = listing.named(views, "LaunchTemplateName", params.get("LaunchTemplateNames"), NAME_NOT_FOUND)
        views = listing.named(views, "LaunchTemplateId", params.get("LaunchTemplateIds"), ID_NOT_FOUND)
        chosen = listing.select(views, params, _FILTERS)
        items, token = listing.page(chosen, params, ("LaunchTemplateId",), most=200, always=True)
        return {"LaunchTemplates": items, "NextToken": token}

    def describe_versions(self, params: Document) -> Document:
        template = self.find(params)
        version = {"LaunchTemplateId": template.id, "LaunchTemplateName": template.name, "VersionNumber": 1}
        return {
            "LaunchTemplateVersions": [
                {**version, "DefaultVersion": True, "LaunchTemplateData": template.settings.data}
            ]
        }
