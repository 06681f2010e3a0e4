"""SCHEDULER_CONFIG: the part of kube-scheduler's configuration that Rabbet must know and cannot read."""

import re
from typing import Annotated, Literal

import msgspec
from msgspec import Struct

from rabbet.api.core.pod_constraints import Spread

_KEY = re.compile(r"([a-z0-9]([-a-z0-9.]{0,251}[a-z0-9])?/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?")
_Positive = Annotated[int, msgspec.Meta(ge=1)]
_Policy = Literal["Honor", "Ignore"]
_FORM = "podTopologySpread: {defaultConstraints: [{topologyKey: KEY, maxSkew: 1, whenUnsatisfiable: ScheduleAnyway}]}"


class _Strict(Struct, frozen=True, rename="camel", forbid_unknown_fields=True):
    pass


class _Constraint(_Strict, frozen=True):
    topology_key: str
    max_skew: _Positive
    when_unsatisfiable: Literal["DoNotSchedule", "ScheduleAnyway"]
    min_domains: _Positive = 1
    node_affinity_policy: _Policy = "Honor"
    node_taints_policy: _Policy = "Ignore"
    label_selector: object = None
    match_label_keys: tuple[str, ...] = ()


class _PodTopologySpread(_Strict, frozen=True):
    default_constraints: tuple[_Constraint, ...] | None = None


class _Config(_Strict, frozen=True):
    pod_topology_spread: _PodTopologySpread | None = None


def default_spreads(text: str) -> tuple[Spread, ...]:
    """The default constraints in a YAML or JSON document, without selectors. Raises ValueError."""
    if not text.strip():
        return ()
    try:
        config = msgspec.yaml.decode(text, type=_Config | None)
    except (msgspec.DecodeError, RecursionError) as error:
        problem = " ".join(str(error).split())
        raise ValueError(f"SCHEDULER_CONFIG: {problem}; give the document itself, as in {_FORM}") from None
    written = (config and config.pod_topology_spread and config.pod_topology_spread.default_constraints) or ()
    for index, each in enumerate(written):
        if problem := _problem(each, written[:index]):
            raise ValueError(f"SCHEDULER_CONFIG: podTopologySpread.defaultConstraints[{index}]{problem}")
    return tuple(
        Spread(
            each.topology_key,
            None,
            each.max_skew,
            is_required=each.when_unsatisfiable == "DoNotSchedule",
            min_domains=each.min_domains,
            honors_node_affinity=each.node_affinity_policy == "Honor",
            honors_taints=each.node_taints_policy == "Honor",
            is_default=True,
        )
        for each in written
    )


def _problem(each: _Constraint, earlier: tuple[_Constraint, ...]) -> str:
    if each.label_selector is not None or each.match_label_keys:
        field = "matchLabelKeys" if each.match_label_keys else "labelSelector"
        return f".{field} is not allowed, since each pod's Services and controller give the selector; remove it"
    if not _KEY.fullmatch(each.topology_key):
        return f".topologyKey {each.topology_key!r} is not a label key; write it as in topology.kubernetes.io/zone"
    if any((o.topology_key, o.when_unsatisfiable) == (each.topology_key, each.when_unsatisfiable) for o in earlier):
        return " repeats the topologyKey and whenUnsatisfiable of an earlier one; remove one of them"
    return ""
