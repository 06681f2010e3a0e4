"""Ownership tags on AWS resources. The IAM policy has conditions on them."""

from collections.abc import Mapping

from rabbet.api import names
from rabbet.cloud.aws.api.ec2nodeclass import EC2NodeClass

CLUSTER_NAME = "eks:eks-cluster-name"
CLAIM = "karpenter.sh/nodeclaim"
TOKEN = "rabbet.sh/launch-token"
# EC2 allows 50. Rabbet sets five at launch and two after it.
MOST_USER_TAGS = 43


def cluster_key(cluster_name: str) -> str:
    return f"kubernetes.io/cluster/{cluster_name}"


def class_tags(cluster_name: str, node_class: EC2NodeClass) -> dict[str, str]:
    ours = {cluster_key(cluster_name): "owned", CLUSTER_NAME: cluster_name, names.NODE_CLASS: node_class.name}
    return dict(node_class.spec.tags) | ours


def launch_tags(cluster_name: str, node_class: EC2NodeClass, pool_name: str) -> dict[str, str]:
    return class_tags(cluster_name, node_class) | {names.NODE_POOL: pool_name}


def ownership_filters(cluster_name: str) -> dict[str, list[str]]:
    """Filters that narrow a listing to this cluster; `is_owned` decides."""
    return {f"tag:{cluster_key(cluster_name)}": ["owned"], "tag-key": [names.NODE_POOL]}


def is_owned(cluster_name: str, tags: Mapping[str, str]) -> bool:
    """Whether a resource is this cluster's.

    True of what Karpenter made, and never of a managed node group's instances.
    """
    return (
        tags.get(cluster_key(cluster_name)) == "owned"
        and names.NODE_POOL in tags
        and names.NODE_CLASS in tags
        and tags.get(CLUSTER_NAME, cluster_name) == cluster_name
    )


def tag_list(tags: Mapping[str, str]) -> list[dict[str, str]]:
    return [{"Key": key, "Value": value} for key, value in sorted(tags.items())]


def tag_specifications(tags: Mapping[str, str], *resource_types: str) -> list[dict[str, object]]:
    return [{"ResourceType": kind, "Tags": tag_list(tags)} for kind in resource_types]


def tag_problem(node_class: EC2NodeClass) -> str | None:
    tags = dict(node_class.spec.tags)
    if len(tags.keys() - {"Name"}) > MOST_USER_TAGS:
        return f"there are {len(tags)}, and EC2 allows {MOST_USER_TAGS} beside Rabbet's own; remove some"
    for key, value in tags.items():
        if key.lower().startswith("aws:") or key == TOKEN:
            return f"the key {key!r} is reserved; use another"
        if len(key) > 128 or len(value) > 256:
            return f"{key[:40]!r} is too long; EC2 allows 128 characters in a key and 256 in a value"
    return None
