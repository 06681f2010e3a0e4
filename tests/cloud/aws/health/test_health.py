import base64
from unittest.mock import Mock

import pytest

from rabbet.cloud.aws.errors import AwsError
from rabbet.cloud.aws.instance_types.saved_state import read_cloud_state
from rabbet.cloud.aws.user_data.bootstrap import Cluster
from rabbet.cloud.provider import CloudError, StatusCheck
from tests.cloud.aws.fixtures import A, B, node_class, ready, request, unavailable


@pytest.fixture
def shifting(new_provider):
    provider = new_provider(enable_zonal_shift=True)
    ready(provider)
    return provider


def shifted(provider, clock):
    clock.advance(31)
    provider.maintain()
    return provider.shifted_zones()


@pytest.mark.parametrize(
    ("kind", "fields", "expected"),
    [
        ("status-check", {}, [StatusCheck.INSTANCE]),
        ("status-check", {"check": "system"}, [StatusCheck.SYSTEM]),
        ("status-check", {"check": "ebs"}, []),
        ("scheduled-event", {"code": "system-reboot"}, [StatusCheck.EVENT]),
        ("scheduled-event", {"seconds": 0}, []),
    ],
)
def test_failed_checks_and_coming_events_count_but_not_ebs_or_finished_events(
    provider, fault, clock, kind, fields, expected
):
    sick, _ = (provider.instance_id(each.provider_id) for each in provider.launch(request(count=2)).instances)
    clock.advance(1)
    fault(kind, instance=sick, **fields)
    assert [(each.instance_id, each.check) for each in provider.failed_checks()] == [(sick, each) for each in expected]


def test_a_denied_optional_action_is_saved_for_doctor_until_it_is_allowed(provider, fault, aws):
    fault("denied", action="DescribeInstanceStatus")
    assert provider.failed_checks() == []
    assert read_cloud_state(provider.dump_state()).denied_actions == ("ec2:DescribeInstanceStatus",)
    aws.control.clear()
    provider.failed_checks()
    assert read_cloud_state(provider.dump_state()).denied_actions == ()


@pytest.mark.parametrize("kind", ["zonal-shift", "autoshift"])
def test_nothing_is_launched_tagged_or_terminated_in_a_shifted_zone(shifting, fault, aws, clock, kind):
    (there,) = (each.provider_id for each in shifting.launch(request(zones=[A])).instances)
    fault(kind, zone=A)
    assert shifted(shifting, clock) == {A}

    assert {zone for _, zone, _ in unavailable(shifting)} == {A}
    assert shifting.launch(request(zones=[A, B])).instances[0].zone == B
    assert shifting.terminate([there])[there].code == "ZonalShift"
    with pytest.raises(CloudError, match="ZonalShift"):
        shifting.tag(there, None, "claim", "node")

    aws.control.clear()
    assert shifted(shifting, clock) == set()
    assert shifting.terminate([there]) == {there: None}


def test_an_instance_that_ec2_stops_showing_in_a_shifted_zone_does_not_pass_for_ended(shifting, fault, aws, clock):
    (there,) = (each.provider_id for each in shifting.launch(request(zones=[A])).instances)
    shifting.instances()
    aws.control.reset()
    fault("zonal-shift", zone=A)
    shifted(shifting, clock)
    assert [each.provider_id for each in shifting.instances()] == [there]
    assert not shifting.describe([there])[there].is_ending


def test_a_shift_outlasts_errors_and_a_new_leader_but_not_its_expiry_or_the_setting(
    shifting, new_provider, fault, clock
):
    fault("zonal-shift", zone=A, seconds=200)
    shifted(shifting, clock)
    fault("server-error", action="GetManagedResource")
    assert shifted(shifting, clock) == {A}
    for is_enabled, expected in ((True, {A}), (False, set())):
        successor = new_provider(enable_zonal_shift=is_enabled)
        successor.restore(shifting.dump_state())
        assert shifted(successor, clock) == expected
    clock.advance(100)
    assert shifting.shifted_zones() == set()


def test_with_eks_control_plane_images_are_for_the_version_that_eks_reports(new_provider):
    provider = new_provider(eks_control_plane=True, kubernetes_version=lambda: "v1.30.0")
    assert all("1.34" in image["name"] for image in provider.resolve(node_class()).fields["amis"])
    assert ready(provider).is_true


@pytest.mark.parametrize("setting", ["eks_control_plane", "enable_zonal_shift"])
def test_a_role_that_may_not_describe_the_cluster_loses_only_the_setting_that_needs_it(new_provider, fault, setting):
    given = {"cluster_endpoint": "https://127.0.0.1", "cluster_ca_bundle": "Y2E=", "cluster_cidr": "127.200.0.0/16"}
    fault("denied", action="DescribeCluster")
    provider = new_provider(**given, **{setting: True})
    assert ready(provider).is_true
    provider.maintain()
    assert read_cloud_state(provider.dump_state()).denied_actions == ("eks:DescribeCluster",)


def trusting(*bodies):
    pem = "".join(f"-----BEGIN CERTIFICATE-----\n{body}\n-----END CERTIFICATE-----\n" for body in bodies)
    return Cluster("demo", "https://127.0.0.1", base64.b64encode(pem.encode()).decode(), "127.200.0.0/16")


def ca_hash(*bodies):
    return trusting(*bodies).ca_hash


@pytest.mark.parametrize("current", ["b2xk", "bmV3"])
def test_a_ca_that_was_read_long_ago_is_read_again_before_it_drifts_a_node(new_provider, clock, monkeypatch, current):
    eks = Mock(return_value=trusting("b2xk"))
    monkeypatch.setattr("rabbet.cloud.aws.nodeclass.cluster_lookup.describe_cluster", eks)
    provider, on_nodes = new_provider(), {ca_hash("b2xk"), ca_hash("bmV3")}
    ready(provider)
    clock.advance(3600)
    assert provider.cluster_ca_hash(node_class(), {ca_hash("b2xk")}) == ca_hash("b2xk")

    eks.side_effect = AwsError("DescribeCluster", "ServerException", "down")
    for _ in range(2):
        assert provider.cluster_ca_hash(node_class(), on_nodes) == ""
        ready(provider)
    eks.side_effect, eks.return_value = None, trusting(current)
    clock.advance(120)
    for _ in range(5):
        found = provider.cluster_ca_hash(node_class(), on_nodes)
        ready(provider)

    assert (found, eks.call_count) == (ca_hash(current), 3)


def test_the_cas_hash_goes_by_its_certificates_and_not_by_how_they_are_written():
    assert ca_hash("b2xk", "bmV3") == ca_hash("bm\r\nV3", "b2xk") != ca_hash("b2xk")
    assert ca_hash() == ""
