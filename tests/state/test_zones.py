import pytest

from rabbet.api import names
from rabbet.state.objects import Objects
from rabbet.state.zones import assumed_zone_ids, has_zone_ids, named_region
from tests.builders import node, pod


def selecting(*zone_ids, nodes=()):
    terms = [{"matchExpressions": [{"key": names.ZONE_ID, "operator": "In", "values": list(zone_ids)}]}]
    affinity = {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}}}
    return Objects(pods=(pod("web", affinity=affinity),), nodes=nodes)


@pytest.mark.parametrize(
    ("zone_id", "region"),
    [
        ("use1-az4", "us-east-1"),
        ("apne2-az1", "ap-northeast-2"),
        ("euc1-az2", "eu-central-1"),
        ("usgw1-az1", "us-gov-west-1"),
    ],
)
def test_a_zone_id_names_its_region_and_the_region_gives_the_other_zones_theirs(zone_id, region):
    objects = selecting(zone_id)
    assert named_region(objects) == region
    ids = assumed_zone_ids(objects, region, [region + letter for letter in "abc"]).values()
    assert zone_id in ids
    assert len(set(ids)) == 3
    assert {each.partition("-")[0] for each in ids} == {zone_id.partition("-")[0]}


def test_each_named_id_gets_a_zone_unless_it_is_of_another_region():
    objects = selecting("use1-az2", "use1-az6", "euw1-az1")
    assert assumed_zone_ids(objects, "us-east-1", ["us-east-1b"]) == {
        "us-east-1b": "use1-az2",
        "us-east-1a": "use1-az6",
    }


def test_a_node_tells_which_id_its_zone_has():
    objects = selecting("use1-az6", nodes=(node("n", labels={names.ZONE: "us-east-1b", names.ZONE_ID: "use1-az6"}),))
    assert assumed_zone_ids(objects, "us-east-1", ["us-east-1a", "us-east-1b"]) == {
        "us-east-1a": "use1-az1",
        "us-east-1b": "use1-az6",
    }
    assert not has_zone_ids(objects)
