import itertools
import json

import pytest
from msgspec.structs import replace

from benchmarks.shapes import SHAPES
from rabbet.api.karpenter.kubelet import Kubelet
from rabbet.cli.commands.plan_inputs import read_files, read_plan_inputs
from rabbet.planner import plan as planner
from rabbet.planner.batches import run, split
from rabbet.planner.options import Options
from rabbet.planner.plan import plan
from rabbet.scheduling.snapshot import Snapshot
from rabbet.state.snapshot_builder import build_snapshot
from tests.builders import NOW, pod
from tests.planner.builders import pool_state
from tests.planner.cases import random_case
from tests.planner.invariants import assert_sound
from tests.planner.test_properties import shuffled


def snapshot_of(shape, size, tmp_path, prefix="m5."):
    """By default with a few instance types, which is quicker."""
    path = tmp_path / "input.json"
    path.write_text(json.dumps({"apiVersion": "v1", "kind": "List", "items": list(SHAPES[shape](size))}))
    objects = read_files([str(path)], "default").objects
    types = read_plan_inputs(objects, "us-east-1", None, False).types_for(objects.classes[0].value, Kubelet())
    few = tuple(each for each in types if each.name.startswith(prefix))
    return build_snapshot(objects, lambda *_: few, NOW, every_unbound_pod=True)


def placed(result):
    return sum(len(node.pods) for node in result.nodes) + sum(map(len, result.existing.values()))


@pytest.mark.parametrize(
    ("shape", "size"), [("tenants", 8), ("namespaces", 8), ("values", 40), ("listed_values", 40), ("classes", 40)]
)
def test_batches_cost_what_one_plan_does(shape, size, tmp_path, monkeypatch):
    snapshot, options = snapshot_of(shape, size, tmp_path), Options(improve=False)
    monkeypatch.setattr(planner, "needs_batches", lambda *_: True)
    result = plan(snapshot, options)
    assert_sound(snapshot, result, launches=1)
    monkeypatch.setattr(planner, "needs_batches", lambda *_: False)
    whole = plan(snapshot, options)
    assert not result.unplaced
    assert 0.7 * whole.lower_bound < result.lower_bound <= whole.cost + 1e-9
    assert result.cost <= 1.03 * whole.cost


def test_any_input_is_planned_soundly_in_batches(monkeypatch):
    cases = [random_case(seed) for seed in range(24)]
    whole = sum(placed(plan(*each)) for each in cases)
    monkeypatch.setattr(planner, "needs_batches", lambda *_: True)
    monkeypatch.setattr(split, "_MOST_WORK", 1)
    monkeypatch.setattr(split, "_BUNDLE_WORK", 1)
    total = 0
    for snapshot, options in cases:
        result = plan(snapshot, options)
        assert_sound(snapshot, result)
        assert plan(shuffled(snapshot), options) == result
        total += placed(result)
    assert total > 0.9 * whole


def test_a_deadline_defers_the_batches_that_it_did_not_reach(tmp_path):
    snapshot, looks = snapshot_of("tenants", 30, tmp_path), itertools.count()
    result = plan(snapshot, Options().until(lambda: next(looks) > 10))
    deferred = set(map(id, result.deferred))
    assert 0 < len(deferred) < len(snapshot.pending)
    assert not result.unplaced
    assert_sound(replace(snapshot, pending=tuple(pod for pod in snapshot.pending if id(pod) not in deferred)), result)


def test_leaving_out_expensive_types_changes_no_nodeclaim(tmp_path, monkeypatch):
    snapshot, found, price_ceilings = snapshot_of("pools", 6, tmp_path, prefix=""), {}, run.price_ceilings
    monkeypatch.setattr(planner, "needs_batches", lambda *_: True)
    monkeypatch.setattr(run, "price_ceilings", lambda *inputs: found.update(price_ceilings(*inputs)) or found)
    result = plan(snapshot)
    assert len(found) == 6
    monkeypatch.setattr(run, "price_ceilings", lambda *_: {})
    whole = plan(snapshot)
    assert result.nodes == whole.nodes
    assert result.lower_bound == pytest.approx(whole.lower_bound)


def test_a_deadline_cuts_short_one_long_batch_too():
    pods = tuple(pod(cpu=f"{100 + index}m") for index in range(520))
    result = plan(Snapshot((pool_state(),), pending=pods), Options().until(lambda: True))
    assert (placed(result), len(result.deferred), result.unplaced) == (500, 20, ())
