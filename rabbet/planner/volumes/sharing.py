"""Pods that share a volume: it is one attachment for them all, and if it is ReadWriteOnce they need the same node."""

from collections import Counter
from collections.abc import Iterable, Sequence

from msgspec.structs import replace

from rabbet.api.core.pod import Pod
from rabbet.api.requirements import Requirements
from rabbet.api.selectors import NodeTerm
from rabbet.binpack.arrays import Mask
from rabbet.planner.assign.items import Item, Items, Part
from rabbet.planner.offerings.table import ATTACHMENTS, AWAITED, NEW_NODE, OfferingTable
from rabbet.planner.volumes.free_volumes import Mounts
from rabbet.scheduling.filters import Filters
from rabbet.scheduling.refusal import Refusal
from rabbet.scheduling.snapshot import Snapshot
from rabbet.scheduling.volumes import Mount

_FEW_SHARED = 8
"""So few volumes leave every instance type room to attach others."""


def with_shared_nodes(pods: Sequence[Pod], mounts: Mounts, snapshot: Snapshot, filters: Filters) -> Mounts:
    """The mounts, with each shared ReadWriteOnce volume tied to its node, to one with room for all, or to a new one."""
    tied = dict(mounts)
    for sharers in _sharers([pod for pod in pods if not any(each.problem for each in mounts[id(pod)])], mounts):
        claims = [each.claim for pod in sharers for each in mounts[id(pod)] if each.is_single_node]
        holder = next(filter(None, (filters.holder(claim, sharers[0]) for claim in dict.fromkeys(claims))), None)
        if holder is None and len(sharers) == 1:
            continue
        hosts = (host.name for host in snapshot.hosts if host.is_open and not host.is_leaving)
        name = holder or next((each for each in hosts if _all_fit(sharers, each, filters)), NEW_NODE)
        only = Requirements.of_labels({"metadata.name": name})
        for pod in sharers:
            refusal = filters.refusal(pod, holder) if holder else None
            tied[id(pod)] = tuple(
                replace(
                    each,
                    node_terms=tuple(NodeTerm(term.labels, only) for term in each.node_terms),
                    problem=refusal and _held(each.claim, name, refusal),
                )
                if each.is_single_node
                else each
                for each in mounts[id(pod)]
            )
    return tied


def attachments_of(mounts: Sequence[Mount]) -> set[tuple[str, str]]:
    """The resources that the mounts take of a new node, each with the claim that takes it, if it is one to a claim."""
    awaiting = (each for each in mounts if each.is_local and (each.is_single_node or each.is_exclusive))
    attached = {(ATTACHMENTS + each.driver, each.claim) for each in mounts if each.driver}
    return attached | {(AWAITED + each.seeks_in, "") for each in awaiting}


def uncounted_claims(mounts: Mounts) -> set[str]:
    """The shared claims that any number of nodes may attach, if they are few enough for bin packing to ignore.

    The filters still count them, once for each node.
    """
    users = Counter(each.claim for own in mounts.values() for each in own if each.driver and not each.is_single_node)
    shared = {claim for claim, count in users.items() if count > 1}
    return shared if len(shared) <= _FEW_SHARED else set()


def joined_sharers(items: Items, mounts: Mounts, table: OfferingTable, usable: Mask) -> tuple[Items, list[Pod]]:
    """The items with the pods of each ReadWriteOnce volume made into one, and the pods that do not fit in."""
    everyone = [pod for pods in items.values() for pod in pods if id(pod) in mounts] if mounts else []
    set_of = {id(pod): n for n, pods in enumerate(_sharers(everyone, mounts)) if len(pods) > 1 for pod in pods}
    if not set_of:
        return items, []
    result: dict[Item, list[Pod]] = {}
    sets: dict[int, list[Part]] = {}
    for item, pods in items.items():
        for copy in (pods[start : start + item.pods] for start in range(0, len(pods), item.pods)):
            number = next((set_of[id(pod)] for pod in copy if id(pod) in set_of), None)
            if number is None:
                result.setdefault(item, []).extend(copy)
            else:
                sets.setdefault(number, []).append((_without_preferences(item, copy), copy))
    left_over: list[Pod] = []
    for (whole, together), *others in sets.values():
        attached = _attachments(together, mounts)
        for item, copy in others:
            joined, more = whole.joined(item, table), attached | _attachments(copy, mounts)
            joined = joined and _attaching(joined, more, table)
            if joined and (table.masks[joined.offerings] & usable & table.holding(joined.size)).any():
                whole, attached = joined, more
                together += copy
            else:
                left_over += copy
        result.setdefault(whole, []).extend(together)
    return result, left_over


def _sharers(pods: Sequence[Pod], mounts: Mounts) -> list[list[Pod]]:
    """The pods with ReadWriteOnce volumes, in the sets that those tie together."""
    parent: dict[str, str] = {}

    def root(claim: str) -> str:
        while parent.setdefault(claim, claim) != claim:
            parent[claim] = parent[parent[claim]]
            claim = parent[claim]
        return claim

    owned = [(pod, [each.claim for each in mounts[id(pod)] if each.is_single_node]) for pod in pods]
    for _, claims in owned:
        for claim in claims[1:]:
            parent[root(claim)] = root(claims[0])
    sets: dict[str, list[Pod]] = {}
    for pod, claims in owned:
        if claims:
            sets.setdefault(root(claims[0]), []).append(pod)
    return list(sets.values())


def _all_fit(pods: Sequence[Pod], host_name: str, filters: Filters) -> bool:
    placed = []
    for pod in pods:
        if filters.refusal(pod, host_name):
            break
        filters.place(pod, host_name)
        placed.append(pod)
    for pod in reversed(placed):
        filters.remove(pod, host_name)
    return len(placed) == len(pods)


def _held(claim: str, host_name: str, refusal: Refusal) -> Refusal:
    message = f"volume claim {claim} is ReadWriteOnce and in use on {host_name}, where the pod does not fit: "
    hint = "make room on that node, or give each pod its own volume"
    return Refusal("volume-in-use", message + refusal.message, is_temporary=True, hint=hint)


def _without_preferences(item: Item, pods: Iterable[Pod]) -> Item:
    """The item without the domains and limits that only a preference gave it: the volume overrules those."""
    is_constrained = any(
        each.affinity or each.anti_affinity or each.host_ports or any(spread.is_required for spread in each.spreads)
        for each in (pod.constraints for pod in pods)
    )
    return item if is_constrained else item._replace(offerings=item.unpinned, limits=frozenset())


def _attachments(pods: Iterable[Pod], mounts: Mounts) -> set[tuple[str, str]]:
    return {each for pod in pods for each in attachments_of(mounts.get(id(pod), ()))}


def _attaching(item: Item, attached: set[tuple[str, str]], table: OfferingTable) -> Item:
    counts = Counter(resource for resource, _ in attached)
    return item._replace(size=tuple(counts.get(name, n) for name, n in zip(table.resources, item.size, strict=True)))
