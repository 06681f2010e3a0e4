"""Builders for the planner's tests."""

from collections import Counter

from rabbet.api import names
from rabbet.api.core.volumes import EBS_DRIVER, Storage, StorageClass, Volume, VolumeClaim
from rabbet.api.meta import Meta
from rabbet.api.selectors import ANY_NODE, NodeTerm
from rabbet.cloud.aws.api.traits import AWS_TRAITS
from rabbet.planner.options import Options
from rabbet.planner.plan import plan
from rabbet.scheduling.snapshot import NodePoolState, Snapshot, StateNode
from tests.builders import M5, pool, requirements, resources
from tests.planner.invariants import assert_sound

REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"


def host(name="node", *, zone="a", cpu="4", memory="16Gi", labels=None, pods=(), **fields):
    labels = {names.HOSTNAME: name, names.OS: "linux", **({names.ZONE: zone} if zone else {}), **(labels or {})}
    return StateNode(name, labels, resources(cpu=cpu, memory=memory, pods=110), pods=tuple(pods), **fields)


def pool_state(name="default", types=M5, *, requires=(), limits=None, in_use=None, paused="", **fields):
    fields |= {"limits": resources(**limits or {})}
    fields.setdefault("requirements", requirements(*requires))
    return NodePoolState(pool(name, **fields), tuple(types), AWS_TRAITS, resources(**in_use or {}), paused)


def spread(key=names.ZONE, app="web", skew=1, **fields):
    return {"topologyKey": key, "maxSkew": skew, "labelSelector": {"matchLabels": {"app": app}}, **fields}


def term(key=names.HOSTNAME, app="web", **fields):
    return {"topologyKey": key, "labelSelector": {"matchLabels": {"app": app}}, **fields}


def near(*terms):
    return {"podAffinity": {REQUIRED: list(terms)}}


def apart(*terms):
    return {"podAntiAffinity": {REQUIRED: list(terms)}}


def rather(kind, *terms):
    """`kind` is "podAffinity" or "podAntiAffinity"; the terms come heaviest first."""
    return {kind: {PREFERRED: [{"weight": 100 - i, "podAffinityTerm": each} for i, each in enumerate(terms)]}}


def node_term(*expressions):
    return {"matchExpressions": [{"key": k, "operator": op, "values": values} for k, op, *values in expressions]}


def on_nodes(*terms):
    return {"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": list(terms)}}}


def rather_on(*terms):
    return {"nodeAffinity": {PREFERRED: [{"weight": 100 - i, "preference": each} for i, each in enumerate(terms)]}}


def with_port(port, cpu="100m", **fields):
    ports = [{"containerPort": 80, "hostPort": port, **fields}]
    return [{"name": "main", "ports": ports, "resources": {"requests": {"cpu": cpu}}}]


def mounting(*claims):
    return [{"name": claim, "persistentVolumeClaim": {"claimName": claim}} for claim in claims]


def storage(bound=None, unbound=(), *, class_zones="", modes=(), waits=True):
    """`bound` has a zone for each claim. The others are of the default class."""

    def in_zones(zones):
        return (NodeTerm(requirements(("topology.ebs.csi.aws.com/zone", "In", *zones))),) if zones else ANY_NODE

    bound, done = bound or {}, {"pv.kubernetes.io/bind-completed": "yes"}
    claims = [VolumeClaim(Meta(name, "default", annotations=done), name, "gp3", modes, "Bound") for name in bound]
    claims += [VolumeClaim(Meta(name, "default"), access_modes=modes) for name in unbound]
    default = Meta("gp3", annotations={"storageclass.kubernetes.io/is-default-class": "true"})
    return Storage(
        {claim.meta.key: claim for claim in claims},
        {name: Volume(Meta(name), in_zones(zone), EBS_DRIVER) for name, zone in bound.items()},
        {"gp3": StorageClass(default, EBS_DRIVER, waits, in_zones(class_zones))},
    )


def planned(pods, *pool_states, options=None, **snapshot):
    """The plan for the pods, once it has been seen to keep every promise. The default supply is three m5 sizes."""
    snapshot = {name: tuple(value) if isinstance(value, list) else value for name, value in snapshot.items()}
    whole = Snapshot(pool_states or (pool_state(),), pending=tuple(pods), **snapshot)
    result = plan(whole, options or Options())
    assert_sound(whole, result)
    return result


def types_of(result):
    return sorted(node.instance_type.name for node in result.nodes)


def pods_by(result, key=names.ZONE):
    counts = Counter()
    for node in result.nodes:
        counts[node.labels.get(key)] += len(node.pods)
    return dict(counts)


def allowed(node, key):
    return sorted(node.requirements.get(key).values)


def only_refusal(result):
    (unplaced,) = result.unplaced
    (refusal,) = unplaced.refusals
    return refusal
