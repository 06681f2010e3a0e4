from datetime import timedelta

from provisioner.nodeclaim.health import HealthController
from provisioner.runtime.context import EVERYTHING
from rabbet.api.meta import timestamp


def test_a_claim_that_cannot_be_patched_does_not_keep_another_from_repair(rig):
    for index in range(10):
        rig.add_node(f"n{index}")
    sick = {"type": "Ready", "status": "False", "lastTransitionTime": timestamp(rig.now)}
    for name in ("n0", "n1"):
        rig.api.edit("nodes", name, {"status": {"conditions": [sick]}})
    rig.api.refusals["PATCH nodeclaims/n0"] = 403
    rig.now += timedelta(hours=1)

    HealthController(rig.context).reconcile(EVERYTHING)

    assert (rig.claim("n0").meta.is_deleting, rig.claim("n1").meta.is_deleting) == (False, True)
