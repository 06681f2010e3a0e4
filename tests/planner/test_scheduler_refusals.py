"""When the scheduler keeps refusing a node that the filters accept."""

from datetime import UTC, datetime, timedelta

from msgspec.structs import replace

from rabbet.api.karpenter.nodeclaim import decode_claim
from rabbet.api.meta import Meta
from rabbet.planner.plan import plan
from rabbet.planner.scheduler_refusals import SchedulerRefusals, as_believed
from rabbet.scheduling.snapshot import Snapshot
from tests.builders import node, pod
from tests.planner.builders import host, near, pool_state, term

START = datetime(2026, 1, 1, tzinfo=UTC)


def refused(**spec):
    made = pod("db", cpu="1", owner="db", **spec)
    return replace(made, meta=replace(made.meta, created_at=START), is_unschedulable=True)


def ready(name, seconds=-600, pods=()):
    meta = Meta(name, created_at=START + timedelta(seconds=seconds))
    claim = replace(decode_claim(b'{"metadata": {"name": "c"}, "spec": {}}'), meta=meta)
    return host(name, pods=pods, node=replace(node(), meta=meta), claim=claim)


def first_launch(waiting, *hosts, queued=1):
    """After how many seconds of passes a node is planned, if within five minutes."""
    snapshot, seen = Snapshot((pool_state(),), hosts, (waiting,)), SchedulerRefusals()
    for seconds in range(0, 300, 10):
        now = START + timedelta(seconds=seconds)
        seen = seen.at(now, [waiting])
        made = plan(seen.applied(snapshot))
        if made.nodes:
            return seconds
        seen = seen.after(snapshot, made.existing, queued, now)
    return None


def test_one_wait_rules_out_every_node_that_was_open():
    assert first_launch(refused(), ready("a"), ready("b"), ready("c")) == 30


def test_the_scheduler_gets_time_to_work_through_a_long_queue():
    assert first_launch(refused(), ready("a"), queued=1000) == 120


def test_no_second_node_is_launched_while_the_first_stands_empty():
    assert first_launch(refused(), ready("old"), ready("new", 30)) is None
    assert first_launch(refused(), ready("old"), ready("new", 30, [pod(owner="other", nodeName="new")])) == 30


def test_a_pod_that_waits_for_something_other_than_a_node_gets_none():
    assert first_launch(refused(schedulerName="batch"), ready("a")) is None
    assert first_launch(refused(), replace(ready("a"), is_starting=True)) is None
    expected = pod(labels={"app": "web"}, owner="web")
    assert (
        first_launch(refused(affinity=near(term("topology.kubernetes.io/zone"))), ready("a", pods=[expected])) is None
    )


def test_the_command_line_comes_to_the_same_answer_from_ages():
    waiting = refused()
    snapshot = Snapshot((pool_state(),), (ready("a"),), (waiting,))
    plans = [plan(as_believed(waiting, snapshot, START + timedelta(seconds=age))) for age in (5, 60)]
    assert [len(each.nodes) for each in plans] == [0, 1]
