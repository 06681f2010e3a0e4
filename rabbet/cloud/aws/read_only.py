"""Read-only questions to a real account, for the command line. They use the caller's own credentials."""

import math
import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Literal

from msgspec import Struct, structs

from rabbet.api.karpenter.instance_type import InstanceType
from rabbet.api.karpenter.kubelet import Kubelet
from rabbet.cloud.aws import tags
from rabbet.cloud.aws.api.ami_aliases import LAST_AL2_MINOR, minor_of, variants
from rabbet.cloud.aws.api.ec2nodeclass import ClassSpec, EC2NodeClass
from rabbet.cloud.aws.capacity_reservations.inventory import Inventory
from rabbet.cloud.aws.capacity_reservations.offerings import with_reserved
from rabbet.cloud.aws.clients import ssm
from rabbet.cloud.aws.clients.ec2 import Ec2
from rabbet.cloud.aws.clients.eks import describe_cluster
from rabbet.cloud.aws.clients.iam import Iam
from rabbet.cloud.aws.clients.session import Session, configured_region
from rabbet.cloud.aws.clients.sqs import Queue
from rabbet.cloud.aws.errors import NO_ANSWER, NO_CREDENTIALS, AwsError, Cause
from rabbet.cloud.aws.instance_types.build import build_types
from rabbet.cloud.aws.instance_types.offline import assumed_images
from rabbet.cloud.aws.instance_types.refresh import OFFERINGS, ON_DEMAND, SPOT, Refresher
from rabbet.cloud.aws.instances import NOT_ENDED
from rabbet.cloud.aws.launch import dry_run
from rabbet.cloud.aws.nodeclass.instance_profiles import profile_path
from rabbet.cloud.aws.nodeclass.lookup_cache import LookupCache
from rabbet.cloud.aws.nodeclass.resolved import ResolvedClass
from rabbet.cloud.aws.nodeclass.selectors import Selectors, describe_terms
from rabbet.cloud.aws.optional_actions import OPTIONAL_LOOKUPS
from rabbet.cloud.aws.placement.lookup import find_group, not_found
from rabbet.cloud.aws.pricing.prices import Prices
from rabbet.cloud.aws.settings import AwsSettings
from rabbet.cloud.aws.user_data.bootstrap import Cluster
from rabbet.cloud.provider import CloudError


class Permission(Struct, frozen=True):
    """Whether the caller may make one AWS call."""

    action: str
    verdict: Literal["allowed", "denied", "unknown"]
    message: str = ""


class Account:
    """An AWS account, read with the caller's credentials. It creates and changes nothing."""

    def __init__(
        self, region: str | None = None, prices_file: str = "", cluster_name: str = "", kubernetes_version: str = ""
    ) -> None:
        """Raises CloudError and PriceFileError. Only `permissions` needs the cluster's name and version."""
        region = region or configured_region()
        if not region:
            raise CloudError("NoRegion", "no AWS region is set; set AWS_REGION, or give your profile one")
        self.region = region
        self._settings = AwsSettings(
            cluster_name=cluster_name,
            region=region,
            kubernetes_version=lambda: kubernetes_version,
            prices_file=prices_file,
        )
        self._minor = minor_of(kubernetes_version) if kubernetes_version else LAST_AL2_MINOR
        self._session = Session(self._settings)
        self._ec2 = Ec2(self._session)
        self._refresher = Refresher(self._session, self._settings, time.time)
        self._selection = Selectors(self._session, LookupCache(60, time.time), time.time(), -math.inf)

    def live_types(
        self, spec: ClassSpec, kubelet: Kubelet, unpriced: frozenset[str] = frozenset()
    ) -> tuple[InstanceType, ...]:
        """The instance types offered in the zones of the NodeClass's subnets. Raises CloudError."""
        subnets = self._selection.subnets(spec.subnet_terms)
        if not subnets:
            raise CloudError(
                "SubnetsNotFound", f"no subnet in {self._settings.region} has {describe_terms(spec.subnet_terms)}"
            )
        images = (
            assumed_images(spec) if spec.alias else [i.serves for i in self._selection.term_images(spec.image_terms)]
        )
        if not images:
            raise CloudError("AMINotFound", f"no image has {describe_terms(spec.image_terms)}")
        self._region_data()
        zone_ids = {subnet.zone: subnet.zone_id for subnet in subnets}
        groups = find_group(self._ec2, spec.placement_group) if spec.placement_group else ()
        if spec.placement_group and not groups:
            raise CloudError("PlacementGroupNotFound", not_found(spec.placement_group))
        public_zones = {subnet.zone for subnet in subnets if subnet.gives_public_address}
        build = partial(
            build_types, spec=spec, kubelet=kubelet, zone_ids=zone_ids, images=images, public_zones=public_zones
        )
        reserved = Inventory(self._ec2, self._settings.lookup_interval, time.time).select(
            "", spec, group_name=groups[0].name if groups else ""
        )
        catalog = self._refresher.region_data.region_catalog(groups)
        return with_reserved(build(catalog, unpriced=unpriced), reserved, catalog, build)

    def prices(self) -> Prices:
        """The prices that `live_types` uses. The note says which could not be read. Raises CloudError."""
        self._region_data()
        prices = self._refresher.region_data.prices
        failures = [f"Live prices could not be read ({error})." for error in self._refresher.errors.values()]
        return structs.replace(prices, note=" ".join([*failures, prices.note]).strip())

    def permissions(self, classes: Sequence[EC2NodeClass], interruption_queue: str = "") -> list[Permission]:
        """One verdict for each action that can be tried without effect. Raises CloudError if AWS cannot be asked."""
        verdicts: dict[str, Permission] = {}
        for action, attempt in self._attempts(classes, interruption_queue):
            try:
                attempt()
                verdicts.setdefault(action, Permission(action, "allowed"))
            except AwsError as error:
                if not verdicts and error.code in (NO_CREDENTIALS, NO_ANSWER):
                    raise
                if action not in verdicts or verdicts[action].verdict != "denied":
                    verdicts[action] = Permission(
                        action, "denied" if error.cause is Cause.DENIED else "unknown", str(error)
                    )
        return list(verdicts.values())

    def _region_data(self, part: str = OFFERINGS) -> None:
        self._refresher.begin()
        if error := self._refresher.errors.get(part):
            raise error

    def _attempts(self, classes: Sequence[EC2NodeClass], queue: str) -> Iterator[tuple[str, Callable[[], object]]]:
        ec2, name = self._ec2, self._settings.cluster_name
        for listed in ("Instances", "InstanceTypes", "Images", "Subnets", "SecurityGroups", "LaunchTemplates"):
            yield f"ec2:Describe{listed}", partial(ec2.dry_run, f"Describe{listed}", {})
        for action in OPTIONAL_LOOKUPS:
            yield action, partial(ec2.dry_run, action.removeprefix("ec2:"), {})
        yield "ec2:DescribeInstanceTypeOfferings", partial(self._region_data, OFFERINGS)
        yield "ec2:DescribeSpotPriceHistory", partial(self._region_data, SPOT)
        yield "pricing:GetProducts", partial(self._region_data, ON_DEMAND)
        yield "eks:DescribeCluster", partial(describe_cluster, self._session, name)
        if queue:
            yield "sqs:GetQueueUrl", Queue(self._session, queue.rpartition("/")[2]).url
        for node_class in classes:
            yield from self._class_attempts(node_class)
        yield "ec2:TerminateInstances", self._try_terminating

    def _class_attempts(self, node_class: EC2NodeClass) -> Iterator[tuple[str, Callable[[], object]]]:
        spec = node_class.spec
        parameters = [variant.parameter for variant in variants(spec.alias, self._minor)[:1]] if spec.alias else []
        for parameter in (*parameters, *(term.ssm_parameter for term in spec.image_terms if term.ssm_parameter)):
            yield "ssm:GetParameter", partial(ssm.parameter, self._session, parameter)
        if spec.role:
            yield "iam:ListInstanceProfiles", partial(self._profile, node_class)
        for action in ("CreateLaunchTemplate", "RunInstances", "CreateFleet"):
            yield f"ec2:{action}", partial(self._try_launching, node_class, action)

    def _profile(self, node_class: EC2NodeClass) -> str:
        if not node_class.spec.role:
            return node_class.spec.instance_profile
        found = Iam(self._session).profiles(profile_path(self._settings, node_class.meta.uid))
        return found[0].name if found else ""

    def _try_launching(self, node_class: EC2NodeClass, action: str) -> None:
        spec, selection, name = node_class.spec, self._selection, self._settings.cluster_name
        try:
            self._region_data()
            images = (
                selection.alias_images(spec.alias, self._minor)
                if spec.alias
                else selection.term_images(spec.image_terms)
            )
            subnets, groups = selection.subnets(spec.subnet_terms), selection.security_groups(spec.security_group_terms)
            placed = next(iter(find_group(self._ec2, spec.placement_group)), None) if spec.placement_group else None
            resolution = ResolvedClass(
                node_class,
                Cluster(name, "", ""),
                subnets,
                groups,
                images,
                self._profile(node_class),
                placement_group=placed,
            )
            templates = self._ec2.launch_templates(tags.ownership_filters(name)) if action == "CreateFleet" else ()
        except AwsError as error:
            raise _untried(action, f"it needs what another call would not give ({error})") from None
        call = dry_run.sample_call(resolution, self._refresher.region_data.region_catalog())
        if call is None or not resolution.profile:
            raise _untried(action, f"EC2NodeClass {node_class.name} has no image, subnet or instance profile yet")
        if action == "CreateLaunchTemplate":
            self._ec2.dry_run(action, call.templates[0].request())
        elif action == "RunInstances":
            self._ec2.dry_run(action, dry_run.run_instances_request(call))
        elif templates:
            template = structs.replace(call.templates[0], name=templates[0].name)
            override = structs.replace(call.overrides[0], template_name=template.name)
            call = structs.replace(call, templates=(template,), overrides=(override,))
            self._ec2.dry_run(action, dry_run.create_fleet_request(call))
        else:
            raise _untried(action, "it needs a launch template, and the cluster has none just now")

    def _try_terminating(self) -> None:
        name = self._settings.cluster_name
        try:
            found = self._ec2.instances({**tags.ownership_filters(name), **NOT_ENDED})
        except AwsError as error:
            raise _untried("TerminateInstances", f"instances cannot be listed ({error})") from None
        if not found:
            raise _untried("TerminateInstances", "it needs an instance, and the cluster has none")
        self._ec2.dry_run("TerminateInstances", {"InstanceIds": [found[0].instance_id]})


def _untried(action: str, reason: str) -> AwsError:
    return AwsError(action, "NotTried", reason)
