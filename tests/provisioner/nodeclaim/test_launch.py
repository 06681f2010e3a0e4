from datetime import timedelta

import pytest

from provisioner.nodeclaim.launch import LaunchController
from provisioner.runtime.context import EVERYTHING
from rabbet.kube.client import ApiError


@pytest.fixture
def launcher(rig):
    for name in "ab":
        rig.api.store("nodeclaims", {"metadata": {"name": name}, "spec": {"nodeClassRef": {"name": "default"}}})
    return LaunchController(rig.context)


def test_a_claim_that_refuses_its_token_holds_up_no_other_and_is_deleted_in_the_end(rig, launcher):
    rig.api.refusals["PATCH nodeclaims/a"] = 403
    launcher.reconcile_batches(EVERYTHING)
    assert rig.take_due("nodeclaim.launch") == [rig.claim("b").attempt.token]
    assert (rig.told("LaunchFailed"), rig.claim("a").meta.is_deleting) == (["refused"], False)

    rig.now += timedelta(minutes=6)
    launcher.reconcile_batches(EVERYTHING)
    assert rig.claim("a").meta.is_deleting


def test_no_call_goes_out_while_it_is_unclear_which_claims_have_its_token(rig, launcher):
    rig.api.refusals["PATCH nodeclaims/a"] = 504
    with pytest.raises(ApiError):
        launcher.reconcile_batches(EVERYTHING)
    assert not rig.take_due("nodeclaim.launch")
