"""What is blocked when instances do not become nodes."""

from datetime import UTC, datetime

import pytest
from msgspec import structs

from rabbet.api.karpenter.kubelet import Kubelet
from rabbet.cloud.provider import FailedNode
from tests.cloud.aws.fixtures import A, B, C, node_class, request, types_of, unavailable

TIMEOUT = 900


@pytest.fixture
def launch(provider, clock):
    def one(instance_type, zone=A):
        (instance,) = provider.launch(request([instance_type], zones=[zone])).instances
        return structs.replace(instance, launched_at=datetime.fromtimestamp(clock(), UTC))

    return one


@pytest.fixture
def time_out(provider, clock):
    def fail(instance, working=(), types=None, zones=(A, B, C)):
        clock.advance(TIMEOUT)
        allowed = request(types, zones=zones).requirements
        return provider.avoid_cause_of(FailedNode(instance, node_class(), Kubelet(), allowed, "Timeout", working))

    return fail


def wholly_blocked(provider):
    return {name for name, each in types_of(provider).items() if all(o.unavailable for o in each.offerings)}


def test_a_type_that_does_not_join_is_blocked_for_longer_each_time_and_its_pool_is_excused(
    provider, launch, time_out, clock
):
    for lasts in (TIMEOUT, 2 * TIMEOUT):
        assert time_out(launch("m5.large"))
        clock.advance(lasts - 10)
        assert {name for name, *_ in unavailable(provider)} == wholly_blocked(provider) == {"m5.large"}
        clock.advance(20)
        assert unavailable(provider) == {}


def test_the_only_type_that_a_claim_allows_is_not_blocked_and_its_pool_is_not_excused(provider, launch, time_out):
    assert (time_out(launch("m5.large"), types=["m5.large"]), unavailable(provider)) == (False, {})


def test_one_dud_among_nodes_that_joined_blocks_nothing(provider, launch, time_out):
    time_out(launch("m5.large"), working=(launch("m5.large"),))
    assert unavailable(provider) == {}


def test_a_second_size_that_does_not_join_blocks_its_family(provider, launch, time_out):
    assert [time_out(launch(name)) for name in ("m5.large", "m5.xlarge")] == [True, True]
    assert wholly_blocked(provider) == {name for name in types_of(provider) if name.startswith("m5.")}


def test_a_second_family_that_does_not_join_blocks_their_image(provider, launch, time_out):
    working = (launch("m5.large"),)
    assert [time_out(launch(name), working) for name in ("m6g.large", "t4g.large")] == [True, True]
    assert wholly_blocked(provider) & {"c7g.large", "g5g.xlarge", "m5.large"} == {"c7g.large"}


def test_a_type_that_joins_elsewhere_blocks_the_subnet_unless_the_claim_needs_its_zone(provider, launch, time_out):
    time_out(launch("m5.large", B), (launch("m5.large", A),), zones=[B])
    assert unavailable(provider) == {}
    time_out(launch("m5.large", B), (launch("m5.large", A),))
    assert ({zone for _, zone, _ in unavailable(provider)}, wholly_blocked(provider) & {"m5.large"}) == ({B}, set())


def test_two_families_that_fail_only_in_one_subnet_block_it(provider, launch, time_out):
    working = (launch("r5.large", A),)
    assert [time_out(launch(name, B), working) for name in ("m5.large", "c5.large")] == [True, True]
    assert {zone for name, zone, _ in unavailable(provider) if name == "r5.large"} == {B}


def test_failures_of_several_families_with_no_working_node_count_against_the_pool(launch, time_out):
    assert [time_out(launch(name)) for name in ("m5.large", "c5.large")] == [True, False]
