from datetime import timedelta

import pytest
from msgspec.structs import replace

from provisioner.disruption.marks import mark_drift
from rabbet.api.claims import DRIFTED
from rabbet.api.meta import find_condition
from tests.provisioner.rig import LARGE

RETIRED = replace(LARGE, name="m5.xlarge")
BLOCKED = replace(RETIRED, offerings=tuple(replace(each, unavailable="no capacity") for each in LARGE.offerings))
ELSEWHERE = replace(RETIRED, offerings=LARGE.offerings[1:])


def fleet(rig, retired):
    for index in range(10):
        rig.add_node(f"n{index}", RETIRED.name if index < retired else LARGE.name)


def drifted_after(rig, hours, types=(LARGE,)):
    rig.provider.instance_types.return_value = types
    mark_drift(rig.context)
    rig.now += timedelta(hours=hours)
    mark_drift(rig.context)
    return [claim.name for claim in rig.claims() if claim.true_since(DRIFTED)]


@pytest.mark.parametrize("types", [(LARGE,), (LARGE, ELSEWHERE)])
def test_a_type_that_stays_unsold_in_its_zone_drifts_even_across_a_restart(rig, types):
    fleet(rig, retired=2)
    assert drifted_after(rig, 24, types) == []
    rig.restart()
    assert drifted_after(rig, 1, types) == ["n0", "n1"]
    assert drifted_after(rig, 1, types) == ["n0", "n1"]
    assert find_condition(rig.claim("n0").conditions, DRIFTED).reason == "InstanceTypeNotFound"


def test_a_type_that_comes_back_starts_the_wait_again(rig):
    fleet(rig, retired=1)
    assert drifted_after(rig, 20) == drifted_after(rig, 1, (LARGE, RETIRED)) == drifted_after(rig, 20) == []


@pytest.mark.parametrize(
    ("types", "prices"),
    [((), "live"), ((ELSEWHERE,), "live"), ((LARGE, BLOCKED), "live"), ((LARGE,), "file")],
    ids=["empty catalogue", "zone missing", "blocked offering", "price file"],
)
def test_what_says_nothing_of_the_type_marks_nothing(rig, types, prices):
    rig.add_node("only", RETIRED.name)
    rig.provider.price_source.return_value = prices
    assert drifted_after(rig, 100, types) == []
    assert rig.api.requests == []


def test_a_catalogue_that_lacks_much_of_a_pool_is_not_believed(rig):
    fleet(rig, retired=3)
    assert drifted_after(rig, 100) == []
    assert "3 of the pool's 10" in find_condition(rig.claim("n0").conditions, DRIFTED).message


def test_other_drift_does_not_wait_for_a_missing_type(rig):
    fleet(rig, retired=1)
    assert drifted_after(rig, 1) == []
    rig.drift("n0")
    assert drifted_after(rig, 0) == ["n0"]
