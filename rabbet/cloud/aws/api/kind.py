"""Where EC2NodeClasses live in the Kubernetes API."""

from rabbet.api.karpenter.nodeclass import NodeClass
from rabbet.api.karpenter.ownership import CLASS_GROUP, CLASS_KIND
from rabbet.api.karpenter.stored import Stored
from rabbet.kube.kinds import Kind, Raw


# The validator is slow to import, and the extender never needs it.
def _decode(raw: Raw) -> Stored[NodeClass]:
    from rabbet.cloud.aws.api.validate import decode_class

    return decode_class(raw)


EC2_NODE_CLASS = Kind(f"{CLASS_GROUP}/v1", CLASS_KIND, "ec2nodeclasses", _decode)
