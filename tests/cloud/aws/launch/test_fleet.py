import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from msgspec import structs

from rabbet.api import names
from rabbet.api.karpenter.kubelet import Kubelet
from rabbet.api.requirements import Expression, Requirements
from rabbet.cloud.aws.api.catalog import bundled_hardware
from rabbet.cloud.aws.api.ec2nodeclass import SelectorTerm
from rabbet.cloud.provider import Shortfall
from rabbet.schema import aws_labels
from tests.builders import resources
from tests.cloud.aws.fixtures import A, B, C, node_class, ready, request, types_of

FAMILY = aws_labels.INSTANCE_PREFIX + "family"


def offered(aws):
    return {name for name, _ in aws.control.calls("CreateFleet")[-1].offerings}


def test_many_alike_instances_take_one_call_and_carry_the_tags(provider, aws):
    asked = request(count=500, of=node_class(tags=(("team", "a b"),)))
    result = provider.launch(asked)

    assert (len(result.instances), result.shortfall, len(aws.control.calls("CreateFleet"))) == (500, None, 1)
    running = aws.control.running()
    assert {each.provider_id for each in result.instances} == {each.provider_id for each in running}
    assert running[0].tags.items() >= {
        ("team", "a b"),
        ("kubernetes.io/cluster/demo", "owned"),
        ("eks:eks-cluster-name", "demo"),
        (names.NODE_POOL, "default"),
        (names.NODE_CLASS, "default"),
        ("rabbet.sh/launch-token", asked.token),
    }


def test_a_launch_tells_what_a_listing_will(provider):
    (launched,) = provider.launch(request(kinds=["spot"])).instances
    (listed,) = provider.instances()
    details = structs.replace(launched.details, profile="")
    assert structs.replace(launched, launched_at=listed.launched_at, details=details) == listed


@pytest.mark.parametrize("pick", ["least-cpu", "least-memory", "fewest-pods", "dearest"])
def test_the_worst_override_still_fits(provider, fault, aws, pick):
    fault("worst-override", pick=pick)
    needed = resources(cpu="3", memory="13Gi", pods=40)
    asked = request(None, zones=[B], requests=needed, more=[(names.ARCH, "In", "arm64"), ("team", "In", "x")])
    (instance,) = provider.launch(asked).instances

    launched = types_of(provider)[instance.instance_type]
    assert needed.fits_in(launched.allocatable)
    assert (instance.zone, launched.labels[names.ARCH], len(offered(aws))) == (B, "arm64", 60)


def test_special_types_are_offered_only_when_nothing_plain_will_do(provider, aws):
    provider.launch(request(["m5.metal", "g5.xlarge", "m5.24xlarge"]))
    assert offered(aws) == {"m5.24xlarge"}
    provider.launch(request(["g5.xlarge", "m5.24xlarge"], requests=resources(**{"nvidia.com/gpu": 1})))
    assert offered(aws) == {"g5.xlarge"}


def test_spot_that_costs_more_than_on_demand_is_not_offered(provider, aws):
    (instance,) = provider.launch(request(["m5.large", "m5.24xlarge"], kinds=["spot", "on-demand"])).instances
    assert (instance.capacity_type, offered(aws)) == ("spot", {"m5.large"})


def test_min_values_survives_the_cut_to_sixty_types(provider, aws):
    flexible = Requirements.parse([Expression(FAMILY, "Exists", min_values=50)])
    asked = request(None)
    provider.launch(structs.replace(asked, requirements=asked.requirements & flexible))
    assert len({name.partition(".")[0] for name in offered(aws)}) >= 50


def test_a_launch_never_needs_more_than_fifty_templates(provider, aws):
    by_cpus = {
        shape.vcpus * 1000 + len(shape.arch + str(shape.gpu)): name for name, shape in bundled_hardware().items()
    }
    wide = Requirements.parse([Expression(names.INSTANCE_TYPE, "In", tuple(by_cpus.values()), min_values=2)])
    result = provider.launch(request(None, requirements=wide, kubelet=Kubelet(max_pods=9999, pods_per_core=2)))
    assert len(result.instances) == 1
    assert 10 < len(aws.control.calls("CreateLaunchTemplate")) <= 50


def test_asking_again_with_a_token_launches_no_more(provider, aws):
    asked = request(count=2)
    assert provider.launch(asked) == provider.launch(asked)
    assert len(aws.control.instances()) == 2


def test_a_lost_answer_is_recovered_by_the_same_request_though_the_world_has_changed(provider, fault, aws, clock):
    fault("lost-response", times=1)
    asked = request(["m5.large", "m5.xlarge"], count=3)
    assert provider.launch(asked).shortfall is Shortfall.UNKNOWN

    for zone in (A, B, C):
        provider.avoid("m5.large", zone, "on-demand", "SpotInterrupted")
    clock.advance(2)
    result = provider.launch(asked)
    assert {each.provider_id for each in result.instances} == {each.provider_id for each in aws.control.instances()}
    assert len(result.instances) == 3


@pytest.mark.parametrize("kind", ["throttle", "denied"])
def test_a_refused_resend_does_not_prove_that_nothing_was_launched(provider, fault, clock, kind):
    fault("lost-response", times=1)
    asked = request()
    provider.launch(asked)
    clock.advance(2)
    fault(kind, action="CreateFleet")
    assert provider.launch(asked).shortfall is Shortfall.UNKNOWN


def test_after_a_restart_the_same_request_finds_its_instances(provider, new_provider, aws):
    asked = request(count=2)
    first = provider.launch(asked)
    again = new_provider().launch(structs.replace(asked, is_resend=True))
    assert [each.provider_id for each in again.instances] == [each.provider_id for each in first.instances]
    assert len(aws.control.instances()) == 2


@pytest.mark.parametrize("types", [["m5.xlarge"], ["no.such"]])
def test_after_a_restart_a_differing_request_sends_the_caller_to_find(provider, new_provider, aws, types):
    asked = request()
    (first,) = provider.launch(asked).instances
    successor = new_provider()
    assert successor.launch(request(types, token=asked.token, is_resend=True)).shortfall is Shortfall.TOKEN_SPENT
    assert [each.provider_id for each in successor.find(asked.token)] == [first.provider_id]
    assert len(aws.control.instances()) == 1


def test_one_token_sent_from_many_threads_launches_once(provider, aws):
    asked = request(count=2)
    with ThreadPoolExecutor(6) as threads:
        results = list(threads.map(provider.launch, [asked] * 6))
    assert {len(result.instances) for result in results} == {2}
    assert len(aws.control.instances()) == 2


def test_a_slow_refresh_holds_up_no_launch(provider, fault, aws, clock):
    fault("held-response", action="Describe*")
    clock.advance(61)
    before = len(aws.control.calls())
    refreshing = threading.Thread(target=provider.maintain)
    refreshing.start()
    try:
        deadline = time.monotonic() + 30
        while len(aws.control.calls()) == before and time.monotonic() < deadline:
            time.sleep(0.01)
        assert types_of(provider)
        assert ready(provider).is_true
        assert len(provider.launch(request()).instances) == 1
        assert refreshing.is_alive()
    finally:
        aws.control.clear()
        refreshing.join()


@pytest.fixture
def twin_subnets(ec2):
    """A class with two subnets in one zone: a /24 and a /25."""
    vpc = ec2.describe_security_groups(Filters=[{"Name": "group-name", "Values": ["demo-nodes"]}])["SecurityGroups"][0]
    block = ec2.associate_vpc_cidr_block(VpcId=vpc["VpcId"], CidrBlock="127.250.0.0/20")["CidrBlockAssociation"]
    ids = [
        ec2.create_subnet(VpcId=vpc["VpcId"], CidrBlock=cidr, AvailabilityZone=A)["Subnet"]["SubnetId"]
        for cidr in ("127.250.0.0/24", "127.250.1.0/25")
    ]
    yield node_class(subnet_terms=tuple(SelectorTerm(id=each) for each in ids)), *ids
    for each in ids:
        ec2.delete_subnet(SubnetId=each)
    ec2.disassociate_vpc_cidr_block(AssociationId=block["AssociationId"])


def test_the_subnet_with_most_free_addresses_is_used_counting_launches_in_flight(provider, twin_subnets):
    of, large, small = twin_subnets
    assert provider.launch(request(of=of, count=7)).instances[0].details.subnet_id == large
    assert provider.launch(request(of=of)).instances[0].details.subnet_id == small


def test_a_full_subnet_gives_way_to_the_next_in_its_zone(provider, twin_subnets, fault):
    of, large, small = twin_subnets
    fault("full-subnet", subnet=large)
    assert provider.launch(request(of=of)).shortfall is Shortfall.RETRY
    assert provider.launch(request(of=of)).instances[0].details.subnet_id == small


def test_launches_at_the_same_time_create_their_template_once(provider, aws):
    ready(provider, node_class())
    before = len(aws.control.calls("CreateLaunchTemplate"))
    with ThreadPoolExecutor(8) as threads:
        results = list(threads.map(provider.launch, [request() for _ in range(8)]))
    assert [len(each.instances) for each in results] == [1] * 8
    assert len(aws.control.calls("CreateLaunchTemplate")) == before + 1
