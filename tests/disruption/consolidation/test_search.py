from datetime import timedelta

from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from rabbet.api import names
from rabbet.api.karpenter.nodepool import Budget, ConsolidationPolicy
from rabbet.api.meta import Meta
from rabbet.api.requirements import Expression, Requirements
from rabbet.api.resources import Resources
from rabbet.cloud.aws.api.traits import AWS_TRAITS
from rabbet.disruption.command import Method
from rabbet.disruption.consolidation.search import best_command_for
from rabbet.disruption.decide import decide
from rabbet.disruption.policy import Policy
from rabbet.disruption.simulation.existing_nodes import NEW_NODE
from rabbet.disruption.simulation.reschedule import Rescheduler
from rabbet.disruption.surge import Deployment
from rabbet.scheduling.snapshot import NodePoolState
from tests.builders import M5, daemon_set, instance_type, pod, replicas
from tests.disruption.builders import LARGE, OPEN, STEERED, XLARGE, XXLARGE, codes, host, inputs, launched, removed

SELF = {"matchLabels": {"app": "web"}}
APART = {"labelSelector": SELF, "topologyKey": names.HOSTNAME}


def running(name, kind, *cpus, **fields):
    return host(name, kind, [pod(owner=f"{name}{index}", cpu=cpu) for index, cpu in enumerate(cpus)], **fields)


def test_a_node_whose_pods_fit_elsewhere_is_deleted():
    decision = decide(inputs(running("a", XLARGE, "2", "1"), running("b", LARGE, "800m")))
    (command,) = decision.commands
    assert (removed(decision), launched(decision), list(command.existing)) == (["b"], [], ["a"])
    assert command.saving == 0.096


def test_an_oversized_node_is_replaced_and_the_fleet_may_pick_only_cheaper_types():
    (command,) = decide(inputs(running("a", XXLARGE, "1"))).commands
    (node,) = command.nodes
    assert node.instance_type is LARGE
    assert not node.requirements.get(names.INSTANCE_TYPE).allows("m5.2xlarge")


def test_nodes_merge_into_one_that_is_cheaper_than_both():
    big = instance_type("big", "6", "16Gi", 0.25)
    decision = decide(inputs(running("a", XLARGE, "3"), running("b", XLARGE, "3"), types=(*M5, big)))
    assert (removed(decision), launched(decision)) == (["a", "b"], ["big"])


def test_a_node_splits_into_two_that_are_cheaper_together():
    decision = decide(inputs(running("a", XXLARGE, "3500m", "1500m")))
    assert launched(decision) == ["m5.large", "m5.xlarge"]


def test_capacity_for_daemon_sets_is_kept_on_the_replacement():
    daemons = {"daemon_sets": (daemon_set(cpu="1"),)}
    assert launched(decide(inputs(running("a", XXLARGE, "1500m"), snapshot=daemons))) == ["m5.xlarge"]


def test_each_eviction_must_save_enough():
    types = (XLARGE, instance_type("near", "3920m", "14Gi", 0.18))
    subject = running("a", XLARGE, *["900m"] * 4)
    assert codes(decide(inputs(subject, types=types)), "a") == ["small-saving"]
    assert launched(decide(inputs(subject, types=types, policy=replace(STEERED, threshold=0.05)))) == ["near"]


def test_balanced_asks_for_a_saving_in_proportion_to_the_disruption():
    subject = running("a", XXLARGE, "3500m", "1500m")
    balanced = replace(OPEN, consolidation_policy=ConsolidationPolicy.BALANCED)
    assert codes(decide(inputs(subject, pools=[balanced])), "a") == ["small-saving"]
    assert removed(decide(inputs(running("a", XXLARGE, "1"), pools=[balanced]))) == ["a"]


def test_the_disruption_that_saves_most_for_each_pod_goes_first():
    one = replace(OPEN, budgets=(Budget(1, is_percent=False),))
    hosts = [running("few", LARGE, "1"), running("many", XLARGE, *["250m"] * 4), running("room", XXLARGE, "6800m")]
    assert removed(decide(inputs(*hosts, pools=[one]))) == ["few"]


def test_a_young_node_is_replaced_unless_a_least_age_is_set():
    young = running("a", XXLARGE, "1", age=timedelta(minutes=1))
    assert removed(decide(inputs(young))) == ["a"]
    decision = decide(inputs(young, policy=replace(STEERED, min_node_age=timedelta(minutes=5))))
    assert (removed(decision), codes(decision, "a")) == ([], ["young"])


def test_on_demand_goes_back_to_spot_and_the_claim_is_pinned_to_it():
    kind = instance_type("m5.large", "1930m", "7Gi", 0.096, spot=0.03)
    (command,) = decide(inputs(running("a", kind, "1500m"), types=(kind,))).commands
    assert command.nodes[0].requirements.get(names.CAPACITY_TYPE).values == {names.SPOT}


def test_spot_to_spot_needs_its_gate_and_fifteen_cheaper_types():
    dear = instance_type("dear", "8", "32Gi", 0.4, spot=0.2)
    cheap = [instance_type(f"cheap{index}", "2", "8Gi", 0.1, spot=0.03 + index / 10_000) for index in range(15)]
    subject, gated = running("a", dear, "1500m", spot=True), replace(STEERED, spot_to_spot=True)
    assert codes(decide(inputs(subject, types=(dear, *cheap))), "a") == ["spot-to-spot"]
    assert codes(decide(inputs(subject, types=(dear, *cheap[:14]), policy=gated)), "a") == ["few-types"]
    assert launched(decide(inputs(subject, types=(dear, *cheap), policy=gated))) == ["cheap0"]


def test_striking_out_expensive_types_never_breaks_min_values():
    three = replace(OPEN, requirements=Requirements.parse([Expression(names.INSTANCE_TYPE, "Exists", (), 3)]))
    assert codes(decide(inputs(running("a", XXLARGE, "1"), pools=[three])), "a") == ["few-types"]


def test_replicas_that_must_or_prefer_to_be_apart_stay_apart():
    def two(**spec):
        return inputs(*(host(name, LARGE, replicas(1, cpu="100m", **spec)) for name in "ab"))

    required = {"requiredDuringSchedulingIgnoredDuringExecution": [APART]}
    preferred = {"preferredDuringSchedulingIgnoredDuringExecution": [{"weight": 1, "podAffinityTerm": APART}]}
    assert len(removed(decide(two()))) == 1
    (blocker,) = decide(two(affinity={"podAntiAffinity": required})).stays["a"]
    assert (blocker.code, "on b, avoids pods with app In [web]" in blocker.message) == ("constraint", True)
    assert removed(decide(two(affinity={"podAntiAffinity": preferred}))) == []


def test_the_drained_node_still_counts_as_an_empty_domain():
    spread = [{**APART, "maxSkew": 1, "whenUnsatisfiable": "DoNotSchedule"}]
    hosts = [host(name, LARGE, replicas(1, cpu="100m", topologySpreadConstraints=spread)) for name in "ab"]
    assert removed(decide(inputs(*hosts))) == []


def test_the_old_pod_of_a_surge_counts_for_anti_affinity():
    zonal = {"requiredDuringSchedulingIgnoredDuringExecution": [{"labelSelector": SELF, "topologyKey": names.ZONE}]}
    labels = {"app": "web", names.POD_TEMPLATE_HASH: "x"}
    web = pod(owner="web-x", labels=labels, annotations={names.SURGE: "true"}, affinity={"podAntiAffinity": zonal})
    deployments = {"default/web": Deployment(Meta("web"))}
    (command,) = decide(inputs(host("a", XXLARGE, [web], zone="a"), deployments=deployments)).commands
    assert not command.nodes[0].requirements.get(names.ZONE).allows("a")


def test_without_steering_a_disruption_must_also_work_when_the_scheduler_chooses():
    """The plan puts the large pod in the tight gap. The scheduler gives it the only gap that holds both small ones."""
    keep = {names.DO_NOT_DISRUPT: "true"}
    hosts = [
        running("a", XLARGE, "1200m", "900m", "900m"),
        running("tight", XLARGE, "2720m", annotations=keep),
        running("wide", XLARGE, "2120m", annotations=keep),
    ]
    assert removed(decide(inputs(*hosts))) == ["a"]
    assert codes(decide(inputs(*hosts, policy=Policy())), "a") == ["unsteered"]


def test_without_steering_the_simulated_scheduler_drains_one_node_after_the_other():
    """Largest first, both pods fit. But node a goes first, and its small pod takes the only wide gap."""
    hosts = [running("a", LARGE, "600m"), running("b", LARGE, "1500m")]
    subject = inputs(*hosts, running("tight", XLARGE, "3300m"), running("wide", XLARGE, "2200m"), policy=Policy())
    rescheduler = Rescheduler(subject)
    a_first, b_first = (rescheduler.reschedule(Method.UNDERUTILIZED, each, {}, False) for each in (hosts, hosts[::-1]))
    assert (rescheduler.simulate_scheduler(a_first).code, rescheduler.simulate_scheduler(b_first)) == (
        "unsteered",
        None,
    )


def test_without_steering_an_eviction_must_save_twice_as_much():
    types = (XLARGE, instance_type("near", "3920m", "14Gi", 0.125))
    subject = running("a", XLARGE, *["900m"] * 4)
    assert launched(decide(inputs(subject, types=types))) == ["near"]
    for policy in (Policy(), replace(STEERED, steered_schedulers=frozenset(["second"]))):
        assert codes(decide(inputs(subject, types=types, policy=policy)), "a") == ["small-saving"]


def test_a_replacement_pays_for_the_free_capacity_that_it_uses():
    """With half of its pods in free capacity, node a could shrink. That capacity is worth more than the saving."""
    types = (XLARGE, instance_type("half", "1960m", "7Gi", 0.125))
    keep = {names.DO_NOT_DISRUPT: "true"}
    hosts = [running("a", XLARGE, *["900m"] * 4), running("roomy", XLARGE, "1900m", annotations=keep)]
    assert removed(decide(inputs(*hosts, types=types))) == []
    assert launched(decide(inputs(*hosts, types=types, policy=replace(STEERED, threshold=0)))) == ["half"]


def test_one_disruption_does_not_spend_the_limits_that_another_may_take_back():
    """Node a shrinks, and b must grow into what that frees. Were a rolled back, the NodePool would be over."""
    limited = replace(OPEN, limits=Resources({"cpu": 10_000}))
    a, b = running("a", XXLARGE, "1", of=limited), running("b", LARGE, "3", of=limited)
    subject = inputs(
        a, b, snapshot={"pool_states": (NodePoolState(limited, (LARGE, XLARGE), AWS_TRAITS, in_use=limited.limits),)}
    )
    rescheduler = Rescheduler(subject)
    shrink = rescheduler.reschedule(Method.DRIFTED, [a], {a.pods[0].meta.key: NEW_NODE}, may_launch=True)
    rescheduler.take(shrink)
    grow = rescheduler.reschedule(Method.DRIFTED, [b], {b.pods[0].meta.key: NEW_NODE}, may_launch=True)
    assert (grow.code, "limit" in grow.message) == ("no-room", True)


def test_pods_of_a_scheduler_that_does_not_call_the_extender_are_not_steered():
    second = replace(STEERED, steered_schedulers=frozenset(["second"]))
    for name, is_steered in (("second", True), ("default-scheduler", False)):
        (command,) = decide(inputs(host("a", XXLARGE, [pod(schedulerName=name)]), policy=second)).commands
        assert command.is_steered == is_steered


def test_without_steering_disruptions_go_one_at_a_time():
    hosts = [running(name, XXLARGE, "1", annotations={}) for name in "abcd"]
    assert len(decide(inputs(*hosts, policy=Policy())).commands) == 1 < len(decide(inputs(*hosts)).commands)


def test_what_a_protected_node_could_save_can_still_be_asked():
    subject = inputs(running("a", XXLARGE, "1", annotations={names.DO_NOT_DISRUPT: "true"}))
    assert round(best_command_for(subject, "a").saving, 6) == 0.288


@settings(max_examples=40, derandomize=True, deadline=None)
@given(
    st.lists(st.tuples(st.sampled_from(M5), st.lists(st.integers(1, 19), max_size=5)), min_size=1, max_size=7),
    st.integers(1, 7),
)
def test_disruptions_are_disjoint_overbook_nothing_keep_the_budget_and_save(layout, budget):
    hosts = []
    for index, (kind, sizes) in enumerate(layout):
        while sum(sizes) * 100 > kind.allocatable["cpu"]:
            sizes = sizes[:-1]
        hosts.append(running(f"n{index}-", kind, *(f"{size * 100}m" for size in sizes)))
    decision = decide(inputs(*hosts, pools=[replace(OPEN, budgets=(Budget(budget, is_percent=False),))]))
    gone = removed(decision)
    assert len(gone) == len(set(gone)) <= budget
    assert {each.name for each in hosts} == {*gone, *decision.stays}
    after = {each.name: (each.allocatable, list(each.pods)) for each in hosts if each.name not in gone}
    for command in decision.commands:
        assert command.saving > 0
        for name, pods in command.existing.items():
            after[name][1].extend(pods)
        after |= {id(node): (node.instance_type.allocatable, node.pods) for node in command.nodes}
    assert all(
        Resources.total(each.constraints.requests for each in pods).fits_in(size) for size, pods in after.values()
    )
    kept = sorted(each.meta.name for _, pods in after.values() for each in pods)
    assert kept == sorted(each.meta.name for source in hosts for each in source.pods)
