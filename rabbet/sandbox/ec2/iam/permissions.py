"""Which actions on which resources a call needs, as AWS's service authorization reference lists them."""

from collections.abc import Callable, Iterable, Iterator, Mapping

from rabbet.sandbox.ec2.account import CLUSTER_NAME, REGION
from rabbet.sandbox.ec2.iam.policy import Access, Policy
from rabbet.sandbox.ec2.launch.launch_templates import LaunchSettings, LaunchTemplate
from rabbet.sandbox.ec2.moto_account import MotoAccount
from rabbet.sandbox.ec2.protocol.wire import AwsError, Request, tag_map, tags_by_resource
from rabbet.sandbox.ec2.queues import queue_name

Tags = Mapping[str, str]
_DENIAL_CODES = {"ec2": "UnauthorizedOperation", "iam": "AccessDenied", "sqs": "AccessDenied"}
_RESOURCE_KINDS = {
    "i": "instance",
    "lt": "launch-template",
    "sg": "security-group",
    "ami": "image",
    "pg": "placement-group",
    "cr": "capacity-reservation",
}


def denial(service: str, action: str, resource: str = "*") -> AwsError:
    message = f"The controller's role is not authorized to perform: {action} on resource: {resource}"
    code = _DENIAL_CODES.get(service, "AccessDeniedException")
    return AwsError(code, message, 403 if service in _DENIAL_CODES or service in ("eks", "arc-zonal-shift") else 400)


def _access(action: str, resource: str, has: Tags | None = None, gets: Tags | None = None, **keys: str) -> Access:
    context: dict[str, str | tuple[str, ...]] = {"aws:RequestedRegion": REGION}
    context |= {f"aws:ResourceTag/{key}": value for key, value in (has or {}).items()}
    context |= {f"aws:RequestTag/{key}": value for key, value in (gets or {}).items()}
    context |= {"aws:TagKeys": tuple(gets)} if gets else {}
    return Access(action, resource, context | {key.replace("_", ":"): value for key, value in keys.items()})


class Permissions:
    """Checks calls against the shipped IAM policy."""

    def __init__(
        self, moto: MotoAccount, tags_of: Callable[[str], Tags], find_template: Callable[..., LaunchTemplate]
    ) -> None:
        self._moto, self._tags_of, self._find_template = moto, tags_of, find_template
        # Any role and queue will do, so that a user of the sandbox can create their own.
        names = {"CLUSTER_NAME": CLUSTER_NAME, "NODE_ROLE": "*", "INTERRUPTION_QUEUE": "*"}
        self._policy = Policy.shipped(
            {"AWS_PARTITION": "aws", "AWS_REGION": REGION, "AWS_ACCOUNT_ID": moto.id, **names}
        )

    def require(self, service: str, accesses: Iterable[Access]) -> None:
        for access in accesses:
            if not self._policy.allows(access):
                raise denial(service, access.action, access.resource)

    def check(self, request: Request) -> None:
        self.require(request.service, self._for_call(request))

    def _arn(self, kind: str, name: str = "*") -> str:
        return f"arn:aws:ec2:{REGION}:{'' if kind == 'image' else self._moto.id}:{kind}/{name}"

    def _existing(self, action: str, resource_id: str, gets: Tags | None = None) -> Access:
        prefix = resource_id.partition("-")[0]
        arn = self._arn(_RESOURCE_KINDS.get(prefix, prefix), resource_id)
        return _access(action, arn, self._tags_of(resource_id), gets)

    def _creating(self, action: str, kind: str, tags: Tags) -> Iterator[Access]:
        yield _access(f"ec2:{action}", self._arn(kind), gets=tags)
        if tags:
            yield _access("ec2:CreateTags", self._arn(kind), gets=tags, ec2_CreateAction=action)

    def _passing(self, role: str) -> Access:
        return _access(
            "iam:PassRole", f"arn:aws:iam::{self._moto.id}:role/{role}", iam_PassedToService="ec2.amazonaws.com"
        )

    def for_launch(self, used: Iterable[str], tags: Mapping[str, Tags], role: str) -> Iterator[Access]:
        """Fleet runs each instance with the caller's own permissions."""
        yield from (self._existing("ec2:RunInstances", resource_id) for resource_id in used)
        # EC2 asks about the spot request only when it is tagged.
        for kind in dict.fromkeys(("instance", "volume", "network-interface", *tags.keys() - {"fleet"})):
            yield from self._creating("RunInstances", kind, tags.get(kind, {}))
        if role:
            yield self._passing(role)

    def _for_call(self, request: Request) -> Iterator[Access]:
        action, params, account = f"{request.service}:{request.action}", request.params, self._moto.id
        match request.service:
            case "ec2":
                yield from self._for_ec2(request)
            case "iam" if "InstanceProfileName" in params:
                yield from self._for_profile(request)
            case "ssm":
                name = params.get("Name", "*")
                owner = "" if name.startswith("/aws/service/") else account
                arn = f"arn:aws:ssm:{REGION}:{owner}:parameter/{name.lstrip('/')}"
                yield _access(action, name if name.startswith("arn:") else arn)
            case "sqs":
                yield _access(action.removesuffix("Batch"), f"arn:aws:sqs:{REGION}:{account}:{queue_name(params)}")
            case "eks":
                yield _access(action, f"arn:aws:eks:{REGION}:{account}:cluster/{params.get('name', '*')}")
            case "arc-zonal-shift":
                yield Access(action, "*", {"arc-zonal-shift:ResourceIdentifier": params.get("resourceIdentifier", "")})
            case "sts" if request.action == "GetCallerIdentity":
                pass
            case _:
                yield _access(action, "*")

    def _for_ec2(self, request: Request) -> Iterator[Access]:
        action, params = f"ec2:{request.action}", request.params
        tags = tags_by_resource(params)
        match request.action:
            case "CreateFleet":
                for kind in dict.fromkeys(("fleet", *tags)):
                    yield from self._creating("CreateFleet", kind, tags.get(kind, {}))
                for config in params.get("LaunchTemplateConfigs", ()):
                    yield self._existing(action, self._find_template(config.get("LaunchTemplateSpecification", {})).id)
            case "RunInstances":
                settings = LaunchSettings(params)
                used = [params.get("ImageId"), *(i.get("SubnetId") for i in settings.interfaces), *settings.group_ids]
                used.append(settings.placement.get("GroupId"))
                used += [self._find_template(params["LaunchTemplate"]).id] if "LaunchTemplate" in params else []
                yield from self.for_launch(filter(None, used), tags, self._moto.role_of(settings.profile_name) or "")
            case "CreateLaunchTemplate":
                yield from self._creating(request.action, "launch-template", tags.get("launch-template", {}))
            case "DeleteLaunchTemplate":
                yield self._existing(action, self._find_template(params).id)
            case "CreateTags":
                yield from (self._existing(action, r, tag_map(params.get("Tags"))) for r in params.get("Resources", ()))
            case "TerminateInstances":
                yield from (self._existing(action, instance_id) for instance_id in params.get("InstanceIds", ()))
            case _:
                yield _access(action, "*")

    def _for_profile(self, request: Request) -> Iterator[Access]:
        action, params = f"iam:{request.action}", request.params
        name, gets = params["InstanceProfileName"], tag_map(params.get("Tags"))
        profile = self._moto.iam.instance_profiles.get(name)
        if request.action == "CreateInstanceProfile":
            arn = f"arn:aws:iam::{self._moto.id}:instance-profile{params.get('Path', '/')}{name}"
            yield _access(action, arn, gets, gets)
            if gets:
                yield _access("iam:TagInstanceProfile", arn, gets, gets)
        elif profile is not None:
            yield _access(action, profile.arn, tag_map(profile.tags), gets)
        if request.action == "AddRoleToInstanceProfile":
            yield self._passing(params["RoleName"])
