from datetime import timedelta

from rabbet.api import names
from rabbet.api.core.node import Hold
from rabbet.api.karpenter.nodeclaim import NodeClaim
from rabbet.api.meta import Meta
from rabbet.nodeclaim.registration import held_until, new_hold, wait_for_node
from tests.builders import NOW, node

MINUTE = timedelta(minutes=1)


def test_a_node_is_held_only_while_a_binder_is_up():
    assert new_hold(NOW + MINUTE, 5 * MINUTE, NOW) == Hold(NOW + 5 * MINUTE)
    assert new_hold(NOW, 5 * MINUTE, NOW) is None
    assert new_hold(None, 5 * MINUTE, NOW) is None


def test_a_hold_ends_with_its_time_its_binder_or_its_cordon():
    annotations = {names.HOLD: Hold(NOW + 5 * MINUTE).encode()}
    held = node(annotations=annotations, unschedulable=True)
    assert held_until(held, NOW + MINUTE, NOW) == NOW + MINUTE
    assert held_until(held, NOW + 9 * MINUTE, NOW) == NOW + 5 * MINUTE
    assert held_until(held, NOW + 9 * MINUTE, NOW + 5 * MINUTE) is None
    assert held_until(held, None, NOW) is None
    assert held_until(node(annotations=annotations), NOW + MINUTE, NOW) is None


def test_an_instance_has_until_the_timeout_to_join():
    claim = NodeClaim(Meta("a", created_at=NOW), provider_id="i-1")
    assert wait_for_node(claim, MINUTE, "hint", NOW) == NOW + MINUTE
    assert wait_for_node(claim, MINUTE, "hint", NOW + MINUTE).reason == "RegistrationTimeout"
