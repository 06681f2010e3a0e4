import json
from datetime import timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rabbet.cloud.aws.interruptions import read_interruption
from rabbet.cloud.provider import CloudError, Interruption, InterruptionKind
from tests.cloud.aws.fixtures import request

ID = "i-0123456789abcdef0"
SPOT = "EC2 Spot Instance Interruption Warning"
STATE = "EC2 Instance State-change Notification"


def event(detail_type, source="aws.ec2", **detail):
    return json.dumps(
        {"version": "0", "source": source, "detail-type": detail_type, "detail": {"instance-id": ID, **detail}}
    )


def health(category="scheduledChange", service="EC2"):
    entities = [{"entityValue": each} for each in (ID, "vol-1", ID)]
    return event(
        "AWS Health Event", "aws.health", service=service, eventTypeCategory=category, affectedEntities=entities
    )


@pytest.mark.parametrize(
    ("body", "kind"),
    [
        (event(SPOT), InterruptionKind.SPOT_INTERRUPTED),
        (event("EC2 Instance Rebalance Recommendation"), InterruptionKind.REBALANCE_RECOMMENDED),
        (event("EC2 Capacity Reservation Instance Interruption Warning"), InterruptionKind.RESERVATION_INTERRUPTED),
        (event(STATE, state="stopping"), InterruptionKind.INSTANCE_STOPPED),
        (event(STATE, state="stopped"), InterruptionKind.INSTANCE_STOPPED),
        (event(STATE, state="shutting-down"), InterruptionKind.INSTANCE_TERMINATED),
        (event(STATE, state="terminated"), InterruptionKind.INSTANCE_TERMINATED),
        (health(), InterruptionKind.SCHEDULED_CHANGE),
    ],
    ids=lambda value: getattr(value, "name", ""),
)
def test_each_kind_of_event_names_its_instance(body, kind):
    interruption = read_interruption(body, "r")
    assert (interruption.kind, interruption.instance_ids, interruption.receipt) == (kind, (ID,), "r")
    assert all((interruption.reason, interruption.message))


@pytest.mark.parametrize(
    "body",
    [
        *(event(STATE, state="running"), event(SPOT, "my.app"), event("Something new"), health("issue")),
        *(health(service="RDS"), event(SPOT, **{"instance-id": "*"}), event(SPOT, **{"instance-id": 7})),
        *("", "null", "\ud800", '{"x":' + "[" * 200_000),
    ],
    ids=len,
)
def test_anything_else_is_about_no_instance(body):
    assert read_interruption(body, "r") == Interruption(InterruptionKind.OTHER, (), "r")


WORDS = st.sampled_from(
    [ID, SPOT, STATE, "aws.ec2", "aws.health", "AWS Health Event", "EC2", "scheduledChange", "stopped"]
)
KEYS = st.sampled_from(["instance-id", "state", "service", "eventTypeCategory", "affectedEntities", "entityValue"])
VALUES = st.recursive(
    WORDS | st.none() | st.integers() | st.text(max_size=5),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner, max_size=4),
    max_leaves=8,
)


@given(
    st.text(st.characters(codec="ascii"))
    | st.fixed_dictionaries({"source": WORDS, "detail-type": WORDS, "detail": VALUES}).map(json.dumps)
)
def test_no_body_fails_or_names_an_instance_that_it_does_not_hold(body):
    interruption = read_interruption(body, "r")
    assert all(each in body for each in interruption.instance_ids)
    assert (interruption.kind is InterruptionKind.OTHER) == (not interruption.instance_ids)


def test_interruptions_and_garbage_are_received_and_acknowledged(new_provider, aws, fault):
    provider = new_provider(interruption_queue="demo", queue_wait=timedelta())
    launched = provider.launch(request(kinds=["spot"], count=12)).instances
    aws.control.send_event("not json")
    fault("spot-notice")
    interruptions = [interruption for _ in range(5) for interruption in provider.interruptions()]
    interrupted = {
        each for n in interruptions if n.kind is InterruptionKind.SPOT_INTERRUPTED for each in n.instance_ids
    }
    assert interrupted == {instance.provider_id.rpartition("/")[2] for instance in launched}
    provider.acknowledge(interruptions)
    assert aws.control.queue_length() == 0


def test_no_queue_gives_none_and_a_wrong_one_an_error(new_provider):
    assert new_provider().interruptions() is None
    with pytest.raises(CloudError, match="GetQueueUrl"):
        new_provider(interruption_queue="misspelt").interruptions()


def polled(provider):
    return {each for interruption in provider.poll_interruptions() for each in interruption.instance_ids}


def ids(result):
    return [instance.provider_id.rpartition("/")[2] for instance in result.instances]


def test_a_poll_shows_a_reclaimed_instance_while_it_still_runs(provider, aws, ec2, fault):
    doomed, ended, _ = ids(provider.launch(request(kinds=["spot"], count=3)))
    ec2.terminate_instances(InstanceIds=[ended])
    assert polled(provider) == set()

    fault("spot-notice", instance=doomed)

    assert polled(provider) == {doomed}
    assert doomed in {each.id for each in aws.control.running()}
    [shown] = ec2.describe_spot_instance_requests(Filters=[{"Name": "instance-id", "Values": [doomed]}])[
        "SpotInstanceRequests"
    ]
    assert (shown["State"], shown["Status"]["Code"]) == ("closed", "instance-terminated-no-capacity")


def test_a_poll_reads_every_page_and_only_this_clusters_requests(provider, new_provider, aws, fault):
    launched = ids(provider.launch(request(kinds=["spot"], count=1001)))
    fault("spot-notice")
    assert len(launched) == 1001
    assert polled(provider) == set(launched)
    assert polled(new_provider(cluster_name="other")) == set()


def test_a_denied_poll_names_the_action_and_a_throttled_one_is_not_taken_for_it(new_provider, fault):
    provider = new_provider(own_clients=True, call_attempts=1)
    fault("throttle", action="DescribeSpotInstanceRequests", times=1)
    fault("denied", action="DescribeSpotInstanceRequests")
    with pytest.raises(CloudError, match=r"^RequestLimitExceeded"):
        provider.poll_interruptions()
    with pytest.raises(CloudError, match=r"^Denied: .* ec2:DescribeSpotInstanceRequests"):
        provider.poll_interruptions()
