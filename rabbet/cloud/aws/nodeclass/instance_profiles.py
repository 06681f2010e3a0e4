"""The instance profiles that are made for NodeClasses with a `role`."""

import hashlib
from collections.abc import Collection

import structlog

from rabbet.api import names
from rabbet.cloud.aws.api.ec2nodeclass import EC2NodeClass
from rabbet.cloud.aws.clients.ec2 import Ec2
from rabbet.cloud.aws.clients.iam import Iam, Profile
from rabbet.cloud.aws.errors import AwsError, Cause
from rabbet.cloud.aws.instances import NOT_ENDED
from rabbet.cloud.aws.settings import AwsSettings
from rabbet.cloud.aws.tags import class_tags, cluster_key

log = structlog.get_logger()


def profile_path(settings: AwsSettings, class_uid: str) -> str:
    return f"/karpenter/{settings.region}/{settings.cluster_name}/{class_uid or '-'}/"


def legacy_name(settings: AwsSettings, class_name: str) -> str:
    """What Karpenter before 1.7 named a NodeClass's profile: the cluster, and a 64-bit FNV-1 hash."""
    digest = 0xCBF29CE484222325
    for byte in (settings.region + class_name).encode():
        digest = (digest * 0x100000001B3 % 2**64) ^ byte
    return f"{settings.cluster_name}_{digest}"


class InstanceProfiles:
    """Creates and deletes the instance profiles of EC2NodeClasses."""

    def __init__(self, iam: Iam, ec2: Ec2, settings: AwsSettings) -> None:
        self._iam, self._ec2, self._settings = iam, ec2, settings

    def name(self, node_class: EC2NodeClass) -> str:
        """The profile's name.

        A new role gets a new profile, so that running nodes keep the role that they joined with.
        """
        identity = "\n".join((self._settings.region, node_class.name, node_class.meta.uid, node_class.spec.role))
        return f"{self._settings.cluster_name[:100]}_{hashlib.sha256(identity.encode()).hexdigest()[:20]}"

    def ensure(self, node_class: EC2NodeClass) -> str:
        name, role = self.name(node_class), node_class.spec.role.rpartition("/")[2]
        profile = self._iam.profile(name)
        if profile is None:
            tags = class_tags(self._settings.cluster_name, node_class) | {names.REGION: self._settings.region}
            self._iam.create_profile(name, profile_path(self._settings, node_class.meta.uid), tags)
            log.info("created an instance profile", profile=name, role=role)
        elif [each.name.lower() for each in profile.roles] == [role.lower()]:
            return name
        else:
            self._iam.remove_roles(profile)
        try:
            self._iam.add_role(name, role)
        except AwsError as error:
            # A profile holds one role, so this says that an earlier try went through.
            if error.code not in ("LimitExceeded", "EntityAlreadyExists"):
                raise
        return name

    def delete_unused(self, class_uid: str, current: str, known_names: Collection[str]) -> bool:
        """Deletes the NodeClass's earlier profiles that no instance has. Returns whether none is left."""
        is_done = True
        for profile in self._of_class(class_uid, known_names):
            if profile.name == current:
                continue
            if self._is_in_use(profile):
                is_done = False
            else:
                self._iam.delete_profile(profile)
                log.info("deleted an unused instance profile", profile=profile.name)
        return is_done

    def delete_all(self, class_name: str, class_uid: str, known_names: Collection[str]) -> None:
        for profile in self._of_class(class_uid, known_names):
            self._iam.delete_profile(profile)
        legacy = self._iam.profile(legacy_name(self._settings, class_name))
        owned = (cluster_key(self._settings.cluster_name), "owned")
        if legacy and owned in ((tag.key, tag.value) for tag in legacy.tags) and not self._is_in_use(legacy):
            self._iam.delete_profile(legacy)

    def _of_class(self, class_uid: str, known_names: Collection[str]) -> list[Profile]:
        """The NodeClass's profiles.

        A role made for Karpenter before 1.7 may not list them, but may read each by name.
        """
        path = profile_path(self._settings, class_uid)
        try:
            return list(self._iam.profiles(path))
        except AwsError as error:
            if error.cause is not Cause.DENIED:
                raise
        # A name may be that of the user's own `instanceProfile`, which is at another path.
        return [profile for profile in map(self._iam.profile, sorted(known_names)) if profile and profile.path == path]

    def _is_in_use(self, profile: Profile) -> bool:
        return bool(self._ec2.instances({"iam-instance-profile.arn": [f"*/{profile.name}"], **NOT_ENDED}))
