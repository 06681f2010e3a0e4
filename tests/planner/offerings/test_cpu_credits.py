from itertools import product

import pytest
from msgspec.structs import replace

from rabbet.api import names
from rabbet.api.karpenter.instance_type import CpuCredits
from rabbet.api.karpenter.kubelet import Kubelet
from rabbet.cloud.aws.api.ec2nodeclass import ClassSpec
from rabbet.cloud.aws.instance_types.offline import offline_types
from rabbet.planner.options import Options
from tests.builders import daemon_set, instance_type, pod, replicas
from tests.planner.builders import allowed, planned, pool_state, types_of

BURSTABLE = instance_type("t.medium", "2", "4Gi", 0.04, credits=CpuCredits(400, 0.05))
STEADY = instance_type("c.large", "2", "4Gi", 0.08)
MICRO = instance_type("t.micro", "2", "1Gi", 0.01, is_tiny=True)
BOTH = pool_state(types=[BURSTABLE, STEADY])


@pytest.mark.parametrize("kinds", [[names.ON_DEMAND], [names.ON_DEMAND, names.SPOT]])
def test_busy_pods_in_an_open_pool_get_no_burstable_type(kinds):
    types = offline_types(ClassSpec(), Kubelet(), "us-east-1", {"us-east-1a": ""})
    pool = pool_state(types=types, requires=[(names.CAPACITY_TYPE, "In", *kinds)])
    result = planned(replicas(30, cpu="850m", memory="256Mi"), pool)
    assert not result.unplaced
    assert not [name for name in types_of(result) if name.startswith("t")]
    assert result.lower_bound < result.full_lower_bound <= result.cost + result.extras


@pytest.mark.parametrize(
    ("cpu", "chosen", "extras"), [("300m", "t.medium", 0), ("1", "t.medium", 0.03), ("1300m", "c.large", 0)]
)
def test_a_burstable_type_is_chosen_while_its_credits_leave_it_cheaper(cpu, chosen, extras):
    result = planned([pod(cpu=cpu)], BOTH)
    assert (types_of(result), result.extras) == ([chosen], pytest.approx(extras))


def test_daemon_sets_use_up_the_baseline_too():
    assert types_of(planned([pod(cpu="700m")], BOTH, daemon_sets=[daemon_set(cpu="600m")])) == ["c.large"]


def test_alike_pods_get_the_cheapest_plan_with_credits():
    for count, millis in product((2, 3, 5, 7), (150, 300, 650)):
        pods = replicas(count, cpu=f"{millis}m", memory="1Gi")
        result = planned(pods, BOTH, options=Options(node_fee=0))
        least = [0.0]
        for total in range(1, count + 1):
            fitting = range(1, min(total, 4, 2000 // millis) + 1)
            least.append(min(least[-n] + min(0.08, 0.04 + BURSTABLE.credits.cost(n * millis)) for n in fitting))
        assert result.cost + result.extras == pytest.approx(least[-1])
        assert result.full_lower_bound <= least[-1] + 1e-9


def test_costly_disks_make_for_fewer_nodes():
    def with_disks(each, extras):
        return replace(each, offerings=tuple(replace(offering, extras=extras) for offering in each.offerings))

    types = [STEADY, instance_type("c.xlarge", "4", "8Gi", 0.17)]
    for extras, chosen in ((0, ["c.large"] * 2), (0.02, ["c.xlarge"])):
        pool = pool_state(types=[with_disks(each, extras) for each in types])
        assert types_of(planned([pod(cpu="2"), pod(cpu="2")], pool)) == chosen


def test_a_tiny_type_is_neither_launched_nor_listed_while_another_would_do():
    (node,) = planned([pod(cpu="100m")], pool_state(types=[MICRO, STEADY])).nodes
    assert allowed(node, names.INSTANCE_TYPE) == ["c.large"]


def test_a_tiny_type_is_launched_for_a_pod_or_node_pool_that_allows_nothing_else():
    asking = pod(cpu="100m", nodeSelector={names.INSTANCE_TYPE: "t.micro"})
    assert types_of(planned([asking], pool_state(types=[MICRO, STEADY]))) == ["t.micro"]
    pools = pool_state("tiny", [MICRO]), pool_state("other", [STEADY])
    assert types_of(planned([pod(cpu="100m")], *pools)) == ["t.micro"]
