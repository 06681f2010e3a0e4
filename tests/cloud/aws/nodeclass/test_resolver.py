import base64
import json
from datetime import timedelta

import pytest
from msgspec import structs

from rabbet.api import names
from rabbet.api.karpenter.stored import Stored
from rabbet.api.meta import Condition, find_condition
from rabbet.cloud.aws.api.ec2nodeclass import Alias, ConnectionTracking, Disk, Family, MetadataOptions, SelectorTerm
from rabbet.cloud.aws.instance_details import InstanceDetails
from rabbet.cloud.provider import CloudError
from rabbet.sandbox.ec2.catalog.images import image_id
from tests.builders import resources
from tests.cloud.aws.fixtures import A, node_class, ready, request, types_of


def image_names(provider, of):
    return [image["name"] for image in provider.resolve(of).fields["amis"]]


def templates(ec2):
    return ec2.describe_launch_templates()["LaunchTemplates"]


def template_data(ec2):
    (template,) = templates(ec2)
    versions = ec2.describe_launch_template_versions(LaunchTemplateId=template["LaunchTemplateId"])
    return versions["LaunchTemplateVersions"][0]["LaunchTemplateData"]


def stored(of, **status):
    return Stored(of.meta, of, status=status)


def profiles(aws):
    return aws.client("iam").list_instance_profiles(PathPrefix="/karpenter/")["InstanceProfiles"]


def test_status_is_what_the_cluster_will_give_back(provider):
    fields = provider.resolve(node_class()).fields
    assert json.loads(json.dumps(fields)) == fields
    assert (fields["subnets"][0]["zone"], fields["subnets"][0]["zoneID"]) == (A, "apne2-az1")
    assert ([group["name"] for group in fields["securityGroups"]], fields["instanceProfile"]) == (
        ["demo-nodes"],
        "demo-node",
    )


@pytest.mark.parametrize(
    ("family", "images"),
    [
        (
            Family.AL2023,
            {
                "m5.large": "x86_64-standard",
                "m6g.large": "arm64-standard",
                "g5.xlarge": "x86_64-nvidia",
                "g5g.xlarge": "arm64-nvidia",
                "inf1.xlarge": "neuron",
            },
        ),
        (Family.AL2, {"m5.large": "eks-node-1.32", "m6g.large": "arm64", "g5.xlarge": "gpu", "inf1.xlarge": "gpu"}),
        (
            Family.BOTTLEROCKET,
            {"m6g.large": "1.34-aarch64", "g5.xlarge": "nvidia-x86_64", "inf1.xlarge": "1.34-x86_64"},
        ),
        (Family.UBUNTU, {"m5.large": "24.04-amd64", "m6g.large": "24.04-arm64"}),
        (Family.WINDOWS_2022, {"m5.large": "Server-2022"}),
    ],
)
def test_each_type_gets_the_image_for_its_hardware(provider, aws, family, images):
    for name, words in images.items():
        provider.launch(request([name], of=node_class(family=family)))
        launched = aws.control.instances()[-1]
        assert (launched.instance_type, words in launched.image_name) == (name, True)


def test_a_type_that_no_image_serves_is_not_offered(provider):
    for family, absent in ((Family.AL2, "g5g.xlarge"), (Family.WINDOWS_2019, "m6g.large")):
        provider.resolve(of := node_class(family=family))
        assert ("m5.large" in types_of(provider, of), absent in types_of(provider, of)) == (True, False)


@pytest.mark.parametrize(
    ("family", "pin", "shown"),
    [
        (Family.AL2023, "v20250920", "v20250920"),
        (Family.AL2, "v20250920", "v20250920"),
        (Family.BOTTLEROCKET, "v1.47.0", "1.47.0"),
    ],
)
def test_a_pinned_alias_gets_that_release(provider, family, pin, shown):
    found = image_names(provider, node_class(family=family, alias=Alias(family, pin)))
    assert len(found) >= 4
    assert all(shown in name for name in found)


def test_al2_warns_while_its_kubelet_may_join_and_then_names_its_successor(new_provider):
    version = ["1.32"]
    provider, seen = new_provider(kubernetes_version=lambda: version[0]), {}
    for version[0] in ("1.32", "v1.33.2-eks-1", "1.35+", "1.36"):
        condition = find_condition(provider.resolve(node_class(family=Family.AL2)).conditions, "AMIsReady")
        seen[version[0]] = (condition.status, condition.reason, "al2023@latest" in condition.message)
    warned = ("True", "AL2EndOfLife", True)
    assert list(seen.values()) == [("True", "AMIsReady", False), warned, warned, ("False", "UnsupportedAlias", True)]


@pytest.mark.parametrize(
    ("terms", "expected"),
    [
        ([SelectorTerm(name="demo-al2023-*")], ["demo-al2023-x86_64-v2", "demo-al2023-arm64-v2"]),
        (
            [SelectorTerm(id=image_id("demo-al2-arm64-v1")), SelectorTerm(id="ami-00000000000000000")],
            ["demo-al2-arm64-v1"],
        ),
        ([SelectorTerm(tags=(("family", "al2"), ("release", "v1")))], ["demo-al2-x86_64-v1", "demo-al2-arm64-v1"]),
        ([SelectorTerm(name="*-x86_64-*", tags=(("karpenter.sh/discovery", "*"),))], ["demo-al2023-x86_64-v2"]),
        ([SelectorTerm(name="demo-*", owner="amazon")], []),
        ([SelectorTerm(owner="self")], []),
        (
            [SelectorTerm(ssm_parameter="/aws/service/bottlerocket/aws-k8s-1.34/x86_64/1.47.0/image_id")],
            ["bottlerocket-aws-k8s-1.34-x86_64-v1.47.0"],
        ),
    ],
)
def test_terms_choose_the_newest_image_of_each_architecture(provider, terms, expected):
    assert image_names(provider, node_class(image_terms=tuple(terms))) == expected


@pytest.mark.parametrize(
    ("changes", "reason", "words"),
    [
        ({"subnet_terms": (SelectorTerm(tags=(("tier", "nope"),)),)}, "SubnetsNotFound", "tag tier=nope"),
        ({"subnet_terms": (SelectorTerm(),)}, "SubnetsNotFound", "subnetSelectorTerms"),
        ({"security_group_terms": (SelectorTerm(name="nope"),)}, "SecurityGroupsNotFound", "name nope"),
        ({"alias": Alias(Family.AL2023, "v19990101")}, "AMINotFound", "al2023@v19990101"),
        ({"family": Family.WINDOWS_2025}, "UnsupportedAlias", "1.35"),
        ({"role": "nobody"}, "RoleNotFound", "nobody"),
        ({"tags": (("aws:x", "y"),)}, "TagValidationFailed", "aws:x"),
        ({"tags": tuple((f"k{n}", "v") for n in range(44))}, "TagValidationFailed", "43"),
        ({"user_data": "#" * 16300}, "InvalidUserData", "16,384"),
    ],
)
def test_a_class_that_cannot_work_says_what_is_missing(new_provider, changes, reason, words):
    condition = ready(new_provider(), node_class(**changes))
    assert (condition.status, condition.reason) == ("False", reason)
    assert words in condition.message


def test_the_most_tags_that_are_allowed_leave_space_for_ours(provider, aws):
    of = node_class(tags=tuple((f"k{n}", "v") for n in range(43)))
    (instance,) = provider.launch(request(of=of)).instances
    provider.tag(instance.provider_id, of, "claim", "node")
    assert len([key for key in aws.control.instances()[0].tags if not key.startswith("aws:")]) == 50


@pytest.mark.parametrize("action", ["CreateLaunchTemplate", "CreateFleet", "RunInstances"])
def test_a_missing_permission_is_found_before_any_launch_and_its_repair_is_noticed(
    new_provider, fault, aws, clock, action
):
    provider = new_provider(disable_dry_run=False)
    fault("denied", action=action)
    assert ready(provider).reason == f"{action}AuthCheckFailed"
    aws.control.clear()
    clock.advance(61)
    assert (ready(provider).is_true, aws.control.instances()) == (True, [])


def test_a_failed_lookup_is_unknown_at_first_and_keeps_the_last_answer_later(new_provider, fault, aws, clock):
    provider = new_provider()
    fault("server-error", action="DescribeSubnets", times=1)
    assert ready(provider).status == "Unknown"
    clock.advance(3)
    provider.maintain()
    good = provider.resolve(node_class())

    fault("server-error", action="DescribeSubnets")
    clock.advance(61)
    provider.maintain()
    assert aws.control.calls("DescribeSubnets")[-1].error == "InternalError"
    assert (provider.resolve(node_class()), ready(provider).is_true) == (good, True)


def test_a_cluster_outside_eks_needs_only_its_settings(new_provider, fault, ec2):
    fault("denied", action="DescribeCluster")
    assert "CLUSTER_ENDPOINT" in ready(new_provider()).message
    provider = new_provider(cluster_endpoint="https://127.0.0.9", cluster_ca_bundle="Q0E=", cluster_cidr="fd00::/108")
    provider.launch(request())
    data = template_data(ec2)
    assert "https://127.0.0.9" in base64.b64decode(data["UserData"]).decode()
    assert data["NetworkInterfaces"][0]["Ipv6AddressCount"] == 1


def test_the_class_s_fields_reach_the_template(provider, ec2):
    disk = Disk("/dev/xvda", True, 100 * 10**9, "io2", True, False, 4000, None, "key", None, None)
    of = node_class(
        disks=(disk,),
        metadata_options=MetadataOptions(http_put_response_hop_limit=2),
        detailed_monitoring=True,
        associate_public_ip=False,
        ip_prefix_count=2,
        connection_tracking=ConnectionTracking(udp_timeout=45),
        nested_virtualization="enabled",
        context="ctx",
    )
    assert provider.launch(request(["m5.large", "m8i.large"], of=of)).instances[0].instance_type == "m8i.large"
    data = template_data(ec2)
    ebs = {"VolumeSize": 94, "VolumeType": "io2", "Encrypted": True, "DeleteOnTermination": False, "Iops": 4000}
    assert data["BlockDeviceMappings"] == [{"DeviceName": "/dev/xvda", "Ebs": {**ebs, "KmsKeyId": "key"}}]
    assert data["MetadataOptions"].items() >= {("HttpPutResponseHopLimit", 2), ("InstanceMetadataTags", "disabled")}
    assert (data["Monitoring"], data["CpuOptions"]) == ({"Enabled": True}, {"NestedVirtualization": "enabled"})
    (interface,) = data["NetworkInterfaces"]
    assert (interface["AssociatePublicIpAddress"], interface["Ipv4PrefixCount"]) == (False, 2)
    assert interface["ConnectionTrackingSpecification"] == {"UdpTimeout": 45}


def test_efa_interfaces_are_attached_only_when_asked_for(provider, ec2):
    provider.launch(
        request(
            ["p4d.24xlarge"], zones=[A[:-1] + z for z in "abcd"], requests=resources(**{"vpc.amazonaws.com/efa": 1})
        )
    )
    interfaces = template_data(ec2)["NetworkInterfaces"]
    assert [(i["InterfaceType"], i.get("NetworkCardIndex", 0)) for i in interfaces] == [("efa", n) for n in range(4)]


@pytest.mark.parametrize(
    ("cidr", "expected"),
    [
        ("127.200.0.0/16", {"Ipv4PrefixCount": 2}),
        ("fd00::/108", {"Ipv6PrefixCount": 2, "Ipv6AddressCount": 1, "PrimaryIpv6": True}),
    ],
)
def test_every_efa_interface_gets_the_same_addresses(new_provider, ec2, cidr, expected):
    efa, zones = resources(**{"vpc.amazonaws.com/efa": 1}), [A[:-1] + z for z in "abcd"]
    new_provider(cluster_cidr=cidr).launch(
        request(["p4d.24xlarge"], zones=zones, requests=efa, of=node_class(ip_prefix_count=2))
    )
    assert [each.items() >= expected.items() for each in template_data(ec2)["NetworkInterfaces"]] == [True] * 4


@pytest.mark.parametrize(
    ("changes", "expected"), [({}, {"CapacityReservationPreference": "none"}), ({"use_open_reservations": True}, None)]
)
def test_on_demand_nodes_leave_open_reservations_alone_unless_told_otherwise(new_provider, ec2, changes, expected):
    new_provider(**changes).launch(request())
    assert template_data(ec2).get("CapacityReservationSpecification") == expected


def test_templates_are_shared_by_content_and_deleted_once_unused(provider, new_provider, aws, ec2, clock):
    for asked in (request(), request(["c5.large"]), request(kinds=["spot"])):
        provider.launch(asked)
    assert len(aws.control.calls("CreateLaunchTemplate")) == 2
    ec2.create_launch_template(LaunchTemplateName="karpenter.k8s.aws/foreign", LaunchTemplateData={"ImageId": "ami-1"})

    successor = new_provider()
    successor.maintain()
    clock.advance(400)
    successor.launch(request())
    clock.advance(400)
    successor.maintain()
    assert (len(aws.control.calls("CreateLaunchTemplate")), len(templates(ec2))) == (2, 2)
    clock.advance(400)
    successor.maintain()
    assert [each["LaunchTemplateName"] for each in templates(ec2)] == ["karpenter.k8s.aws/foreign"]


def test_a_leader_that_returns_deletes_the_templates_of_the_one_in_between(provider, new_provider, ec2, clock):
    provider.maintain()
    new_provider().launch(request())
    for seconds in (3601, 601):
        assert len(templates(ec2)) == 1
        clock.advance(seconds)
        provider.maintain()
    assert templates(ec2) == []


def test_a_role_change_makes_a_new_profile_and_the_old_goes_with_its_last_instance(provider, aws, clock):
    iam = aws.client("iam")
    iam.create_role(RoleName="next", AssumeRolePolicyDocument="{}")
    (instance,) = provider.launch(request(of=node_class(role="demo-node"))).instances
    changed = node_class(role="path/next", generation=2)

    def roles_after_an_hour():
        provider.resolve(changed)
        clock.advance(3601)
        provider.maintain()
        return sorted(profile["Roles"][0]["RoleName"] for profile in profiles(aws))

    assert roles_after_an_hour() == ["demo-node", "next"]
    provider.terminate([instance.provider_id])
    assert roles_after_an_hour() == ["next"]


def test_release_removes_the_class_s_templates_and_profile_and_no_other_s(provider, new_provider, aws, ec2):
    for name in ("gone", "kept"):
        provider.launch(request(of=node_class(name, role="demo-node")))
    new_provider().release(stored(node_class("gone", role="demo-node")))
    assert [profile["Path"] for profile in profiles(aws)] == ["/karpenter/ap-northeast-2/demo/uid-kept/"]
    assert [{"Key": names.NODE_CLASS, "Value": "kept"} in each["Tags"] for each in templates(ec2)] == [True]


def test_release_needs_iam_only_for_a_class_with_a_role(provider, fault):
    provider.resolve(node_class("managed", role="demo-node"))
    fault("denied", action="iam:*")
    provider.release(stored(node_class()))
    assert types_of(provider) == {}
    with pytest.raises(CloudError, match="GetInstanceProfile"):
        provider.release(stored(node_class("managed", generation=2)))


def test_a_role_that_may_not_list_profiles_still_deletes_them_by_name_even_after_a_restart(new_provider, fault, aws):
    fault("denied", action="ListInstanceProfiles")
    aws.client("iam").create_role(RoleName="later", AssumeRolePolicyDocument="{}")
    earlier = new_provider().resolve(node_class(role="demo-node")).fields["instanceProfile"]
    new_provider().resolve(changed := node_class(role="later", generation=2))
    assert len(profiles(aws)) == 2
    new_provider().release(stored(changed, instanceProfile=earlier))
    assert profiles(aws) == []


def test_a_role_that_may_not_list_profiles_still_deletes_the_one_of_an_earlier_role(provider, fault, aws, clock):
    fault("denied", action="ListInstanceProfiles")
    aws.client("iam").create_role(RoleName="newer", AssumeRolePolicyDocument="{}")
    provider.resolve(node_class(role="demo-node"))
    provider.resolve(node_class(role="newer", generation=2))
    clock.advance(601)
    provider.maintain()
    assert [profile["Roles"][0]["RoleName"] for profile in profiles(aws)] == ["newer"]


def test_release_leaves_the_user_s_own_profile_alone(provider, fault, aws):
    fault("denied", action="ListInstanceProfiles")
    provider.release(stored(node_class(), instanceProfile="demo-node"))
    assert [call.action for call in aws.control.calls() if call.action.startswith(("Remove", "DeleteInstance"))] == []


@pytest.mark.parametrize(("owner", "is_left"), [("demo", False), ("another", True)])
def test_release_deletes_the_profile_that_an_old_karpenter_made_for_this_cluster(provider, aws, owner, is_left):
    # The name is from Go's hashstructure, as Karpenter calls it, for "ap-northeast-2default".
    name, iam = "demo_11693340466802365569", aws.client("iam")
    tags = {f"kubernetes.io/cluster/{owner}": "owned", names.REGION: A[:-1], names.NODE_CLASS: "default"}
    iam.create_instance_profile(InstanceProfileName=name, Tags=[{"Key": k, "Value": v} for k, v in tags.items()])
    provider.release(stored(node_class(role="demo-node")))
    assert (
        name in [each["InstanceProfileName"] for each in iam.list_instance_profiles()["InstanceProfiles"]]
    ) == is_left


def test_drift_names_what_differs_and_is_none_when_in_doubt(provider):
    (instance,) = provider.launch(request()).instances
    moved, regrouped = InstanceDetails(subnet_id="subnet-1"), InstanceDetails(security_groups=frozenset({"sg-1"}))
    changes = [{}, {"image_id": "ami-1"}, {"details": moved}, {"details": regrouped}]
    found = [provider.drift(structs.replace(instance, **change), node_class()) for change in changes]
    assert [drift and drift.reason for drift in found] == [None, "AMIDrift", "SubnetDrift", "SecurityGroupDrift"]

    unlisted = structs.replace(instance, details=None)
    assert [provider.drift(unlisted, node_class(), previous) for previous in found] == [None, None, *found[2:]]
    assert not any(provider.drift(instance, node_class(), previous) for previous in found)

    unresolved = node_class(family=Family.AL2)
    assert provider.drift(instance, unresolved) is None
    provider.resolve(broken := node_class(alias=Alias(Family.AL2023, "v19990101"), subnet_terms=()))
    assert provider.drift(instance, broken) is None


def test_types_are_not_all_listed_while_an_image_cannot_be_looked_up(provider):
    assert provider.lists_every_type(provider.resolve(node_class()).conditions)
    assert not provider.lists_every_type([Condition("AMIsReady", "True", "AMIsIncomplete")])


def test_a_newer_image_is_noticed(provider, ec2, clock):
    of = node_class(image_terms=(SelectorTerm(name="nightly-*"),))
    ec2.register_image(Name="nightly-1", Architecture="x86_64")
    (instance,) = provider.launch(request(of=of)).instances
    clock.advance(601)
    ec2.register_image(Name="nightly-2", Architecture="x86_64")
    for _ in range(3):
        provider.maintain()
        provider.resolve(of)
        clock.advance(61)
    assert provider.drift(instance, of).reason == "AMIDrift"


def test_an_idle_provider_stays_quiet_however_many_classes_it_has(new_provider, aws, clock):
    provider = new_provider(launch_template_ttl=timedelta(minutes=10))
    families = [Family.AL2023, Family.AL2, Family.BOTTLEROCKET]
    classes = [node_class(f"c{n}", family, role="demo-node") for n, family in enumerate(families)]
    for each in classes:
        provider.launch(request(["m5.large", "m5.xlarge", "m6g.large"], of=each))
    provider.maintain()
    start = clock()
    for _ in range(25 * 6):
        clock.advance(10)
        provider.maintain()
        assert all(ready(provider, each).is_true for each in classes)

    calls = aws.control.calls(since=start)
    assert max(sum(first.at <= call.at < first.at + 60 for call in calls) for first in calls) <= 7
    assert {"DescribeSubnets", "GetParameter", "GetInstanceProfile", "DeleteLaunchTemplate"} <= {
        c.action for c in calls
    }
