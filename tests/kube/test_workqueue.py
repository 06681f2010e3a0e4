from datetime import timedelta

from rabbet.kube.rate_limit import back_off
from rabbet.kube.workqueue import WorkQueue
from testkit.driver import until


def test_a_key_is_queued_once_at_its_earliest_time():
    queue = WorkQueue("test")
    queue.add("late", 3600)
    for key in ("a", "a", "late", "b"):
        queue.add(key)
    assert [queue.take() for _ in range(3)] == ["a", "late", "b"]


def test_a_key_added_while_it_is_worked_on_comes_again_only_afterwards():
    queue = WorkQueue("test")
    queue.add("a")
    assert queue.take() == "a"
    queue.add("a")
    queue.add("b")
    assert queue.take() == "b"
    queue.done("a")
    assert queue.take() == "a"


def test_workers_retry_failures_and_look_again_when_asked():
    queue, outcomes = WorkQueue("test", first_retry=0.001), [None, timedelta(milliseconds=1), KeyError()]

    def reconcile(_):
        if isinstance(outcome := outcomes.pop(), Exception):
            raise outcome
        return outcome

    queue.run(reconcile)
    queue.add("a")
    until(lambda: not outcomes, "three reconciles")
    queue.close()
    assert queue.take() is None


def test_back_off_doubles_up_to_its_limit():
    assert 3 <= back_off(3, 1, 30) <= 4
    assert 22 <= back_off(10**6, 1, 30) <= 30
