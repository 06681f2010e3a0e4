"""Writes launched instances onto their claims."""

from collections.abc import Sequence

import structlog

from provisioner.claims import patch_metadata, set_status
from provisioner.context import Context
from rabbet.api import names
from rabbet.api.claims import LAUNCHED, REGISTERED, NodeClaim
from rabbet.api.meta import UNKNOWN, Condition
from rabbet.api.offerings import InstanceType, Offering
from rabbet.cloud.provider import Instance
from rabbet.cluster.supplies import kubelet_of
from rabbet.kube.client import ConflictError, NotFoundError
from rabbet.kube.kinds import CLAIM_OF_ANY_PROVIDER, NODE_CLAIM

log = structlog.get_logger()

WAITING_FOR_NODE = Condition(REGISTERED, UNKNOWN, "NodeNotFound", "the instance has not joined the cluster yet")
_TRIES = 5


def hand_out(context: Context, instances: Sequence[Instance], claim_names: Sequence[str]) -> list[NodeClaim]:
    """Gives each instance that has no claim to a claim that has no instance. Returns the claims still without one.

    A claim that is being deleted gets one too, so that its termination ends the instance.
    """
    claims = context.watched.claims

    def empty_handed() -> list[NodeClaim]:
        return [claim for claim in map(claims.get, claim_names) if claim and not claim.is_launched]

    spare = [each for each in instances if not context.watched.claims_by_provider_id.first(each.provider_id)]
    spare.sort(key=lambda instance: (instance.is_ending, instance.provider_id))
    takers = sorted(empty_handed(), key=lambda claim: claim.meta.is_deleting)
    types = _types(context, takers[0]) if takers and spare else {}
    pairs = list(zip(takers, spare, strict=False))
    given = context.each(lambda pair: _record(context, *pair, types.get(pair[1].instance_type)), pairs)
    taken = {instance.provider_id for (_, instance), was_given in zip(pairs, given, strict=True) if was_given}
    _end_surplus(context, [each.provider_id for each in spare if each.provider_id not in taken and not each.is_ending])
    return [claim for claim in empty_handed() if not claim.meta.is_deleting]


def _types(context: Context, claim: NodeClaim) -> dict[str, InstanceType]:
    node_class = context.node_class(claim.class_name)
    if node_class is None:
        return {}
    kubelet = kubelet_of(context.pool(claim.pool_name), node_class)
    return {each.name: each for each in context.provider.instance_types(node_class, kubelet)}


def _record(context: Context, claim: NodeClaim, instance: Instance, instance_type: InstanceType | None) -> bool:
    offering = instance_type.offering(instance.zone, instance.capacity_type) if instance_type else None
    offering = offering or Offering(instance.zone, instance.capacity_type, 0)
    labels = {
        # Clears what an earlier, interrupted try wrote for another instance.
        **dict.fromkeys(names.INSTANCE_LABELS & claim.meta.labels.keys()),
        **(instance_type.labels if instance_type else {names.INSTANCE_TYPE: instance.instance_type}),
        **offering.labels,
        names.NODE_CLASS: claim.class_name,
    }
    status = {
        "providerID": instance.provider_id,
        "imageID": instance.image_id,
        "capacity": (instance_type.capacity if instance_type else claim.requests).to_quantities(),
        "allocatable": (instance_type.allocatable if instance_type else claim.requests).to_quantities(),
    }
    # After a switch back, Karpenter keeps a class's earlier profile only while a claim names it.
    stored = context.watched.classes.get(claim.class_name)
    profile = instance.profile or (stored.status.get("instanceProfile") if stored else None)
    for tries_left in reversed(range(_TRIES)):
        try:
            claim = patch_metadata(context, claim, labels=labels, annotations={names.INSTANCE_PROFILE: profile})
            set_status(context, claim, Condition.met(LAUNCHED), WAITING_FOR_NODE, fields=status)
            break
        except NotFoundError:
            return False
        except ConflictError:
            fresh = context.client.get(NODE_CLAIM, claim.name)
            if fresh is None:
                return False
            if not tries_left or context.watched.claims.record(fresh).is_launched:
                raise
            claim = fresh
    what = f"{instance.instance_type} {instance.capacity_type} in {instance.zone}"
    context.events.normal(NODE_CLAIM, claim.meta, "Launched", f"{what}: {instance.provider_id}")
    log.info("launched", claim=claim.name, provider_id=instance.provider_id, instance=what)
    return True


def _end_surplus(context: Context, provider_ids: Sequence[str]) -> None:
    """Their claims went while they were being launched. Garbage collection would find them too, but later."""
    # The cache may not show a write whose answer was lost, and an instance that has joined needs draining.
    owned = {claim.provider_id for claim in context.client.list(CLAIM_OF_ANY_PROVIDER)} if provider_ids else set()
    joined = context.watched.nodes_by_provider_id
    if surplus := [each for each in provider_ids if each not in owned and not joined.first(each)]:
        context.turn.require()
        log.info("terminating instances whose claims have gone", provider_ids=surplus)
        context.provider.terminate(surplus)
