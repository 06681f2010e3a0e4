"""Each way in which a launch fails, and the reaction to it."""

from datetime import timedelta

import pytest
from prometheus_client import REGISTRY

from rabbet.api import names
from rabbet.api.requirements import Expression, Requirements
from rabbet.cloud.aws.clients.ec2 import Ec2
from rabbet.cloud.aws.clients.ec2_answers import Fleet
from rabbet.cloud.provider import Shortfall
from tests.cloud.aws.fixtures import A, B, C, node_class, ready, request, unavailable

NO_WAIT, A_MINUTE = timedelta(), timedelta(minutes=1)
EITHER = ("spot", "on-demand")
CAPACITY_CODES = [
    *("InsufficientInstanceCapacity", "UnfulfillableCapacity", "Unsupported", "MaxFleetCountExceeded"),
    *("SpotMaxPriceTooLow", "InsufficientCapacity", "InsufficientHostCapacity", "InvalidFleetConfiguration"),
    "ReservationCapacityExceeded",
]
OF_EVERY_LAUNCH = [
    "PendingVerification",
    "Blocked",
    "InvalidGroup.NotFound",
    "InvalidUserData.Malformed",
    "InvalidFleetConfig",
]


@pytest.fixture(params=["raised", "inside the answer"])
def failing(request, fault):
    if request.param == "raised":
        return lambda code: fault("server-error", action="CreateFleet", code=code, times=1)
    return lambda code: fault("fleet-error", code=code, times=1)


def test_a_capacity_error_blocks_the_offering_for_three_minutes(provider, failing, clock):
    for code in CAPACITY_CODES:
        failing(code)
        result = provider.launch(request(zones=[A]))
        assert (result.shortfall, result.code) == (Shortfall.NO_CAPACITY, code)
        clock.advance(179)
        assert unavailable(provider) == {("m5.large", A, "on-demand"): code}
        clock.advance(2)
    assert unavailable(provider) == {}


def test_errors_beside_full_success_still_block(provider, fault):
    fault("no-capacity", instance_type="m5.large")
    result = provider.launch(request(["m5.large", "m5.xlarge"], zones=[A]))
    assert ([each.instance_type for each in result.instances], result.shortfall) == (["m5.xlarge"], None)
    assert list(unavailable(provider)) == [("m5.large", A, "on-demand")]


def test_partial_success_keeps_what_was_launched(provider, fault, aws):
    fault("no-capacity", limit=3)
    result = provider.launch(request(count=5))
    assert (len(result.instances), len(aws.control.running()), result.shortfall) == (3, 3, Shortfall.NO_CAPACITY)


def test_blocked_offerings_are_not_asked_for_again(provider, fault, aws):
    fault("no-capacity")
    provider.launch(request())
    result = provider.launch(request())
    assert (result.shortfall, len(aws.control.calls("CreateFleet"))) == (Shortfall.NO_CAPACITY, 1)
    assert "InsufficientInstanceCapacity" in result.message


@pytest.mark.parametrize("kind", ["no-capacity", "quota"])
def test_spot_falls_back_to_on_demand_only_where_that_is_allowed(provider, fault, kind):
    fault(kind, capacity_type="spot")
    first = provider.launch(request(kinds=EITHER))
    assert (first.shortfall, first.retry_after) == (Shortfall.RETRY, NO_WAIT)
    assert [each.capacity_type for each in provider.launch(request(kinds=EITHER)).instances] == ["on-demand"]
    assert provider.launch(request(kinds=["spot"])).shortfall is Shortfall.NO_CAPACITY


def test_a_quota_blocks_that_size_and_larger_across_its_group_and_zones(provider, fault):
    fault("quota", limit=4)
    result = provider.launch(request(["m5.2xlarge"], zones=[A]))
    assert (result.shortfall, result.code) == (Shortfall.NO_CAPACITY, "VcpuLimitExceeded")
    blocked = unavailable(provider)
    assert blocked.keys() >= {("m5.2xlarge", B, "on-demand"), ("c5.4xlarge", C, "on-demand")}
    assert not blocked.keys() & {
        ("m5.xlarge", A, "on-demand"),
        ("m5.2xlarge", A, "spot"),
        ("g5.2xlarge", A, "on-demand"),
    }


def test_a_zone_whose_only_subnet_is_full_is_unavailable(provider, fault):
    fault("full-subnet", zone=A)
    assert provider.launch(request(zones=[A])).shortfall is Shortfall.NO_CAPACITY
    blocked = unavailable(provider)
    assert ({zone for _, zone, _ in blocked}, blocked["c5.large", A, "spot"]) == (
        {A},
        "InsufficientFreeAddressesInSubnet",
    )


def test_a_missing_spot_role_blocks_all_spot_and_not_the_class(provider, failing):
    failing("AuthFailure.ServiceLinkedRoleCreationNotPermitted")
    result = provider.launch(request(kinds=EITHER))
    assert (result.shortfall, "create-service-linked-role" in result.message) == (Shortfall.RETRY, True)
    blocked = unavailable(provider)
    assert ({kind for *_, kind in blocked}, ("g5.xlarge", A, "spot") in blocked) == ({"spot"}, True)
    assert ready(provider).is_true


def test_a_template_deleted_by_someone_else_is_made_again(provider, ec2):
    provider.launch(request())
    for template in ec2.describe_launch_templates()["LaunchTemplates"]:
        ec2.delete_launch_template(LaunchTemplateId=template["LaunchTemplateId"])
    result = provider.launch(request())
    assert (result.shortfall, result.retry_after) == (Shortfall.RETRY, NO_WAIT)
    assert len(provider.launch(request()).instances) == 1


def test_a_template_that_stays_unknown_is_not_retried_in_a_tight_loop(provider, fault, clock):
    fault("delayed-visibility", resource="launch-template", seconds=10)
    waits = [provider.launch(request()).retry_after for _ in range(4)]
    assert waits[0] == NO_WAIT < waits[1] < waits[2] < waits[3]
    clock.advance(11)
    assert len(provider.launch(request()).instances) == 1


def test_a_new_profile_is_waited_for(provider, fault, clock):
    fault("delayed-visibility", resource="instance-profile", seconds=20)
    of = node_class(role="demo-node")
    result = provider.launch(request(of=of))
    assert result.shortfall is Shortfall.RETRY
    assert 2 <= result.retry_after.total_seconds() <= 10
    assert ready(provider, of).is_true
    clock.advance(21)
    assert len(provider.launch(request(of=of)).instances) == 1


def test_a_profile_that_is_still_unknown_after_a_minute_is_the_class_s_fault(provider, clock):
    of = node_class(instance_profile="misspelt")
    provider.launch(request(of=of))
    clock.advance(61)
    assert provider.launch(request(of=of)).retry_after == A_MINUTE
    assert "misspelt" in ready(provider, of).message


@pytest.mark.parametrize("code", ["RequestLimitExceeded", "EC2ThrottledException"])
def test_throttling_blocks_nothing_and_pauses_every_launch(provider, failing, aws, clock, code):
    waits = []
    for _ in range(8):
        failing(code)
        result = provider.launch(request())
        assert result.shortfall is Shortfall.RETRY
        assert provider.launch(request(["c5.large"])).code == code
        waits.append(result.retry_after.total_seconds())
        clock.advance(30)
    assert (len(aws.control.calls("CreateFleet")), unavailable(provider)) == (8, {})
    assert all(0.99 <= wait <= min(30, 2**tries) for tries, wait in enumerate(waits))
    assert max(waits) > 2


def test_a_throttled_answer_is_trusted_only_about_real_shortages(provider, fault):
    for zone, code in ((A, "RequestLimitExceeded"), (B, "UnfulfillableCapacity"), (C, "InsufficientInstanceCapacity")):
        fault("fleet-error", zone=zone, code=code)
    assert provider.launch(request()).code == "RequestLimitExceeded"
    assert list(unavailable(provider)) == [("m5.large", C, "on-demand")]


@pytest.mark.parametrize("code", ["InternalError", "ServiceUnavailable", "Unavailable"])
def test_a_server_error_leaves_the_outcome_unknown(provider, fault, aws, clock, code):
    fault("server-error", action="CreateFleet", code=code, times=1)
    asked = request()
    result = provider.launch(asked)
    assert (result.shortfall, result.retry_after > NO_WAIT) == (Shortfall.UNKNOWN, True)
    clock.advance(2)
    assert len(provider.launch(asked).instances) == 1


def test_a_time_out_leaves_the_outcome_unknown_and_is_never_retried_unseen(new_provider, fault, aws):
    provider = new_provider(own_clients=True, call_timeout=timedelta(seconds=3), call_attempts=3)
    assert ready(provider).is_true
    fault("held-response")
    assert provider.launch(request()).shortfall is Shortfall.UNKNOWN
    assert len(aws.control.calls("CreateFleet")) == 1


def test_a_server_error_inside_an_answer_is_definite(provider, fault):
    fault("fleet-error", code="InternalError")
    assert provider.launch(request()).shortfall is Shortfall.RETRY


def test_a_failure_to_make_the_template_launches_nothing_and_says_so(provider, fault):
    fault("server-error", action="CreateLaunchTemplate")
    assert provider.launch(request()).shortfall is Shortfall.RETRY


def test_what_would_fail_any_launch_sets_a_condition_for_a_minute_and_blocks_nothing(provider, failing, aws, clock):
    for tries, code in enumerate(OF_EVERY_LAUNCH, start=1):
        failing(code)
        result = provider.launch(request())
        assert (result.shortfall, result.code, result.retry_after) == (Shortfall.RETRY, code, A_MINUTE)
        condition = ready(provider)
        assert (condition.status, code in condition.message) == ("False", True)
        assert provider.launch(request()).code == "NodeClassNotReady"
        assert len(aws.control.calls("CreateFleet")) == tries
        assert len(aws.control.calls("DescribeSubnets")) == tries + 1
        clock.advance(61)
        assert ready(provider).is_true
    assert unavailable(provider) == {}


@pytest.mark.parametrize("code", ["AuthFailure", "AccessDeniedException", "InvalidClientTokenId"])
def test_credentials_that_are_refused_stop_the_class(provider, fault, code):
    fault("server-error", action="CreateFleet", code=code)
    assert provider.launch(request()).retry_after == A_MINUTE
    assert (code in ready(provider).message, unavailable(provider)) == (True, {})


@pytest.mark.parametrize("code", ["RequestExpired", "ExpiredToken"])
def test_stale_credentials_are_read_again(new_provider, fault, monkeypatch, code):
    provider = new_provider(own_clients=True)
    fault("server-error", action="CreateFleet", code=code)
    assert provider.launch(request()).shortfall is Shortfall.RETRY
    # The fault is only for the controller's key.
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "AKIASANDBOXADMIN")
    assert len(provider.launch(request()).instances) == 1


def test_an_oversized_request_is_halved_but_not_for_ever(provider, fault, aws):
    fault("server-error", action="CreateFleet", code="InvalidInput")
    waits = [provider.launch(request(None, zones=[A])).retry_after for _ in range(6)]
    assert [len(call.offerings) for call in aws.control.calls("CreateFleet")] == [60, 30, 15, 7, 3, 1]
    assert waits == [NO_WAIT] * 5 + [A_MINUTE]


def test_an_oversized_request_that_min_values_keeps_large_is_backed_off_from(provider, fault):
    fault("server-error", action="CreateFleet", code="InvalidInput")
    wide = request(None, zones=[A]).requirements & Requirements.parse(
        [Expression(names.INSTANCE_TYPE, "Exists", min_values=40)]
    )
    waits = [provider.launch(request(requirements=wide)).retry_after for _ in range(4)]
    assert waits[0] == waits[1] == NO_WAIT < waits[2] < waits[3]


def test_an_unknown_error_is_shown_in_full_counted_and_backed_off_from(provider, failing):
    labels = {"method": "CreateFleet", "provider": "aws", "error": "SomethingNew"}
    before = REGISTRY.get_sample_value("karpenter_cloudprovider_errors_total", labels) or 0
    results = []
    for _ in range(3):
        failing("SomethingNew")
        results.append(provider.launch(request()))
    assert {(r.shortfall, r.code, "(request " in r.message) for r in results} == {
        (Shortfall.RETRY, "SomethingNew", True)
    }
    assert NO_WAIT < results[0].retry_after < results[1].retry_after < results[2].retry_after
    assert REGISTRY.get_sample_value("karpenter_cloudprovider_errors_total", labels) == before + 3


def test_a_shortfall_without_errors_is_backed_off_from(provider, monkeypatch):
    monkeypatch.setattr(Ec2, "create_fleet", lambda *_: Fleet())
    result = provider.launch(request())
    assert (result.shortfall, result.code, result.retry_after > NO_WAIT) == (Shortfall.RETRY, "ShortFleet", True)


def test_a_resend_that_is_answered_with_nothing_does_not_prove_that_nothing_was_launched(
    provider, fault, clock, monkeypatch
):
    fault("lost-response", times=1)
    asked = request()
    provider.launch(asked)
    clock.advance(2)
    monkeypatch.setattr(Ec2, "create_fleet", lambda *_: Fleet())
    assert provider.launch(asked).shortfall is Shortfall.TOKEN_SPENT
