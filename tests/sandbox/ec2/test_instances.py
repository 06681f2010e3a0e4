import base64
import json

import pytest
from botocore.exceptions import ClientError

from rabbet.sandbox.ec2.account import CONTROLLER_KEY_ID
from rabbet.sandbox.ec2.control import ControlError


def listed(account, **request):
    pages = account.ec2.get_paginator("describe_instances").paginate(**request)
    return list(pages.search("Reservations[].Instances[]"))


def states(account):
    return [instance["State"]["Name"] for instance in listed(account)]


def events(account):
    sqs = account.aws.client("sqs", CONTROLLER_KEY_ID)
    url = sqs.get_queue_url(QueueName="demo")["QueueUrl"]
    messages = sqs.receive_message(QueueUrl=url, MaxNumberOfMessages=10).get("Messages", [])
    for message in messages:
        sqs.delete_message(QueueUrl=url, ReceiptHandle=message["ReceiptHandle"])
    return [json.loads(message["Body"]) for message in messages]


def test_instance_passes_through_every_state_and_vanishes_after_an_hour(account):
    ids = account.launch()
    seen = states(account)
    account.now += 1
    seen += states(account)
    account.ec2.terminate_instances(InstanceIds=ids)
    seen += states(account)
    account.now += 1
    seen += states(account)
    account.now += 3600
    assert seen + states(account) == ["pending", "running", "shutting-down", "terminated"]
    assert account.control.instances()[0].terminated_by == "controller"


def test_new_instance_can_be_unknown_to_every_call(account):
    account.fault("delayed-visibility", seconds=30)
    ids = account.launch()
    assert listed(account) == []
    with pytest.raises(ClientError, match=r"InvalidInstanceID\.NotFound"):
        account.ec2.terminate_instances(InstanceIds=ids)
    with pytest.raises(ClientError, match=r"InvalidInstanceID\.NotFound"):
        account.ec2.create_tags(Resources=ids, Tags=[{"Key": "Name", "Value": "n"}])
    account.now += 30
    assert listed(account)[0]["PrivateDnsName"].endswith(".ap-northeast-2.compute.internal")


def test_new_template_can_be_unknown(account):
    account.fault("delayed-visibility", resource="launch-template", seconds=5)
    account.template("new")
    with pytest.raises(ClientError, match="NotFoundException"):
        account.launch(template="new")
    account.now += 5
    assert account.launch(template="new")


def test_one_unknown_id_terminates_none(account):
    with pytest.raises(ClientError, match="NotFound"):
        account.ec2.terminate_instances(InstanceIds=[*account.launch(), "i-0123456789abcdef0"])
    assert len(account.control.running()) == 1


def test_repeated_filters_must_all_match(account):
    account.control.launch_foreign({"a": "1"})
    both = account.control.launch_foreign({"a": "1", "b": "<&*>"})
    filters = [{"Name": "tag-key", "Values": [key]} for key in "ab"] + [{"Name": "tag:b", "Values": [r"?&\**"]}]
    assert [instance["InstanceId"] for instance in listed(account, Filters=filters)] == [both.id]


def test_more_than_200_filter_values_are_refused(account):
    with pytest.raises(ClientError, match="FilterLimitExceeded"):
        listed(account, Filters=[{"Name": "instance-id", "Values": [f"i-{n}" for n in range(201)]}])


def test_instance_that_ends_between_pages_hides_no_other(account):
    ids = sorted(account.launch(count=10))
    request = {"Filters": [{"Name": "instance-state-name", "Values": ["pending"]}], "MaxResults": 5}
    first = account.ec2.describe_instances(**request)
    account.control.terminate(ids[0])
    second = account.ec2.describe_instances(**request, NextToken=first["NextToken"])
    assert [r["Instances"][0]["InstanceId"] for r in first["Reservations"] + second["Reservations"]] == ids


def test_partial_listing_fails_on_its_second_page(account):
    account.launch(count=3)
    account.fault("partial-listing")
    assert len(account.ec2.describe_instances()["Reservations"]) == 1
    with pytest.raises(ClientError, match="InternalError"):
        listed(account)


def test_spot_interruption_reaches_the_queue_and_ends_the_instance_two_minutes_later(account):
    (spot,) = account.launch(capacity_type="spot")
    account.launch()
    account.fault("spot-notice")
    (notice,) = events(account)
    assert notice["detail"] == {"instance-id": spot, "instance-action": "terminate"}
    account.now += 119
    assert len(account.control.running()) == 2
    account.now += 1
    assert [event["detail"] for event in events(account)] == [{"instance-id": spot, "state": "shutting-down"}]


def test_spot_interruption_for_nothing_is_an_error(account):
    with pytest.raises(ControlError, match="no running spot instance"):
        account.fault("spot-notice")


def test_message_that_is_not_deleted_comes_back(account):
    account.control.send_event("garbage")
    sqs = account.aws.client("sqs", CONTROLLER_KEY_ID)
    request = {"QueueUrl": sqs.get_queue_url(QueueName="demo")["QueueUrl"], "VisibilityTimeout": 20}
    counts = []
    for _ in range(3):
        counts.append(len(sqs.receive_message(**request).get("Messages", [])))
        account.now += 10
    assert counts == [1, 0, 1]


def test_call_bucket_empties_and_refills(account):
    ids = account.launch()
    for _ in range(100):
        account.ec2.terminate_instances(InstanceIds=ids)
    with pytest.raises(ClientError, match="RequestLimitExceeded") as refusal:
        account.ec2.terminate_instances(InstanceIds=ids)
    account.now += 0.25
    account.ec2.terminate_instances(InstanceIds=ids)
    assert refusal.value.response["ResponseMetadata"]["HTTPStatusCode"] == 503


@pytest.mark.parametrize(
    ("kind", "code"),
    [("throttle", "RequestLimitExceeded"), ("server-error", "InternalError"), ("denied", "UnauthorizedOperation")],
)
def test_api_fault_strikes_only_the_controller_and_is_logged(account, kind, code):
    account.fault(kind, action="Describe*", times=1)
    account.admin.describe_instances()
    with pytest.raises(ClientError, match=code):
        account.ec2.describe_instances()
    account.ec2.describe_instances()
    assert [call.error for call in account.control.calls("DescribeInstances")] == [code, ""]


def test_machine_carries_its_user_data_disk_and_faults(account):
    disk = [{"DeviceName": "/dev/xvda", "Ebs": {"VolumeSize": 80}}]
    account.fault("never-joins", times=1)
    account.fault("late-gpu", seconds=7, instance_type="g*")
    revision = account.control.machines(-1, 0).revision
    account.launch("g4dn.xlarge/a", count=2, template=account.template("gpu", BlockDeviceMappings=disk))
    first, second = account.control.machines(revision, 0).machines
    assert (first.never_joins, second.never_joins) == (True, False)
    assert (second.user_data, second.disk_gib, second.device_delay, second.role) == ("#!/bin/sh", 80, 7, "demo-node")
    assert second.hardware.devices == {"nvidia.com/gpu": 1}


def test_an_instance_tells_its_user_data(account):
    (instance_id,) = account.launch()
    answer = account.aws.client("ec2").describe_instance_attribute(InstanceId=instance_id, Attribute="userData")
    assert base64.b64decode(answer["UserData"]["Value"]) == b"#!/bin/sh"


def test_spot_prices_are_listed_at_the_page_size_that_karpenter_asks_for(account):
    answer = account.ec2.describe_spot_price_history(InstanceTypes=["m5.large"], MaxResults=2000)
    assert {each["InstanceType"] for each in answer["SpotPriceHistory"]} == {"m5.large"}
