from datetime import timedelta

from provisioner.termination import Termination
from rabbet.api.claims import INSTANCE_TERMINATING
from rabbet.kube.kinds import NODE_CLAIM, VOLUME_ATTACHMENT


def test_a_volume_that_never_detaches_keeps_the_instance_only_for_the_grace_period(rig):
    rig.add_node("old", terminationGracePeriod="10m")
    spec = {"nodeName": "old", "attacher": "ebs.csi.aws.com", "source": {"persistentVolumeName": "data"}}
    rig.api.store(VOLUME_ATTACHMENT.plural, {"metadata": {"name": "attached"}, "spec": spec})
    rig.api.delete(NODE_CLAIM, rig.claim("old").meta)
    termination = Termination(rig.context)

    def is_ending_after(minutes):
        rig.now += timedelta(minutes=minutes)
        termination._reconcile("claim/old")
        return bool(rig.claim("old").true_since(INSTANCE_TERMINATING))

    assert [is_ending_after(minutes) for minutes in (0, 9, 1)] == [False, False, True]
