"""The nodes that a forecast starts from: Karpenter's at first, and its own after a restart."""

from collections.abc import Mapping
from datetime import datetime
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from provisioner.observer.workloads import group_of
from provisioner.simulation.api_server import as_manifest
from rabbet.api import names
from rabbet.api.core.node import Node
from rabbet.api.karpenter.nodeclaim import DISRUPTION_REASON, NodeClaim
from rabbet.api.meta import READY, Condition, Meta
from rabbet.api.requirements import ANYTHING
from rabbet.api.taints import CORDONED, is_disruption_taint, is_temporary
from rabbet.state.informers import InformersWithNodePools

_KEPT_ANNOTATIONS = ("karpenter.", "rabbet.sh/")
_UNDER_WAY = (names.MOVE, names.RESERVATION, names.STAYS, names.HOLD)


class SavedNode(Struct, frozen=True):
    """A NodeClaim and its node as manifests, without whatever was under way."""

    claim: dict[str, Any]
    node: dict[str, Any]
    groups: list[str]
    """One for each of its pods."""
    drivers: Mapping[str, int | None] = {}


def saved_nodes(informers: InformersWithNodePools) -> list[SavedNode]:
    """Those that have started and are not being deleted. The pods of the others will be pending."""
    saved = []
    for claim in informers.claims.all():
        node = informers.nodes_by_provider_id.first(claim.provider_id)
        if node and claim.is_initialized and not claim.meta.is_deleting:
            pods, csi = informers.pods_by_node.get(node.meta.name), informers.csi_nodes.get(node.meta.name)
            groups = sorted(group_of(pod) for pod in pods if pod.is_active and not pod.belongs_to_node)
            manifests = as_manifest(_claim_manifest(claim, informers)), as_manifest(_node_manifest(node))
            saved.append(SavedNode(*manifests, groups, csi.drivers if csi else {}))
    # Nodes of one type have most in common, which compresses only if they are close together.
    return sorted(saved, key=lambda each: each.node["metadata"]["labels"].get(names.INSTANCE_TYPE, ""))


def sizes_of(item: Any) -> dict[str, object]:
    """The status fields of a node, a NodeClaim or an instance type."""
    return {"capacity": item.capacity.to_quantities(), "allocatable": item.allocatable.to_quantities()}


def _metadata(meta: Meta) -> dict[str, str | datetime | Mapping[str, str] | None]:
    kept = {k: v for k, v in meta.annotations.items() if k.startswith(_KEPT_ANNOTATIONS) and k not in _UNDER_WAY}
    return {"name": meta.name, "labels": meta.labels, "annotations": kept, "creationTimestamp": meta.created_at}


def _claim_manifest(claim: NodeClaim, informers: InformersWithNodePools) -> dict[str, object]:
    status = {
        "providerID": claim.provider_id,
        "nodeName": claim.node_name,
        "imageID": claim.image_id,
        "conditions": [replace(each, message="") for each in claim.conditions if each.type != DISRUPTION_REASON],
    }
    spec = replace(claim, requirements=ANYTHING).spec_manifest(informers.classes.kind.class_type)
    return {"metadata": _metadata(claim.meta), "spec": spec, "status": status | sizes_of(claim)}


def _node_manifest(node: Node) -> dict[str, object]:
    """As a healthy node: nothing would ever tell the forecast that a passing trouble had ended."""
    lasting = [t for t in node.taints if not (is_disruption_taint(t) or is_temporary(t) or t.is_same_kind(CORDONED))]
    spec = {"providerID": node.provider_id, "taints": lasting, "unschedulable": node.is_cordoned and not node.is_held}
    status = {"conditions": [Condition.met(READY)], **sizes_of(node)}
    return {"metadata": _metadata(node.meta), "spec": spec, "status": status}
