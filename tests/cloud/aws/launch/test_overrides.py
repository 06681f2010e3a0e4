import pytest

from rabbet.api import names
from rabbet.api.karpenter.instance_type import Offering
from rabbet.api.karpenter.nodeoverlay import NodeOverlay
from rabbet.cloud.aws.launch.overrides import TypeOfferings, spot_in_zone
from tests.builders import M5, requirements, resources
from tests.cloud.aws.fixtures import A, B, C, request


@pytest.mark.parametrize("kind", ["on-demand", "spot"])
@pytest.mark.parametrize(("cpu", "launched"), [("300m", "t3.medium"), ("1800m", "c5.large")])
def test_fleet_launches_the_type_that_is_cheapest_with_its_credits(provider, kind, cpu, launched):
    asked = request(["t3.medium", "c5.large"], kinds=[kind], requests=resources(cpu=cpu))
    assert [each.instance_type for each in provider.launch(asked).instances] == [launched]


@pytest.mark.parametrize("kind", ["on-demand", "spot"])
def test_fleet_follows_the_prices_of_a_nodeoverlay(provider, kind):
    deal = NodeOverlay(
        "deal", requirements((names.INSTANCE_TYPE, "In", "m5.2xlarge"), (names.ZONE, "In", B)), 0, "-95%"
    )
    [launched] = provider.launch(request(["m5.large", "m5.2xlarge"], kinds=[kind], overlays=(deal,))).instances
    assert (launched.instance_type, launched.zone, launched.capacity_type) == ("m5.2xlarge", B, kind)


def test_a_spot_fleet_of_burstable_types_alone_keeps_them_all(provider, aws):
    types = {"t3.medium", "t3a.medium", "t3.large"}
    provider.launch(request(sorted(types), kinds=["spot"], requests=resources(cpu="1800m")))
    assert {name for name, _ in aws.control.calls("CreateFleet")[-1].offerings} == types


def test_fleet_is_offered_a_micro_type_only_when_nothing_else_is_allowed(provider):
    for types, launched in ((["t3.micro", "t3.small"], "t3.small"), (["t3.micro"], "t3.micro")):
        asked = request(types, kinds=[names.ON_DEMAND], requests=resources(cpu="100m"))
        assert [each.instance_type for each in provider.launch(asked).instances] == [launched]


@pytest.mark.parametrize("zone", [A, B, C])
def test_the_preferred_zone_breaks_a_tie_and_the_others_stay_on_offer(provider, aws, zone):
    assert [each.zone for each in provider.launch(request(preferred_zone=zone)).instances] == [zone]
    assert {each for _, each in aws.control.calls("CreateFleet")[-1].offerings} == {A, B, C}


@pytest.mark.parametrize(("price_in_b", "zones"), [(0.04, {"b"}), (0.041, {"a", "b"})])
def test_spot_is_kept_to_the_preferred_zone_only_where_that_is_free(price_in_b, zones):
    choices = [TypeOfferings(M5[0], (Offering("a", names.SPOT, 0.04), Offering("b", names.SPOT, price_in_b)))]
    assert {each.zone for each in spot_in_zone(choices, "b")[0].offerings} == zones
    assert spot_in_zone(choices, "c") == spot_in_zone(choices, "") == choices
