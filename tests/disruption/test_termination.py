from datetime import timedelta

from rabbet.api import names
from rabbet.disruption.termination import Drain
from tests.builders import NOW, pod

SECOND = timedelta(seconds=1)


def test_a_protected_pod_is_deleted_when_only_its_own_grace_period_is_left():
    protected = pod(owner="web", annotations={names.DO_NOT_DISRUPT: "true"}, terminationGracePeriodSeconds=30)
    drain = Drain(since=NOW, settle_time=SECOND, deadline=NOW + 100 * SECOND)

    before, after = (drain.next_step([protected], [], NOW + seconds * SECOND) for seconds in (68, 70))

    assert (before.to_delete, before.to_evict, before.protected) == ([], [], [protected])
    assert before.requeue_after == 2 * SECOND
    assert (after.to_delete, after.grace_seconds) == ([protected], 30)


def test_critical_pods_are_evicted_after_the_others():
    ordinary, critical = pod(owner="web"), pod(owner="dns", priorityClassName="system-cluster-critical")
    drain, later = Drain(since=NOW, settle_time=SECOND), NOW + 10 * SECOND

    assert drain.next_step([critical, ordinary], [], later).to_evict == [ordinary]
    assert drain.next_step([critical], [], later).to_evict == [critical]
    assert drain.next_step([], [], later).is_drained
