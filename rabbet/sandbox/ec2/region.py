"""The simulated region: puts the parts together and answers one AWS call at a time."""

import base64
import threading
from collections import deque
from collections.abc import Callable, Mapping

from rabbet.sandbox.ec2.account import CLUSTER_NAME, CONTROLLER_KEY_ID, REGION, SERVICE_CIDR
from rabbet.sandbox.ec2.capacity_reservations.calls import CapacityReservationCalls
from rabbet.sandbox.ec2.capacity_reservations.store import CapacityReservations
from rabbet.sandbox.ec2.catalog import instance_types
from rabbet.sandbox.ec2.catalog.images import Images
from rabbet.sandbox.ec2.catalog.prices import Prices
from rabbet.sandbox.ec2.faults import FaultList
from rabbet.sandbox.ec2.iam.permissions import Permissions, denial
from rabbet.sandbox.ec2.instance_calls import InstanceCalls
from rabbet.sandbox.ec2.instances import Host, Instances, Order
from rabbet.sandbox.ec2.launch.fleets import Fleets
from rabbet.sandbox.ec2.launch.launch_checks import LaunchChecks
from rabbet.sandbox.ec2.launch.launch_templates import LaunchSettings, LaunchTemplates
from rabbet.sandbox.ec2.launch.spot_requests import describe_spot_requests
from rabbet.sandbox.ec2.moto_account import MotoAccount
from rabbet.sandbox.ec2.network import Network
from rabbet.sandbox.ec2.placement.groups import PlacementGroups
from rabbet.sandbox.ec2.placement.zonal_shifts import ZonalShifts
from rabbet.sandbox.ec2.protocol import wire
from rabbet.sandbox.ec2.protocol.rate_limits import TERMINATED_INSTANCES, UNFILTERED_LISTING, RateLimits
from rabbet.sandbox.ec2.protocol.wire import AwsError, Document, Request, Response
from rabbet.sandbox.ec2.queues import Queues
from rabbet.sandbox.ec2.records import Call, Cluster
from rabbet.sandbox.ec2.tags import check_tags

_CALLS_KEPT = 100_000
_SERVER_STATUSES = {"InternalError": 500, "InternalFailure": 500, "ServiceUnavailable": 503, "Unavailable": 503}


def _throttling(service: str) -> AwsError:
    if service == "ec2":
        return AwsError("RequestLimitExceeded", "Request limit exceeded.", 503)
    return AwsError("Throttling" if service == "iam" else "ThrottlingException", "Rate exceeded")


class Region:
    """The simulated region.

    Hold `lock` while using it; it is notified when an instance changes or a message is sent.
    """

    def __init__(
        self, cluster: Cluster, on_demand: Mapping[str, float], clock: Callable[[], float], rate_limits: bool
    ) -> None:
        self.lock = threading.Condition()
        self.cluster, self.clock = cluster, clock
        self.calls: deque[Call] = deque(maxlen=_CALLS_KEPT)
        self.faults = faults = FaultList()
        self.limits = RateLimits(clock, rate_limits)
        self.moto = moto = MotoAccount()
        self.queues = Queues(clock, moto.id, self.lock.notify_all)
        self._prices = prices = Prices(on_demand)
        self._network = network = Network(moto, faults)
        self._images = images = Images(moto.id, cluster.version, faults)
        self.templates = templates = LaunchTemplates(clock, faults)
        self.instances = instances = Instances(clock, faults, network, self.queues, self.lock.notify_all)
        self.placement_groups = groups = PlacementGroups(moto, instances)
        self._cluster_arn = f"arn:aws:eks:{REGION}:{moto.id}:cluster/{CLUSTER_NAME}"
        self.zonal_shifts = ZonalShifts(clock, faults, self._cluster_arn)
        self._instance_calls = InstanceCalls(instances, faults, moto.id, groups)
        self._permissions = Permissions(moto, self._tags_of, templates.find)
        self._checks = LaunchChecks(clock, moto, images, network, instances, faults, groups)
        self.capacity_reservations = CapacityReservations(clock, instances)
        self._fleets = Fleets(
            templates,
            network,
            instances,
            self._checks,
            prices,
            self._permissions,
            self.limits,
            faults,
            self.capacity_reservations,
        )
        self._ec2: dict[str, Callable[[Document], Document]] = {
            **CapacityReservationCalls(clock, self.capacity_reservations, instances, faults, moto.id).by_action,
            "CreateLaunchTemplate": templates.create,
            "CreatePlacementGroup": groups.create,
            "CreateTags": self._create_tags,
            "DeleteLaunchTemplate": templates.delete,
            "DeletePlacementGroup": groups.delete,
            "DeleteTags": self._delete_tags,
            "DeregisterImage": images.deregister,
            "DescribeImages": images.describe,
            "DescribeInstanceAttribute": self._instance_calls.describe_attribute,
            "DescribeInstanceStatus": self._instance_calls.describe_status,
            "DescribeInstanceTypeOfferings": instance_types.describe_instance_type_offerings,
            "DescribeInstanceTypes": instance_types.describe_instance_types,
            "DescribeLaunchTemplateVersions": templates.describe_versions,
            "DescribeLaunchTemplates": templates.describe,
            "DescribePlacementGroups": groups.describe,
            "DescribeSecurityGroups": network.describe_security_groups,
            "DescribeSpotInstanceRequests": lambda params: describe_spot_requests(instances, params, clock()),
            "DescribeSpotPriceHistory": lambda params: prices.describe_spot_price_history(params, clock()),
            "DescribeSubnets": network.describe_subnets,
            "RegisterImage": lambda params: images.register(params, clock()),
            "RunInstances": self._run_instances,
        }

    def advance(self) -> None:
        """Does whatever has come due."""
        self.instances.advance()
        self.capacity_reservations.advance()

    def answer(self, request: Request) -> Response:
        self.advance()
        call = _call_record(request, self.clock())
        if call.by_controller:
            self.calls.append(call)
        try:
            result = self._result(request, call.by_controller)
        except AwsError as error:
            call.error = error.code
            return wire.write_error(request.service, error)
        if isinstance(result, Response):
            call.error = wire.error_code(result)
            return result
        if request.action == "CreateFleet":
            call.instance_ids = [each for group in result["Instances"] for each in group["InstanceIds"]]
            call.fleet_errors = [error["ErrorCode"] for error in result["Errors"]]
        return wire.write_result(request, result)

    def _result(self, request: Request, by_controller: bool) -> Document | Response:
        if by_controller:
            self._obstruct(request)
        if request.service not in ("iam", "pricing", "sts") and request.region != REGION:
            raise AwsError("AuthFailure", f"The sandbox has only the region {REGION}, not {request.region}", 401)
        if request.action == "CreateFleet" and (replayed := self._fleets.replay(request.params)):
            return replayed
        if by_controller:
            self._permissions.check(request)
        if request.params.get("DryRun"):
            if request.action == "RunInstances" and "ImageId" in request.params:
                self._checks.check_dry_run(request.params, by_controller)
            raise AwsError("DryRunOperation", "Request would have succeeded, but DryRun flag is set.", 412)
        own = self._answer_ec2(request, by_controller) if request.service == "ec2" else self._answer_other(request)
        return self.moto.forward(request) if own is None else own

    def _obstruct(self, request: Request) -> None:
        """Raises what stops a call before it does anything."""
        action = (request.action, f"{request.service}:{request.action}")
        if self.faults.strike("throttle", action=action) or not self._within_limits(request):
            raise _throttling(request.service)
        if fault := self.faults.strike("server-error", action=action):
            code = fault.code or "InternalError"
            raise AwsError(code, "The request could not be carried out.", _SERVER_STATUSES.get(code, 400))
        if self.faults.strike("denied", action=action):
            raise denial(request.service, action[1])
        image = self._images.parameters.get(request.params["Name"]) if request.action == "GetParameter" else None
        if image and self._images.has_fault("denied-parameter", image):
            raise denial("ssm", action[1], f"arn:aws:ssm:{REGION}::parameter{request.params['Name']}")

    def _within_limits(self, request: Request) -> bool:
        if request.service != "ec2":
            return True
        if request.action == "DescribeInstances" and not request.params:
            return self.limits.take(UNFILTERED_LISTING)
        ending = len(request.params.get("InstanceIds", ())) if request.action == "TerminateInstances" else 0
        return self.limits.take(request.action) and self.limits.take(TERMINATED_INSTANCES, min(ending, 1000))

    def _answer_ec2(self, request: Request, by_controller: bool) -> Document | None:
        match request.action:
            case "CreateFleet":
                return self._fleets.create(request.params, by_controller)
            case "DescribeInstances":
                return self._instance_calls.describe(request.params, by_controller)
            case "TerminateInstances" | "StopInstances" as action:
                return self._instance_calls.end(request.params, by_controller, for_good=action != "StopInstances")
            case action if action in self._ec2:
                return self._ec2[action](request.params)
        return None

    def _answer_other(self, request: Request) -> Document | None:
        params = request.params
        match request.service, request.action:
            case "sqs", _:
                return self.queues.answer(request)
            case "arc-zonal-shift", _:
                return self.zonal_shifts.answer(request)
            case "pricing", "GetProducts":
                return self._prices.get_products(params, request.region)
            case "pricing", _:
                raise AwsError("UnsupportedOperation", f"The sandbox does not simulate {request.action}")
            case "ssm", "GetParameter" if params["Name"].startswith("/aws/"):
                return self._images.get_parameter(params["Name"])
            case "eks", "DescribeCluster" if params["name"] == CLUSTER_NAME:
                return self._describe_cluster()
            case "iam", "ListInstanceProfiles":
                return self.moto.list_instance_profiles(params)
            case "iam", "AddRoleToInstanceProfile":
                self._checks.profiles_changed_at[params["InstanceProfileName"]] = self.clock()
        return None

    def _describe_cluster(self) -> Document:
        cluster = {
            "name": CLUSTER_NAME,
            "arn": self._cluster_arn,
            "status": "ACTIVE",
            "version": self.cluster.version,
            "endpoint": self.cluster.endpoint,
            "certificateAuthority": {"data": base64.b64encode(self.cluster.ca_pem.encode()).decode()},
            "kubernetesNetworkConfig": {"serviceIpv4Cidr": SERVICE_CIDR, "ipFamily": "ipv4"},
            "resourcesVpcConfig": {"vpcId": self.moto.vpc_id},
        }
        return {"cluster": cluster}

    def _tags_of(self, resource_id: str) -> dict[str, str]:
        """The resource's own dictionary: a change to it tags the resource."""
        match resource_id.partition("-")[0]:
            case "i":
                return self.instances.find([resource_id])[0].record.tags
            case "lt":
                return self.templates.find({"LaunchTemplateId": resource_id}).tags
            case "cr":
                return self.capacity_reservations.get(resource_id).tags
            case "ami":
                return self._images.get(resource_id).tags
        return self.moto.tags(resource_id)

    def _create_tags(self, params: Document) -> Document:
        new, targets = wire.tag_map(params.get("Tags")), [self._tags_of(each) for each in params["Resources"]]
        for tags in targets:
            check_tags(new, tags)
        for tags in targets:
            tags.update(new)
        return {}

    def _delete_tags(self, params: Document) -> Document:
        for tags in [self._tags_of(each) for each in params["Resources"]]:
            for tag in params.get("Tags") or [{"Key": key} for key in tags if not key.startswith("aws:")]:
                if tag.get("Value") in (None, tags.get(tag["Key"])):
                    tags.pop(tag["Key"], None)
        return {}

    def _run_instances(self, params: Document) -> Document:
        tags = wire.tags_by_resource(params).get("instance", {})
        hosts = [self.launch_plain(params, tags) for _ in range(min(params["MaxCount"], 1000))]
        return {"ReservationId": wire.new_id("r"), "Instances": [self._instance_calls.view(host) for host in hosts]}

    def launch_plain(self, params: Document, tags: dict[str, str]) -> Host:
        """One on-demand instance outside any fleet. It is there to be a bystander, so little is checked."""
        settings, name = LaunchSettings(params), params.get("InstanceType", "t3.medium")
        if not instance_types.exists(name):
            raise AwsError("InvalidParameterValue", f"Invalid value '{name}' for InstanceType.")
        images = self._images.by_id
        order = Order(
            instance_type=name,
            capacity_type="on-demand",
            subnet=self._network.subnets().get(params.get("SubnetId", "")) or self._network.cluster_subnet(),
            image=images.get(params.get("ImageId", "")) or next(iter(images.values())),
            settings=settings,
            role=self.moto.role_of(settings.profile_name) or "",
        )
        reservation = self.capacity_reservations.targeted(settings, name, order.subnet.zone, order.image.is_windows)
        if reservation and not reservation.free:
            raise AwsError("ReservationCapacityExceeded", f"{reservation.id} has no capacity left.")
        host = self.instances.launch(order, tags)
        (reservation.take if reservation else self.capacity_reservations.place)(host)
        return host


def _call_record(request: Request, now: float) -> Call:
    params = request.params
    target = params.get("TargetCapacitySpecification", {})
    overrides = (o for config in params.get("LaunchTemplateConfigs", ()) for o in config.get("Overrides", ()))
    return Call(
        at=now,
        service=request.service,
        action=request.action + ("DryRun" if params.get("DryRun") else ""),
        by_controller=request.key_id == CONTROLLER_KEY_ID,
        instance_ids=params.get("InstanceIds") or params.get("Resources", []),
        client_token=params.get("ClientToken", ""),
        capacity_type=target.get("DefaultTargetCapacityType", ""),
        requested=target.get("TotalTargetCapacity", 0),
        offerings=[(o.get("InstanceType", ""), o.get("AvailabilityZone", "")) for o in overrides],
    )
