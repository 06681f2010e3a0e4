"""Which images a class has when some cannot be looked up, when it is taken over, and as time passes."""

from datetime import timedelta

import pytest
from msgspec import structs

from rabbet.api.meta import Condition, find_condition
from rabbet.api.requirements import ANYTHING
from rabbet.cloud.aws.api.ec2nodeclass import Alias, Family, SelectorTerm
from rabbet.cloud.aws.nodeclass.kept_images import with_kept
from rabbet.cloud.aws.nodeclass.selectors import ChosenImage
from rabbet.cloud.provider import ClassContext
from tests.cloud.aws.fixtures import node_class, ready, request, types_of

HOUR = 3600


def by_name(name):
    return node_class(image_terms=(SelectorTerm(name=name),))


def test_a_denied_variant_costs_only_its_types_and_drifts_none_of_their_nodes(provider, new_provider, fault):
    (running,) = provider.launch(request(["g5.xlarge"])).instances
    fault("denied-parameter", image="*nvidia*")
    successor = new_provider()
    images = find_condition(successor.resolve(node_class()).conditions, "AMIsReady")
    assert (ready(successor).is_true, images.reason, "nvidia" in images.message) == (True, "AMIsIncomplete", True)
    assert ("m5.large" in types_of(successor), "g5.xlarge" in types_of(successor)) == (True, False)
    assert successor.drift(running, node_class()) is None


def test_an_alias_that_is_denied_whole_is_not_ready(new_provider, fault):
    fault("denied-parameter")
    assert ready(new_provider()).reason == "AccessDenied"


def test_a_denied_term_leaves_the_class_its_other_terms(provider):
    of = node_class(image_terms=(SelectorTerm(ssm_parameter="/not/allowed"), SelectorTerm(name="demo-al2023-*")))
    assert len(provider.launch(request(of=of)).instances) == 1


@pytest.mark.parametrize("instance_type", ["m6g.large", "unheard.of"])
def test_a_node_whose_type_no_image_serves_any_more_has_drifted(provider, instance_type):
    (instance,) = provider.launch(request(["m6g.large"], of=by_name("demo-al2023-arm64-v2"))).instances
    instance = structs.replace(instance, instance_type=instance_type)
    assert provider.drift(instance, by_name("demo-al2023-arm64-v2")) is None
    provider.resolve(edited := by_name("demo-al2023-x86_64-v2"))
    assert provider.drift(instance, edited).reason == "AMIDrift"


def left_by_karpenter(provider, family=Family.AL2023, pin="v20250920"):
    """A node and a status that are one release behind."""
    pinned = node_class(family=family, alias=Alias(family, pin))
    (instance,) = provider.launch(request(of=pinned)).instances
    conditions = (Condition("AMIsReady", "True", observed_generation=1),)
    return instance, ClassContext(conditions, provider.resolve(pinned).fields)


@pytest.mark.parametrize(("family", "pin"), [(Family.AL2023, "v20250920"), (Family.BOTTLEROCKET, "v1.47.0")])
def test_the_images_of_a_takeover_are_kept_for_one_day_whoever_leads(provider, new_provider, clock, family, pin):
    instance, context = left_by_karpenter(provider, family, pin)
    of, saved, drifts = node_class(family=family), provider.dump_state(), []
    for hours in (0, 23, 2):
        clock.advance(hours * HOUR)
        leader = new_provider()
        leader.restore(saved)
        status = leader.resolve(of, context)
        drift = leader.drift(instance, of)
        drifts.append((drift and drift.reason, status.fields["amis"] == context.status["amis"]))
        saved = leader.dump_state()
    assert drifts == [(None, True), (None, True), ("AMIDrift", False)]


def test_images_are_not_kept_across_an_edit_or_a_kubernetes_upgrade(provider, new_provider):
    instance, context = left_by_karpenter(provider)
    older = new_provider(kubernetes_version=lambda: "1.33")
    for leader, of in ((new_provider(), node_class(generation=2)), (older, node_class())):
        leader.resolve(of, context)
        assert leader.drift(instance, of).reason == "AMIDrift"


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("bottlerocket-aws-k8s-1.34-x86_64-v1.47.0-6154605b", "bottlerocket-aws-k8s-1.34-x86_64-v1.51.0-47438798"),
        ("Windows_Server-2022-EKS_Optimized-1.34-2025.11.12", "Windows_Server-2022-EKS_Optimized-1.34-2025.12.09"),
    ],
)
def test_an_earlier_release_is_kept_unless_it_is_deprecated(old, new):
    latest = [ChosenImage("ami-2", new, False, ANYTHING)]
    chosen = [with_kept(latest, [ChosenImage("ami-1", old, is_bad, ANYTHING)])[0].id for is_bad in (False, True)]
    assert chosen == ["ami-1", "ami-2"]


def test_subnets_and_images_are_each_looked_up_at_their_own_interval(new_provider, aws, clock):
    provider = new_provider(subnet_interval=timedelta(minutes=30), image_interval=timedelta(minutes=1))
    provider.resolve(node_class())
    start = clock()
    for _ in range(3):
        clock.advance(61)
        provider.resolve(node_class())
        provider.maintain()
    actions = ("DescribeSubnets", "DescribeImages", "DescribeSecurityGroups")
    assert [len(aws.control.calls(action, since=start)) for action in actions] == [0, 3, 3]
