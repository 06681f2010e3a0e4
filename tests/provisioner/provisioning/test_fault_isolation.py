import pytest

from provisioner.provisioning.fault_isolation import plan_around_bugs
from rabbet.planner.options import Options
from rabbet.planner.plan import plan
from rabbet.scheduling.snapshot import NodePoolState, Snapshot
from tests.builders import M5, pod, pool
from tests.cloud import fake

SNAPSHOT = Snapshot((NodePoolState(pool(), M5, fake.TRAITS),), pending=tuple(pod(owner=name) for name in "abcdefg"))


def failing_on(*owners):
    def buggy(snapshot):
        if any(each.workload.endswith(owners) for each in snapshot.pending):
            raise IndexError
        return plan(snapshot, Options())

    return buggy


@pytest.mark.parametrize("odd", ["", "c", "ag", "abcdefg"])
def test_the_other_workloads_get_their_nodes(odd):
    planned = plan_around_bugs(failing_on(*(f"/{name}" for name in odd)), SNAPSHOT)
    assert {each.workload[-1] for node in planned.nodes for each in node.pods} == set("abcdefg") - set(odd)
    assert [(each.pods[0].workload[-1], each.refusals[0].code) for each in planned.unplaced] == [
        (name, "planner-error") for name in odd
    ]


def test_a_bug_that_no_pod_causes_is_not_hidden():
    with pytest.raises(ZeroDivisionError):
        plan_around_bugs(lambda snapshot: 1 / 0, SNAPSHOT)
