import random

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from benchmarks.first_fit import cost_of, first_fit
from benchmarks.workloads import Service, constrained, daemon_sets, pods_of, pool_types, random_services, snapshot_of
from rabbet.planner.options import Options
from rabbet.planner.plan import plan
from tests.planner.cases import random_case
from tests.planner.invariants import assert_sound

FREE = Options(node_fee=0)


def shuffled(snapshot):
    chance = random.Random(1)

    def mixed(values):
        return tuple(chance.sample(values, len(values)))

    return replace(
        snapshot,
        pool_states=tuple(replace(each, types=mixed(each.types)) for each in mixed(snapshot.pool_states)),
        hosts=tuple(replace(each, pods=mixed(each.pods)) for each in mixed(snapshot.hosts)),
        pending=mixed(snapshot.pending),
        daemon_sets=mixed(snapshot.daemon_sets),
    )


@pytest.mark.parametrize("start", range(0, 120, 20))
def test_every_plan_is_sound_and_does_not_depend_on_the_order_of_its_input(start):
    placed = 0
    for seed in range(start, start + 20):
        snapshot, options = random_case(seed)
        result = plan(snapshot, options)
        assert_sound(snapshot, result)
        assert plan(shuffled(snapshot), options) == result, seed
        placed += sum(len(node.pods) for node in result.nodes)
    assert placed > 50


@settings(max_examples=25)
@given(
    st.lists(st.tuples(st.integers(1, 12), st.integers(0, 7000), st.integers(0, 24_000)), min_size=1, max_size=6),
    st.sampled_from(["t", "cmr32"]),
    st.booleans(),
)
def test_the_cost_lies_between_the_bound_and_first_fit(sizes, pool, improve):
    services = [Service(f"svc-{index}", *size) for index, size in enumerate(sizes)]
    result = plan(snapshot_of(pods_of(services), pool), replace(FREE, improve=improve))
    assert not result.unplaced
    assert 0 < result.lower_bound <= result.cost + 1e-9
    assert result.cost <= cost_of(first_fit(services, pool_types(pool), daemon_sets())) + 1e-9


@pytest.mark.parametrize(("pool", "constrain"), [("t", list), ("cmr32", list), ("cmr32", constrained)])
def test_a_realistic_batch_is_planned_close_to_its_bound(pool, constrain):
    services = constrain(random_services(25, 500, np.random.default_rng(7)))
    snapshot = snapshot_of(pods_of(services), pool)
    result = plan(snapshot, FREE)
    assert_sound(snapshot, result, launches=1)
    assert result.cost <= result.lower_bound * (1.015 if constrain is list else 1.03)
    assert result.cost < 0.97 * cost_of(first_fit(services, pool_types(pool), daemon_sets()))
