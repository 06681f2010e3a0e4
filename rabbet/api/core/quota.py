"""ResourceQuotas, and what a pod is charged to them."""

import msgspec
from msgspec import Struct, field
from msgspec.structs import replace

from rabbet.api.core.pod_limits import read_limits
from rabbet.api.core.pod_spec import WirePodSpec, read_constraints
from rabbet.api.meta import Meta
from rabbet.api.quantity import Quantity, scaled
from rabbet.api.resources import CPU, MEMORY, PODS, Resources


class _Scope(Struct, frozen=True, rename="camel"):
    scope_name: str
    operator: str = "Exists"
    values: tuple[str, ...] = ()


class QuotaCharge(Struct, frozen=True):
    """A pod as quotas see it."""

    meta: Meta
    amounts: Resources
    """By the names that quotas use, such as `limits.cpu`."""
    priority_class: str = ""
    has_deadline: bool = False

    def is_outside(self, scope: _Scope) -> bool:
        """A scope that cannot be judged from here is taken to cover the pod."""
        if scope.scope_name == "PriorityClass":
            is_named = self.priority_class in scope.values if scope.values else bool(self.priority_class)
            return is_named == (scope.operator in ("NotIn", "DoesNotExist"))
        is_best_effort = not (self.amounts.of(CPU) or self.amounts.of(MEMORY))
        return {
            "BestEffort": not is_best_effort,
            "NotBestEffort": is_best_effort,
            "Terminating": not self.has_deadline,
            "NotTerminating": self.has_deadline,
        }.get(scope.scope_name, False)


class ResourceQuota(Struct, frozen=True):
    """A ResourceQuota."""

    meta: Meta
    left: Resources
    """Hard less used, for each name that it limits."""
    scopes: tuple[_Scope, ...] = ()

    def covers(self, charge: QuotaCharge) -> bool:
        return charge.meta.namespace == self.meta.namespace and not any(map(charge.is_outside, self.scopes))

    def admits(self, charge: QuotaCharge, count: int) -> int:
        """How many of `count` such pods it has room for."""
        limited = (name for name, amount in charge.amounts.items() if amount and name in self.left)
        return max(0, min([count, *(self.left[name] // charge.amounts[name] for name in limited)]))

    def after(self, charge: QuotaCharge, count: int) -> "ResourceQuota":
        left = {name: amount - count * charge.amounts.of(name) for name, amount in self.left.items()}
        return replace(self, left=Resources(left))

    @property
    def limits_volume_claims(self) -> bool:
        return any(name.endswith(("persistentvolumeclaims", "requests.storage")) for name in self.left)


class _ScopeSelector(Struct, rename="camel"):
    match_expressions: tuple[_Scope, ...] = ()


class _QuotaSpec(Struct, rename="camel"):
    hard: dict[str, Quantity] = {}
    scopes: tuple[str, ...] = ()
    scope_selector: _ScopeSelector = field(default_factory=_ScopeSelector)


class _QuotaStatus(Struct):
    used: dict[str, Quantity] = {}


class _Quota(Struct):
    metadata: Meta
    spec: _QuotaSpec = field(default_factory=_QuotaSpec)
    status: _QuotaStatus = field(default_factory=_QuotaStatus)


def decode_quota(raw: bytes | msgspec.Raw) -> ResourceQuota:
    wire = msgspec.json.decode(raw, type=_Quota)
    spec, used = wire.spec, wire.status.used

    def left(name: str) -> int:
        unit = 1000 if name.rpartition(".")[2] == CPU else 1
        # Admission refuses everything until the quota controller has counted.
        return scaled(spec.hard[name], unit) - scaled(used[name], unit) if name in used else 0

    scopes = (*map(_Scope, spec.scopes), *spec.scope_selector.match_expressions)
    return ResourceQuota(replace(wire.metadata, annotations={}), Resources({n: left(n) for n in spec.hard}), scopes)


class _ChargedSpec(WirePodSpec):
    active_deadline_seconds: int | None = None


class _ChargedPod(Struct):
    metadata: Meta
    spec: _ChargedSpec


def decode_quota_charge(raw: bytes | msgspec.Raw) -> QuotaCharge:
    """Of a Pod."""
    wire = msgspec.json.decode(raw, type=_ChargedPod)
    meta, spec = wire.metadata, wire.spec
    requests, limits = read_constraints(spec, meta.namespace, meta.labels).requests, read_limits(spec)
    amounts = {
        **requests,
        **{f"requests.{name}": amount for name, amount in requests.items()},
        **{f"limits.{name}": amount for name, amount in limits.items()},
        f"count/{PODS}": 1,
    }
    return QuotaCharge(meta, Resources(amounts), spec.priority_class_name, spec.active_deadline_seconds is not None)
