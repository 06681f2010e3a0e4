from datetime import timedelta

import pytest
from msgspec.structs import replace

from provisioner.disruption.conditions import mark_drift
from rabbet.api import names
from rabbet.api.karpenter.nodeclaim import DRIFTED
from rabbet.api.meta import find_condition
from tests.cloud import fake
from tests.provisioner.rig import LARGE

RETIRED = replace(LARGE, name="m5.xlarge")
BLOCKED = replace(RETIRED, offerings=tuple(replace(each, unavailable="no capacity") for each in LARGE.offerings))
ELSEWHERE = replace(RETIRED, offerings=LARGE.offerings[1:])


def fleet(rig, retired):
    for index in range(10):
        rig.add_node(f"n{index}", RETIRED.name if index < retired else LARGE.name)


def drifted_after(rig, hours, types=(LARGE,)):
    rig.provider.types = types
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
    ("types", "is_complete"),
    [((), True), ((ELSEWHERE,), True), ((LARGE, BLOCKED), True), ((LARGE,), False)],
    ids=["empty catalog", "zone missing", "blocked offering", "incomplete catalog"],
)
def test_what_says_nothing_of_the_type_drifts_nothing(rig, types, is_complete):
    rig.add_node("only", RETIRED.name)
    rig.provider.has_every_type = is_complete
    assert drifted_after(rig, 100, types) == []
    assert rig.api.requests == []


def test_a_catalog_that_lacks_much_of_a_pool_is_not_believed(rig):
    fleet(rig, retired=3)
    assert drifted_after(rig, 100) == []
    assert "3 of the NodePool's 10" in find_condition(rig.claim("n0").conditions, DRIFTED).message


def test_other_drift_does_not_wait_for_a_missing_type(rig):
    fleet(rig, retired=1)
    assert drifted_after(rig, 1) == []
    rig.drift("n0")
    assert drifted_after(rig, 0) == ["n0"]


def test_types_that_the_class_has_no_image_for_cast_no_doubt_on_the_catalog(rig):
    fleet(rig, retired=4)
    rig.drift("n0", "n1", "n2")
    drifted_after(rig, 100)
    marks = [find_condition(rig.claim(f"n{index}").conditions, DRIFTED) for index in range(4)]
    assert [each.reason for each in marks if each.is_true] == [*[fake.DISK_DRIFT.reason] * 3, "InstanceTypeNotFound"]


def karpenters_node(rig, name, status, reason):
    rig.add_node(name)
    hashes = {
        names.POOL_HASH: "12",
        names.POOL_HASH_VERSION: "v3",
        names.CLASS_HASH: "34",
        names.CLASS_HASH_VERSION: "v4",
    }
    conditions = rig.api.objects["nodeclaims"][name]["status"]["conditions"]
    marked = [*conditions, {"type": DRIFTED, "status": status, "reason": reason}]
    rig.api.edit("nodeclaims", name, {"metadata": {"annotations": hashes}, "status": {"conditions": marked}})


@pytest.mark.parametrize(
    ("theirs", "ours"),
    [
        ("NodePoolDrifted", "NodePoolDrifted"),
        ("NodeClassDrift", "NodeClassDrift"),
        ("UnknownCloudDrift", "NodeClassDrift"),
    ],
)
def test_taking_over_keeps_a_drifted_claim_drifted_and_drifts_no_other(rig, theirs, ours):
    karpenters_node(rig, "old", "True", theirs)
    karpenters_node(rig, "new", "False", theirs)
    assert drifted_after(rig, 1) == ["old"]
    rig.restart()
    rig.api.requests.clear()
    assert (drifted_after(rig, 1), rig.api.requests) == (["old"], [])
    assert find_condition(rig.claim("old").conditions, DRIFTED).reason == ours


def test_cloud_drift_that_was_taken_over_ends_when_its_cause_does(rig):
    karpenters_node(rig, "old", "True", fake.DISK_DRIFT.reason)
    rig.drift("old")
    assert drifted_after(rig, 1) == ["old"]
    rig.drift()
    assert drifted_after(rig, 1) == []
