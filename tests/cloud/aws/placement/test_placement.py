from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime

import pytest

from rabbet.api.karpenter.kubelet import Kubelet
from rabbet.cloud.aws.api.ec2nodeclass import CapacityReservationTerm, Interface, SelectorTerm
from rabbet.cloud.aws.instance_types.allocatable import EFA
from rabbet.cloud.aws.instance_types.saved_state import read_cloud_state, saved_types
from rabbet.cloud.provider import CloudError, Shortfall
from rabbet.schema.aws_labels import PARTITION, PLACEMENT_GROUP, TENANCY
from testkit.capacity_reservations import reserve
from tests.cloud.aws.fixtures import A, B, C, node_class, ready, request, types_of, unavailable

DEDICATED = [(TENANCY, "In", "dedicated")]


@pytest.fixture
def grouped(provider, ec2):
    def make(strategy, **more):
        group_id = ec2.create_placement_group(GroupName=strategy, Strategy=strategy, **more)["PlacementGroup"][
            "GroupId"
        ]
        made = node_class(strategy, placement_group=SelectorTerm(name=strategy))
        assert ready(provider, made).is_true
        return made, group_id

    return make


def placement(provider, instance):
    return provider.describe([instance.provider_id])[instance.provider_id].placement


def test_a_missing_group_or_permission_stops_only_the_nodeclass_that_needs_it(provider, fault):
    missing = provider.resolve(node_class("a", placement_group=SelectorTerm(id="pg-1")))
    fault("denied", action="DescribePlacementGroups")
    denied = provider.resolve(node_class("b", placement_group=SelectorTerm(name="b")))

    reasons = [c.reason for each in (missing, denied) for c in each.conditions if c.type == "PlacementGroupReady"]
    assert reasons == ["PlacementGroupNotFound", "AccessDenied"]
    assert read_cloud_state(provider.dump_state()).denied_actions == ("ec2:DescribePlacementGroups",)
    assert ready(provider).is_true


def test_launches_into_a_cluster_group_share_a_zone_that_a_new_leader_and_the_cli_know(provider, new_provider, grouped):
    of, _ = grouped("cluster")
    assert "t3.large" not in types_of(provider, of)
    with ThreadPoolExecutor() as threads:
        results = list(threads.map(lambda zones: provider.launch(request(of=of, zones=zones)), [[B, C], [C, B]] * 2))
    (zone,) = {each.zone for result in results for each in result.instances}
    assert [result.shortfall for result in results] == [None] * 4
    assert provider.launch(request(of=of, zones=[A])).code == "NoOfferingAvailable"

    successor = new_provider()
    status, state = successor.resolve(of).fields, read_cloud_state(successor.dump_state())
    seen = saved_types(state, of.spec, Kubelet(), status, datetime.now(UTC), "")
    assert {o.zone for each in seen for o in each.offerings if not o.unavailable} == {zone}


def test_an_empty_cluster_group_starts_in_the_zone_of_its_nodeclasss_reservation(provider, grouped, ec2):
    grouped("cluster")
    terms = (CapacityReservationTerm(reserve(ec2, zone=C)),)
    of = node_class(placement_group=SelectorTerm(name="cluster"), capacity_reservation_terms=terms)
    launched = [provider.launch(request(of=of, kinds=[kind])).instances for kind in ("on-demand", "reserved")]
    assert [[each.zone for each in instances] for instances in launched] == [[C], [C]]


def test_a_full_spread_group_closes_its_zone_for_that_group_alone(provider, new_provider, grouped):
    of, _ = grouped("spread")
    result = provider.launch(request(of=of, zones=[A], count=8))
    assert (len(result.instances), result.shortfall) == (7, Shortfall.NO_CAPACITY)
    assert ("c5.large", A, "spot") in unavailable(provider, of)
    assert unavailable(provider) == {}

    successor = new_provider()
    ready(successor, of)
    assert {(zone, why) for (_, zone, _), why in unavailable(successor, of).items()} == {(A, "PlacementGroupFull")}


@pytest.mark.parametrize(("more", "sent"), [([], None), ([("In", "3", "2")], "2"), ([("NotIn", "1")], "2")])
def test_the_lowest_allowed_partition_is_sent_or_else_ec2s_choice_is_read(provider, grouped, more, sent):
    of, group_id = grouped("partition", PartitionCount=3)
    (made,) = provider.launch(request(of=of, more=[(PARTITION, *each) for each in more])).instances
    assert (made.placement[PLACEMENT_GROUP], made.placement.get(PARTITION)) == (group_id, sent)
    labels = {**made.placement, **provider.late_labels(made.provider_id, made.placement)}
    assert labels[PARTITION] == placement(provider, made)[PARTITION] == (sent or "1")
    with pytest.raises(CloudError, match="which partition"):
        provider.late_labels(made.provider_id[:-4] + "0000", {PLACEMENT_GROUP: group_id})


def test_a_shortage_in_one_partition_spares_the_others(provider, grouped, fault, aws):
    of, _ = grouped("partition")
    fault("no-capacity")
    assert not provider.launch(request(of=of, zones=[A], more=[(PARTITION, "In", "1")])).instances
    aws.control.clear()
    assert provider.launch(request(of=of, zones=[A], more=[(PARTITION, "In", "1")])).code == "NoOfferingAvailable"
    assert provider.launch(request(of=of, zones=[A], more=[(PARTITION, "In", "2")])).instances


def test_a_node_drifts_when_its_group_is_not_the_nodeclasss_however_that_is_named(provider, grouped):
    of, group_id = grouped("spread")
    (inside,), (outside,) = (provider.launch(request(of=each)).instances for each in (of, node_class()))

    def reasons(selector):
        edited = node_class("spread", placement_group=selector)
        provider.resolve(edited)
        assert edited.hash == of.hash
        return [(drift := provider.drift(each, edited)) and drift.reason for each in (inside, outside)]

    assert reasons(SelectorTerm(id=group_id)) == [None, "PlacementGroupDrift"]
    assert reasons(None) == ["PlacementGroupDrift", None]
    assert reasons(SelectorTerm(name="misspelt")) == [None, None]


def test_a_launch_is_dedicated_only_if_it_must_be_and_then_its_prices_are_read(provider):
    def prices():
        return [
            o.price for o in types_of(provider)["m5.large"].offerings if (o.zone, o.capacity_type) == (A, "on-demand")
        ]

    (either,) = provider.launch(request(more=[(TENANCY, "In", "default", "dedicated")])).instances
    provider.maintain()
    assert prices()[1] == pytest.approx(prices()[0] * 1.1, rel=1e-3)
    (own,) = provider.launch(request(kinds=["spot", "on-demand"], more=DEDICATED)).instances
    provider.maintain()

    assert [placement(provider, each)[TENANCY] for each in (either, own)] == ["default", "dedicated"]
    assert prices()[1] == pytest.approx(prices()[0] * 1.06, rel=1e-3)
    assert provider.launch(request(["t3a.large"], more=DEDICATED)).code == "NoInstanceType"


def test_a_shortage_of_dedicated_instances_spares_shared_ones(provider, fault, aws):
    fault("no-capacity")
    assert not provider.launch(request(zones=[A], more=DEDICATED)).instances
    aws.control.clear()
    assert provider.launch(request(zones=[A])).instances


def test_listed_interfaces_decide_the_types_their_efa_and_their_pods(new_provider, provider):
    of = node_class("efa", network_interfaces=(Interface(0, 0), Interface(0, 1, True)), ip_prefix_count=1)
    checking = new_provider(disable_dry_run=False)
    assert ready(checking, of).is_true
    types, usual = types_of(checking, of), types_of(provider)["c5n.18xlarge"].capacity
    assert "m5.large" not in types
    assert (types["c5n.18xlarge"].capacity.of(EFA), types["c5n.18xlarge"].if_requested) == (1, ())
    assert types["c5n.18xlarge"].capacity.of("pods") == usual.of("pods") - 49
    assert checking.launch(request(["c5n.18xlarge"], of=of)).instances

    two_cards = node_class("cards", network_interfaces=(Interface(0, 0), Interface(1, 0)))
    ready(provider, two_cards)
    assert types_of(provider, two_cards).keys() & {"c5n.18xlarge", "p4d.24xlarge"} == {"p4d.24xlarge"}


def test_a_capacity_reservation_serves_only_its_own_tenancy_and_group(provider, grouped, ec2):
    grouped("cluster")
    arn = ec2.describe_placement_groups()["PlacementGroups"][0]["GroupArn"]
    usual = {"InstanceType": "m5.large", "InstancePlatform": "Linux/UNIX", "AvailabilityZone": A, "InstanceCount": 1}
    dedicated, in_group = (
        ec2.create_capacity_reservation(**usual, **more)["CapacityReservation"]["CapacityReservationId"]
        for more in ({"Tenancy": "dedicated"}, {"PlacementGroupArn": arn})
    )

    def used(name, more=(), **spec):
        of = node_class(
            name, capacity_reservation_terms=tuple(map(CapacityReservationTerm, (dedicated, in_group))), **spec
        )
        (made,) = provider.launch(request(of=of, kinds=["reserved", "on-demand"], more=more)).instances
        return made.capacity_reservation and made.capacity_reservation.id

    assert used("plain") is None
    assert used("plain", DEDICATED) == dedicated
    assert used("near", placement_group=SelectorTerm(name="cluster")) == in_group
