import base64

import pytest

from rabbet.sandbox.ec2.account import CONTROLLER_KEY_ID, REGION
from rabbet.sandbox.ec2.catalog.images import image_id
from rabbet.sandbox.ec2.faults import Fault
from rabbet.sandbox.ec2.server import SimulatedAws

OWNED = {"kubernetes.io/cluster/demo": "owned", "eks:eks-cluster-name": "demo", "karpenter.sh/nodepool": "default"}


def tag_specs(kinds, tags):
    return [{"ResourceType": kind, "Tags": [{"Key": k, "Value": v} for k, v in tags.items()]} for kind in kinds]


class Account:
    """The simulation on a clock that moves only when told, with the controller's and an administrator's clients."""

    def __init__(self):
        self.now = 1_800_000_000.0
        self.aws = SimulatedAws(clock=lambda: self.now)
        self.control = self.aws.control
        self.ec2 = self.aws.client("ec2", CONTROLLER_KEY_ID)
        self.admin = self.aws.client("ec2")
        self.owned = OWNED

    def subnet(self, letter):
        filters = [
            {"Name": "tag:karpenter.sh/discovery", "Values": ["demo"]},
            {"Name": "availability-zone", "Values": [REGION + letter]},
        ]
        (subnet,) = self.admin.describe_subnets(Filters=filters)["Subnets"]
        return subnet["SubnetId"]

    def fault(self, kind, **settings):
        return self.control.inject(Fault(kind, **settings))

    def template(self, name="nodes", tagged=("network-interface",), user_data=b"#!/bin/sh", **data):
        data = {
            "ImageId": image_id("demo-al2023-x86_64-v2"),
            "IamInstanceProfile": {"Name": "demo-node"},
            "UserData": base64.b64encode(user_data).decode(),
            "TagSpecifications": tag_specs(tagged, OWNED),
            **data,
        }
        tags = tag_specs(["launch-template"], OWNED)
        self.ec2.create_launch_template(LaunchTemplateName=name, LaunchTemplateData=data, TagSpecifications=tags)
        return name

    def request(self, *offerings, count=1, capacity_type="on-demand", template="nodes", tags=OWNED, **more):
        """Offerings are written as m5.large/a."""
        pairs = [offering.split("/") for offering in offerings or ["m5.large/a"]]
        overrides = [
            {"InstanceType": name, "SubnetId": self.subnet(zone), "AvailabilityZone": REGION + zone, "Priority": rank}
            for rank, (name, zone) in enumerate(pairs)
        ]
        reference = {"LaunchTemplateName": template, "Version": "$Latest"}
        return {
            "Type": "instant",
            "TargetCapacitySpecification": {"TotalTargetCapacity": count, "DefaultTargetCapacityType": capacity_type},
            "LaunchTemplateConfigs": [{"LaunchTemplateSpecification": reference, "Overrides": overrides}],
            "TagSpecifications": tag_specs(["fleet", "instance", "volume"], tags),
            **more,
        }

    def fleet(self, *offerings, **settings):
        """How many of each type launched, and the error codes."""
        answer = self.ec2.create_fleet(**self.request(*offerings, **settings))
        launched = {group["InstanceType"]: len(group["InstanceIds"]) for group in answer["Instances"]}
        return launched, [error["ErrorCode"] for error in answer["Errors"]]

    def launch(self, *offerings, **settings):
        return self.ec2.create_fleet(**self.request(*offerings, **settings))["Instances"][0]["InstanceIds"]


@pytest.fixture(scope="session")
def shared_account():
    account = Account()
    with account.aws:
        yield account


@pytest.fixture
def account(shared_account):
    shared_account.control.reset()
    shared_account.template()
    return shared_account
