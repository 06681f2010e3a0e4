import threading

import pytest
from botocore.exceptions import ClientError, ConnectionClosedError

from rabbet.sandbox.ec2.catalog.images import image_id

SIZES = ("m5.xlarge/a", "m5.large/a", "m5.2xlarge/a")


def test_fleet_takes_the_cheapest_override_wherever_it_stands(account):
    assert account.fleet(*SIZES, count=3) == ({"m5.large": 3}, [])


def test_priority_counts_only_under_a_prioritized_strategy(account):
    assert account.fleet(*SIZES, OnDemandOptions={"AllocationStrategy": "prioritized"}) == ({"m5.xlarge": 1}, [])


@pytest.mark.parametrize(("pick", "expected"), [(None, "r5.2xlarge"), ("least-memory", "c5.xlarge")])
def test_worst_override_ignores_the_strategy(account, pick, expected):
    account.fault("worst-override", pick=pick)
    assert account.fleet("r5.large/a", "c5.xlarge/a", "r5.2xlarge/a") == ({expected: 1}, [])


def test_errors_accompany_full_success(account):
    account.fault("no-capacity", instance_type="m5.large", limit=2)
    assert account.fleet(*SIZES, count=3) == ({"m5.large": 2, "m5.xlarge": 1}, ["InsufficientInstanceCapacity"])


def test_failed_launch_is_a_200_that_echoes_each_override(account):
    account.fault("no-capacity", capacity_type="spot")
    answer = account.ec2.create_fleet(**account.request("m5.large/a", "m5.large/b", capacity_type="spot"))
    zones = {error["LaunchTemplateAndOverrides"]["Overrides"]["AvailabilityZone"] for error in answer["Errors"]}
    assert (answer["Instances"], zones) == ([], {"ap-northeast-2a", "ap-northeast-2b"})
    assert account.fleet() == ({"m5.large": 1}, [])


def test_quota_counts_running_vcpus_of_one_family_group_and_capacity_type(account):
    account.fault("quota", limit=6)
    assert account.fleet("m5.xlarge/a", count=2) == ({"m5.xlarge": 1}, ["VcpuLimitExceeded"])
    assert account.fleet("c5.large/b", count=2) == ({"c5.large": 1}, ["VcpuLimitExceeded"])
    assert account.fleet("g4dn.xlarge/a") == ({"g4dn.xlarge": 1}, [])
    assert account.fleet("m5.2xlarge/a", capacity_type="spot") == ({}, ["MaxSpotInstanceCountExceeded"])


def test_full_subnet_sends_the_launch_to_another_zone(account):
    account.fault("full-subnet", zone="*a")
    assert account.fleet("m5.large/a", "m5.xlarge/b") == ({"m5.xlarge": 1}, ["InsufficientFreeAddressesInSubnet"])


def test_small_subnet_really_runs_out_and_gets_addresses_back(account):
    vpc = account.admin.describe_subnets(SubnetIds=[account.subnet("a")])["Subnets"][0]["VpcId"]
    subnet = account.admin.create_subnet(VpcId=vpc, CidrBlock="10.0.200.0/28", AvailabilityZone="ap-northeast-2a")
    request = account.request(count=20)
    request["LaunchTemplateConfigs"][0]["Overrides"][0]["SubnetId"] = subnet_id = subnet["Subnet"]["SubnetId"]
    ids = account.ec2.create_fleet(**request)["Instances"][0]["InstanceIds"]
    account.ec2.terminate_instances(InstanceIds=ids[:2])
    account.now += 5
    assert len(ids) == 11
    assert account.ec2.describe_subnets(SubnetIds=[subnet_id])["Subnets"][0]["AvailableIpAddressCount"] == 2


def test_fleet_error_counts_calls_not_overrides(account):
    account.fault("fleet-error", code="RequestLimitExceeded", times=1)
    assert account.fleet(*SIZES) == ({}, ["RequestLimitExceeded"] * 3)
    assert account.fleet(*SIZES) == ({"m5.large": 1}, [])


def test_token_replays_the_first_answer(account):
    assert account.launch(ClientToken="one") == account.launch(ClientToken="one")
    assert len(account.control.instances()) == 1


def test_empty_answer_spends_the_token(account):
    account.fault("no-capacity")
    account.fleet(ClientToken="spent", capacity_type="spot")
    account.control.clear()
    assert account.fleet(ClientToken="spent", capacity_type="spot")[0] == {}
    with pytest.raises(ClientError, match="IdempotentParameterMismatch"):
        account.fleet(ClientToken="spent")


def test_lost_response_launches_and_the_token_finds_it(account):
    account.fault("lost-response", times=1)
    with pytest.raises(ConnectionClosedError):
        account.launch(ClientToken="lost")
    (instance,) = account.control.running()
    assert account.launch(ClientToken="lost") == [instance.id]


@pytest.mark.parametrize("times", [None, 1])
def test_held_response_comes_after_the_launch_once_cleared(account, times):
    account.fault("held-response", times=times)
    revision = account.control.machines(-1, 0).revision
    caller = threading.Thread(target=account.launch)
    caller.start()
    assert len(account.control.machines(revision, 30).machines) == 1
    assert caller.is_alive()
    account.control.clear()
    caller.join(30)
    assert not caller.is_alive()


@pytest.mark.parametrize(
    ("offerings", "settings", "code"),
    [
        (["m5.large/a", "m5.large/a"], {}, "InvalidFleetConfig"),
        (["m5.huge/a"], {}, "InvalidParameterValue"),
        ([], {"ClientToken": "x" * 65}, "InvalidParameterValue"),
        ([], {"template": "absent"}, "InvalidLaunchTemplateName.NotFoundException"),
        ([], {"count": 10_001}, "InvalidTargetCapacitySpecification"),
        ([], {"DryRun": True}, "DryRunOperation"),
    ],
)
def test_bad_request_fails_whole(account, offerings, settings, code):
    with pytest.raises(ClientError, match=code):
        account.fleet(*offerings, **settings)
    assert account.control.instances() == []


def test_fifty_one_configs_are_refused(account):
    request = account.request()
    request["LaunchTemplateConfigs"] *= 51
    with pytest.raises(ClientError, match="1 to 50"):
        account.ec2.create_fleet(**request)


@pytest.mark.parametrize(
    ("template", "code"),
    [
        ({"ImageId": "ami-0123"}, "InvalidAMIID.NotFound"),
        ({"ImageId": image_id("demo-al2023-arm64-v1")}, "InvalidParameterValue"),
        ({"IamInstanceProfile": {"Name": "absent"}}, "InvalidParameterValue"),
        ({"tagged": ["network-interface", "spot-instances-request"]}, "InvalidParameterValue"),
        ({"NetworkInterfaces": [{"DeviceIndex": 0, "Groups": ["sg-0123"]}]}, "InvalidGroup.NotFound"),
        ({"BlockDeviceMappings": [{"DeviceName": "/dev/xvda", "Ebs": {"VolumeSize": 8}}]}, "InvalidBlockDeviceMapping"),
        ({"tagged": ["volume"]}, "UnauthorizedOperation"),
    ],
)
def test_bad_template_shows_only_at_launch(account, template, code):
    assert account.fleet(template=account.template("bad", **template)) == ({}, [code])


def test_type_not_offered_in_the_zone_is_an_error_of_its_override(account):
    assert account.fleet("t2.nano/b", "m5.large/b") == ({"m5.large": 1}, ["InvalidFleetConfiguration"])


def test_user_data_over_16_kb_is_refused(account):
    account.template("fits", user_data=b"x" * 16_384)
    with pytest.raises(ClientError, match=r"InvalidUserData\.Malformed"):
        account.template("too-big", user_data=b"x" * 16_385)


def test_thousand_instances_at_once_and_then_two_a_second(account):
    assert account.fleet(count=1001) == ({"m5.large": 1000}, ["RequestLimitExceeded"])
    account.now += 10
    assert account.fleet(count=50) == ({"m5.large": 20}, ["RequestLimitExceeded"])
