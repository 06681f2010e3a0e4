from datetime import timedelta

import pytest
from msgspec.structs import replace

from rabbet.api import names
from rabbet.api.karpenter.nodepool import Budget
from rabbet.api.meta import Meta
from rabbet.disruption.blockers import blockers_of
from rabbet.disruption.command import Method
from rabbet.disruption.decide import decide
from rabbet.disruption.history import Backoff, History
from rabbet.disruption.methods.expiration import graceful_expiry
from rabbet.disruption.policy import Policy
from rabbet.disruption.selection import SearchProgress
from tests.builders import NOW, instance_type, pod, pool, replicas
from tests.disruption.builders import HOUR, LARGE, OPEN, STEERED, XLARGE, codes, host, inputs, launched, removed

ONE_AT_A_TIME = (Budget(1, is_percent=False),)


def full(name, **fields):
    return host(name, pods=replicas(1, name, cpu="3500m"), **fields)


def test_empty_nodes_go_within_the_budget_and_the_rest_say_why():
    decision = decide(inputs(host("a"), host("b"), host("c"), pools=[pool(budgets=(Budget(50),))]))
    assert removed(decision) == ["a", "b"]
    assert codes(decision, "c") == ["budget"]


def test_a_budget_window_says_when_it_ends():
    closed = pool(budgets=(Budget(0, schedule="0 9 * * *", duration=8 * HOUR),))
    (blocker,) = decide(inputs(host("a"), pools=[closed])).stays["a"]
    assert (blocker.clears_at, "budgets[0]" in blocker.message) == (NOW + 5 * HOUR, True)


def test_a_node_that_a_pending_pod_is_counting_on_is_not_empty():
    decision = decide(inputs(replace(host("a"), pods=(pod(),))))
    assert (removed(decision), codes(decision, "a")) == ([], ["reserved"])


def test_expired_nodes_go_one_at_a_time_each_with_a_replacement():
    graceful = pool(is_v1beta1=True, expire_after=timedelta(minutes=10), budgets=ONE_AT_A_TIME)
    decision = decide(inputs(*(full(f"n{index}") for index in range(10)), pools=[graceful]))
    assert [(command.method, len(command.sources)) for command in decision.commands] == [(Method.EXPIRED, 1)]
    assert launched(decision) == ["m5.xlarge"]


def test_v1_expiry_is_graceful_only_when_asked_and_then_spread_out():
    forceful = pool(expire_after=10 * HOUR)
    graceful = replace(forceful, meta=Meta("default", annotations={names.EXPIRY: "graceful"}))
    claims = [host(f"n{index}", age=timedelta()).claim for index in range(20)]
    times = {graceful_expiry(claim, graceful) for claim in claims}
    assert graceful_expiry(claims[0], forceful) is None
    assert len(times) == 20
    assert NOW + 9 * HOUR <= min(times) < max(times) <= NOW + 10 * HOUR


def test_drift_tries_one_node_first():
    drifted = [full(name, drifted=True) for name in "abc"]
    first = decide(inputs(*drifted))
    assert (removed(first), codes(first, "b")) == (["a"], ["canary"])
    assert removed(decide(inputs(replace(drifted[0], is_leaving=True, pods=()), *drifted[1:]))) == []
    assert removed(decide(inputs(full("new"), *drifted[1:]))) == ["b", "c"]


def test_a_node_from_before_the_change_proves_nothing():
    hosts = [full("untouched", age=2 * HOUR), full("a", drifted=True), full("b", drifted=True)]
    assert removed(decide(inputs(*hosts))) == ["a"]


def test_drift_halts_while_pods_do_not_get_ready_on_the_new_kind_of_node():
    new = host("new", pods=replicas(1, "b", cpu="3500m"))
    new = replace(new, pods=(replace(new.pods[0], is_ready=False),))
    decision = decide(inputs(new, full("b", drifted=True)))
    assert (removed(decision), codes(decision, "b")) == ([], ["canary"])


def test_drift_halts_while_replacements_fail():
    history = History(pools={"default": Backoff("its last replacement never joined", NOW + HOUR)})
    decision = decide(inputs(full("a", drifted=True), history=history))
    assert removed(decision) == []
    assert "never joined" in decision.stays["a"][0].message


def test_pods_are_not_moved_to_a_node_that_is_due_to_go_itself():
    hosts = [host(name, pods=replicas(1, name, cpu="1"), drifted=True) for name in "ab"]
    assert launched(decide(inputs(*hosts))) == ["m5.large"]


def sized(name, kind, *millis, **fields):
    return host(name, kind, [pod(f"{name}-{n}", cpu=f"{each}m") for n, each in enumerate(millis)], **fields)


@pytest.mark.parametrize(("price", "unsteered"), [(0.3, ["whole"]), (30, ["m5.large", "m5.large"])])
def test_without_steering_a_split_the_scheduler_would_spoil_gives_way_to_one_node_if_that_is_affordable(
    price, unsteered
):
    """The plan is the two large pods on one node and the three small on the other. The scheduler parts the large."""
    types = (LARGE, instance_type("whole", "3920m", "14Gi", price))
    drifted = sized("a", XLARGE, 960, 960, 640, 640, 640, drifted=True)
    assert launched(decide(inputs(drifted, types=types))) == ["m5.large", "m5.large"]
    assert launched(decide(inputs(drifted, types=types, policy=Policy()))) == unsteered


def test_without_steering_a_replacement_launches_rather_than_count_on_the_scheduler_to_fill_gaps():
    hosts = [sized("a", XLARGE, 1200, 900, 900, drifted=True), sized("b", XLARGE, 3220), sized("c", XLARGE, 2620)]
    steered, unsteered = (decide(inputs(*hosts, policy=each)).commands[0] for each in (STEERED, Policy()))
    assert (list(steered.existing), list(unsteered.existing)) == (["c"], [])


def test_without_steering_nodes_whose_pods_cost_nothing_to_evict_queue_like_any_other():
    cheap = {names.POD_DELETION_COST: str(-(2**28))}
    hosts = [host(name, pods=replicas(1, name, cpu="100m", annotations=cheap)) for name in "abcde"]
    assert len(decide(inputs(*hosts, sized("room", XLARGE, 3000), policy=Policy())).commands) == 3


def closed_for(reason):
    return pool(budgets=(Budget(0, reasons=frozenset([reason])),))


def test_a_budget_that_forbids_drift_does_not_keep_drifted_nodes_from_consolidating():
    hosts = [host(name, pods=replicas(1, name, cpu="1700m"), drifted=True) for name in "ab"]
    frozen = inputs(*hosts, full("c", drifted=True), pools=[closed_for("Drifted")], types=[XLARGE])
    decision = decide(frozen)
    assert ([command.method for command in decision.commands], launched(decision)) == ([Method.UNDERUTILIZED], [])
    assert "as Drifted" in decision.stays["c"][0].message
    assert blockers_of(frozen.candidates["c"].host, frozen) == decision.stays["c"][:1]


@pytest.mark.parametrize(
    ("of", "fields", "method"),
    [
        (OPEN, {}, Method.EMPTY),
        (closed_for("Drifted"), {}, Method.EMPTY),
        (closed_for("Empty"), {}, Method.DRIFTED),
        (OPEN, {"annotations": {names.DO_NOT_CONSOLIDATE: "true"}}, Method.DRIFTED),
        (OPEN, {"pods": replicas(1, cpu="1", annotations={names.POD_DELETION_COST: str(-(2**28))})}, Method.DRIFTED),
    ],
)
def test_an_empty_node_that_has_drifted_goes_by_whichever_way_is_open(of, fields, method):
    decision = decide(inputs(host("a", drifted=True, **fields), pools=[of]))
    assert [command.method for command in decision.commands] == [method]


def test_passes_that_run_out_of_time_go_on_where_they_stopped():
    steady = inputs(*(full(f"n{index:02}", of=OPEN) for index in range(50)))
    progress, explained = SearchProgress(), []
    while not (decision := decide(steady, progress, lambda: True)).is_complete:
        explained.append(len(decision.stays))
        assert len(explained) < 50
    assert explained == sorted(explained)
    assert 0 < explained[0] < len(decision.stays) == 50
