"""Makes capacity reservations in the simulated EC2. Each function takes a client and returns the reservation's id."""

from rabbet.sandbox.ec2.account import REGION

TAGS = {"team": "web"}


def _tagged(tags):
    listed = [{"Key": key, "Value": value} for key, value in tags.items()]
    return {"TagSpecifications": [{"ResourceType": "capacity-reservation", "Tags": listed}]} if tags else {}


def reserve(ec2, instance_type="m5.large", count=1, zone=REGION + "a", tags=TAGS, **fields):
    request = {"InstanceType": instance_type, "InstanceCount": count, "AvailabilityZone": zone}
    request |= {"InstancePlatform": "Linux/UNIX", **_tagged(tags), **fields}
    return ec2.create_capacity_reservation(**request)["CapacityReservation"]["CapacityReservationId"]


def buy_block(ec2, ends_at, instance_type="m5.large", count=1):
    offers = ec2.describe_capacity_block_offerings(
        InstanceType=instance_type, InstanceCount=count, CapacityDurationHours=24, EndDateRange=ends_at
    )
    offer = offers["CapacityBlockOfferings"][0]["CapacityBlockOfferingId"]
    bought = ec2.purchase_capacity_block(CapacityBlockOfferingId=offer, InstancePlatform="Linux/UNIX", **_tagged(TAGS))
    return bought["CapacityReservation"]["CapacityReservationId"]


def lend(ec2, source, count=1):
    """An interruptible reservation, out of the unused places of `source`."""
    ec2.create_interruptible_capacity_reservation_allocation(
        CapacityReservationId=source, InstanceCount=count, **_tagged(TAGS)
    )
    (described,) = ec2.describe_capacity_reservations(CapacityReservationIds=[source])["CapacityReservations"]
    return described["InterruptibleCapacityAllocation"]["InterruptibleCapacityReservationId"]
