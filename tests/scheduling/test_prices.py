from msgspec.structs import replace

from rabbet.api.karpenter.nodeclaim import Planned
from rabbet.scheduling.prices import with_prices
from tests.disruption.builders import LARGE, XLARGE, host, inputs


def price(node, *types):
    (priced,) = with_prices([node], inputs(types=types).snapshot.pool_states)
    return priced.price


def planned_as(instance_type):
    return host("a", XLARGE, planned=Planned(instance_type.name, "a", "on-demand", 7.0))


def test_a_node_costs_todays_price_rather_than_the_planned_one():
    assert price(planned_as(XLARGE), XLARGE) == XLARGE.offering("a", "on-demand").price


def test_a_node_whose_type_is_not_listed_keeps_its_planned_price_only_if_that_type_was_launched():
    assert price(planned_as(XLARGE), LARGE) == 7.0
    assert price(planned_as(LARGE), LARGE) is None


def test_an_unmanaged_node_has_no_price():
    assert price(replace(host("a", XLARGE), claim=None), XLARGE) is None
