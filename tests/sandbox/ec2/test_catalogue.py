import json

import pytest
from botocore.exceptions import ClientError

from rabbet.sandbox.ec2.account import CONTROLLER_KEY_ID
from rabbet.sandbox.ec2.catalog.images import Images

EKS = "/aws/service/eks/optimized-ami"


@pytest.mark.parametrize(
    ("name", "arch"),
    [
        (f"{EKS}/1.34/amazon-linux-2023/arm64/nvidia/recommended/image_id", "arm64"),
        (f"{EKS}/1.32/amazon-linux-2-gpu/amazon-eks-gpu-node-1.32-v20250920/image_id", "x86_64"),
        ("/aws/service/bottlerocket/aws-k8s-1.34/arm64/1.47.0/image_id", "arm64"),
        ("/aws/service/ami-windows-latest/Windows_Server-2022-English-Core-EKS_Optimized-1.34/image_id", "x86_64"),
        ("/aws/service/canonical/ubuntu/eks/24.04/1.34/stable/current/amd64/hvm/ebs-gp3/ami-id", "x86_64"),
    ],
)
def test_public_parameter_names_an_image_that_exists(account, name, arch):
    image = account.aws.client("ssm", CONTROLLER_KEY_ID).get_parameter(Name=name)["Parameter"]["Value"]
    assert account.ec2.describe_images(ImageIds=[image])["Images"][0]["Architecture"] == arch


def test_al2_ends_at_1_32_and_windows_2025_starts_at_1_35(account):
    with pytest.raises(ClientError, match="ParameterNotFound"):
        account.aws.client("ssm").get_parameter(Name=f"{EKS}/1.33/amazon-linux-2/recommended/image_id")
    assert [any("Server-2025" in name for name in Images("1", v).parameters) for v in ("1.34", "1.35")] == [False, True]


def test_own_images_are_found_by_tag_and_owner(account):
    filters = [{"Name": "tag:family", "Values": ["bottlerocket"]}, {"Name": "name", "Values": ["*-arm64-*"]}]
    images = account.ec2.describe_images(Owners=["self"], Filters=filters)["Images"]
    assert sorted(image["Name"] for image in images) == ["demo-bottlerocket-arm64-v1", "demo-bottlerocket-arm64-v2"]


def test_long_listings_come_in_pages_even_unasked(account):
    types = account.ec2.describe_instance_types()
    offerings = account.ec2.get_paginator("describe_instance_type_offerings").paginate(LocationType="availability-zone")
    sizes = [len(page["InstanceTypeOfferings"]) for page in offerings]
    assert (len(types["InstanceTypes"]), "NextToken" in types) == (100, True)
    assert sizes[:2] == [1000, 1000]


def test_spot_is_cheaper_than_the_pricing_api_says_on_demand_is(account):
    terms = {"regionCode": "ap-northeast-2", "tenancy": "Shared", "instanceType": "m5.large"}
    filters = [{"Type": "TERM_MATCH", "Field": field, "Value": value} for field, value in terms.items()]
    pricing = account.aws.client("pricing", CONTROLLER_KEY_ID)
    (item,) = pricing.get_products(ServiceCode="AmazonEC2", Filters=filters)["PriceList"]
    (term,) = json.loads(item)["terms"]["OnDemand"].values()
    (dimension,) = term["priceDimensions"].values()
    spot = account.ec2.describe_spot_price_history(InstanceTypes=["m5.large"])["SpotPriceHistory"]
    assert len(spot) == 4
    assert all(0.29 < float(entry["SpotPrice"]) / float(dimension["pricePerUnit"]["USD"]) < 0.51 for entry in spot)


def test_cluster_is_described(account):
    cluster = account.aws.client("eks", CONTROLLER_KEY_ID).describe_cluster(name="demo")["cluster"]
    assert (cluster["version"], cluster["kubernetesNetworkConfig"]["serviceIpv4Cidr"]) == ("1.34", "127.200.0.0/24")


def test_other_calls_reach_moto(account):
    assert len(account.admin.describe_availability_zones()["AvailabilityZones"]) == 4
    assert account.aws.client("iam").get_role(RoleName="demo-node")["Role"]["RoleName"] == "demo-node"
    assert account.aws.client("sts").get_caller_identity()["Account"] == account.aws.account_id
