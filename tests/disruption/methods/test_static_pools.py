"""Static NodePools: their size, the order in which they shrink, and drift."""

from msgspec.structs import replace

from rabbet.api import names
from rabbet.disruption.blocker_codes import BlockerCode
from rabbet.disruption.command import COMMAND, CommandRecord, Method
from rabbet.disruption.decide import decide
from rabbet.disruption.methods.static_pools import claims_of, missing_nodes, size_of, surplus
from rabbet.planner.options import Options
from rabbet.planner.plan import plan
from rabbet.planner.static_nodes import plan_around
from tests.builders import NOW, daemon_set, pod, pool, replicas, requirements, resources
from tests.disruption.builders import LARGE, OPEN, XLARGE, codes, host, inputs, launched, removed


def static(count, most=None, **fields):
    return pool("fixed", replicas=count, budgets=(), limits=resources(**{"nodes": most} if most else {}), **fields)


def with_meta(node, **fields):
    return replace(node, claim=replace(node.claim, meta=replace(node.claim.meta, **fields)))


def test_it_launches_the_cheapest_type_that_holds_its_daemon_sets():
    snapshot = inputs(pools=[static(3)], snapshot={"daemon_sets": (daemon_set(cpu="3"),)}).snapshot

    nodes = missing_nodes(snapshot, Options()).nodes

    assert [(node.instance_type, node.pods, node.pool.replicas) for node in nodes] == [(XLARGE, (), 3)] * 3


def test_pods_use_its_nodes_and_get_no_more_of_them():
    snapshot = inputs(pools=[static(2)], snapshot={"pending": tuple(replicas(3, cpu="1500m"))}).snapshot

    made = plan_around(missing_nodes(snapshot, Options()), snapshot, Options())

    assert [(node.instance_type, len(node.pods)) for node in made.nodes] == [(LARGE, 1)] * 2
    assert [each.refusals[0].code for each in made.unplaced] == ["pool-static"]
    assert not plan(snapshot).nodes


def test_a_draining_node_is_made_up_for_at_once_unless_the_limit_counts_it():
    hosts = [host("a", of=static(2)), with_meta(host("b", of=static(2)), deleted_at=NOW)]

    assert [size_of(each, claims_of(each, hosts)).to_launch for each in (static(2), static(2, most=2))] == [1, 0]


def test_a_node_and_its_successor_count_once():
    record = CommandRecord("drifted-1", Method.DRIFTED, NOW, ("old",), ("new",))
    hosts = [with_meta(host("old", of=static(1)), annotations=COMMAND.patch(record)), host("new", of=static(1))]

    assert surplus(static(1), hosts, NOW) == []
    assert size_of(static(2), claims_of(static(2), hosts)).to_launch == 1


def test_it_shrinks_by_unlaunched_then_empty_then_lightly_used_and_last_protected_nodes():
    fixed = static(0)
    unlaunched = host("e", of=fixed)
    hosts = [
        host("a", of=fixed, pods=[pod(annotations={names.DO_NOT_DISRUPT: "true"})]),
        host("b", of=fixed, pods=replicas(3)),
        host("c", of=fixed, pods=replicas(2, "api")),
        host("d", of=fixed),
        replace(unlaunched, node=None, claim=replace(unlaunched.claim, provider_id="")),
    ]

    assert [each.name for each in surplus(fixed, hosts, NOW)] == list("edcba")
    assert [each.name for each in surplus(static(3), hosts, NOW)] == list("ed")


def test_its_nodes_are_never_consolidated_but_take_the_pods_of_others():
    fixed = static(2)
    hosts = host("idle", of=fixed), host("light", of=fixed, pods=[pod(cpu="100m")]), host("other", pods=[pod(cpu="1")])

    decision = decide(inputs(*hosts, pools=[fixed, OPEN]))

    assert (removed(decision), launched(decision)) == (["other"], [])
    assert codes(decision, "idle") == codes(decision, "light") == [BlockerCode.POLICY]


def test_a_drifted_node_gets_one_successor_from_its_own_pool_even_when_empty():
    fixed = static(1)

    (command,) = decide(inputs(host("a", of=fixed, drifted=True), pools=[fixed, OPEN])).commands

    assert (command.method, [node.pool for node in command.nodes]) == (Method.DRIFTED, [fixed])


def test_the_successor_is_large_enough_for_the_pods():
    fixed = static(1)

    decision = decide(inputs(host("a", of=fixed, drifted=True, pods=replicas(3, cpu="1")), pools=[fixed]))

    assert launched(decision) == [XLARGE.name]


def test_pods_that_no_successor_can_hold_go_to_another_pool_or_keep_their_node():
    fixed = static(1, requirements=requirements((names.INSTANCE_TYPE, "In", LARGE.name)))
    old = host("a", of=fixed, drifted=True, pods=replicas(2, cpu="1500m"))

    (command,) = decide(inputs(old, pools=[fixed, OPEN])).commands

    assert sorted(node.pool.name for node in command.nodes) == ["default", "fixed"]
    assert codes(decide(inputs(old, pools=[fixed])), "a") == [BlockerCode.NO_CAPACITY]


def test_drift_stays_within_the_node_limit_and_waits_for_a_scale_down():
    def replaced(fixed):
        old = [host(name, of=fixed, drifted=True) for name in "abc"]
        return len(removed(decide(inputs(*old, host("new", of=fixed), pools=[fixed]))))

    assert [replaced(each) for each in (static(4), static(4, most=6), static(4, most=4), static(3))] == [3, 2, 0, 0]
