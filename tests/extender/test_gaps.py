from hypothesis import given
from hypothesis import strategies as st

from extender.gaps import Gap
from rabbet.api.resources import CPU, GIB, MEMORY, Resources

NODE = Resources({CPU: 16_000, MEMORY: 64 * GIB})
AMOUNTS = st.builds(lambda cpu, memory: Resources({CPU: cpu, MEMORY: memory}), *[st.integers(0, 2**63)] * 2)


def leaving(cpu_millis, gib):
    return Gap.on(NODE, NODE - Resources({CPU: cpu_millis, MEMORY: gib * GIB}))


def test_each_pod_prefers_the_gap_of_its_own_shape():
    gaps = [leaving(1000, 8), leaving(4000, 4)]
    assert [gap.score(1000, 8 * GIB) for gap in gaps] == [10, 5]
    assert [gap.score(1000, GIB) for gap in gaps] == [5, 10]


def test_a_pod_with_no_shape_prefers_the_fuller_node():
    for requests in ((0, 0), (100, 0), (0, GIB)):
        assert [leaving(1000 * n, 4 * n).score(*requests) for n in (1, 6, 16)] == [10, 8, 5]


@given(AMOUNTS, AMOUNTS, AMOUNTS)
def test_any_node_that_stays_scores_from_5_to_10(allocatable, asked, requests):
    assert 5 <= Gap.on(allocatable, asked).score(requests[CPU], requests[MEMORY]) <= 10
