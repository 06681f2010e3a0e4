from datetime import UTC, datetime

import pytest
from botocore.exceptions import ClientError

from rabbet.sandbox.ec2.account import REGION

LINUX = {"InstancePlatform": "Linux/UNIX"}
INTERRUPTIBLE = "interruptible-capacity-reservation"


def reserve(account, count=2, **more):
    fields = {"InstanceType": "m5.large", "AvailabilityZone": REGION + "a", "InstanceMatchCriteria": "targeted", **more}
    made = account.admin.create_capacity_reservation(InstanceCount=count, **LINUX, **fields)
    return made["CapacityReservation"]["CapacityReservationId"]


def shown(account, id):
    (found,) = account.ec2.describe_capacity_reservations(CapacityReservationIds=[id])["CapacityReservations"]
    return found["State"], found["AvailableInstanceCount"]


def targeting(account, id, market=None):
    target = {"CapacityReservationTarget": {"CapacityReservationId": id}}
    only = {"CapacityReservationPreference": "capacity-reservations-only", **target}
    options = {"InstanceMarketOptions": {"MarketType": market}} if market else {}
    return account.template(id, CapacityReservationSpecification=only, **options)


def reserved_ids(account):
    return [each.capacity_reservation_id for each in account.control.instances() if each.is_alive]


def at(account, seconds):
    return datetime.fromtimestamp(account.now + seconds, UTC)


def test_a_fleet_gets_only_the_free_instances_and_an_ended_one_gives_its_place_back(account):
    id = reserve(account)
    account.fault("no-capacity")
    assert account.fleet(count=3, template=targeting(account, id)) == ({"m5.large": 2}, ["ReservationCapacityExceeded"])
    assert shown(account, id) == ("active", 0)
    account.admin.terminate_instances(InstanceIds=[account.control.instances()[0].id])
    assert shown(account, id) == ("active", 0)
    account.now += 1
    assert shown(account, id) == ("active", 1)


def test_an_open_reservation_takes_matching_instances_unless_they_opt_out(account):
    account.launch()
    id = reserve(account, 3, InstanceMatchCriteria="open")
    account.launch()
    account.launch("m5.large/b")
    account.launch(
        template=account.template("out", CapacityReservationSpecification={"CapacityReservationPreference": "none"})
    )
    assert (reserved_ids(account), shown(account, id)) == ([id, id, "", ""], ("active", 1))


def test_instances_outlive_a_reservation_that_is_cancelled_or_expires(account):
    cancelled, expiring = reserve(account), reserve(account, EndDate=at(account, 60), EndDateType="limited")
    for id in (cancelled, expiring):
        account.launch(template=targeting(account, id))
    account.admin.cancel_capacity_reservation(CapacityReservationId=cancelled)
    account.now += 60
    assert [shown(account, cancelled), shown(account, expiring)] == [("cancelled", 0), ("expired", 0)]
    assert reserved_ids(account) == ["", ""]
    with pytest.raises(ClientError, match="IncorrectCapacityReservationState"):
        account.admin.cancel_capacity_reservation(CapacityReservationId=cancelled)


@pytest.mark.parametrize(
    ("fields", "code"),
    [
        ({"count": 1001}, "InvalidParameterValue"),
        ({"InstanceType": "m5.huge"}, "InvalidParameterValue"),
        ({"AvailabilityZone": "mars-1a"}, "InvalidParameterValue"),
        ({"EndDateType": "limited"}, "InvalidParameterCombination"),
    ],
)
def test_a_reservation_that_ec2_would_refuse_is_refused(account, fields, code):
    with pytest.raises(ClientError, match=code):
        reserve(account, **fields)


def test_an_unknown_id_fails_the_whole_listing(account):
    with pytest.raises(ClientError, match=r"InvalidCapacityReservationId\.NotFound"):
        account.ec2.describe_capacity_reservations(CapacityReservationIds=[reserve(account), "cr-0123456789abcdef0"])


def test_a_capacity_block_needs_its_market_and_ends_its_instances_half_an_hour_early(account):
    offers = account.admin.describe_capacity_block_offerings(
        InstanceType="m5.large", InstanceCount=1, CapacityDurationHours=24
    )
    offer = offers["CapacityBlockOfferings"][0]["CapacityBlockOfferingId"]
    id = account.admin.purchase_capacity_block(CapacityBlockOfferingId=offer, **LINUX)["CapacityReservation"][
        "CapacityReservationId"
    ]
    template = targeting(account, id, "capacity-block")
    with pytest.raises(ClientError, match="InvalidFleetConfig"):
        account.fleet(template=template)
    account.launch(template=template, capacity_type="capacity-block")
    account.now += 23.5 * 3600 - 1
    assert reserved_ids(account) == [id]
    account.now += 1
    assert reserved_ids(account) == []


def test_reclaiming_an_interruptible_allocation_warns_and_then_ends_its_instances(account):
    source = reserve(account, 3)
    account.admin.create_interruptible_capacity_reservation_allocation(CapacityReservationId=source, InstanceCount=2)
    listed = account.ec2.describe_capacity_reservations()["CapacityReservations"]
    (id,) = (each["CapacityReservationId"] for each in listed if each["Interruptible"])
    options = {"ReservedCapacityOptions": {"ReservationTypes": [INTERRUPTIBLE]}}
    account.launch(template=targeting(account, id, INTERRUPTIBLE), capacity_type="reserved-capacity", **options)
    assert (shown(account, source), shown(account, id)) == (("active", 1), ("active", 1))
    account.admin.update_interruptible_capacity_reservation_allocation(
        CapacityReservationId=source, TargetInstanceCount=0
    )
    assert (reserved_ids(account), account.control.queue_length()) == ([id], 1)
    account.now += 120
    assert (reserved_ids(account), shown(account, source)) == ([], ("active", 3))
