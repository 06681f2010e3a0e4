"""Launches that fall short while a NodeOverlay or a capacity reservation is in play."""

from rabbet.api.karpenter.nodeoverlay import NodeOverlay
from rabbet.api.resources import Resources
from rabbet.cloud.aws.api.ec2nodeclass import CapacityReservationTerm
from rabbet.cloud.aws.clients.ec2 import Ec2
from rabbet.cloud.aws.errors import AwsError
from rabbet.cloud.aws.instance_types.saved_state import read_cloud_state
from rabbet.cloud.provider import Shortfall
from testkit.capacity_reservations import reserve
from tests.cloud.aws.fixtures import node_class, ready, request


def test_a_request_for_an_overlays_resource_falls_back_from_spot_to_on_demand(provider, fault):
    fuse = Resources({"example.com/fuse": 1})
    wanted = {"kinds": ("spot", "on-demand"), "requests": fuse, "overlays": (NodeOverlay("fuse", capacity=fuse),)}
    fault("no-capacity", capacity_type="spot")
    assert provider.launch(request(**wanted)).shortfall is Shortfall.RETRY
    assert provider.launch(request(**wanted)).instances[0].capacity_type == "on-demand"


def test_a_role_that_may_not_launch_into_reservations_loses_only_those_and_is_named(provider, ec2, clock, monkeypatch):
    own = reserve(ec2)
    of = node_class(capacity_reservation_terms=(CapacityReservationTerm(own),))
    wanted = {"kinds": ("reserved", "on-demand"), "of": of}

    def deny(*_):
        message = f"not authorized to perform: ec2:CreateFleet on resource: arn:aws:ec2:::capacity-reservation/{own}"
        raise AwsError("CreateFleet", "UnauthorizedOperation", message)

    with monkeypatch.context() as patch:
        patch.setattr(Ec2, "create_fleet", deny)
        assert provider.launch(request(**wanted)).shortfall is Shortfall.RETRY
    assert ready(provider, of).is_true
    assert provider.launch(request(**wanted)).instances[0].capacity_type == "on-demand"
    (denied,) = read_cloud_state(provider.dump_state()).denied_actions
    assert "capacity-reservation/*" in denied

    clock.advance(181)
    assert provider.launch(request(**wanted)).instances[0].capacity_type == "reserved"
    assert read_cloud_state(provider.dump_state()).denied_actions == ()
