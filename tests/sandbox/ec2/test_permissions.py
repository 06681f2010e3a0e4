import re
from pathlib import Path

import pytest
from botocore.exceptions import ClientError

from rabbet.cloud.aws import clients
from rabbet.sandbox.ec2.account import CONTROLLER_KEY_ID
from rabbet.sandbox.ec2.iam.policy import POLICY_FILE, Access, Policy

PROFILE_TAGS = {
    "kubernetes.io/cluster/demo": "owned",
    "eks:eks-cluster-name": "demo",
    "topology.kubernetes.io/region": "ap-northeast-2",
    "karpenter.k8s.aws/ec2nodeclass": "default",
}


def test_policy_grants_no_action_that_the_provider_does_not_call():
    source = "".join(path.read_text() for path in Path(clients.__file__).parent.glob("*.py"))
    granted = set(re.findall(r'"(?:ec2|eks|iam|pricing|sqs|ssm):(\w+)"(?!:)', POLICY_FILE.read_text()))
    # AWS asks for the first two on the way to other calls, and for the third when messages are deleted in a batch.
    assert {name for name in granted if f'"{name}"' not in source} == {
        "PassRole",
        "TagInstanceProfile",
        "DeleteMessage",
    }


def test_policy_fits_in_a_role_with_the_longest_names():
    assert len(re.sub(r"\s", "", re.sub(r"\$\{\w+\}", "x" * 47, POLICY_FILE.read_text()))) <= 10_240


@pytest.mark.parametrize("missing", ["kubernetes.io/cluster/demo", "eks:eks-cluster-name", "karpenter.sh/nodepool"])
def test_launch_needs_every_ownership_tag(account, missing):
    with pytest.raises(ClientError, match="UnauthorizedOperation"):
        account.fleet(tags={key: value for key, value in account.owned.items() if key != missing})


@pytest.mark.parametrize("tags", [{}, {"kubernetes.io/cluster/other": "owned", "karpenter.sh/nodepool": "default"}])
def test_controller_cannot_end_a_foreign_instance(account, tags):
    foreign = account.control.launch_foreign(tags)
    with pytest.raises(ClientError, match="UnauthorizedOperation"):
        account.ec2.terminate_instances(InstanceIds=[foreign.id])
    account.admin.terminate_instances(InstanceIds=[foreign.id])
    assert account.control.running() == []


def test_only_three_tag_keys_can_be_added_after_launch(account):
    ids = account.launch()
    account.ec2.create_tags(Resources=ids, Tags=[{"Key": "karpenter.sh/nodeclaim", "Value": "a"}])
    with pytest.raises(ClientError, match="UnauthorizedOperation"):
        account.ec2.create_tags(Resources=ids, Tags=[{"Key": "Name", "Value": "a"}, {"Key": "mine", "Value": "a"}])
    assert account.control.running()[0].tags.keys() & {"Name", "karpenter.sh/nodeclaim"} == {"karpenter.sh/nodeclaim"}


@pytest.mark.parametrize(
    ("service", "call", "arguments"),
    [
        ("ec2", "describe_availability_zones", {}),
        ("ssm", "get_parameters", {"Names": ["/aws/service/x"]}),
        ("ssm", "get_parameter", {"Name": "/secret"}),
        ("sqs", "get_queue_attributes", {"QueueUrl": "demo"}),
        ("eks", "describe_cluster", {"name": "other"}),
        ("iam", "create_instance_profile", {"InstanceProfileName": "untagged"}),
        ("iam", "delete_instance_profile", {"InstanceProfileName": "demo-node"}),
    ],
)
def test_what_the_policy_lacks_is_denied(account, service, call, arguments):
    with pytest.raises(ClientError, match="not authorized"):
        getattr(account.aws.client(service, CONTROLLER_KEY_ID), call)(**arguments)


def test_controller_manages_a_profile_of_its_own_which_ec2_learns_of_late(account):
    iam, name = account.aws.client("iam", CONTROLLER_KEY_ID), {"InstanceProfileName": "demo_1"}
    account.fault("delayed-visibility", resource="instance-profile", seconds=10)
    tags = [{"Key": key, "Value": value} for key, value in PROFILE_TAGS.items()]
    iam.create_instance_profile(**name, Path="/karpenter/demo/", Tags=tags)
    iam.add_role_to_instance_profile(**name, RoleName="demo-node")
    template = account.template("own", IamInstanceProfile={"Name": "demo_1"})
    assert account.fleet(template=template) == ({}, ["InvalidParameterValue"])
    account.now += 10
    assert account.fleet(template=template) == ({"m5.large": 1}, [])
    (listed,) = iam.list_instance_profiles(PathPrefix="/karpenter/")["InstanceProfiles"]
    assert listed["Roles"][0]["RoleName"] == "demo-node"
    iam.remove_role_from_instance_profile(**name, RoleName="demo-node")
    with pytest.raises(ClientError, match="NoSuchEntity"):
        iam.remove_role_from_instance_profile(**name, RoleName="demo-node")
    iam.delete_instance_profile(**name)
    with pytest.raises(ClientError, match="NoSuchEntity"):
        iam.get_instance_profile(**name)


def test_deny_beats_allow():
    statements = [
        {"Effect": "Allow", "Action": "ec2:*", "Resource": "*"},
        {"Effect": "Deny", "Action": "ec2:Terminate*", "Resource": "*"},
    ]
    policy = Policy({"Statement": statements})
    assert [policy.allows(Access(f"ec2:{verb}Instances", "*")) for verb in ("Run", "Terminate")] == [True, False]


def test_policy_language_that_is_not_evaluated_is_refused():
    with pytest.raises(ValueError, match="NotAction"):
        Policy({"Statement": [{"Effect": "Allow", "NotAction": "iam:*", "Resource": "*"}]})
