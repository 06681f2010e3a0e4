"""The IAM client, for instance profiles."""

from collections.abc import Mapping

from msgspec import Struct, field

from rabbet.cloud.aws.clients.ec2_answers import Tag
from rabbet.cloud.aws.clients.session import Nothing, Page, Session
from rabbet.cloud.aws.errors import AwsError
from rabbet.cloud.aws.tags import tag_list

_MISSING = "NoSuchEntity"


class Role(Struct, frozen=True):
    name: str = field(name="RoleName")


class Profile(Struct, frozen=True, rename="pascal"):
    name: str = field(name="InstanceProfileName")
    roles: tuple[Role, ...] = ()
    path: str = ""
    tags: tuple[Tag, ...] = ()
    """A listing leaves them out."""


class _OneProfile(Struct, rename="pascal"):
    instance_profile: Profile


class _Profiles(Page):
    items: tuple[Profile, ...] = field(default=(), name="InstanceProfiles")
    next_token: str | None = field(default=None, name="Marker")


class Iam:
    """The IAM calls that Rabbet makes."""

    def __init__(self, session: Session) -> None:
        self._session = session

    def profile(self, name: str) -> Profile | None:
        request = {"InstanceProfileName": name}
        try:
            return self._session.call("iam", "GetInstanceProfile", request, _OneProfile, [_MISSING]).instance_profile
        except AwsError as error:
            if error.code == _MISSING:
                return None
            raise

    def profiles(self, path: str) -> tuple[Profile, ...]:
        pages = self._session.pages("iam", "ListInstanceProfiles", {"PathPrefix": path}, _Profiles, "Marker")
        return tuple(item for page in pages for item in page.items)

    def create_profile(self, name: str, path: str, tags: Mapping[str, str]) -> None:
        request = {"InstanceProfileName": name, "Path": path, "Tags": tag_list(tags)}
        self._session.call_unless("iam", "CreateInstanceProfile", request, "EntityAlreadyExists")

    def add_role(self, name: str, role: str) -> None:
        self._session.call("iam", "AddRoleToInstanceProfile", {"InstanceProfileName": name, "RoleName": role}, Nothing)

    def remove_roles(self, profile: Profile) -> None:
        for role in profile.roles:
            request = {"InstanceProfileName": profile.name, "RoleName": role.name}
            self._session.call_unless("iam", "RemoveRoleFromInstanceProfile", request, _MISSING)

    def delete_profile(self, profile: Profile) -> None:
        self.remove_roles(profile)
        self._session.call_unless("iam", "DeleteInstanceProfile", {"InstanceProfileName": profile.name}, _MISSING)
