"""Planning with Savings Plans and Reserved Instances."""

from itertools import combinations_with_replacement

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rabbet.api import names
from rabbet.api.commitment import Commitment
from rabbet.scheduling.prepaid import Prepaid
from tests.builders import FAMILY, M5, committed, instance_type, replicas
from tests.planner.builders import allowed, planned, pool_state, types_of

CHEAP = instance_type("c5.large", "1930m", "3Gi", 0.08, spot=0.03)
TYPES = (*M5, CHEAP)
ON_DEMAND = [(names.CAPACITY_TYPE, "In", "on-demand")]


def plan_for(count, prepaid, **pool):
    return planned(replicas(count, cpu="1500m"), pool_state(types=TYPES, **pool), prepaid=prepaid)


def test_what_is_unused_comes_before_spot_and_the_rest_is_bought_as_usual():
    result = plan_for(4, committed(m5=0.192))
    assert (result.prepaid, result.cost) == (pytest.approx(0.192), pytest.approx(0.192 + 2 * 0.03))


def test_a_node_is_worth_launching_when_most_of_it_is_paid_for():
    assert types_of(plan_for(1, committed(m5=0.09), requires=ON_DEMAND)) == ["m5.large"]
    assert types_of(plan_for(1, committed(m5=0.01), requires=ON_DEMAND)) == ["c5.large"]


def test_a_commitment_for_any_family_takes_the_cheapest_on_demand_type():
    result = plan_for(3, committed(any=0.16))
    kinds = sorted((node.instance_type.name, node.offering.capacity_type) for node in result.nodes)
    assert kinds == [("c5.large", "on-demand")] * 2 + [("c5.large", "spot")]


def test_running_nodes_use_the_commitment_up():
    prepaid = committed(m5=0.096)
    used = prepaid.with_launched(plan_for(1, prepaid).nodes)
    assert (used.left(), types_of(plan_for(1, used))) == ([0], ["c5.large"])


def test_a_covered_node_may_fall_back_on_other_families_and_says_which_is_paid_for():
    (node,) = plan_for(1, committed(m5=1)).nodes
    assert (node.instance_type.name, node.committed) == ("m5.large", {FAMILY: "m5"})
    assert "c5.large" in allowed(node, names.INSTANCE_TYPE)


def test_zonal_instances_are_launched_in_their_zone():
    labels = {FAMILY: "m5", names.INSTANCE_TYPE: "m5.large", names.ZONE: "b"}
    result = plan_for(2, Prepaid.of([Commitment("zonal", labels, 0.192)]))
    assert [(node.instance_type.name, node.offering.zone) for node in result.nodes] == [("m5.large", "b")] * 2


def test_limits_hold_and_the_commitment_is_still_used():
    result = plan_for(6, committed(m5=1), limits={"cpu": 4})
    assert (result.prepaid, result.cost) == pytest.approx((0.192, 0.192))


@settings(max_examples=25, derandomize=True, deadline=None)
@given(count=st.integers(1, 6), m5=st.floats(0, 0.5), c5=st.floats(0, 0.2), rest=st.sampled_from([0, 0.05, 0.3]))
def test_the_bound_is_below_the_best_bill_and_the_plan_is_near_it(count, m5, c5, rest):
    def bill(types):
        spent = [sum(each.offerings[0].price for each in types if each.labels[FAMILY] == name) for name in ("m5", "c5")]
        return max(0, max(0, spent[0] - m5) + max(0, spent[1] - c5) - rest)

    mixes = (mix for nodes in range(1, count + 1) for mix in combinations_with_replacement(TYPES, nodes))
    best = min(bill(mix) for mix in mixes if sum(each.allocatable["cpu"] // 1500 for each in mix) >= count)
    result = plan_for(count, committed(m5=m5, c5=c5, any=rest), requires=ON_DEMAND)
    assert result.cost - result.prepaid == pytest.approx(bill([node.instance_type for node in result.nodes]), abs=1e-6)
    # The node fee may buy fewer nodes at a higher price.
    assert result.full_lower_bound - 1e-6 <= best >= result.cost - result.prepaid - 0.003 * count
