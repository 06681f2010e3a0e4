"""The CloudFormation stack, with its parameters and conditions worked out as CloudFormation documents them."""

import json
import re
from string import Template

import pytest
from cfnlint import api as cfn_lint
from cfnlint.decode import cfn_yaml

from rabbet.sandbox.bundled import DEPLOY
from rabbet.sandbox.ec2.iam.policy import POLICY_FILE, Access, Policy

STACK = DEPLOY / "aws" / "cloudformation.yaml"
TEMPLATE = cfn_yaml.load(STACK)
ACCOUNT, REGION = "111122223333", "ap-southeast-2"
PSEUDO = {"Partition": "aws", "Region": REGION, "AccountId": ACCOUNT, "URLSuffix": "amazonaws.com"}
KARPENTERS_ROLE = f"arn:aws:iam::{ACCOUNT}:role/nodes/KarpenterNodeRole-demo"


class Stack:
    def __init__(self, **given):
        self._values = {f"AWS::{name}": value for name, value in PSEUDO.items()}
        given = {"ClusterName": "demo", **given}
        for name, parameter in TEMPLATE["Parameters"].items():
            value = given.pop(name, parameter.get("Default"))
            self._values[name] = value.split(",") if parameter["Type"] == "CommaDelimitedList" else value
        assert not given
        self._declared = {
            name: each
            for name, each in TEMPLATE["Resources"].items()
            if "Condition" not in each or self._holds(each["Condition"])
        }
        self.resources = self._resolve(self._declared)
        self.outputs = {name: self._resolve(each["Value"]) for name, each in TEMPLATE["Outputs"].items()}

    def of_type(self, type):
        return [each["Properties"] for each in self.resources.values() if each["Type"] == type]

    def policies(self):
        documents = [each["PolicyDocument"] for each in self.of_type("AWS::IAM::ManagedPolicy")]
        return [json.loads(each) if isinstance(each, str) else each for each in documents]

    def statements(self):
        return [statement for policy in self.policies() for statement in policy["Statement"]]

    def allows(self, action, resource, context=None):
        return Policy({"Statement": self.statements()}).allows(Access(action, resource, context or {}))

    def _holds(self, condition):
        return self._resolve(TEMPLATE["Conditions"][condition])

    def _ref(self, name):
        if name in self._values:
            return self._values[name]
        return self._resolve(self._declared[name]["Properties"].get("RoleName", name))

    def _resolve(self, node):
        match node:
            case {"Ref": name}:
                return self._ref(name)
            case {"Fn::GetAtt": [name, attribute]}:
                return f"{self._ref(name)}.{attribute}"
            case {"Fn::If": [condition, then, otherwise]}:
                return self._resolve(then if self._holds(condition) else otherwise)
            case {"Fn::Equals": [left, right]}:
                return self._resolve(left) == self._resolve(right)
            case {"Fn::Not": [inner]}:
                return not self._resolve(inner)
            case {"Fn::Join": [separator, parts]}:
                return separator.join(self._resolve(parts))
            case {"Fn::Sub": str(text)}:
                return self._resolve({"Fn::Sub": [text, {}]})
            case {"Fn::Sub": [text, own]}:
                return re.sub(r"\$\{(.+?)}", lambda match: self._resolve(own.get(match[1], {"Ref": match[1]})), text)
            case dict():
                return {key: self._resolve(value) for key, value in node.items()}
            case list():
                return [self._resolve(each) for each in node]
        return node


def test_stack_passes_cfn_lint():
    assert cfn_lint.lint(STACK.read_text()) == []


def test_the_controllers_managed_policies_grant_what_the_policy_file_does():
    names = {"CLUSTER_NAME": "demo", "NODE_ROLE": "RabbetNode-demo", "INTERRUPTION_QUEUE": "demo"}
    text = Template(POLICY_FILE.read_text()).substitute(
        AWS_PARTITION="aws", AWS_REGION=REGION, AWS_ACCOUNT_ID=ACCOUNT, **names
    )
    stack = Stack()
    assert stack.statements() == json.loads(text)["Statement"]
    assert all(each["Roles"] == ["RabbetController-demo"] for each in stack.of_type("AWS::IAM::ManagedPolicy"))


def test_the_longest_names_fit_iams_limits():
    stack = Stack(ClusterName="x" * TEMPLATE["Parameters"]["ClusterName"]["MaxLength"], QueueName="x" * 80)
    assert max(len(json.dumps(each, separators=(",", ":"))) for each in stack.policies()) <= 6144
    assert max(len(each["RoleName"]) for each in stack.of_type("AWS::IAM::Role")) <= 64


def test_beside_karpenters_stack_it_uses_that_queue_and_node_role():
    stack = Stack(CreateQueue="false", OtherNodeRoleArns=KARPENTERS_ROLE, NodeAccess="None")
    made = {each["Type"] for each in stack.resources.values()}
    assert made == {"AWS::IAM::Role", "AWS::IAM::ManagedPolicy", "AWS::EKS::PodIdentityAssociation"}
    assert stack.allows("sqs:ReceiveMessage", f"arn:aws:sqs:{REGION}:{ACCOUNT}:demo")
    to_ec2 = {"iam:PassedToService": "ec2.amazonaws.com"}
    assert stack.allows("iam:PassRole", KARPENTERS_ROLE, to_ec2)
    assert not stack.allows("iam:PassRole", KARPENTERS_ROLE, {"iam:PassedToService": "lambda.amazonaws.com"})
    assert not Stack().allows("iam:PassRole", KARPENTERS_ROLE, to_ec2)


@pytest.mark.parametrize(("create", "made"), [("true", ["notices"]), ("false", [])])
def test_the_queue_can_have_another_name(create, made):
    stack = Stack(QueueName="notices", CreateQueue=create)
    assert [each["QueueName"] for each in stack.of_type("AWS::SQS::Queue")] == made
    assert stack.outputs["InterruptionQueueName"] == "notices"
    assert stack.allows("sqs:ReceiveMessage", f"arn:aws:sqs:{REGION}:{ACCOUNT}:notices")
    assert not stack.allows("sqs:ReceiveMessage", f"arn:aws:sqs:{REGION}:{ACCOUNT}:demo")


@pytest.mark.parametrize(
    ("name", "type", "identity"),
    [
        ("NodeRole", "AWS::IAM::Role", {"RoleName": "RabbetNode-demo", "Path": None}),
        ("ControllerRole", "AWS::IAM::Role", {"RoleName": "RabbetController-demo", "Path": None}),
        ("InterruptionQueue", "AWS::SQS::Queue", {"QueueName": "demo", "FifoQueue": None}),
        ("NodeAccessEntry", "AWS::EKS::AccessEntry", {"PrincipalArn": "RabbetNode-demo.Arn", "Type": "EC2_LINUX"}),
        (
            "ControllerPodIdentity",
            "AWS::EKS::PodIdentityAssociation",
            {"Namespace": "kube-system", "ServiceAccount": "rabbet-provisioner"},
        ),
    ],
)
def test_updating_a_released_stack_replaces_nothing_that_nodes_depend_on(name, type, identity):
    """CloudFormation replaces a resource when its logical name or one of these properties changes."""
    resource = Stack().resources[name]
    assert resource["Type"] == type
    assert {key: resource["Properties"].get(key) for key in identity} == identity


def test_the_guide_describes_every_parameter_and_what_the_stack_cannot_make():
    guide = (DEPLOY.parent / "docs/getting-started/install.md").read_text()
    assert [name for name in TEMPLATE["Parameters"] if f"`{name}`" not in guide] == []
    assert "authenticationMode=API_AND_CONFIG_MAP" in guide
    assert "create-service-linked-role --aws-service-name spot.amazonaws.com" in guide
