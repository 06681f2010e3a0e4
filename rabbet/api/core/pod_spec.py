"""Reads the scheduling fields of a pod spec into `PodConstraints`, by the rules of kube-scheduler."""

from collections.abc import Mapping
from weakref import WeakValueDictionary

import msgspec
from msgspec import Struct, field
from msgspec.structs import replace

from rabbet.api import names
from rabbet.api.core.gang import SchedulingGroup, WorkloadReference
from rabbet.api.core.pod_constraints import DEFAULT_SCHEDULER, HostPort, PodConstraints, PodTerm, PreferredNodes, Spread
from rabbet.api.quantity import Quantity
from rabbet.api.requirements import Expression, Requirements
from rabbet.api.resources import CPU, MEMORY, NOTHING, PODS, Resources
from rabbet.api.selectors import (
    ANY_NODE,
    NodeTerm,
    WireLabelSelector,
    WireNodeSelector,
    WireNodeTerm,
    label_selector,
    node_terms,
)
from rabbet.api.taints import Toleration

REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"
_ONE_POD = Resources({PODS: 1})


class _Wire(Struct, rename="camel", omit_defaults=True, gc=False):
    pass


class WireResources(_Wire):
    requests: dict[str, Quantity] | None = None
    limits: dict[str, Quantity] | None = None


class _Port(_Wire):
    container_port: int = 0
    host_port: int = 0
    protocol: str = ""
    host_ip: str = field(default="", name="hostIP")


class _Container(_Wire):
    name: str = ""
    resources: WireResources | None = None
    ports: tuple[_Port, ...] = ()
    restart_policy: str = ""


class _PreferredNodes(_Wire):
    weight: int
    preference: WireNodeTerm


class _NodeAffinity(_Wire):
    required: WireNodeSelector | None = field(default=None, name=REQUIRED)
    preferred: tuple[_PreferredNodes, ...] = field(default=(), name=PREFERRED)


class _PodTerm(_Wire):
    topology_key: str
    label_selector: WireLabelSelector | None = None
    namespaces: tuple[str, ...] = ()
    namespace_selector: WireLabelSelector | None = None
    match_label_keys: tuple[str, ...] = ()
    mismatch_label_keys: tuple[str, ...] = ()


class _PreferredPods(_Wire):
    weight: int
    pod_affinity_term: _PodTerm


class _PodAffinity(_Wire):
    required: tuple[_PodTerm, ...] = field(default=(), name=REQUIRED)
    preferred: tuple[_PreferredPods, ...] = field(default=(), name=PREFERRED)


class _Affinity(_Wire):
    node_affinity: _NodeAffinity | None = None
    pod_affinity: _PodAffinity | None = None
    pod_anti_affinity: _PodAffinity | None = None


class _Spread(_Wire):
    topology_key: str
    max_skew: int
    when_unsatisfiable: str = "DoNotSchedule"
    label_selector: WireLabelSelector | None = None
    min_domains: int = 1
    node_affinity_policy: str = "Honor"
    node_taints_policy: str = "Ignore"
    match_label_keys: tuple[str, ...] = ()


class _Named(_Wire):
    name: str = ""


class _Present(_Wire):
    pass


class _ClaimSource(_Wire):
    claim_name: str


class _Volume(_Wire):
    name: str = ""
    persistent_volume_claim: _ClaimSource | None = None
    ephemeral: _Present | None = None
    aws_elastic_block_store: _Present | None = None
    gce_persistent_disk: _Present | None = None
    iscsi: _Present | None = None
    rbd: _Present | None = None

    @property
    def is_inline_disk(self) -> bool:
        return any((self.aws_elastic_block_store, self.gce_persistent_disk, self.iscsi, self.rbd))


class WirePodSpec(_Wire):
    """A pod spec as the API server sends it."""

    containers: tuple[_Container, ...] = ()
    init_containers: tuple[_Container, ...] = ()
    resources: WireResources | None = None
    overhead: dict[str, Quantity] | None = None
    node_name: str = ""
    node_selector: dict[str, str] | None = None
    affinity: _Affinity | None = None
    tolerations: tuple[Toleration, ...] = ()
    topology_spread_constraints: tuple[_Spread, ...] = ()
    volumes: tuple[_Volume, ...] = ()
    host_network: bool = False
    os: _Named | None = None
    priority: int = 0
    priority_class_name: str = ""
    scheduler_name: str = ""
    scheduling_gates: tuple[_Named, ...] = ()
    resource_claims: tuple[_Named, ...] = ()
    # Kubernetes 1.35 has the first, and later versions the second.
    workload_ref: WorkloadReference | None = None
    scheduling_group: SchedulingGroup | None = None
    termination_grace_period_seconds: int = 30

    def volume_claims(self, pod_name: str) -> tuple[str, ...]:
        return tuple(
            volume.persistent_volume_claim.claim_name if volume.persistent_volume_claim else f"{pod_name}-{volume.name}"
            for volume in self.volumes
            if volume.persistent_volume_claim or volume.ephemeral
        )


_known: WeakValueDictionary[bytes, PodConstraints] = WeakValueDictionary()
_encode = msgspec.json.Encoder().encode


def read_constraints(
    spec: WirePodSpec,
    namespace: str,
    labels: Mapping[str, str],
    running: Mapping[str, Mapping[str, Quantity]] | None = None,
) -> PodConstraints:
    """A spec's constraints. `running` has the requests that containers really hold, by name, during a resize."""
    has_inline_disk = any(volume.is_inline_disk for volume in spec.volumes)
    keyed = {key: labels[key] for key in _label_keys(spec) if key in labels}
    shared = replace(spec, node_name="", volumes=(), workload_ref=None, scheduling_group=None)
    key = _encode((shared, namespace, keyed, running, has_inline_disk))
    constraints = _known.get(key)
    if constraints is None:
        constraints = _known[key] = _constraints(spec, namespace, keyed, running or {}, has_inline_disk)
    return constraints


def _label_keys(spec: WirePodSpec) -> list[str]:
    keys = [key for spread in spec.topology_spread_constraints for key in spread.match_label_keys]
    if spec.affinity:
        for side in filter(None, (spec.affinity.pod_affinity, spec.affinity.pod_anti_affinity)):
            for term in (*side.required, *(preferred.pod_affinity_term for preferred in side.preferred)):
                keys += term.match_label_keys + term.mismatch_label_keys
    return keys


def _constraints(
    spec: WirePodSpec,
    namespace: str,
    labels: Mapping[str, str],
    running: Mapping[str, Mapping[str, Quantity]],
    has_inline_disk: bool,
) -> PodConstraints:
    affinity = spec.affinity or _Affinity()
    nodes = affinity.node_affinity or _NodeAffinity()
    near, apart = affinity.pod_affinity or _PodAffinity(), affinity.pod_anti_affinity or _PodAffinity()
    selector = Requirements.of_labels(spec.node_selector or {})
    terms = node_terms(nodes.required.node_selector_terms or ()) if nodes.required else ANY_NODE
    terms = tuple(NodeTerm(term.labels & selector, term.fields) for term in terms)

    def required(side: _PodAffinity) -> tuple[PodTerm, ...]:
        return tuple(_pod_term(term, 0, namespace, labels) for term in side.required)

    def preferred(side: _PodAffinity) -> tuple[PodTerm, ...]:
        return tuple(_pod_term(each.pod_affinity_term, each.weight, namespace, labels) for each in side.preferred)

    operators = {toleration.operator for toleration in spec.tolerations} - {"", "Equal", "Exists"}
    return PodConstraints(
        requests=_requests(spec, running),
        node_terms=terms,
        preferred_nodes=tuple(
            PreferredNodes(each.weight, term) for each in nodes.preferred for term in node_terms([each.preference])
        ),
        tolerations=spec.tolerations,
        host_ports=_host_ports(spec),
        spreads=tuple(_spread(spread, labels) for spread in spec.topology_spread_constraints),
        affinity=required(near),
        anti_affinity=required(apart),
        preferred_affinity=preferred(near),
        preferred_anti_affinity=preferred(apart),
        os=spec.os.name if spec.os else "",
        priority=spec.priority,
        priority_class=spec.priority_class_name,
        scheduler_name=spec.scheduler_name or DEFAULT_SCHEDULER,
        has_resource_claims=bool(spec.resource_claims),
        is_pinned=_is_pinned(terms),
        unmodelled=(
            *(["a disk named in the pod itself"] if has_inline_disk else []),
            *(f"the toleration operator {operator}" for operator in sorted(operators)),
        ),
    )


def _is_pinned(terms: tuple[NodeTerm, ...]) -> bool:
    def only_node(term: NodeTerm) -> str | None:
        for allowed in (term.fields.get("metadata.name"), term.labels.get(names.HOSTNAME)):
            if not allowed.is_open and len(allowed.values) == 1:
                return next(iter(allowed.values))
        return None

    nodes = set(map(only_node, terms))
    return len(nodes) == 1 and None not in nodes


def _requests(spec: WirePodSpec, running: Mapping[str, Mapping[str, Quantity]]) -> Resources:
    def of(container: _Container) -> Resources:
        given = container.resources or WireResources()
        # The API server fills absent requests from limits for a pod, but not for a template.
        asked = Resources.parse({**(given.limits or {}), **(given.requests or {})})
        return asked.at_least(Resources.parse(running.get(container.name, {})))

    sidecars = start_up = NOTHING
    for container in spec.init_containers:
        if container.restart_policy == "Always":
            sidecars += of(container)
        else:
            start_up = start_up.at_least(sidecars + of(container))
    total = Resources.total([sidecars, *map(of, spec.containers)]).at_least(start_up)
    if spec.resources:
        from_limits = {
            name: limit
            for name, limit in (spec.resources.limits or {}).items()
            if name not in total or name.startswith("hugepages-")
        }
        whole = Resources.parse({**from_limits, **(spec.resources.requests or {})})
        total = Resources({**total, **{n: v for n, v in whole.items() if n in (CPU, MEMORY) or n.startswith("hugep")}})
    total += Resources.parse(spec.overhead or {}) + _ONE_POD
    return Resources({name: amount for name, amount in total.items() if amount > 0})


def _host_ports(spec: WirePodSpec) -> tuple[HostPort, ...]:
    sidecars = (container for container in spec.init_containers if container.restart_policy == "Always")
    return tuple(
        HostPort(number, port.protocol or "TCP", port.host_ip or "0.0.0.0")
        for container in (*sidecars, *spec.containers)
        for port in container.ports
        if (number := port.host_port or (port.container_port if spec.host_network else 0)) > 0
    )


def _keyed_selector(
    wire: WireLabelSelector | None, labels: Mapping[str, str], same: tuple[str, ...], different: tuple[str, ...] = ()
) -> Requirements | None:
    selector = label_selector(wire)
    if selector is None:
        return None
    # Newer API servers have merged these keys already, with the values that the pod was created with.
    return selector & Requirements.parse(
        Expression(key, operator, (labels[key],))
        for operator, keys in (("In", same), ("NotIn", different))
        for key in keys
        if key in labels
    )


def _pod_term(term: _PodTerm, weight: int, namespace: str, labels: Mapping[str, str]) -> PodTerm:
    selector = _keyed_selector(term.label_selector, labels, term.match_label_keys, term.mismatch_label_keys)
    namespaces = term.namespaces or (() if term.namespace_selector else (namespace,))
    return PodTerm(term.topology_key, selector, frozenset(namespaces), label_selector(term.namespace_selector), weight)


def _spread(spread: _Spread, labels: Mapping[str, str]) -> Spread:
    return Spread(
        spread.topology_key,
        _keyed_selector(spread.label_selector, labels, spread.match_label_keys),
        spread.max_skew,
        is_required=spread.when_unsatisfiable != "ScheduleAnyway",
        min_domains=spread.min_domains,
        honors_node_affinity=spread.node_affinity_policy != "Ignore",
        honors_taints=spread.node_taints_policy == "Honor",
    )
