"""Planning with capacity reservations."""

from collections import Counter

from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from rabbet.api import names
from rabbet.api.karpenter.capacity_reservation import CAPACITY_BLOCK, RESERVATION_KEYS, CapacityReservation
from rabbet.api.karpenter.nodeclaim import NodeClaim, Planned
from rabbet.api.meta import Meta
from rabbet.scheduling.prepaid import Prepaid
from rabbet.state.state_nodes import expected_state_node
from tests.builders import M5, instance_type, pod, replicas, with_reservation
from tests.planner.builders import allowed, only_refusal, planned, pool_state, spread

ID = names.CAPACITY_RESERVATION_ID
ONLY_RESERVED = [(names.CAPACITY_TYPE, "In", "reserved")]
SPOT = (*M5, instance_type("c5.large", "1930m", "3Gi", 0.085, spot=0.01))


def taken(result):
    return Counter(node.labels.get(ID, node.offering.capacity_type) for node in result.nodes)


def test_free_places_are_filled_before_even_spot_is_bought():
    types = with_reservation(SPOT, "cr-1", "m5.xlarge", 2)
    result = planned(replicas(6, cpu="1500m"), pool_state(types=types))
    assert taken(result) == {"cr-1": 2, "spot": 2}
    assert result.prepaid == 2 * 0.192
    for node in result.nodes:
        is_reserved = node.offering.capacity_type == "reserved"
        assert (allowed(node, ID) == ["cr-1"]) == is_reserved == ("reserved" in allowed(node, names.CAPACITY_TYPE))


def test_a_nodeclaim_names_only_the_id_which_every_crd_with_reservations_allows_and_the_other_labels_follow():
    kind = with_reservation(M5, "cr-full", "m5.large", 0)[0]
    block = CapacityReservation("cr-block", CAPACITY_BLOCK)
    kind = replace(kind, offerings=(*kind.offerings, replace(kind.offerings[-1], capacity_reservation=block, free=1)))
    (node,) = planned([pod(cpu="1")], pool_state(types=(kind,))).nodes
    assert [key for key in RESERVATION_KEYS if key in node.requirements] == [ID]
    choice = Planned(kind.name, node.offering.zone, names.RESERVED, node.price)
    claim = NodeClaim(Meta("new"), requirements=node.requirements, planned=choice)
    assert CapacityReservation.of_labels(expected_state_node(claim, None, (), kind).labels) == block


def test_the_smallest_place_that_holds_the_pods_is_taken():
    types = with_reservation(with_reservation(M5, "cr-big", "m5.2xlarge", 1), "cr-small", "m5.large", 1)
    assert taken(planned([pod(cpu="1")], pool_state(types=types))) == {"cr-small": 1}


def test_nodepools_share_the_count_with_each_other_and_with_nodes_about_to_launch():
    types = with_reservation(M5, "cr-1", "m5.large", 3)
    pools = [pool_state(name, types, requires=ONLY_RESERVED) for name in "ab"]
    result = planned(replicas(4, cpu="1500m"), *pools, prepaid=Prepaid(claimed={"cr-1": 1}))
    assert taken(result) == {"cr-1": 2}
    assert "every capacity reservation that fits in NodePool a is full" in result.unplaced[0].reason


def test_what_a_heavier_nodepool_cannot_reserve_goes_to_the_next():
    types = with_reservation(M5, "cr-1", "m5.large", 1)
    first = pool_state("first", types, requires=ONLY_RESERVED, weight=10)
    result = planned(replicas(2, cpu="1500m"), first, pool_state("rest", types))
    assert sorted((node.pool.name, node.offering.capacity_type) for node in result.nodes) == [
        ("first", "reserved"),
        ("rest", "on-demand"),
    ]


def test_a_pod_that_needs_the_reservation_gets_it_before_one_that_does_not():
    types = with_reservation(M5, "cr-1", "m5.large", 1)
    needy = pod(owner="needy", cpu="1", nodeSelector={ID: "cr-1"})
    result = planned([pod(cpu="1800m"), needy], pool_state(types=types))
    assert [node.pods for node in result.nodes if ID in node.labels] == [(needy,)]


def test_a_full_reservation_is_named():
    state = pool_state(types=with_reservation(M5, "cr-1", "m5.large", 1), requires=ONLY_RESERVED)
    refusal = only_refusal(planned(replicas(2, cpu="1500m"), state))
    assert (refusal.code, refusal.is_temporary) == ("unavailable", True)


@settings(max_examples=40, derandomize=True, deadline=None)
@given(
    places=st.lists(st.tuples(st.sampled_from(M5), st.integers(1, 3), st.sampled_from("abc")), min_size=1, max_size=3),
    workloads=st.lists(
        st.tuples(st.integers(1, 8), st.sampled_from(["300m", "1500m", "3"]), st.booleans()), min_size=1, max_size=3
    ),
    limit=st.sampled_from([None, 6, 20]),
    is_only_reserved=st.booleans(),
)
def test_no_plan_takes_more_places_than_are_free(places, workloads, limit, is_only_reserved):
    types = M5
    for index, (kind, count, zone) in enumerate(places):
        types = with_reservation(types, f"cr-{index}", kind.name, count, zone)
    pods = [
        each
        for index, (count, cpu, is_spread) in enumerate(workloads)
        for each in replicas(
            count, f"w{index}", cpu=cpu, topologySpreadConstraints=[spread(app=f"w{index}")] * is_spread
        )
    ]
    fields = {"requires": ONLY_RESERVED * is_only_reserved, "limits": limit and {"cpu": limit}}
    result = planned(pods, pool_state("a", types, **fields), pool_state("b", types, **fields))
    assert all(taken(result)[f"cr-{index}"] <= count for index, (_, count, _) in enumerate(places))
    assert result.full_lower_bound <= result.cost - result.prepaid + 1e-6
    assert limit or is_only_reserved or not result.unplaced
