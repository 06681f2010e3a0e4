from datetime import timedelta

import pytest
from msgspec.structs import replace

from rabbet.disruption.decide import decide
from rabbet.disruption.history import History
from rabbet.scheduling.trend import Trend
from tests.builders import NOW, pod
from tests.disruption.builders import OPEN, XLARGE, XXLARGE, codes, host, inputs, removed

MINUTE = timedelta(minutes=1)
JUST_EVICTED = History(moved={"default/web": NOW - MINUTE})


def running(count, cpu, owner="web", age=60 * MINUTE, start=timedelta(seconds=5)):
    pods = [pod(owner=owner, cpu=cpu) for _ in range(count)]
    born = NOW - age
    return [
        replace(each, meta=replace(each.meta, created_at=born), started_at=born, ready_since=born + start)
        for each in pods
    ]


def shrinkable(**fields):
    """Its 3.6 CPUs fit a node of half the price, which saves about one average pod's cost for each eviction."""
    return host("a", XXLARGE, running(4, "900m", **fields))


@pytest.mark.parametrize(
    ("pods", "history"),
    [
        ({}, History()),
        ({"age": MINUTE}, JUST_EVICTED),
        ({"owner": "Job/render", "age": 2 * MINUTE}, History()),
        ({}, History(trends={OPEN.name: Trend(fall=0.12)})),
    ],
    ids=["ordinary", "just evicted", "a new Job", "falling load"],
)
def test_a_half_empty_node_goes_without_any_wait(pods, history):
    assert removed(decide(inputs(shrinkable(**pods), history=history))) == ["a"]


@pytest.mark.parametrize(
    ("pods", "history"),
    [
        ({"owner": "Job/render"}, History()),
        ({"start": 5 * MINUTE}, History()),
        ({}, History(trends={OPEN.name: Trend(rise=0.04)})),
        ({}, History(trends={OPEN.name: Trend(fall=0.12, is_changing=True)})),
        ({"age": timedelta(seconds=10)}, replace(JUST_EVICTED, trends={OPEN.name: Trend(fall=0.12)})),
    ],
    ids=[
        "a Job that has run long",
        "slow to start",
        "rising load",
        "changing load",
        "just evicted under a falling load",
    ],
)
def test_the_same_saving_is_too_small_for_more_churn(pods, history):
    decision = decide(inputs(shrinkable(**pods), history=history))
    assert (removed(decision), codes(decision, "a")) == ([], ["small-saving"])


@pytest.mark.parametrize(("age", "expected"), [(MINUTE, []), (4 * MINUTE, ["a"])])
def test_a_new_node_is_given_time_to_fill_while_the_load_rises(age, expected):
    new = host("a", XXLARGE, running(1, "900m"), age=age)
    assert removed(decide(inputs(new, history=History(trends={OPEN.name: Trend(rise=0.01)})))) == expected


def test_of_two_like_nodes_the_one_without_the_long_job_goes():
    hosts = host("a", XLARGE, running(1, "1", "Job/render", age=6 * MINUTE)), host("b", XLARGE, running(1, "1"))
    assert [source.name for source in decide(inputs(*hosts)).commands[0].sources] == ["b"]
