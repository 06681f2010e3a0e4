"""Finds out which autoscaler runs the cluster, from which namespace, and in which region."""

import os
from datetime import datetime, timedelta
from typing import TypeVar

from rabbet.api.meta import Object
from rabbet.kube.client import ApiError, Client
from rabbet.kube.kinds import Kind
from rabbet.kube.leader_election import Lease
from rabbet.state.objects import Objects
from rabbet.state.zones import FALLBACK_REGION, named_region

T = TypeVar("T", bound=Object)

PROVISIONER_DEPLOYMENT = "rabbet-provisioner"
BINDER_LEASE = "rabbet-binder"
USUAL_NAMESPACE = "kube-system"
RABBET, KARPENTER = "Rabbet", "Karpenter"

# The Lease's time comes from another machine's clock.
_CLOCK_ALLOWANCE = timedelta(seconds=15)


def find_all_named(client: Client, kind: Kind[T], name: str, namespace: str | None) -> list[T]:
    """The objects of that name in all namespaces; on a 403, in the given namespace or the usual one."""
    try:
        return client.list(kind, fields=f"metadata.name={name}")
    except ApiError as error:
        if error.status != 403:
            raise
        return [*filter(None, [client.get(kind, f"{namespace or USUAL_NAMESPACE}/{name}")])]


def find_named(client: Client, kind: Kind[T], name: str, namespace: str | None) -> T | None:
    """The object in the given namespace, or else in any. Raises a 403 only if the usual one is forbidden."""
    if namespace:
        return client.get(kind, f"{namespace}/{name}")
    found = find_all_named(client, kind, name, None)
    return min(found, key=lambda each: (each.meta.namespace != USUAL_NAMESPACE, each.meta.namespace), default=None)


def leader_of(lease: Lease | None, now: datetime) -> str | None:
    """The autoscaler that holds the Lease. Both use the same one, and Rabbet marks its identity."""
    if lease is None or not lease.spec.holder_identity or lease.spec.renew_time is None:
        return None
    if lease.spec.renew_time + lease.duration + _CLOCK_ALLOWANCE < now:
        return None
    return RABBET if lease.is_rabbets else KARPENTER


def cluster_region(objects: Objects) -> str:
    subnets = (
        each for stored in objects.classes if isinstance(found := stored.status.get("subnets"), list) for each in found
    )
    zones = [str(each.get("zone")) for each in subnets if isinstance(each, dict)]
    return named_region(objects, zones) or os.environ.get("AWS_REGION") or FALLBACK_REGION
