import pytest

from rabbet.api import names
from tests.builders import resources
from tests.cloud.aws.fixtures import request


@pytest.mark.parametrize("kind", ["on-demand", "spot"])
@pytest.mark.parametrize(("cpu", "launched"), [("300m", "t3.medium"), ("1800m", "c5.large")])
def test_fleet_launches_the_type_that_is_cheapest_with_its_credits(provider, kind, cpu, launched):
    asked = request(["t3.medium", "c5.large"], kinds=[kind], requests=resources(cpu=cpu))
    assert [each.instance_type for each in provider.launch(asked).instances] == [launched]


def test_a_spot_fleet_of_burstable_types_alone_keeps_them_all(provider, aws):
    types = {"t3.medium", "t3a.medium", "t3.large"}
    provider.launch(request(sorted(types), kinds=["spot"], requests=resources(cpu="1800m")))
    assert {name for name, _ in aws.control.calls("CreateFleet")[-1].offerings} == types


def test_fleet_is_offered_a_micro_type_only_when_nothing_else_is_allowed(provider):
    for types, launched in ((["t3.micro", "t3.small"], "t3.small"), (["t3.micro"], "t3.micro")):
        asked = request(types, kinds=[names.ON_DEMAND], requests=resources(cpu="100m"))
        assert [each.instance_type for each in provider.launch(asked).instances] == [launched]
