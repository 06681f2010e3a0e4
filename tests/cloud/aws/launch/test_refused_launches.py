"""A type, subnet or image that EC2 refuses costs only itself."""

from datetime import UTC, datetime, timedelta

import pytest

from rabbet.api import names
from rabbet.api.karpenter.kubelet import Kubelet
from rabbet.api.resources import GIB
from rabbet.cloud.aws.api.ec2nodeclass import Disk, SelectorTerm
from rabbet.cloud.aws.instance_types.saved_state import read_cloud_state, saved_types
from rabbet.cloud.provider import ClassContext, Shortfall
from tests.builders import requirements
from tests.cloud.aws.fixtures import A, B, C, node_class, ready, request, types_of, unavailable

# Cheapest first.
ARM, AMD, INTEL = "m6g.large", "m5a.large", "m5.large"


@pytest.fixture
def provider(new_provider):
    provider = new_provider(disable_dry_run=False)
    assert ready(provider).is_true
    return provider


def launch_in_the_end(provider, *types, **more):
    """Tries again as the provisioner does, as long as it is told not to wait."""
    for _ in range(4):
        result = provider.launch(request(types, **more))
        if result.shortfall is not Shortfall.RETRY or result.retry_after:
            break
    (instance,) = result.instances
    return instance


def blocked_types(provider, of=None):
    return {name for name, *_ in unavailable(provider, of)}


def subnet_in(provider, zone):
    return next(each["id"] for each in provider.resolve(node_class()).fields["subnets"] if each["zone"] == zone)


def pool_of(*types):
    return requirements((names.INSTANCE_TYPE, "In", *types))


def validation(provider, *pools, of=None, **more):
    return provider.resolve(of or node_class(), ClassContext(pools=pools, **more)).conditions[-1]


@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        ("denied-launch", {}),
        ("denied-launch", {"action": "CreateFleet"}),
        ("fleet-error", {"code": "InvalidParameterValue"}),
        ("fleet-error", {"code": "InvalidParameterCombination"}),
        ("fleet-error", {"code": "AuthFailure"}),
    ],
)
def test_a_refused_type_is_blocked_for_a_while_and_its_class_goes_on(provider, fault, aws, clock, kind, settings):
    fault(kind, instance_type=INTEL, **settings)
    assert provider.launch(request([INTEL])).shortfall is Shortfall.NO_CAPACITY
    assert (ready(provider).is_true, blocked_types(provider)) == (True, {INTEL})
    assert launch_in_the_end(provider, INTEL, "m5.xlarge").instance_type == "m5.xlarge"
    assert len(aws.control.calls("CreateFleet")) == 2
    clock.advance(181)
    assert unavailable(provider) == {}


@pytest.mark.parametrize(("denied", "launched"), [(AMD, INTEL), (INTEL, AMD)])
def test_a_call_that_is_denied_whole_for_one_of_its_types_goes_on_with_another(provider, fault, denied, launched):
    fault("denied-launch", instance_type=denied, action="CreateFleet")
    assert launch_in_the_end(provider, AMD, INTEL).instance_type == launched
    assert blocked_types(provider) <= {denied}


def test_calls_that_are_all_denied_whole_slow_down_even_without_dry_runs(new_provider, fault):
    provider = new_provider()
    fault("denied", action="CreateFleet")
    waits = [provider.launch(request(None)).retry_after.total_seconds() for _ in range(9)]
    assert (waits[0], waits[-1], sorted(waits)) == (0, 30, waits)


@pytest.mark.parametrize("action", ["RunInstances", "CreateFleet"])
def test_a_denied_subnet_is_blocked_and_no_type_is(provider, fault, action):
    fault("denied-launch", subnet=subnet_in(provider, A), action=action)
    assert launch_in_the_end(provider, INTEL).zone != A
    assert ({zone for _, zone, _ in unavailable(provider)}, ready(provider).is_true) == ({A}, True)


def test_a_deleted_subnet_leaves_the_status_at_once_and_the_launch_goes_elsewhere(provider, fault):
    fault("deleted-subnet", zone=A)
    assert launch_in_the_end(provider, INTEL).zone in (B, C)
    assert A not in [subnet["zone"] for subnet in provider.resolve(node_class()).fields["subnets"]]
    assert ready(provider).is_true


@pytest.mark.parametrize(
    ("kind", "settings"),
    [("denied-launch", {}), ("denied-launch", {"action": "CreateFleet"}), ("deregistered-image", {})],
)
def test_a_bad_image_costs_only_the_types_that_it_serves(provider, fault, kind, settings):
    fault(kind, image="*-arm64-standard-*", **settings)
    assert provider.launch(request([ARM])).shortfall is Shortfall.NO_CAPACITY
    assert ready(provider).is_true
    left = {name for name, each in types_of(provider).items() if not each.offerings[0].unavailable}
    assert ({INTEL, "g5g.xlarge"} <= left, left & {ARM, "c7g.large"}) == (True, set())
    assert launch_in_the_end(provider, ARM, INTEL).instance_type == INTEL


def test_a_deregistered_image_gives_way_to_the_next_that_the_terms_select(provider, fault, aws):
    of = node_class(image_terms=(SelectorTerm(name="demo-al2023-*"),), generation=2)
    assert validation(provider, pool_of(INTEL), of=of).is_true
    fault("deregistered-image", image="demo-al2023-x86_64-v2")
    provider.launch(request(of=of))
    assert ready(provider, of).is_true
    launch_in_the_end(provider, INTEL, of=of)
    assert aws.control.instances()[0].image_name == "demo-al2023-x86_64-v1"


def test_an_unknown_error_that_one_type_keeps_getting_blocks_it(provider, fault):
    fault("fleet-error", instance_type=INTEL, code="SomethingNew")
    assert [provider.launch(request()).shortfall for _ in range(4)] == [Shortfall.RETRY] * 3 + [Shortfall.NO_CAPACITY]
    assert blocked_types(provider) == {INTEL}


def test_a_block_is_known_to_the_next_leader_and_the_command_line_but_not_to_another_spec(
    provider, new_provider, fault, clock
):
    fault("denied-launch", image="*-arm64-standard-*")
    provider.launch(request([ARM]))
    successor, status = new_provider(), provider.resolve(node_class()).fields
    successor.restore(provider.dump_state())
    successor.resolve(node_class())
    assert ARM in blocked_types(successor)

    now = datetime.fromtimestamp(clock(), UTC)
    shown = saved_types(read_cloud_state(provider.dump_state()), node_class().spec, Kubelet(), status, now, A[:-1])
    assert {each.name for each in shown if each.offerings[0].unavailable} == blocked_types(provider)

    provider.resolve(edited := node_class(tags=(("team", "a"),), generation=2))
    assert unavailable(provider, edited) == {}


def test_a_class_stops_when_its_dry_runs_are_denied_too_and_nothing_stays_blocked(provider, fault, aws, clock):
    validation(provider, pool_of(INTEL))
    fault("denied", action="RunInstances")
    assert provider.launch(request()).retry_after == timedelta(minutes=1)
    assert (ready(provider).reason, unavailable(provider)) == ("RunInstancesAuthCheckFailed", {})
    aws.control.clear()
    clock.advance(61)
    assert len(provider.launch(request()).instances) == 1


def test_a_class_stops_when_its_dry_runs_meet_the_same_mistake_as_its_launch(provider):
    of = node_class(disks=(Disk("/dev/xvda", True, 8 * GIB),), generation=2)
    assert validation(provider, pool_of(INTEL), of=of).is_true
    provider.launch(request(of=of))
    assert (ready(provider, of).reason, "snapshot" in ready(provider, of).message) == ("LaunchRefused", True)


def test_a_resend_that_is_denied_keeps_its_token_and_is_not_hammered(provider, fault):
    fault("denied-launch", instance_type=INTEL, action="CreateFleet")
    result = provider.launch(request([AMD, INTEL], is_resend=True))
    assert (result.shortfall, result.retry_after) == (Shortfall.UNKNOWN, timedelta(minutes=1))


@pytest.mark.parametrize("denied", [{"instance_type": "m5.*"}, {"zone": A}, {"image": "*x86_64*"}])
def test_a_policy_that_denies_the_first_sample_leaves_the_class_ready(new_provider, fault, denied):
    fault("denied-launch", **denied)
    assert ready(new_provider(disable_dry_run=False)).is_true


def test_dry_runs_try_what_the_pools_allow_and_a_new_pool_is_tried_at_once(new_provider, fault):
    provider = new_provider(disable_dry_run=False)
    fault("denied-launch", instance_type="[!r]*")
    fault("denied-launch", instance_type="r[!7]*")
    assert validation(provider, pool_of(INTEL)).reason == "RunInstancesAuthCheckFailed"
    assert validation(provider, pool_of(INTEL), pool_of("r7i.8xlarge")).is_true


def test_dry_runs_start_with_a_type_that_the_class_already_runs(new_provider, fault, aws):
    fault("denied-launch", instance_type="*.large")
    assert validation(new_provider(disable_dry_run=False), launched_types=frozenset({"r7i.8xlarge"})).is_true
    assert len(aws.control.calls("RunInstancesDryRun")) == 1


@pytest.mark.parametrize("kind", ["throttle", "server-error"])
def test_a_dry_run_without_an_answer_is_repeated_and_has_not_passed(new_provider, fault, clock, kind):
    provider = new_provider(disable_dry_run=False)
    fault(kind, action="RunInstances", times=1)
    assert ready(provider).status == "Unknown"
    clock.advance(3)
    assert ready(provider).is_true


def test_a_new_leader_whose_dry_run_is_throttled_keeps_the_class_ready_until_it_knows_better(
    provider, new_provider, fault, clock
):
    successor, conditions = new_provider(disable_dry_run=False), provider.resolve(node_class()).conditions
    fault("denied-launch")
    fault("throttle", action="RunInstances", times=1)
    assert validation(successor, pool_of(INTEL), conditions=conditions).is_true
    clock.advance(3)
    assert validation(successor, pool_of(INTEL), conditions=conditions).status == "False"


def test_a_misspelt_instance_profile_is_reported_before_any_launch_and_its_creation_is_noticed(provider, aws, clock):
    condition = ready(provider, of := node_class(instance_profile="misspelt", generation=2))
    assert (condition.reason, "misspelt" in condition.message) == ("InstanceProfileNotFound", True)
    aws.client("iam").create_instance_profile(InstanceProfileName="misspelt")
    aws.client("iam").add_role_to_instance_profile(InstanceProfileName="misspelt", RoleName="demo-node")
    clock.advance(3)
    assert ready(provider, of).is_true
