import pytest
from botocore.exceptions import ClientError


def in_group(account, strategy, **placement):
    group = account.admin.create_placement_group(GroupName=strategy, Strategy=strategy)["PlacementGroup"]
    return account.template(strategy, Placement={"GroupId": group["GroupId"], **placement})


@pytest.mark.parametrize(
    ("call", "arguments", "code"),
    [
        ("create_placement_group", {"GroupName": "spread", "Strategy": "cluster"}, "InvalidPlacementGroup.Duplicate"),
        ("create_placement_group", {"GroupName": "b", "Strategy": "partition", "PartitionCount": 8}, "ParameterValue"),
        ("create_placement_group", {"GroupName": "b", "Strategy": "cluster", "PartitionCount": 2}, "Combination"),
        ("describe_placement_groups", {"GroupNames": ["spread", "b"]}, "InvalidPlacementGroup.Unknown"),
        ("describe_placement_groups", {"GroupIds": ["pg-1"]}, "InvalidPlacementGroupId.Malformed"),
        ("delete_placement_group", {"GroupName": "spread"}, "InvalidPlacementGroup.InUse"),
    ],
)
def test_calls_about_groups_are_refused_with_ec2s_codes(account, call, arguments, code):
    account.launch(template=in_group(account, "spread"))
    with pytest.raises(ClientError, match=code):
        getattr(account.admin, call)(**arguments)


def test_a_spread_group_takes_seven_instances_in_each_zone(account):
    template = in_group(account, "spread")
    assert account.fleet(count=8, template=template) == ({"m5.large": 7}, ["InsufficientInstanceCapacity"])
    assert account.fleet("m5.large/b", template=template) == ({"m5.large": 1}, [])


def test_a_cluster_group_stays_in_its_first_instances_zone_and_takes_no_burstable_type(account):
    template = in_group(account, "cluster")
    assert account.fleet("t3.large/a", template=template) == ({}, ["InvalidParameterCombination"])
    account.launch("m5.large/b", template=template)
    assert account.fleet("m5.large/a", template=template) == ({}, ["InvalidParameterValue"])


def test_partitions_fill_evenly(account):
    account.launch(count=4, template=in_group(account, "partition"))
    listed = account.admin.describe_instances()["Reservations"]
    assert sorted(each["Instances"][0]["Placement"]["PartitionNumber"] for each in listed) == [1, 1, 2, 2]


@pytest.mark.parametrize(
    ("second", "errors"),
    [
        ({"DeviceIndex": 1}, []),
        ({"DeviceIndex": 1, "Ipv4PrefixCount": 1}, ["InvalidParameterCombination"]),
        ({"DeviceIndex": 1, "NetworkCardIndex": 1}, ["AttachmentLimitExceeded"]),
    ],
)
def test_an_efa_only_interface_needs_its_card_and_takes_no_address(account, second, errors):
    template = account.template("efa", NetworkInterfaces=[{"DeviceIndex": 0}, {"InterfaceType": "efa-only", **second}])
    assert account.fleet("c5n.18xlarge/a", template=template)[1] == errors


def test_a_zonal_shift_is_listed_until_it_expires(account):
    shifts, arn = account.aws.client("arc-zonal-shift"), account.aws.client("eks").describe_cluster(name="demo")
    request = {"resourceIdentifier": arn["cluster"]["arn"], "awayFrom": "apne2-az1", "comment": "a drill"}

    def away():
        found = shifts.get_managed_resource(resourceIdentifier=request["resourceIdentifier"])
        return [each["awayFrom"] for each in found["zonalShifts"]]

    with pytest.raises(ClientError, match="ValidationException"):
        shifts.start_zonal_shift(**request, expiresIn="73h")
    shifts.start_zonal_shift(**request, expiresIn="1m")
    with pytest.raises(ClientError, match="ConflictException"):
        shifts.start_zonal_shift(**request, expiresIn="1m")
    assert away() == ["apne2-az1"]
    account.now += 61
    assert away() == []
