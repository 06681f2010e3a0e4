from rabbet.api.karpenter.kubelet import Kubelet
from rabbet.cloud.aws.api.ec2nodeclass import CapacityReservationTerm, SelectorTerm
from rabbet.sandbox.bundled import DEPLOY
from testkit.capacity_reservations import reserve
from tests.cloud.aws.fixtures import node_class, request


def test_a_read_only_provider_resolves_a_class_with_the_observers_policy_alone(aws, ec2, new_provider, clock):
    ec2.create_placement_group(GroupName="close", Strategy="cluster")
    provider = new_provider(is_read_only=True, enable_zonal_shift=True)
    given = node_class(
        placement_group=SelectorTerm(name="close"), capacity_reservation_terms=(CapacityReservationTerm(reserve(ec2)),)
    )
    before = len(aws.control.calls())
    assert all(condition.is_true for condition in provider.resolve(given).conditions)
    clock.advance(7200)
    provider.maintain()

    assert provider.image_for(given, provider.instance_types(given, Kubelet())[0]).startswith("ami-")
    policy = (DEPLOY / "aws/observer-policy.json").read_text()
    called = {call.action for call in aws.control.calls()[before:]}
    assert called
    assert [action for action in called if f':{action}"' not in policy] == []


def test_it_sends_no_call_that_could_change_anything(aws, provider, new_provider):
    (instance,) = provider.launch(request()).instances
    errors = new_provider(is_read_only=True).terminate([instance.provider_id])
    assert errors[instance.provider_id].code == "ReadOnly"
    assert not aws.control.calls("TerminateInstances")
