import pytest

from rabbet.api import names
from testkit.driver import deployment
from testkit.manifests import node_class, node_overlay, node_pool
from tests.cli.commands.test_plan import launched, planned, prices, run  # noqa: F401

XLARGE = {names.INSTANCE_TYPE: ["m5.xlarge"]}
FUSE = "smarter-devices/fuse"


@pytest.fixture
def plan(prices):  # noqa: F811
    def make(*manifests, status=0, **pod):
        web = deployment("web", 2, **{"cpu": "1500m", **pod})
        return planned(node_pool(), node_class(), web, *manifests, options=prices, status=status)

    return make


@pytest.mark.parametrize(
    ("spec", "nodes", "cost"),
    [
        ({"price": "0.15"}, {"m5.xlarge": 1}, 0.15),
        ({"priceAdjustment": "-50%"}, {"m5.xlarge": 1}, 0.105),
        ({"priceAdjustment": "-0.06"}, {"m5.xlarge": 1}, 0.15),
        ({"priceAdjustment": "-5"}, {"m5.xlarge": 1}, 0),
        ({"priceAdjustment": "-100%"}, {"m5.xlarge": 1}, 0),
        ({"priceAdjustment": "+10%"}, {"m5.large": 2}, 0.2),
    ],
)
def test_a_price_decides_the_plan_without_any_gate(plan, spec, nodes, cost):
    made = plan(node_overlay("deal", XLARGE, **spec))
    assert (launched(made), made["costPerHour"]) == (nodes, pytest.approx(cost))
    assert made["lowerBoundPerHour"] <= made["costPerHour"] + 1e-9
    assert made["nodes"][0]["overlays"] == (["deal"] if "m5.xlarge" in nodes else [])


def test_a_price_reaches_only_the_selected_zone_and_nodepool(plan):
    team = node_pool("team")
    team["spec"]["template"]["metadata"] = {"labels": {"example.com/team": "a"}}
    deal = node_overlay("deal", {"example.com/team": ["a"], names.ZONE: ["ap-northeast-2c"]}, priceAdjustment="-10%")
    assert {(each["nodePool"], each["zone"]) for each in plan(team, deal)["nodes"]} == {("team", "ap-northeast-2c")}
    assert plan(deal)["costPerHour"] == pytest.approx(0.2)


def test_a_price_can_be_for_dedicated_instances_alone(plan):
    tenancy = "karpenter.k8s.aws/instance-tenancy"
    deal = node_overlay("deal", {tenancy: ["dedicated"]}, price="0.07")
    assert plan(deal)["costPerHour"] == pytest.approx(0.2)
    assert plan(deal, nodeSelector={tenancy: "dedicated"})["costPerHour"] == 0.07


def test_the_highest_weight_sets_a_price_and_adjustments_do_not_add_up(plan):
    made = plan(node_overlay("all", priceAdjustment="-10%"), node_overlay("big", XLARGE, price="0.05", weight=2))
    assert (made["costPerHour"], made["overlayConflicts"]) == (0.05, {})


def test_of_two_that_conflict_the_earlier_name_applies_nowhere(plan):
    first, second = node_overlay("a", price="0.01", capacity={FUSE: 1}), node_overlay("b", XLARGE, price="0.15")
    made = plan(first, second)
    assert made["costPerHour"] == 0.15
    assert "NodeOverlay b has its weight, and both set the price of m5.xlarge" in made["overlayConflicts"]["a"]
    assert plan(first, second, requests={FUSE: 1}, status=1)["nodes"] == []
    apart = node_overlay("a", {names.INSTANCE_TYPE: ["m5.large"]}, price="0.01")
    assert plan(apart, second, node_overlay("c", capacity={FUSE: 1}))["overlayConflicts"] == {}
    assert list(plan(*(node_overlay(name, capacity={FUSE: 1}) for name in "abc"))["overlayConflicts"]) == ["b", "a"]


def test_capacity_is_packed_and_huge_pages_come_out_of_memory(plan):
    assert launched(plan(node_overlay("fuse", XLARGE, capacity={FUSE: 1}), requests={FUSE: 1})) == {"m5.xlarge": 2}
    pages = node_overlay("pages", capacity={"hugepages-2Mi": "4Gi"})
    assert launched(plan(memory="4Gi")) == {"m5.large": 2}
    assert launched(plan(pages, memory="4Gi")) == {"m5.xlarge": 1}


def test_a_type_without_a_price_is_launched_only_at_a_price_given_by_name(plan):
    named = {names.INSTANCE_TYPE: ["m5.2xlarge"]}
    assert plan(node_overlay("new", named, price="0.3"), memory="15Gi")["costPerHour"] == 0.6
    assert plan(node_overlay("new", named, priceAdjustment="-5%"), memory="15Gi", status=1)["nodes"] == []


@pytest.mark.parametrize(
    ("spec", "says"),
    [
        ({"price": 0.2}, "spec.price"),
        ({"price": "-1"}, "is not a price"),
        ({"price": "9" * 30}, "is too large"),
        ({"priceAdjustment": "20%"}, "write a sign"),
        ({"priceAdjustment": "-101%"}, 'the least is "-100%"'),
        ({"price": "1", "priceAdjustment": "+1"}, "keep one of the two"),
        ({"capacity": {"memory": "1Gi"}}, "is decided by the instance type"),
        ({"capacity": {"vpc.amazonaws.com/efa": 1}}, "is decided by the instance type"),
        ({"capacity": {"a b": 1}}, "is not a resource name"),
        ({"capacity": {FUSE: -1}}, "is negative"),
        ({"weight": 0}, "from 1 to 10000"),
        ({"prize": "1"}, "did you mean `price`"),
        ({"requirements": [{"key": "a", "operator": "NotIn"}]}, "NotIn rules nothing out"),
        ({"requirements": [{"key": "a", "operator": "Exists", "minValues": 2}]}, "belongs in a NodePool"),
    ],
)
def test_a_bad_overlay_is_refused_by_field(spec, says):
    result = run(manifests=[node_overlay("bad", **spec)])
    assert result.exit_code == 1
    assert says in " ".join(result.stderr.split())
