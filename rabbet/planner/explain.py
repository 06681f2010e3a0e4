"""Why pods got no node: for each pool, the first thing that rules out the last of its offers."""

from collections.abc import Iterable, Iterator, Mapping
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from rabbet.api import names
from rabbet.api.requirements import Requirement
from rabbet.api.resources import CPU, PODS, readable_amount
from rabbet.api.selectors import NodeTerm
from rabbet.api.taints import first_untolerated
from rabbet.binpack.arrays import Mask
from rabbet.planner.assign.eligibility import Eligibility, lacking_variety, required_keys
from rabbet.planner.assign.relaxation import Relaxation
from rabbet.planner.assign.topology import TopologyConstraint, TopologyType
from rabbet.planner.offerings.limits import RemainingLimits
from rabbet.planner.offerings.table import ATTACHMENTS, NEW_NODE, OfferingTable
from rabbet.scheduling.refusal import Refusal

_NEAREST_FIRST = (
    *("pool-limit", "unavailable", "pool-paused", "spread", "pod-affinity", "pod-anti-affinity", "min-values"),
    *("resources", "attach-limit", "host-port", "volume-topology", "os", "node-affinity", "taint", "no-types"),
)


class _Distance(IntEnum):
    """What a pod's node affinity says of a pool. It ranks a pool's refusal before the code does."""

    SELECTED = 0
    OTHER = 1
    EXCLUDED = 2


class RefusalInputs(NamedTuple):
    """The state of things when the pods were given up on."""

    offering_table: OfferingTable
    eligibility: Eligibility
    remaining_limits: RemainingLimits
    broken_pools: Mapping[str, str]
    needs_variety: bool


def refusals(grounds: RefusalInputs, relaxation: Relaxation, refused: Refusal | None) -> tuple[Refusal, ...]:
    """`refused` is what the checker said, if the pods were planned onto a node and taken off it again."""
    cases = [_PoolCase(grounds, relaxation, index) for index in range(len(grounds.offering_table.pool_states))]
    rank = {code: index for index, code in enumerate(_NEAREST_FIRST)}
    judged = []
    for case in cases:
        refusal = case.refusal(refused)
        judged.append(((case.distance(), rank.get(refusal.code, rank["spread"]), case.shortfall), refusal))
    for name, why in sorted(grounds.broken_pools.items()):
        refusal = Refusal(
            "pool-broken", f"pool {name} cannot be used: {why}", name, True, f"mend NodePool {name} or its class"
        )
        judged.append(
            ((_distance(relaxation.pending_group.pod_group.constraints.node_terms, name), len(rank), 0), refusal)
        )
    found = [refusal for _, refusal in sorted(judged, key=lambda each: each[0])]
    return tuple(found) or (Refusal("no-pool", "no node has room and there is no NodePool", hint="create a NodePool"),)


def _distance(terms: Iterable[NodeTerm], pool: str) -> _Distance:
    """Going by the pool's name alone."""
    allowing = [wanted for term in terms if (wanted := term.labels.get(names.NODE_POOL)).allows(pool)]
    if not allowing:
        return _Distance.EXCLUDED
    return _Distance.OTHER if all(wanted.is_open for wanted in allowing) else _Distance.SELECTED


class _PoolCase:
    def __init__(self, grounds: RefusalInputs, relaxation: Relaxation, index: int) -> None:
        self._grounds, self._offering_table, self._relaxation, self._index = (
            grounds,
            grounds.offering_table,
            relaxation,
            index,
        )
        self._pod_group = relaxation.pending_group.pod_group
        self._pool_state = self._offering_table.pool_states[index]
        self._name = self._pool_state.pool.name
        self._offers: Mask = self._offering_table.pool_of == index
        self._accepted = self._offers
        """Those that the pods and their volumes allow, whatever their size."""
        self.shortfall = 0.0
        """Once `refusal` has found the types too small: the share of the request that the largest lacks."""

    def distance(self) -> _Distance:
        offering_table, terms = self._offering_table, self._pod_group.constraints.node_terms
        by_name, offers = _distance(terms, self._name), offering_table.pool_of == self._index
        may_suit = (offers & offering_table.matching(terms)).any() if offers.any() else self._pool_state.paused
        return _Distance.SELECTED if may_suit and by_name is _Distance.OTHER else by_name

    def refusal(self, refused: Refusal | None) -> Refusal:
        if self._pod_group.constraints.node_terms and self.distance() is _Distance.EXCLUDED:
            return self._excluded()
        if not self._offers.any():
            if self._pool_state.paused:
                return self._paused()
            if not self._pool_state.types:
                message = f"the class of pool {self._name} can run no instance type"
                return self._say("no-types", message, "check its images, its disks and what its kubelet reserves")
            hint = f"widen the requirements of pool {self._name}"
            return self._say("no-types", f"no instance type meets the requirements of pool {self._name}", hint)
        for code, mask in self._grounds.eligibility.stages(self._pod_group):
            if not (self._offers & mask).any():
                return self._unmet(code)
            self._offers = self._offers & mask
        self._accepted = self._offers
        return self._too_small() or self._uniform(False) or self._not_now() or self._crowded(refused) or self._full()

    def _say(self, code: str, message: str, hint: str = "", is_temporary: bool = False) -> Refusal:
        return Refusal(code, message, self._name, is_temporary, hint)

    def _excluded(self) -> Refusal:
        """No edit to this pool would help, since a pool cannot choose that label."""
        wanted = self._pod_group.constraints.node_terms[0].labels.get(names.NODE_POOL)
        pools = [*(each.pool.name for each in self._offering_table.pool_states), *self._grounds.broken_pools]
        hint = "" if any(map(wanted.allows, pools)) else "create that NodePool, or select one that exists"
        return self._say("node-affinity", f"needs {wanted}, which rules out pool {self._name}", hint)

    def _unmet(self, code: str) -> Refusal:
        name, constraints = self._name, self._pod_group.constraints
        match code:
            case "taint":
                taint = first_untolerated(self._pool_state.pool.taints, constraints.tolerations)
                return self._say(code, f"does not tolerate {taint} of pool {name}", f"add a toleration for {taint}")
            case "node-affinity":
                return self._mismatch(code, "", constraints.node_terms)
            case "partial-gpu":
                message = f"the types that it accepts in pool {name} have only part of a GPU"
                hint = f"name one by {names.INSTANCE_PREFIX}family in the pod or the pool, or allow other types"
                return self._say("node-affinity", message, hint)
            case "os":
                return self._mismatch(code, "", [NodeTerm()], Requirement.one_of(names.OS, [constraints.os]))
            case "volume-topology":
                mount = next(
                    m
                    for m in self._pod_group.mounts
                    if not (self._offers & self._offering_table.matching(m.node_terms)).any()
                )
                return self._mismatch(code, "its volume ", mount.node_terms)
            case "topology-key":
                key = next(
                    k
                    for k in required_keys(constraints)
                    if not (self._offers & self._grounds.eligibility.having(k)).any()
                )
                code = "spread" if any(spread.topology_key == key for spread in constraints.spreads) else "pod-affinity"
                message = f"has a topology constraint on {key}, a label that pool {name} does not set"
                return self._say(code, message, f"add {key} to the labels or requirements of pool {name}")
            case "host-port":
                port, owner = next(
                    (port, each.meta.key)
                    for each, runs in self._offering_table.daemons
                    for port in constraints.host_ports
                    if (runs & self._offers).any() and any(map(port.clashes_with, each.pod.constraints.host_ports))
                )
                message = f"needs host port {port.port}/{port.protocol}, which DaemonSet {owner} takes in pool {name}"
                return self._say(code, message, "use another host port")
            case "daemon-anti-affinity":
                return self._say(
                    "pod-anti-affinity", f"anti-affinity keeps it from a DaemonSet that runs in pool {name}"
                )
        message = f"the anti-affinity of running pods keeps it out of every domain of pool {name}"
        return self._say("pod-anti-affinity", message, is_temporary=True)

    def _mismatch(self, code: str, who: str, terms: Iterable[NodeTerm], *extra: Requirement) -> Refusal:
        offering_table, name, misses = self._offering_table, self._name, []
        for term in terms:
            offers = self._offers
            if not term.fields.matches({"metadata.name": NEW_NODE}):
                misses.append((0, next(iter(term.fields)), offers))
            for met, requirement in enumerate((*term.labels, *extra)):
                if not (narrowed := offers & offering_table.meeting(requirement)).any():
                    misses.append((met, requirement, offers))
                    break
                offers = narrowed
        if not misses:
            return self._say(code, f"{who}has a node affinity that no node can match", "mend its nodeSelectorTerms")
        met, wanted, offers = max(misses, key=lambda miss: miss[0])
        key = wanted.key
        if wanted.is_impossible:
            return self._say(code, f"{who}asks for values of {key} that exclude each other", "mend its node affinity")
        if key in (names.HOSTNAME, "metadata.name"):
            return self._say(code, f"{who}needs {wanted}: a new node from pool {name} would have another name")
        values = offering_table.values(key, offers)
        if met and (offering_table.meeting(wanted) & self._offers).any():
            has = f"pool {name} has that, but not with the other labels that it needs"
        else:
            has = f"pool {name} has {_some(values)}" if values else f"pool {name} has no such label"
        hint = "give a pool that class" if key == names.NODE_CLASS else f"allow {wanted} in pool {name}"
        return self._say(code, f"{who}needs {wanted}; {has}", hint)

    def _too_small(self) -> Refusal | None:
        offering_table, name, offers = (
            self._offering_table,
            self._name,
            self._offers & self._offering_table.holds_daemons,
        )
        hint = f"allow larger types in pool {name}"
        if not offers.any():
            self.shortfall = 1.0
            return self._say("resources", f"DaemonSets alone overfill every type in pool {name}", hint)
        size = self._relaxation.pending_group.size
        for resource, amount, room in zip(offering_table.resources, size, offering_table.room, strict=True):
            most = int(room[offers].max())
            if amount > most:
                self.shortfall = 1 - most / amount
                return self._short_of(resource, amount, most)
        self._offers = offers & offering_table.holding(size)
        if self._offers.any():
            return None
        scarce = (
            each
            for each in zip(offering_table.resources, size, offering_table.room, strict=True)
            if each[2][offers].min() < each[1]
        )
        asked = " and ".join(_amount(resource, amount) for resource, amount, _ in scarce)
        return self._say(
            "resources", f"needs {asked}; no type in pool {name} has all of that", f"{hint}, or ask for less"
        )

    def _short_of(self, resource: str, amount: int, most: int) -> Refusal:
        name, needed = self._name, _amount(resource, amount)
        code = "attach-limit" if resource.startswith(ATTACHMENTS) else "resources"
        if resource == PODS:
            return self._say(code, f"DaemonSets take every pod slot in pool {name}", f"raise maxPods for pool {name}")
        if not most:
            return self._say(
                code, f"needs {needed}; no type in pool {name} has any", f"allow a type with it in pool {name}"
            )
        offering_table = self._offering_table
        is_shared = any(
            each.pod.constraints.requests.of(resource) and (runs & self._offers).any()
            for each, runs in offering_table.daemons
        )
        is_narrowed = (
            offering_table.room[offering_table.resources.index(resource)][offering_table.pool_of == self._index].max()
            > most
        )
        message = f"needs {needed}; the largest type {'that it accepts ' * bool(is_narrowed)}in pool {name} has "
        message += readable_amount(resource, most) + " after DaemonSets" * is_shared
        more = (
            "enlarge the volume that holds pods in its class"
            if resource == "ephemeral-storage"
            else f"allow larger types in pool {name}"
        )
        return self._say(code, message, f"ask for at most {_amount(resource, most)}, or {more}")

    def _uniform(self, is_temporary: bool) -> Refusal | None:
        offerings_by_pool = [
            pool_offerings
            for pool_offerings in self._offering_table.offerings_by_pool
            if self._offers[pool_offerings.span].any()
        ]
        lacking = [
            lacking_variety(
                pool_offerings,
                pool_offerings.type_of[self._offers[pool_offerings.span]],
                self._accepted[pool_offerings.span],
            )
            for pool_offerings in offerings_by_pool
        ]
        if not self._grounds.needs_variety or not all(lacking):
            return None
        wanted, count = lacking[0][0]
        if wanted.key not in offerings_by_pool[0].catalog.keys:
            message = f"pool {self._name} has minValues on {wanted.key}, which is not a label of instance types"
            return self._say("min-values", message, f"remove minValues from {wanted.key}")
        left = self._offering_table.values(wanted.key, self._accepted)
        if (
            len(left)
            < wanted.min_values
            <= len(self._offering_table.values(wanted.key, self._offering_table.pool_of == self._index))
        ):
            who = "the pod and its volumes leave" if self._pod_group.mounts else "the pod leaves"
            message = f"pool {self._name} needs {wanted.min_values} values of {wanted.key}; {who} {len(left)}"
            return self._say(
                "min-values", message, f"lower minValues to {len(left)}, or set MIN_VALUES_POLICY=BestEffort"
            )
        when = " now" if is_temporary else ""
        message = (
            f"pool {self._name} needs {wanted.min_values} values of {wanted.key}; the types that fit{when} have {count}"
        )
        return self._say("min-values", message, f"lower minValues to {count}, or allow more types", is_temporary)

    def _not_now(self) -> Refusal | None:
        offering_table, remaining_limits = self._offering_table, self._grounds.remaining_limits
        if self._pool_state.paused:
            return self._paused()
        if not (self._offers & offering_table.is_available).any():
            offers = self._offers.nonzero()[0]
            _, instance_type, offering = offering_table.describe(int(offers[offering_table.rank[offers].argmin()]))
            why = f"{instance_type.name}: {offering.unavailable}"
            message = f"no type that fits in pool {self._name} is available now ({why})"
            return self._say("unavailable", message, "allow more types, zones or capacity types", True)
        self._offers = self._offers & offering_table.is_available
        if not (self._offers & remaining_limits.affordable()).any():
            return self._full()
        self._offers = self._offers & remaining_limits.affordable()
        return self._uniform(True)

    def _paused(self) -> Refusal:
        return self._say(
            "pool-paused", f"pool {self._name} is not buying now: {self._pool_state.paused}", is_temporary=True
        )

    def _full(self) -> Refusal:
        name, limits, remaining_limits = self._name, self._pool_state.pool.limits, self._grounds.remaining_limits
        if not limits:
            return self._say(
                "unavailable", f"no node of pool {name} could be planned for it this time", is_temporary=True
            )
        left, least = remaining_limits.left[self._index], remaining_limits.capacity[:, self._offers].min(axis=1)
        tightest = int(np.argmax(np.where(np.isfinite(left), (least - left) / np.maximum(least, 1), -np.inf)))
        resource, needed = remaining_limits.resources[tightest], int(least[tightest])
        limit = limits.of(resource)
        hint = f"raise limits.{resource} of pool {name}"
        if needed > limit:
            most = readable_amount(resource, limit)
            message = f"needs a node of {_amount(resource, needed)}; pool {name} is limited to {most}"
            return self._say("pool-limit", message, hint)
        return self._say("pool-limit", f"pool {name} has reached its limit of {_amount(resource, limit)}", hint, True)

    def _crowded(self, refused: Refusal | None) -> Refusal | None:
        offers = self._offers
        for key, allowed, refusal in self._topology():
            codes, values = self._offering_table.column(key)
            offers = offers & np.array([value in allowed for value in values], dtype=np.bool_)[codes]
            if not offers.any():
                return refusal
        if refused:
            return self._say(refused.code, f"in pool {self._name}: {refused.message}", refused.hint, True)
        self._offers = offers
        return self._uniform(True)

    def _topology(self) -> Iterator[tuple[str, set[str | None], Refusal]]:
        """For each rule that bears on a new node: its key, the domains that it allows, and what to say of it."""
        relaxation = self._relaxation
        for hold in (*relaxation.wide_holds, *relaxation.near_holds):
            values = self._offering_table.column(hold.rule.key)[1]
            yield hold.rule.key, set(filter(hold.allows, values)), self._held(hold)
        for rule in relaxation.wide_rules:
            message = f"the anti-affinity of other pods keeps it out of every {rule.key} of pool {self._name}"
            allowed = set(filter(rule.has_room, self._offering_table.column(rule.key)[1]))
            yield rule.key, allowed, self._say(TopologyType.ANTI_AFFINITY.value, message, is_temporary=True)

    def _held(self, hold: TopologyConstraint) -> Refusal:
        rule, name = hold.rule, self._name
        pods = " and ".join(dict.fromkeys(str(term.selector or "any labels") for term in rule.terms))
        hint = f"allow more values of {rule.key} in pool {name}, or make the rule a preference"
        if rule.kind is TopologyType.ANTI_AFFINITY:
            message = f"avoids pods with {pods}, and every {rule.key} of pool {name} has one"
        elif rule.kind is TopologyType.SPREAD and len(rule.domains) < hold.min_domains:
            message = f"has minDomains {hold.min_domains} for {rule.key}; pool {name} and the nodes have too few"
        elif rule.kind is TopologyType.SPREAD:
            emptiest = min(sorted(rule.domains), key=lambda domain: rule.counts.get(domain, 0), default="another")
            message = f"maxSkew {hold.limit} needs it in {rule.key} {emptiest}, where pool {name} cannot put it"
        elif not rule.counts:
            message, hint = (
                f"must be near a pod with {pods}; there is none, so pool {name} cannot help",
                "start such a pod",
            )
        elif rule.is_per_node:
            message = (
                f"must share a node with a pod with {pods}; none has room, and a new one from pool {name} cannot help"
            )
            hint = "use a wider topologyKey, or make the rule a preference"
        else:
            message = (
                f"must be in {rule.key} {_some(sorted(rule.counts))}, near {pods}; pool {name} cannot put it there"
            )
        return self._say(rule.kind.value, message, hint, is_temporary=True)


def _amount(resource: str, amount: int) -> str:
    return f"{readable_amount(resource, amount)} {'CPU' if resource == CPU else resource}"


def _some(values: list[str]) -> str:
    return ", ".join(values[:3]) + (f" and {len(values) - 3} more" if len(values) > 3 else "")
