"""The labels that a node will have, worked out before it is launched."""

from collections.abc import Mapping

from rabbet.api import names
from rabbet.api.karpenter.instance_type import InstanceType, Offering
from rabbet.api.karpenter.nodepool import NodePool

# DaemonSets may select these, so a node that is sized without them can be too small.
ADDED_LATER = {names.REGISTERED: "true", names.INITIALIZED: "true"}


def node_labels(
    pool: NodePool, instance_type: InstanceType, offering: Offering, custom: Mapping[str, str] | None = None
) -> dict[str, str]:
    """The registered node's labels, except its hostname. `custom` has the values chosen for custom labels."""
    return names.with_legacy_labels(
        {**(custom or {}), **pool.node_labels, **instance_type.labels, **offering.labels, **ADDED_LATER}
    )
