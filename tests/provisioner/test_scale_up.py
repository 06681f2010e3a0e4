import pytest

from provisioner.context import EVERYTHING
from provisioner.scale_up import ScaleUp


@pytest.mark.parametrize(("has_gone", "bought"), [(False, 0), (True, 1)])
def test_a_node_keeps_its_share_of_the_limits_while_its_move_can_be_backed_out(rig, has_gone, bought):
    rig.set_pool(limits={"cpu": "4"})
    rig.add_node("old")
    rig.add_pod("web", "old")
    rig.drift("old")
    rig.choose()
    rig.join_bought()
    if has_gone:
        rig.api.delete(rig.watched.claims.kind, rig.claim("old").meta)
    scale_up = ScaleUp(rig.context)
    rig.add_pod("pending")
    scale_up._batch.close_if_due = lambda: None

    scale_up._reconcile(EVERYTHING)

    assert rig.api.count("POST nodeclaims") == 1 + bought
