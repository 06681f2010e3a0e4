"""Why pods got no node: for each NodePool, the first constraint that rules out the last of its offerings."""

from collections.abc import Iterable, Mapping
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from rabbet.api import names
from rabbet.api.resources import CPU, PODS, readable_amount
from rabbet.api.selectors import NodeTerm
from rabbet.binpack.arrays import Mask
from rabbet.planner.assign.eligibility import Eligibility, unmet_min_values
from rabbet.planner.assign.relaxation import Relaxation
from rabbet.planner.explain.requirements import UnmetRequirement
from rabbet.planner.explain.topology import topology_refusals
from rabbet.planner.offerings.limits import RemainingLimits
from rabbet.planner.offerings.table import ATTACHMENTS, OfferingTable
from rabbet.scheduling.refusal import Refusal

_NEAREST_FIRST = (
    *("pool-limit", "pool-static", "unavailable", "pool-paused"),
    *("spread", "pod-affinity", "pod-anti-affinity", "min-values"),
    *("resources", "attach-limit", "host-port", "volume-topology", "os", "node-affinity", "taint", "no-types"),
)


class _Distance(IntEnum):
    """How a pod's node affinity treats a NodePool. It ranks the NodePool's refusal before the code does."""

    SELECTED = 0
    OTHER = 1
    EXCLUDED = 2


class RefusalInputs(NamedTuple):
    """The planner's state at the end of its last round."""

    table: OfferingTable
    eligibility: Eligibility
    limits: RemainingLimits
    broken_pools: Mapping[str, str]
    is_min_values_strict: bool


def refusals(inputs: RefusalInputs, relaxation: Relaxation, refused: Refusal | None) -> tuple[Refusal, ...]:
    """One refusal for each NodePool, nearest miss first. `refused` is from the filters, if verifying failed."""
    cases = [_PoolRefusal(inputs, relaxation, index) for index in range(len(inputs.table.pool_states))]
    rank = {code: index for index, code in enumerate(_NEAREST_FIRST)}
    ranked = []
    for case in cases:
        refusal = case.refusal(refused)
        ranked.append(((case.distance(), rank.get(refusal.code, rank["spread"]), case.shortfall), refusal))
    for name, why in sorted(inputs.broken_pools.items()):
        refusal = Refusal(
            "pool-broken", f"NodePool {name} cannot be used: {why}", name, True, f"fix NodePool {name} or its NodeClass"
        )
        ranked.append(
            ((_distance(relaxation.pending_group.pod_group.constraints.node_terms, name), len(rank), 0), refusal)
        )
    found = [refusal for _, refusal in sorted(ranked, key=lambda each: each[0])]
    return tuple(found) or (
        Refusal("no-pool", "it fits no existing node and there is no NodePool", hint="create a NodePool"),
    )


def _distance(terms: Iterable[NodeTerm], pool: str) -> _Distance:
    """The distance, going by the NodePool's name alone."""
    allowing = [wanted for term in terms if (wanted := term.labels.get(names.NODE_POOL)).allows(pool)]
    if not allowing:
        return _Distance.EXCLUDED
    return _Distance.OTHER if all(wanted.is_open for wanted in allowing) else _Distance.SELECTED


class _PoolRefusal:
    """Narrows one NodePool's offerings, constraint by constraint, until none is left."""

    def __init__(self, inputs: RefusalInputs, relaxation: Relaxation, index: int) -> None:
        self._inputs, self._table = inputs, inputs.table
        self._relaxation, self._index = relaxation, index
        self._pod_group = relaxation.pending_group.pod_group
        self._pool_state = self._table.pool_states[index]
        self._name = self._pool_state.pool.name
        self._offerings: Mask = self._table.pool_of == index
        self._accepted = self._offerings
        """The offerings that the pods and their volumes allow, whatever their size."""
        self.shortfall = 0.0
        """Once `refusal` has found the types too small: the share of the request that the largest lacks."""

    def distance(self) -> _Distance:
        table, terms = self._table, self._pod_group.constraints.node_terms
        by_name, offerings = _distance(terms, self._name), table.pool_of == self._index
        may_suit = (offerings & table.matching(terms)).any() if offerings.any() else self._pool_state.paused
        return _Distance.SELECTED if may_suit and by_name is _Distance.OTHER else by_name

    def refusal(self, refused: Refusal | None) -> Refusal:
        if self._pod_group.constraints.node_terms and self.distance() is _Distance.EXCLUDED:
            return self._excluded()
        if not self._offerings.any():
            if self._pool_state.paused:
                return self._paused()
            if not self._pool_state.types:
                message = f"the NodeClass of NodePool {self._name} can run no instance type"
                return self._refuse("no-types", message, "check its images, its disks and what its kubelet reserves")
            hint = f"widen the requirements of NodePool {self._name}"
            return self._refuse("no-types", f"no instance type meets the requirements of NodePool {self._name}", hint)
        for code, mask in self._inputs.eligibility.stages(self._pod_group):
            if not (self._offerings & mask).any():
                unmet = UnmetRequirement(
                    table=self._table,
                    eligibility=self._inputs.eligibility,
                    pod_group=self._pod_group,
                    pool=self._pool_state.pool,
                    offerings=self._offerings,
                )
                return unmet.refusal(code)
            self._offerings = self._offerings & mask
        self._accepted = self._offerings
        return (
            self._too_small()
            or self._min_values_refusal(is_temporary=False)
            or self._unavailable_refusal()
            or self._domain_refusal(refused)
            or self._limit_refusal()
        )

    def _refuse(self, code: str, message: str, hint: str = "", is_temporary: bool = False) -> Refusal:
        return Refusal(code, message, self._name, is_temporary, hint)

    def _excluded(self) -> Refusal:
        """The pod selects other NodePools by name, so no edit to this one would help."""
        wanted = self._pod_group.constraints.node_terms[0].labels.get(names.NODE_POOL)
        pools = [*(each.pool.name for each in self._table.pool_states), *self._inputs.broken_pools]
        hint = "" if any(map(wanted.allows, pools)) else "create that NodePool, or select one that exists"
        return self._refuse("node-affinity", f"needs {wanted}, which rules out NodePool {self._name}", hint)

    def _too_small(self) -> Refusal | None:
        table, name = self._table, self._name
        offerings = self._offerings & table.holds_daemons
        hint = f"allow larger types in NodePool {name}"
        if not offerings.any():
            self.shortfall = 1.0
            return self._refuse("resources", f"DaemonSets alone overfill every type in NodePool {name}", hint)
        size = self._relaxation.pending_group.size
        for resource, amount, free in zip(table.resources, size, table.free, strict=True):
            most = int(free[offerings].max())
            if amount > most:
                self.shortfall = 1 - most / amount
                return self._short_of(resource, amount, most)
        self._offerings = offerings & table.holding(size)
        if self._offerings.any():
            return None
        scarce = (
            each for each in zip(table.resources, size, table.free, strict=True) if each[2][offerings].min() < each[1]
        )
        asked = " and ".join(_amount(resource, amount) for resource, amount, _ in scarce)
        return self._refuse(
            "resources", f"needs {asked}; no type in NodePool {name} has all of that", f"{hint}, or ask for less"
        )

    def _short_of(self, resource: str, amount: int, most: int) -> Refusal:
        name, needed = self._name, _amount(resource, amount)
        code = "attach-limit" if resource.startswith(ATTACHMENTS) else "resources"
        if resource == PODS:
            return self._refuse(
                code, f"DaemonSets take every pod slot in NodePool {name}", f"raise maxPods for NodePool {name}"
            )
        if not most:
            return self._refuse(
                code, f"needs {needed}; no type in NodePool {name} has any", f"allow a type with it in NodePool {name}"
            )
        table = self._table
        is_shared = any(
            each.pod.constraints.requests.of(resource) and (runs & self._offerings).any()
            for each, runs in table.daemons
        )
        is_narrowed = table.free[table.resources.index(resource)][table.pool_of == self._index].max() > most
        largest = "the largest type that it accepts" if is_narrowed else "the largest type"
        message = f"needs {needed}; {largest} in NodePool {name} has {readable_amount(resource, most)}"
        if is_shared:
            message += " after DaemonSets"
        more = (
            "enlarge the volume that holds pods in its NodeClass"
            if resource == "ephemeral-storage"
            else f"allow larger types in NodePool {name}"
        )
        return self._refuse(code, message, f"ask for at most {_amount(resource, most)}, or {more}")

    def _min_values_refusal(self, is_temporary: bool) -> Refusal | None:
        offerings_by_pool = [each for each in self._table.offerings_by_pool if self._offerings[each.span].any()]
        lacking = [
            unmet_min_values(each, each.type_of[self._offerings[each.span]], self._accepted[each.span])
            for each in offerings_by_pool
        ]
        if not self._inputs.is_min_values_strict or not all(lacking):
            return None
        wanted, count = lacking[0][0]
        if wanted.key not in offerings_by_pool[0].catalog.keys:
            message = f"NodePool {self._name} has minValues on {wanted.key}, which is not a label of instance types"
            return self._refuse("min-values", message, f"remove minValues from {wanted.key}")
        left = self._table.values(wanted.key, self._accepted)
        if len(left) < wanted.min_values <= len(self._table.values(wanted.key, self._table.pool_of == self._index)):
            who = "the pod and its volumes leave" if self._pod_group.mounts else "the pod leaves"
            message = f"NodePool {self._name} needs {wanted.min_values} values of {wanted.key}; {who} {len(left)}"
            return self._refuse(
                "min-values", message, f"lower minValues to {len(left)}, or set MIN_VALUES_POLICY=BestEffort"
            )
        fitting = "the types that fit now" if is_temporary else "the types that fit"
        message = f"NodePool {self._name} needs {wanted.min_values} values of {wanted.key}; {fitting} have {count}"
        return self._refuse("min-values", message, f"lower minValues to {count}, or allow more types", is_temporary)

    def _unavailable_refusal(self) -> Refusal | None:
        table, limits = self._table, self._inputs.limits
        if self._pool_state.paused:
            return self._paused()
        if (replicas := self._pool_state.pool.replicas) is not None:
            message = f"NodePool {self._name} is static, with replicas: {replicas}, and launches no node for pods"
            return self._refuse("pool-static", message, f"raise the replicas of NodePool {self._name}")
        if not (self._offerings & table.is_available).any():
            offerings = self._offerings.nonzero()[0]
            _, instance_type, offering = table.describe(int(offerings[table.rank[offerings].argmin()]))
            why = f"{instance_type.name}: {offering.unavailable}"
            message = f"no type that fits in NodePool {self._name} is available now ({why})"
            return self._refuse("unavailable", message, "allow more types, zones or capacity types", True)
        self._offerings = self._offerings & table.is_available
        if not (self._offerings & limits.prepaid.has_room()).any():
            message = f"every capacity reservation that fits in NodePool {self._name} is full"
            return self._refuse("unavailable", message, "reserve more, or allow other capacity types", True)
        self._offerings = self._offerings & limits.prepaid.has_room()
        if not (self._offerings & limits.affordable()).any():
            return self._limit_refusal()
        self._offerings = self._offerings & limits.affordable()
        return self._min_values_refusal(is_temporary=True)

    def _paused(self) -> Refusal:
        return self._refuse(
            "pool-paused",
            f"NodePool {self._name} is not launching nodes now: {self._pool_state.paused}",
            is_temporary=True,
        )

    def _limit_refusal(self) -> Refusal:
        name, configured, limits = self._name, self._pool_state.pool.limits, self._inputs.limits
        if not configured:
            return self._refuse(
                "unavailable", f"no node of NodePool {name} could be planned for it this time", is_temporary=True
            )
        left, least = limits.left[self._index], limits.capacity[:, self._offerings].min(axis=1)
        tightest = int(np.argmax(np.where(np.isfinite(left), (least - left) / np.maximum(least, 1), -np.inf)))
        resource, needed = limits.resources[tightest], int(least[tightest])
        limit = configured.of(resource)
        hint = f"raise limits.{resource} of NodePool {name}"
        if needed > limit:
            most = readable_amount(resource, limit)
            message = f"needs a node of {_amount(resource, needed)}; NodePool {name} is limited to {most}"
            return self._refuse("pool-limit", message, hint)
        return self._refuse(
            "pool-limit", f"NodePool {name} has reached its limit of {_amount(resource, limit)}", hint, True
        )

    def _domain_refusal(self, refused: Refusal | None) -> Refusal | None:
        offerings = self._offerings
        for key, allowed, refusal in topology_refusals(self._table, self._relaxation, self._name):
            codes, values = self._table.column(key)
            offerings = offerings & np.array([value in allowed for value in values], dtype=np.bool_)[codes]
            if not offerings.any():
                return refusal
        if refused:
            return self._refuse(refused.code, f"in NodePool {self._name}: {refused.message}", refused.hint, True)
        self._offerings = offerings
        return self._min_values_refusal(is_temporary=True)


def _amount(resource: str, amount: int) -> str:
    return f"{readable_amount(resource, amount)} {'CPU' if resource == CPU else resource}"
