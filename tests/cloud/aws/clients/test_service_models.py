"""Every field that is read from an answer exists, with that type, in AWS's published model of the call.

A misspelt optional field would otherwise read as absent. botocore itself checks each request against the model.
"""

import botocore.session
import pytest
from msgspec import inspect

from rabbet.cloud.aws.api.hardware import DescribedType
from rabbet.cloud.aws.clients import ec2_answers, eks, iam, pricing, sqs, ssm

ANSWERS = {
    "ec2:CreateFleet": ec2_answers.Fleet,
    "ec2:DescribeInstanceStatus": ec2_answers.InstanceStatuses,
    "ec2:DescribePlacementGroups": ec2_answers.PlacementGroups,
    "ec2:DescribeImages": ec2_answers.Images,
    "ec2:DescribeInstances": ec2_answers.Reservations,
    "ec2:DescribeInstanceTypeOfferings": ec2_answers.TypeOfferings,
    "ec2:DescribeInstanceTypes": ec2_answers.InstanceTypes,
    "ec2:DescribeLaunchTemplates": ec2_answers.LaunchTemplates,
    "ec2:DescribeSecurityGroups": ec2_answers.SecurityGroups,
    "ec2:DescribeSpotInstanceRequests": ec2_answers.SpotRequests,
    "ec2:DescribeSpotPriceHistory": ec2_answers.SpotPrices,
    "ec2:DescribeSubnets": ec2_answers.Subnets,
    "eks:DescribeCluster": eks._Answer,
    "iam:GetInstanceProfile": iam._OneProfile,
    "iam:ListInstanceProfiles": iam._Profiles,
    "pricing:GetProducts": pricing._Products,
    "sqs:DeleteMessageBatch": sqs._Deleted,
    "sqs:GetQueueUrl": sqs._Url,
    "sqs:ReceiveMessage": sqs._Messages,
    "ssm:GetParameter": ssm._Answer,
}
SCALARS = {
    inspect.DictType: ("map",),
    inspect.StrType: ("string",),
    inspect.IntType: ("integer", "long"),
    inspect.FloatType: ("double", "float"),
    inspect.BoolType: ("boolean",),
    inspect.DateTimeType: ("timestamp",),
    inspect.CustomType: ("structure",),
}


def mismatches(ours, shape, path=""):
    if isinstance(ours, inspect.UnionType):
        yield from mismatches(ours.types[0], shape, path)
    elif isinstance(ours, inspect.VarTupleType):
        yield from mismatches(ours.item_type, shape.member, path)
    elif isinstance(ours, inspect.StructType):
        for field in ours.fields:
            if field.encode_name in shape.members:
                yield from mismatches(field.type, shape.members[field.encode_name], f"{path}.{field.encode_name}")
            elif field.encode_name != "ResponseMetadata":
                yield f"{path}.{field.encode_name}"
    elif shape.type_name not in SCALARS[type(ours)]:
        yield path


@pytest.fixture(scope="module")
def model():
    session = botocore.session.get_session()
    return session.get_service_model


def found(struct, shape):
    return list(mismatches(inspect.type_info(struct), shape))


def test_answers_are_read_by_their_published_names(model):
    wrong = {}
    for call, struct in ANSWERS.items():
        service, action = call.split(":")
        wrong[call] = found(struct, model(service).operation_model(action).output_shape)
    wrong["InstanceTypeInfo"] = found(DescribedType, model("ec2").shape_for("InstanceTypeInfo"))

    # One struct serves both kinds of security group, and one all three kinds of device.
    assert {call: paths for call, paths in wrong.items() if paths and call != "InstanceTypeInfo"} == {
        "ec2:DescribeInstances": [".Reservations.Instances.SecurityGroups.VpcId"]
    }
    assert set(wrong["InstanceTypeInfo"]) == {
        *(".GpuInfo.Accelerators", ".GpuInfo.NeuronDevices", ".GpuInfo.Gpus.CoreInfo"),
        *(".NeuronInfo.Gpus", ".NeuronInfo.Accelerators", ".NeuronInfo.NeuronDevices.Manufacturer"),
        *(f".InferenceAcceleratorInfo.{name}" for name in ("Gpus", "NeuronDevices", "Accelerators.CoreInfo")),
        *(
            f".{devices}.{name}"
            for devices in ("NeuronInfo.NeuronDevices", "InferenceAcceleratorInfo.Accelerators")
            for name in ("LogicalGpuCount", "GpuPartitionSize")
        ),
    }


@pytest.mark.parametrize(
    ("action", "filters"),
    [
        ("DescribeInstances", ["instance-id", "instance-state-name", "iam-instance-profile.arn", "tag-key"]),
        ("DescribeImages", ["image-id", "name", "state"]),
        ("DescribeSpotInstanceRequests", ["status-code", "tag-key"]),
        ("DescribeSubnets", ["subnet-id"]),
        ("DescribeSecurityGroups", ["group-id", "group-name"]),
        ("DescribeLaunchTemplates", ["tag-key"]),
    ],
)
def test_filters_are_documented(model, action, filters):
    text = model("ec2").operation_model(action).input_shape.members["Filters"].documentation
    assert [name for name in filters if f"<code>{name}</code>" not in text] == []
