"""CapacityBuffers: their size, their place in a plan, and what disruption leaves them."""

import dataclasses
import json
from datetime import timedelta

import pytest
from msgspec.structs import replace

from rabbet.api.capacity_buffer import decode_buffer, decode_pod_source, resolve
from rabbet.disruption.decide import decide
from rabbet.planner.buffers import launches_for, status_of, with_buffers_placed
from rabbet.planner.options import Options
from testkit.driver import deployment
from testkit.manifests import capacity_buffer
from tests.builders import pod, pool, resources
from tests.disruption.builders import LARGE, NOW, XXLARGE, host, inputs, launched, removed


def buffer(cpu="1500m", **spec):
    source = decode_pod_source(json.dumps(deployment("web", 10, cpu=cpu)).encode())
    return resolve(decode_buffer(json.dumps(capacity_buffer("web", **spec)).encode()), source)


def decided(spare, *hosts, **more):
    given = inputs(*hosts, **more)
    return decide(dataclasses.replace(given, snapshot=with_buffers_placed(given.snapshot, spare.pods, Options())))


@pytest.mark.parametrize(
    ("spec", "count"),
    [
        ({"replicas": 2, "percentage": 21}, 3),
        ({"replicas": 4, "percentage": 21}, 4),
        ({"replicas": 9, "limits": {"cpu": 4}}, 2),
        ({"limits": {"cpu": 8, "memory": "512Mi"}}, 4),
        ({"limits": {"nvidia.com/gpu": 8}}, 0),
        ({"replicas": 2**31 - 1}, 0),
    ],
)
def test_its_size(spec, count):
    assert len(buffer(**spec).pods) == count


def test_pending_pods_come_first_under_a_limit():
    spare, limited = buffer(replicas=2), pool(limits=resources(cpu="4"))
    snapshot = inputs(pools=[limited], types=(LARGE,), snapshot={"pending": (pod(cpu="1500m"),)}).snapshot

    nodes, planned = launches_for(snapshot, [spare], Options())

    assert (len(nodes), [each.pods for each in planned.unplaced]) == (1, [spare.pods[1:]])
    assert status_of(spare, planned).conditions[1].reason == "RequiresNewCapacity"


def test_only_the_empty_nodes_that_it_does_not_need_are_removed():
    assert len(removed(decided(buffer(replicas=2), *(host(name, LARGE) for name in "abc")))) == 1


@pytest.mark.parametrize(("pending_seconds", "count"), [(5, 1), (120, 2)])
def test_a_new_pending_pod_keeps_an_empty_node_besides_those_of_the_buffer(pending_seconds, count):
    pending = pod(cpu="1500m")
    pending = replace(pending, meta=replace(pending.meta, created_at=NOW - timedelta(seconds=pending_seconds)))

    decision = decided(buffer(replicas=1), *(host(name, LARGE) for name in "abc"), snapshot={"pending": (pending,)})

    assert len(removed(decision)) == count


def test_consolidation_moves_its_capacity_to_a_cheaper_node_and_reserves_nothing():
    decision = decided(buffer(replicas=1), host("a", XXLARGE))

    assert (removed(decision), launched(decision), decision.commands[0].pods) == (["a"], [LARGE.name], [])


def test_a_drifted_node_goes_even_if_no_node_can_be_launched_for_the_buffer():
    spare, old = buffer("7", replicas=1), host("a", XXLARGE, drifted=True)

    assert launched(decided(spare, old)) == [XXLARGE.name]
    decision = decided(spare, replace(old, price=1.0), types=(LARGE,))
    assert (removed(decision), launched(decision)) == (["a"], [])
