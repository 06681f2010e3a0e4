import pytest

from rabbet.api import names
from rabbet.cloud.provider import CloudError
from tests.cloud.aws.fixtures import OWNED, node_class, request


def ids(instances):
    return [instance.provider_id for instance in instances]


def test_karpenter_s_instances_are_listed_and_can_be_ended(new_provider, aws, clock):
    provider, theirs = new_provider(), aws.control.launch_foreign(OWNED)
    (listed,) = provider.instances()
    assert (listed.provider_id, listed.token, listed.pool_name) == (theirs.provider_id, "", "default")
    assert provider.terminate(ids([theirs])) == {theirs.provider_id: None}
    ending = provider.describe(ids([theirs]))[theirs.provider_id]
    assert (ending.is_ending, ending.has_ended, provider.instances()) == (True, False, [])
    clock.advance(1)
    assert provider.describe(ids([theirs]))[theirs.provider_id].has_ended


def test_other_people_s_instances_are_left_alone_even_by_an_administrator(new_provider, aws, monkeypatch):
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "AKIASANDBOXADMIN")
    variations = [{key: value for key, value in OWNED.items() if key != missing} for missing in OWNED]
    variations += [OWNED | {"kubernetes.io/cluster/demo": "shared"}, OWNED | {"eks:eks-cluster-name": "other"}]
    strangers = [aws.control.launch_foreign(tags) for tags in variations]
    provider = new_provider(own_clients=True)

    assert provider.instances() == []
    assert {error.code for error in provider.terminate(ids(strangers)).values()} == {"NotOwned"}
    with pytest.raises(CloudError, match="NotOwned"):
        provider.tag(strangers[0].provider_id, None, "claim", "node")
    assert len(aws.control.running()) == 5


def test_a_provider_id_is_never_a_pattern(provider, aws):
    provider.launch(request())
    odd = ["aws:///a/i-*", "", "kind://docker/a/b"]
    assert provider.describe(odd) == {}
    assert {error.code for error in provider.terminate(odd).values()} == {"NotFound"}
    assert len(aws.control.running()) == 1


def test_a_partial_listing_is_an_error(provider, fault):
    provider.launch(request(count=3))
    fault("partial-listing")
    with pytest.raises(CloudError):
        provider.instances()


def test_one_unknown_instance_does_not_spare_the_rest(provider, fault, aws):
    visible = provider.launch(request(count=6)).instances
    fault("delayed-visibility", seconds=60)
    (hidden,) = provider.launch(request()).instances

    errors = provider.terminate(ids([*visible, hidden]))
    assert {each: error.code for each, error in errors.items() if error} == {hidden.provider_id: "NotFound"}
    assert ids(aws.control.running()) == [hidden.provider_id]


def test_a_throttled_termination_is_not_multiplied(provider, fault, aws):
    launched = provider.launch(request(count=8)).instances
    fault("throttle", action="TerminateInstances")
    assert {error.code for error in provider.terminate(ids(launched)).values()} == {"RequestLimitExceeded"}
    assert len(aws.control.calls("TerminateInstances")) == 1


def test_more_ids_than_a_filter_takes_are_described(provider):
    (launched,) = provider.launch(request()).instances
    unknown = [f"aws:///a/i-{number:017x}" for number in range(450)]
    assert list(provider.describe([*unknown, launched.provider_id])) == [launched.provider_id]


def test_an_instance_that_died_at_launch_is_found_with_its_reason(provider, fault, clock):
    fault("dies-at-launch")
    provider.launch(asked := request())
    clock.advance(2)
    (found,) = provider.find(asked.token)
    assert (found.is_ending, bool(found.state_reason)) == (True, True)


@pytest.mark.parametrize(("tags", "name"), [((), "node"), ((("Name", "mine"),), "mine")])
def test_an_instance_is_named_after_its_node_unless_the_class_names_it(provider, aws, tags, name):
    of = node_class(tags=tags)
    (instance,) = provider.launch(request(of=of)).instances
    provider.tag(instance.provider_id, of, "claim", "node")
    found = aws.control.instances()[0].tags
    assert (found["Name"], found["karpenter.sh/nodeclaim"], found[names.NODE_POOL]) == (name, "claim", "default")
