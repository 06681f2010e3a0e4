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

# The Lease was stamped by another machine's clock.
_CLOCK_ALLOWANCE = timedelta(seconds=15)


def find_all_named(client: Client, kind: Kind[T], name: str, namespace: str | None) -> list[T]:
    """In every namespace. One who may not list those gets it from the namespace given, or else the usual one."""
    try:
        return client.list(kind, fields=f"metadata.name={name}")
    except ApiError as error:
        if error.status != 403:
            raise
        return [*filter(None, [client.get(kind, f"{namespace or USUAL_NAMESPACE}/{name}")])]


def find_named(client: Client, kind: Kind[T], name: str, namespace: str | None) -> T | None:
    """In the namespace given, or else in any. Raises a 403 only if even the usual namespace is forbidden."""
    if namespace:
        return client.get(kind, f"{namespace}/{name}")
    found = find_all_named(client, kind, name, None)
    return min(found, key=lambda each: (each.meta.namespace != USUAL_NAMESPACE, each.meta.namespace), default=None)


def leader_of(lease: Lease | None, now: datetime) -> str | None:
    """Rabbet takes Karpenter's own Lease, and marks its identity."""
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
