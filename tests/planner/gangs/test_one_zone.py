"""Gangs in the planner and in `rabbet plan`."""

import json
import random
from datetime import timedelta

import pytest
import yaml
from msgspec.structs import replace
from typer.testing import CliRunner

from rabbet.api import names
from rabbet.api.core.gang import COSCHEDULING_LABEL
from rabbet.api.karpenter.gang_launch import GANG_LAUNCH, GangLaunch
from rabbet.cli.main import app
from rabbet.disruption.decide import decide
from rabbet.planner.gangs.in_turn import plan_with_gangs
from rabbet.planner.gangs.launches import Shortages
from rabbet.planner.options import Options
from rabbet.planner.plan import plan
from rabbet.planner.teams import planned_first
from rabbet.state.gangs import with_gangs
from testkit.driver import deployment
from testkit.manifests import node_class, node_pool
from tests.builders import NOW, instance_type, pod, pool, replicas, resources
from tests.disruption.builders import LARGE, codes, host, inputs, removed
from tests.planner.builders import apart, mounting, storage, term


def gang(count, size=None, name="train", **more):
    annotations = {names.GANG: f"{name}:{size or count}"}
    return tuple(with_gangs(replicas(count, f"Job/{name}", cpu="1500m", annotations=annotations, **more), {}))


def planned(pods, *hosts, most=None, types=(LARGE,), **fields):
    pools = [pool(limits=resources(cpu=str(2 * most)))] if most else [pool()]
    return plan(inputs(*hosts, pools=pools, types=types, snapshot={"pending": tuple(pods), **fields}).snapshot)


def zones(made):
    return [zone for node in made.nodes for zone in sorted(node.requirements.get(names.ZONE).values)]


def reasons(made):
    return {each.refusals[0].code for each in made.unplaced}


def test_it_takes_the_one_zone_that_holds_all_of_its_shapes():
    big = instance_type("big", "8", "32Gi", 0.9, zones="c")
    pods = with_gangs([*gang(2, 3), pod(cpu="7", annotations={names.GANG: "train:3"})], {})

    made = planned(pods, types=(LARGE, big))

    assert set(zones(made)) == {"c"}
    assert sorted(each.meta.key for node in made.nodes for each in node.pods) == sorted(p.meta.key for p in pods)


@pytest.mark.parametrize(
    ("pods", "nodes", "why"),
    [
        (gang(4), 0, "gang-no-zone"),
        (gang(2, 3), 0, "gang-incomplete"),
        (gang(4, 2), 3, "pool-limit"),
        (gang(2, "x"), 0, "gang-invalid"),
    ],
)
def test_it_gets_no_nodes_unless_enough_of_it_can_run(pods, nodes, why):
    made = planned(pods, most=3)

    assert (len(made.nodes), reasons(made)) == (nodes, {why})


@pytest.mark.parametrize(("job", "nodes"), [("Job/train", 1), ("Job/yesterday", 0)])
def test_pods_that_have_succeeded_count_only_for_their_own_job(job, nodes):
    done = replicas(2, job, annotations={names.GANG: "train:3"}, status={"phase": "Succeeded"})

    assert len(planned(with_gangs([*gang(1, 3), *done], {})[:1]).nodes) == nodes


def test_a_partial_pass_takes_no_part_of_a_gang():
    web, launcher = pod(), pod(annotations={names.GANG: "train:3"})
    snapshot = inputs(snapshot={"pending": (web, launcher, *gang(2, 3))}).snapshot

    assert planned_first(snapshot, {"default/train"}) == (web,)


def test_after_a_shortage_the_fewest_pods_that_can_run_try_another_zone():
    pods = gang(4, 2)

    made = planned(pods, gang_shortages={pods[0].gang.key: {"a": NOW}})

    assert (zones(made), reasons(made)) == (["b", "b"], {"gang-launching"})


def test_a_running_gang_is_not_consolidated_and_stays_in_its_zone():
    first, second, third = gang(3)
    hosts = [
        host("one", pods=[first], zone="c"),
        host("two", pods=[second], zone="c"),
        host("far", pods=[pod(cpu="1")]),
    ]

    assert zones(planned([third], *(replace(each, is_open=each.name == "far") for each in hosts))) == ["c"]
    assert codes(decide(inputs(*hosts)), "one") == ["pod-unmovable"]
    decision = decide(inputs(host("one", pods=[first], zone="c", drifted=True), *hosts[1:]))
    assert "one" in removed(decision)
    assert zones(decision.commands[0]) == ["c"]


@pytest.mark.parametrize(
    ("marks", "replaced_in"),
    [({"annotations": {names.GANG: "train:3"}}, [["c"]]), ({"labels": {COSCHEDULING_LABEL: "train"}}, [])],
)
def test_a_gang_below_its_size_has_a_drifted_node_replaced_if_its_pod_can_be_scheduled_again(marks, replaced_in):
    running = [pod(owner="Job/train", cpu="1500m", nodeName=name, **marks) for name in ("one", "two")]
    first, second = with_gangs(running, {"scheduling.x-k8s.io:default/train": 3})

    decision = decide(inputs(host("one", pods=[first], zone="c", drifted=True), host("two", pods=[second], zone="c")))

    assert [zones(each) for each in decision.commands] == replaced_in


def test_a_gang_that_must_spread_over_zones_still_can():
    spread = {"topologyKey": names.ZONE, "maxSkew": 1, "whenUnsatisfiable": "DoNotSchedule"}
    pods = gang(3, topologySpreadConstraints=[spread | {"labelSelector": {"matchLabels": {"app": "train"}}}])

    assert sorted(zones(planned(pods))) == ["a", "b", "c"]


@pytest.mark.parametrize("seed", range(10))
def test_gangs_under_one_limit_are_whole_or_absent(seed):
    rng = random.Random(seed)
    gangs = [gang(rng.randint(2, 5), name=f"g{n}", priority=rng.randint(0, 2)) for n in range(4)]
    loose, most = replicas(2, cpu="1500m", priority=rng.randint(0, 3)), rng.randint(3, 12)

    made = planned([*loose, *(each for pods in gangs for each in pods)], most=most)

    assert len(made.nodes) <= most
    for pods in gangs:
        nodes = [node for node in made.nodes if node.gang == pods[0].gang.key]
        assert len(nodes) == len(pods) or (not nodes and len(pods) > most - len(made.nodes))
        assert len({node.offering.zone for node in nodes}) <= 1


def test_a_gang_whose_own_volumes_or_selectors_rule_out_one_zone_still_runs():
    marked = {"cpu": "1500m", "annotations": {names.GANG: "train:2"}}
    mounted = with_gangs([pod(volumes=mounting(claim), **marked) for claim in "xy"], {})
    launcher, worker = with_gangs([pod(**marked), pod(nodeSelector={names.ZONE: "b"}, **marked)], {})

    made = planned(mounted, storage=storage({"x": "a", "y": "c"}))

    assert (sorted(zones(made)), all(node.gang for node in made.nodes)) == (["a", "c"], True)
    assert planned(mounted, storage=storage({"x": "a", "y": "c"}), most=1).nodes == ()
    assert zones(planned([worker], host("one", pods=[launcher], zone="a"))) == ["b"]


def test_a_pod_comes_before_the_gangs_that_it_outranks():
    web = replicas(2, cpu="1500m", priority=5)

    made = planned([*gang(2, name="first", priority=9), *gang(2, name="last"), *web], most=4)

    assert [each.pods[0].workload for each in made.unplaced] == ["default/last"]


def test_a_queue_of_gangs_that_find_no_capacity_costs_one_search_for_each_size_and_ends_at_the_deadline():
    def searches(sizes, options):
        calls = []

        def counting(snapshot, options, trends):
            calls.append(snapshot)
            return plan(replace(snapshot, pending=tuple(replace(p, gang=None) for p in snapshot.pending)), options)

        pods = tuple(each for n, size in enumerate(sizes) for each in gang(size, name=f"g{n}"))
        snapshot = inputs(pools=[pool(limits=resources(cpu="2"))], types=(LARGE,), snapshot={"pending": pods}).snapshot
        return plan_with_gangs(counting, snapshot, options, None), len(calls) // len("abc")

    made, count = searches([2, 3] * 10, Options())
    assert (count, len(made.unplaced), "gang default/g19 needs" in made.unplaced[-1].reason) == (2, 20, True)
    made, count = searches(range(2, 12), Options().until(lambda: True))
    assert (count, len(made.deferred)) == (8, 10 + 11)


def test_a_gang_that_a_running_pod_avoids_does_not_hold_back_one_of_the_same_size():
    loners = [host(z, pods=[pod(cpu="3", affinity=apart(term(names.ZONE, "shunned")))], zone=z) for z in "abc"]

    made = planned([*gang(2, name="shunned"), *gang(2)], *loners)

    assert ([each.pods[0].workload for each in made.unplaced], len(made.nodes)) == (["default/shunned"], 2)


def test_its_first_nodes_stay_while_its_scheduler_waits_for_the_last():
    first, second = gang(2)
    early, mark = host("early"), GANG_LAUNCH.patch(GangLaunch("id", first.gang.key, 2, is_complete=True))
    early = replace(early, claim=replace(early.claim, meta=replace(early.claim.meta, annotations=mark)))
    late = replace(host("late"), pods=(second,), node=None, is_starting=True)

    assert removed(decide(inputs(early, late, snapshot={"pending": (first,)}))) == []
    assert removed(decide(inputs(early, snapshot={"pending": (first, second)}))) == ["early"]


def test_the_next_days_run_does_not_inherit_the_back_off():
    wait, tomorrow = timedelta(seconds=30), NOW + timedelta(days=1)
    known = Shortages().after("g", "a", wait, NOW).after("g", "a", wait, NOW + wait)

    assert (known.avoided(NOW), known.avoided(tomorrow)) == ({"g": {"a": NOW + 3 * wait}}, {})
    assert known.after("g", "a", wait, tomorrow).avoided(tomorrow) == {"g": {"a": tomorrow + wait}}


def group(api_version, spec, kind="PodGroup"):
    return {"apiVersion": api_version, "kind": kind, "metadata": {"name": "all"}, "spec": spec}


def policy(size):
    return {"gang": {"minCount": size}}


FORMS = [
    (
        {"schedulingGroup": {"podGroupName": "all"}},
        lambda n: group("scheduling.k8s.io/v1alpha2", {"schedulingPolicy": policy(n)}),
    ),
    (
        {"workloadRef": {"name": "all", "podGroup": "w", "podGroupReplicaKey": "0"}},
        lambda n: group("scheduling.k8s.io/v1alpha1", {"podGroups": [{"name": "w", "policy": policy(n)}]}, "Workload"),
    ),
    (
        {"labels": {"scheduling.x-k8s.io/pod-group": "all"}},
        lambda n: group("scheduling.x-k8s.io/v1alpha1", {"minMember": n}),
    ),
    (
        {"annotations": {"scheduling.k8s.io/group-name": "all"}},
        lambda n: group("scheduling.volcano.sh/v1beta1", {"minMember": n}),
    ),
]


@pytest.mark.parametrize(("marks", "sized"), FORMS)
def test_plan_reads_each_kind_of_group(marks, sized):
    def run(size):
        limited = node_pool(types=["m5.large"], limits={"cpu": 4})
        text = yaml.safe_dump_all([node_class(), limited, deployment("train", 3, cpu="1500m", **marks), sized(size)])
        return CliRunner().invoke(app, ["plan", "-f", "-", "-o", "json"], input=text, catch_exceptions=False)

    answers = [json.loads(run(size).stdout) for size in (1, 3, 4)]

    found = [(len(each["nodes"]), each["unschedulable"][0]["reasons"][0]["code"]) for each in answers]
    assert found == [(2, "pool-limit"), (0, "gang-no-zone"), (0, "gang-incomplete")]
    refused = run("many")
    assert (refused.exit_code, "stdin:" in refused.stderr) == (2, True)
