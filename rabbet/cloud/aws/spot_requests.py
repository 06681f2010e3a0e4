"""Polls spot requests for interruptions, for a cluster with no working interruption queue."""

from rabbet.cloud.aws import tags
from rabbet.cloud.aws.clients.ec2 import Ec2
from rabbet.cloud.aws.errors import AwsError
from rabbet.cloud.aws.interruptions import interruption
from rabbet.cloud.provider import CloudError, Interruption, InterruptionKind

# When EC2 wants its capacity back, the request is closed as `instance-terminated-no-capacity` at once, while the
# instance still has its two minutes to run. It is never marked for termination, and its state is no longer `active`.
# An instant fleet's instances can only be terminated, so the codes for stopping do not occur.
_INTERRUPTED = (
    "marked-for-termination",
    "instance-terminated-no-capacity",
    "instance-terminated-capacity-oversubscribed",
    "instance-terminated-by-price",
    "instance-terminated-by-experiment",
)


def poll_interruptions(ec2: Ec2, cluster_name: str) -> list[Interruption]:
    """The cluster's interrupted spot instances.

    A request has its launch template's tags, as Karpenter's do, and stays listed for four hours after it ends.
    """
    try:
        found = ec2.spot_requests({**tags.ownership_filters(cluster_name), "status-code": _INTERRUPTED})
    except AwsError as error:
        if error.code == "UnauthorizedOperation":
            raise CloudError("Denied", "the provisioner's role lacks ec2:DescribeSpotInstanceRequests") from None
        raise
    return [
        interruption(InterruptionKind.SPOT_INTERRUPTED, (each.instance_id,))
        for each in found
        if each.instance_id and tags.is_owned(cluster_name, each.tags)
    ]
