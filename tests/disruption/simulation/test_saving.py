import pytest

from rabbet.api import names
from rabbet.api.karpenter.instance_type import CpuCredits
from rabbet.disruption.decide import decide
from tests.builders import instance_type, pod
from tests.disruption.builders import host, inputs, launched, removed

BURSTABLE = instance_type("t.medium", "2", "4Gi", 0.03, credits=CpuCredits(400, 0.08))
STEADY = instance_type("c.large", "2", "4Gi", 0.08)
TYPES = (BURSTABLE, STEADY)


def running(name, kind, cpu):
    return host(name, kind, [pod(owner=name, cpu=cpu)])


def test_a_busy_burstable_node_is_replaced_by_one_with_a_higher_price_and_a_lower_bill():
    (command,) = decide(inputs(running("a", BURSTABLE, "1900m"), types=TYPES)).commands
    (node,) = command.nodes
    assert command.saving == pytest.approx(0.03 + 0.12 - 0.08)
    assert node.requirements.get(names.INSTANCE_TYPE).values == {"c.large"}


def test_only_quiet_pods_move_to_a_new_burstable_node():
    assert launched(decide(inputs(running("a", STEADY, "300m"), types=TYPES))) == ["t.medium"]
    assert not decide(inputs(running("a", STEADY, "1500m"), types=TYPES)).commands


def test_pods_do_not_move_to_an_existing_node_whose_credits_would_cost_more_than_theirs():
    pinned = pod(owner="b", cpu="400m", nodeSelector={names.INSTANCE_TYPE: "t.medium"})
    assert not removed(decide(inputs(running("a", STEADY, "1500m"), host("b", BURSTABLE, [pinned]), types=TYPES)))
