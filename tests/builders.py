"""Small builders of values. Pods and nodes go through the real decoders."""

import itertools
from datetime import UTC, datetime

import msgspec
from msgspec.structs import replace

from rabbet.api import names
from rabbet.api.commitment import ANY_FAMILY, Commitment
from rabbet.api.core.node import decode_node
from rabbet.api.core.pod import decode_pod
from rabbet.api.core.workloads import decode_daemon_set
from rabbet.api.karpenter.capacity_reservation import CapacityReservation
from rabbet.api.karpenter.instance_type import InstanceType, Offering
from rabbet.api.karpenter.nodepool import NodePool
from rabbet.api.meta import Meta
from rabbet.api.requirements import Expression, Requirements
from rabbet.api.resources import Resources
from rabbet.scheduling.prepaid import Prepaid
from rabbet.schema import aws_labels

NOW = datetime(2026, 6, 1, 12, tzinfo=UTC)
_serial = itertools.count()


def resources(**amounts):
    return Resources.parse({name.replace("_", "-"): amount for name, amount in amounts.items()})


def requirements(*expressions):
    """Each is (key, operator, *values)."""
    return Requirements.parse(Expression(key, operator, tuple(values)) for key, operator, *values in expressions)


def pod_spec(cpu=None, memory=None, requests=None, **spec):
    asked = {name: amount for name, amount in {"cpu": cpu, "memory": memory, **(requests or {})}.items() if amount}
    return {"containers": [{"name": "main", "image": "app", "resources": {"requests": asked}}], **spec}


def pod(name=None, *, namespace="default", labels=None, annotations=None, owner=None, status=None, **spec):
    """`owner` is "name" for a ReplicaSet, or "Kind/name". Other keywords are `cpu`, `memory` or pod spec fields."""
    name = name or f"pod-{next(_serial):06}"
    metadata = {"name": name, "namespace": namespace, "uid": f"uid-{namespace}-{name}"}
    metadata |= {"labels": labels or {}, "annotations": annotations or {}}
    if owner:
        kind, _, owner_name = owner.rpartition("/")
        reference = {"kind": kind or "ReplicaSet", "name": owner_name, "uid": f"uid-{owner_name}", "controller": True}
        metadata["ownerReferences"] = [reference]
    if status is None and spec.get("nodeName"):
        status = {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}
    elif status is None:
        status = {"conditions": [{"type": "PodScheduled", "status": "False", "reason": "Unschedulable"}]}
    return decode_pod(msgspec.json.encode({"metadata": metadata, "spec": pod_spec(**spec), "status": status}))


def replicas(count, owner="web", *, labels=None, **keywords):
    labels = {"app": owner.rpartition("/")[2]} if labels is None else labels
    return tuple(pod(owner=owner, labels=labels, **keywords) for _ in range(count))


def daemon_set(name="agent", *, namespace="kube-system", labels=None, **spec):
    template = {"metadata": {"labels": labels or {"app": name}}, "spec": pod_spec(**spec)}
    metadata = {"name": name, "namespace": namespace, "uid": f"uid-{name}"}
    return decode_daemon_set(msgspec.json.encode({"metadata": metadata, "spec": {"template": template}}))


def node(name="node", *, cpu="4", memory="16Gi", pods=110, labels=None, annotations=None, ready=True, **spec):
    metadata = {"name": name, "uid": f"uid-{name}", "annotations": annotations or {}}
    metadata["labels"] = {names.HOSTNAME: name, **(labels or {})}
    size = {"cpu": cpu, "memory": memory, "pods": pods}
    status = {"capacity": size, "allocatable": size, "conditions": [{"type": "Ready", "status": str(ready)}]}
    spec = {"providerID": f"aws:///a/i-{name}", **spec}
    return decode_node(msgspec.json.encode({"metadata": metadata, "spec": spec, "status": status}))


def pool(name="default", *, meta=None, **fields):
    return NodePool(meta or Meta(name, uid=f"uid-{name}"), **{"class_name": "default", **fields})


def instance_type(name, cpu, memory, price, *, pods=110, zones="abc", spot=None, labels=None, extra=None, **fields):
    """`cpu` and `memory` are allocatable. `spot` is the spot price, where there is one."""
    allocatable = Resources.parse({"cpu": cpu, "memory": memory, "pods": pods, "ephemeral-storage": "17Gi"})
    allocatable += Resources.parse(extra or {})
    capacity = Resources({**allocatable, "cpu": -(-allocatable["cpu"] // 1000) * 1000})
    family, _, size = name.partition(".")
    labels = {
        names.INSTANCE_TYPE: name,
        names.ARCH: "amd64",
        names.OS: "linux",
        aws_labels.INSTANCE_PREFIX + "family": family,
        aws_labels.INSTANCE_PREFIX + "size": size,
        **(labels or {}),
    }
    prices = {names.ON_DEMAND: price, **({names.SPOT: spot} if spot else {})}
    offerings = tuple(Offering(zone, kind, amount) for zone in zones for kind, amount in prices.items())
    return InstanceType(name, labels, capacity, allocatable, offerings, **fields)


def with_reservation(types, reservation_id, name, free, zone="a"):
    """The types, one of them with a capacity reservation."""

    def reserved(kind):
        own = {
            "capacity_type": names.RESERVED,
            "capacity_reservation": CapacityReservation(reservation_id),
            "free": free,
        }
        return replace(kind, offerings=(*kind.offerings, replace(kind.offering(zone, names.ON_DEMAND), **own)))

    return tuple(reserved(each) if each.name == name else each for each in types)


def committed(**list_prices):
    """Commitments for so many dollars an hour of nodes, by family."""
    scopes = {name: {} if name == ANY_FAMILY else {FAMILY: name} for name in list_prices}
    return Prepaid.of(Commitment(name, scopes[name], price / 2, 0.5) for name, price in list_prices.items())


FAMILY = aws_labels.INSTANCE_PREFIX + "family"
M5 = (
    instance_type("m5.large", "1930m", "6903Mi", 0.096, pods=29),
    instance_type("m5.xlarge", "3920m", "14162Mi", 0.192, pods=58),
    instance_type("m5.2xlarge", "7910m", "29317Mi", 0.384, pods=58),
)
