import pytest

from rabbet.api import names
from rabbet.reports.cost import constraints
from rabbet.reports.cost.constraints import constraint_costs
from rabbet.reports.status import make_status
from testkit.manifest_builders import requirement
from tests.builders import pod, replicas
from tests.disruption.simulation.test_buffers import buffer
from tests.reports.cost.clusters import PROTECTED, apart, budget, pool
from tests.reports.views import machine, view

DISK = 1.6
SPOT_AND_ARM = ("allow-spot", "allow-arm64")


def savings(cluster, without=SPOT_AND_ARM):
    found = (each for each in constraint_costs(cluster) if each.code not in without)
    return {(each.code, each.kind, each.name, each.field): each.saving_per_month for each in found}


def of_pool(code, key):
    return code, "NodePool", "default", f"spec.template.spec.requirements[{key}]"


def test_a_pools_requirements_are_priced_one_by_one_and_ranked():
    cluster = view(replicas(1, cpu="1", nodeName="a"), [machine("a", "m5.xlarge")], [pool(types=["m5.xlarge"])])
    assert list(savings(cluster, ()).items()) == [
        (of_pool("allow-spot", names.CAPACITY_TYPE), pytest.approx(0.2 * 0.6 * 730)),
        (of_pool("allow-arm64", names.INSTANCE_TYPE), pytest.approx((0.2 - 0.08) * 730)),
        (of_pool("widen-pool", names.INSTANCE_TYPE), pytest.approx((0.2 - 0.1) * 730)),
    ]


def test_what_repacking_alone_would_save_is_put_down_to_no_constraint():
    assert savings(view(replicas(1, cpu="1", nodeName="a"), [machine("a")])) == {}


def test_the_workload_is_named_when_it_is_what_rules_arm64_out():
    only_on_demand = pool(template={"requirements": [requirement(names.CAPACITY_TYPE, "In", "on-demand")]})
    pods = replicas(1, "StatefulSet/db", cpu="1", nodeName="a", nodeSelector={names.ARCH: "amd64"})
    field = f"spec.template.spec.nodeSelector or affinity[{names.ARCH}]"
    assert savings(view(pods, [machine("a", "m5.large")], [only_on_demand]), ["allow-spot"]) == {
        ("allow-arm64", "StatefulSet", "default/db", field): pytest.approx(0.02 * 730)
    }


@pytest.mark.parametrize("most_nodes", [100, 12])
def test_an_anti_affinity_costs_the_nodes_that_it_adds_also_when_they_are_sampled(monkeypatch, most_nodes):
    monkeypatch.setattr(constraints, "_MOST_NODES", most_nodes)
    labels = {"app": "web", names.POD_TEMPLATE_HASH: "abc"}
    pods = [pod(owner="web-abc", labels=labels, cpu="600m", affinity=apart("web"), nodeName=f"n{n}") for n in range(24)]
    cluster = view(pods, [machine(f"n{n}", "m5.large") for n in range(24)], [pool(types=["m5.large"])])
    key = ("loosen-anti-affinity", "Deployment", "default/web", "spec.template.spec.affinity.podAntiAffinity")
    assert savings(cluster)[key] == pytest.approx(16 * (73 + DISK), abs=0.05)


def test_what_keeps_a_node_costs_what_freeing_it_would_save_and_two_on_one_node_go_together():
    job = pod("job", owner="Job/export", annotations=PROTECTED, cpu="1", nodeName="a")
    db = replicas(1, "db", cpu="1", nodeName="b")
    budgets = [budget("db", maxUnavailable=0)]
    # Each pod fits beside the other.
    assert savings(view([job, *db], [machine("a"), machine("b", "m5.xlarge")], budgets=budgets)) == {
        (
            "lift-do-not-disrupt",
            "Job",
            "default/export",
            f"spec.template.metadata.annotations[{names.DO_NOT_DISRUPT}]",
        ): pytest.approx(0.4 * 730 + DISK),
        ("loosen-pdb", "PodDisruptionBudget", "default/db", "spec.maxUnavailable"): pytest.approx(0.2 * 730 + DISK),
    }
    shared = view([job, *replicas(1, "db", cpu="500m", nodeName="a")], [machine("a")], budgets=budgets)
    [both] = [each for each in constraint_costs(shared) if each.code not in SPOT_AND_ARM]
    assert (both.saving_per_month, [each.code for each in both.together_with]) == (0.3 * 730, ["loosen-pdb"])


def test_a_kept_node_that_other_pods_would_fill_costs_nothing():
    pods = [pod(owner="Job/j", annotations=PROTECTED, cpu="1", nodeName="a"), *replicas(2, cpu="3", nodeName="b")]
    assert savings(view(pods, [machine("a"), machine("b")])) == {}


def test_a_pool_that_consolidates_only_empty_nodes_is_named():
    when_empty = pool(disruption={"consolidationPolicy": "WhenEmpty", "consolidateAfter": "1m"})
    assert savings(view(replicas(1, cpu="1", nodeName="a"), [machine("a")], [when_empty])) == {
        ("allow-consolidation", "NodePool", "default", "spec.disruption.consolidationPolicy"): pytest.approx(0.3 * 730)
    }


def test_capacity_that_a_buffer_asks_for_is_no_saving():
    when_empty = pool(disruption={"consolidationPolicy": "WhenEmpty", "consolidateAfter": "1m"})
    cluster = view(replicas(1, cpu="1", nodeName="a"), [machine("a")], [when_empty], buffers=[buffer("6", replicas=1)])

    assert (savings(cluster), make_status(cluster).saving.per_hour) == ({}, 0)
