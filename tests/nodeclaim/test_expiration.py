from datetime import timedelta

from msgspec.structs import replace

from rabbet.api.karpenter.nodeclaim import NodeClaim
from rabbet.api.karpenter.stored import Stored
from rabbet.api.meta import Meta
from rabbet.nodeclaim.expiration import is_spared, time_to_expiry
from tests.builders import NOW, pool

HOUR = timedelta(hours=1)
CLAIM = NodeClaim(Meta("a", created_at=NOW), expire_after=HOUR)


def test_a_nodeclaim_is_due_at_its_expire_after():
    assert time_to_expiry(CLAIM, NOW) == HOUR
    assert time_to_expiry(CLAIM, NOW + 2 * HOUR) == timedelta()
    assert time_to_expiry(replace(CLAIM, expire_after=None), NOW) is None
    assert time_to_expiry(replace(CLAIM, meta=replace(CLAIM.meta, deleted_at=NOW)), NOW) is None


def test_a_node_is_spared_if_nothing_could_replace_it_or_its_expiry_is_graceful():
    forceful = Stored(Meta("default"), pool())
    assert not is_spared(forceful, "the class")
    assert not is_spared(None, None)
    assert is_spared(forceful, None)
    assert is_spared(replace(forceful, value=None), None)
    assert is_spared(replace(forceful, value=pool(is_v1beta1=True)), "the class")
