from hypothesis import given
from hypothesis import strategies as st

from extender.verbs.prioritize import FreeResources, scores
from rabbet.api.resources import CPU, GIB, MEMORY, Resources

NODE = Resources({CPU: 16_000, MEMORY: 64 * GIB})
AMOUNTS = st.builds(lambda cpu, memory: Resources({CPU: cpu, MEMORY: memory}), *[st.integers(0, 2**63)] * 2)


def leaving(cpu_millis, gib):
    return FreeResources.on(NODE, NODE - Resources({CPU: cpu_millis, MEMORY: gib * GIB}))


def test_each_pod_prefers_free_capacity_of_its_own_ratio():
    gaps = [leaving(1000, 8), leaving(4000, 4)]
    assert scores(gaps, 1000, 8 * GIB) == [10, 5]
    assert scores(gaps, 1000, GIB) == [5, 10]


def test_a_pod_with_no_cpu_to_memory_ratio_prefers_the_fuller_node():
    for requests in ((0, 0), (100, 0), (0, GIB)):
        assert scores([leaving(1000 * n, 4 * n) for n in (1, 6, 16)], *requests) == [10, 8, 5]


@given(st.lists(st.builds(FreeResources.on, AMOUNTS, AMOUNTS), min_size=1, max_size=5), AMOUNTS)
def test_some_node_that_stays_leads_one_that_is_about_to_go_by_all_that_emptiness_can_win(gaps, requests):
    going, *staying = scores([None, *gaps], requests[CPU], requests[MEMORY])
    assert (going, max(staying)) == (0, 10)
    assert min(staying) >= 5
