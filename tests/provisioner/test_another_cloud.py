"""The provisioner on a cloud that is not AWS."""

from provisioner.nodeclaim.launch import LaunchController
from provisioner.nodeclass import NodeClassController
from provisioner.provisioning.controller import ProvisioningController
from provisioner.runtime.context import EVERYTHING
from rabbet.api.meta import READY, is_true
from tests.cloud import fake


def test_a_pending_pod_gets_an_instance_through_the_clouds_own_kind_of_nodeclass(rig):
    NodeClassController(rig.context).reconcile("default")
    assert is_true(rig.informers.classes.get("default").conditions, READY)

    rig.add_pod("web")
    ProvisioningController(rig.context).reconcile(EVERYTHING)
    launcher = LaunchController(rig.context)
    launcher.reconcile_batches(EVERYTHING)
    for token in rig.take_due("nodeclaim.launch"):
        launcher.reconcile(token)

    (claim,), (instance,) = rig.claims(), rig.provider.instances()
    assert (claim.provider_id, claim.meta.annotations["fake.example/rack"]) == (instance.provider_id, "1")
    reference = rig.api.objects["nodeclaims"][claim.name]["spec"]["nodeClassRef"]
    assert (reference["group"], reference["kind"]) == (fake.CLASS_KIND.group, fake.CLASS_KIND.name)
