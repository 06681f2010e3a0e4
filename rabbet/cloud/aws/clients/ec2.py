"""The EC2 client. Everything is found by filter: asking by id fails the whole call when one id is unknown."""

from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime

from rabbet.cloud.aws.api.hardware import Hardware, read_hardware
from rabbet.cloud.aws.clients import ec2_answers as answers
from rabbet.cloud.aws.clients.session import Nothing, Request, Session
from rabbet.cloud.aws.errors import AwsError
from rabbet.cloud.aws.tags import tag_list
from rabbet.kube.rate_limit import TokenBucket

Filters = Mapping[str, Sequence[str]]
_MOST_TYPES_IN_A_CALL = 100
_NO_SUCH_RESERVATION = ("InvalidCapacityReservationId.NotFound", "InvalidCapacityReservationId.Malformed")


def chunks(items: Sequence[str], size: int) -> Iterator[list[str]]:
    return (list(items[start : start + size]) for start in range(0, len(items), size))


def _listing(filters: Filters, page_size: int = 1000) -> dict[str, object]:
    return {
        "Filters": [{"Name": name, "Values": list(values)} for name, values in filters.items()],
        "MaxResults": page_size,
    }


class Ec2:
    """The EC2 calls that Rabbet makes."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self._terminations = TokenBucket(20, 1000)

    def subnets(self, filters: Filters) -> tuple[answers.Subnet, ...]:
        pages = self._session.pages("ec2", "DescribeSubnets", _listing(filters), answers.Subnets)
        return tuple(item for page in pages for item in page.items)

    def security_groups(self, filters: Filters) -> tuple[answers.SecurityGroup, ...]:
        pages = self._session.pages("ec2", "DescribeSecurityGroups", _listing(filters), answers.SecurityGroups)
        return tuple(item for page in pages for item in page.items)

    def images(self, filters: Filters, owners: Sequence[str] = ()) -> tuple[answers.Image, ...]:
        request = _listing({**filters, "state": ["available"]}) | {"IncludeDeprecated": True}
        if owners:
            request["Owners"] = list(owners)
        pages = self._session.pages("ec2", "DescribeImages", request, answers.Images)
        return tuple(item for page in pages for item in page.items)

    def capacity_reservations(self, filters: Filters) -> tuple[answers.DescribedCapacityReservation, ...]:
        pages = self._session.pages(
            "ec2", "DescribeCapacityReservations", _listing(filters), answers.CapacityReservations
        )
        return tuple(item for page in pages for item in page.items)

    def capacity_reservation(self, reservation_id: str) -> tuple[answers.DescribedCapacityReservation, ...]:
        """Empty if there is none. No filter takes an id, so each is asked for alone."""
        action, request = "DescribeCapacityReservations", {"CapacityReservationIds": [reservation_id]}
        try:
            return self._session.call("ec2", action, request, answers.CapacityReservations, _NO_SUCH_RESERVATION).items
        except AwsError as error:
            if error.code not in _NO_SUCH_RESERVATION:
                raise
            return ()

    def placement_groups(self, group_id: str, name: str) -> tuple[answers.PlacementGroup, ...]:
        """The available group with that id, or else that name. There is no filter for ids."""
        request = {"GroupIds": [group_id]} if group_id else {"GroupNames": [name]}
        unknown = ("InvalidPlacementGroup.Unknown", "InvalidPlacementGroupId.Malformed")
        try:
            found = self._session.call("ec2", "DescribePlacementGroups", request, answers.PlacementGroups, unknown)
        except AwsError as error:
            if error.code in unknown:
                return ()
            raise
        return tuple(each for each in found.items if each.state == "available")

    def offering_pages(self) -> Iterator[Sequence[answers.TypeOffering]]:
        request = {"LocationType": "availability-zone", "MaxResults": 1000}
        pages = self._session.pages("ec2", "DescribeInstanceTypeOfferings", request, answers.TypeOfferings)
        return (page.items for page in pages)

    def hardware(self, names: Sequence[str]) -> tuple[Hardware, ...]:
        return tuple(
            hardware
            for some in chunks(names, _MOST_TYPES_IN_A_CALL)
            for page in self._session.pages(
                "ec2", "DescribeInstanceTypes", {"InstanceTypes": some}, answers.InstanceTypes
            )
            for hardware in map(read_hardware, page.items)
            if hardware
        )

    def spot_price_pages(self, now: datetime) -> Iterator[Sequence[answers.SpotPrice]]:
        """The spot price history. A type may have several entries for a zone, of which the newest is in force."""
        products = ["Linux/UNIX", "Linux/UNIX (Amazon VPC)"]
        request = {"StartTime": now, "ProductDescriptions": products, "MaxResults": 1000}
        pages = self._session.pages("ec2", "DescribeSpotPriceHistory", request, answers.SpotPrices)
        return (page.items for page in pages)

    def launch_templates(self, filters: Filters) -> tuple[answers.LaunchTemplate, ...]:
        pages = self._session.pages("ec2", "DescribeLaunchTemplates", _listing(filters, 200), answers.LaunchTemplates)
        return tuple(item for page in pages for item in page.items)

    def create_launch_template(self, request: Request) -> None:
        exists = "InvalidLaunchTemplateName.AlreadyExistsException"
        self._session.call_unless("ec2", "CreateLaunchTemplate", request, exists)

    def delete_launch_template(self, name: str) -> None:
        gone = ("InvalidLaunchTemplateName.NotFoundException", "InvalidLaunchTemplateId.NotFound")
        self._session.call_unless("ec2", "DeleteLaunchTemplate", {"LaunchTemplateName": name}, *gone)

    def create_fleet(self, request: Request) -> answers.Fleet:
        return self._session.call("ec2", "CreateFleet", request, answers.Fleet)

    def dry_run(self, action: str, request: Request) -> None:
        """Returns if the call would have been allowed."""
        self._session.call_unless("ec2", action, {**request, "DryRun": True}, "DryRunOperation")

    def instances(self, filters: Filters) -> tuple[answers.DescribedInstance, ...]:
        pages = self._session.pages("ec2", "DescribeInstances", _listing(filters), answers.Reservations)
        return tuple(instance for page in pages for item in page.items for instance in item.instances)

    def instance_statuses(self, filters: Filters) -> tuple[answers.InstanceStatus, ...]:
        pages = self._session.pages("ec2", "DescribeInstanceStatus", _listing(filters), answers.InstanceStatuses)
        return tuple(item for page in pages for item in page.items)

    def spot_requests(self, filters: Filters) -> tuple[answers.SpotRequest, ...]:
        pages = self._session.pages("ec2", "DescribeSpotInstanceRequests", _listing(filters), answers.SpotRequests)
        return tuple(item for page in pages for item in page.items)

    def terminate(self, instance_ids: Sequence[str], *, is_retry: bool) -> None:
        if not is_retry:
            self._terminations.take(len(instance_ids))
        self._session.call("ec2", "TerminateInstances", {"InstanceIds": list(instance_ids)}, Nothing)

    def tag(self, instance_id: str, tags: Mapping[str, str]) -> None:
        self._session.call("ec2", "CreateTags", {"Resources": [instance_id], "Tags": tag_list(tags)}, Nothing)
