import pytest

from provisioner.nodeclaim.interruption import InterruptionController
from provisioner.runtime.context import EVERYTHING
from rabbet.api import names
from rabbet.cloud.provider import Interruption, InterruptionKind
from tests.provisioner.rig import LARGE, ZONES


def receive(rig, kind):
    interruptions = InterruptionController(rig.context)
    rig.provider.queue = [Interruption(kind, ("new",), "receipt", "Reclaimed", "the cloud wants it back")]
    interruptions.reconcile(EVERYTHING)
    return interruptions


@pytest.mark.parametrize("kind", [InterruptionKind.SPOT_INTERRUPTED, InterruptionKind.REBALANCE_RECOMMENDED])
def test_an_interruption_that_comes_before_its_claim_has_a_provider_id_is_acted_on_then(rig, kind):
    rig.api.store("nodeclaims", {"metadata": {"name": "new"}, "spec": {}})
    interruptions = receive(rig, kind)
    assert not rig.claim("new").meta.is_deleting

    rig.join("new")
    for key in rig.take_due("interruption.early"):
        interruptions.reconcile_early(key)

    is_reclaimed = kind is InterruptionKind.SPOT_INTERRUPTED
    assert rig.claim("new").meta.is_deleting == is_reclaimed
    assert ("the cloud wants it back" in rig.told("Reclaimed")) == is_reclaimed
    assert rig.provider.avoided == [(LARGE.name, ZONES[0], names.SPOT)] * is_reclaimed


def test_an_interruption_that_could_not_be_acted_on_stays_in_the_queue(rig):
    rig.add_node("new")
    rig.api.refusals["DELETE nodeclaims/new"] = 503
    receive(rig, InterruptionKind.INSTANCE_STOPPED)
    assert len(rig.provider.queue) == 1

    rig.api.refusals.clear()
    receive(rig, InterruptionKind.INSTANCE_STOPPED)
    assert rig.provider.queue == []
