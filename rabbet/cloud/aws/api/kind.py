"""Where EC2NodeClasses live in the Kubernetes API."""

from rabbet.api.karpenter.nodeclass import NodeClass
from rabbet.api.karpenter.stored import Stored
from rabbet.kube.kinds import Kind, Raw


# The validator is slow to import, and the extender never needs it.
def _decode(raw: Raw) -> Stored[NodeClass]:
    from rabbet.cloud.aws.api.validate import decode_class

    return decode_class(raw)


EC2_NODE_CLASS = Kind("karpenter.k8s.aws/v1", "EC2NodeClass", "ec2nodeclasses", _decode)
