"""Gives each unbound claim one of the PersistentVolumes that were made beforehand, so that no two count on the same."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import lru_cache
from itertools import islice

from msgspec.structs import replace

from rabbet.api import names
from rabbet.api.core.pod import Pod
from rabbet.api.core.volumes import Storage, Volume
from rabbet.api.selectors import NodeTerm
from rabbet.api.taints import first_untolerated
from rabbet.scheduling.filters import Filters
from rabbet.scheduling.snapshot import NodePoolState, Snapshot
from rabbet.scheduling.volumes import Mount, free_volumes, mount_on, mounts_of

Mounts = dict[int, tuple[Mount, ...]]
"""By the id of the pod."""
_PLENTY = 16
"""A claim that so many kinds of volume suit need not have the rest counted."""


def with_free_volumes(pods: Sequence[Pod], mounts: Mounts, snapshot: Snapshot, filters: Filters) -> Mounts:
    """The mounts, each tied to the volume chosen for it. Local volumes are left to the filters, node by node."""
    storage = snapshot.storage
    seeking = [
        pod for pod in pods if any(each.seeks_in and any(free_volumes(each, storage)) for each in mounts[id(pod)])
    ]
    if not seeking:
        return mounts
    choice = _Choice(storage)
    replicas: Counter[tuple[str, str]] = Counter()
    for pod, host in filters.volume_users():
        replicas[pod.workload, host.labels.get(names.ZONE, "")] += 1
        choice.take(mounts_of(pod, storage), lambda terms, h=host: any(t.matches(h.name, h.labels) for t in terms))
    by_pool = [(each.pool.taints, _zones_of(each)) for each in snapshot.pool_states]
    with_nodes = {host.labels.get(names.ZONE, "") for host in snapshot.hosts if host.is_open}

    def zones_for(pod: Pod) -> list[str]:
        tolerations = pod.constraints.tolerations
        usable = {zone for taints, zones in by_pool if not first_untolerated(taints, tolerations) for zone in zones}
        needs = [pod.constraints.node_terms, *(each.node_terms for each in mounts[id(pod)] if not each.seeks_in)]
        return [zone for zone in sorted(usable or with_nodes) if all(_allows(terms, zone) for terms in needs)]

    zones = {id(pod): zones_for(pod) for pod in seeking}
    chosen = dict(mounts)

    def turn(pod: Pod) -> tuple[int, float, int]:
        """The pods that the fewest volumes suit choose first."""
        return -pod.constraints.priority, choice.options(mounts[id(pod)], zones[id(pod)]), len(zones[id(pod)])

    for pod in sorted(seeking, key=turn):
        # Replicas take turns over the zones, which is what their spread and anti-affinity ask for.
        ranks = {z: (replicas[pod.workload, z], choice.least_bytes(mounts[id(pod)], z)) for z in zones[id(pod)]}
        for zone in sorted(ranks, key=ranks.__getitem__):
            if choice.take(mounts[id(pod)], lambda terms, z=zone: _allows(terms, z)):
                replicas[pod.workload, zone] += 1
                break
        else:
            # The pod then fits an existing node, or is told where its volume is.
            if not any(each.node_terms for each in mounts[id(pod)] if each.seeks_in):
                choice.take(mounts[id(pod)], lambda _: True)
        chosen[id(pod)] = tuple(map(choice.settled, mounts[id(pod)]))
    return chosen


class _Choice:
    """The volumes that claims have been given so far."""

    def __init__(self, storage: Storage) -> None:
        self._storage = storage
        self._volumes: dict[str, Volume] = {}
        self._used: Counter[int] = Counter()
        """How many are taken of each list of interchangeable volumes, by its id."""

    def options(self, mounts: Iterable[Mount], zones: Sequence[str]) -> float:
        """How many volumes are left for the claim that has the fewest, among those that cannot get a new one."""
        needy = (each for each in mounts if each.seeks_in and not each.node_terms)
        counts = (sum(count for _, count in islice(self._left(each, zones), _PLENTY)) for each in needy)
        return min(counts, default=math.inf)

    def least_bytes(self, mounts: Iterable[Mount], zone: str) -> int:
        """The size of the volumes that the claims would take there."""
        return sum(next((size for size, _ in self._left(each, [zone])), 0) for each in mounts if each.seeks_in)

    def _left(self, mount: Mount, zones: Sequence[str]) -> Iterator[tuple[int, int]]:
        """The size and number of the volumes that the claim could still have in those zones, smallest first."""
        for alike in free_volumes(mount, self._storage):
            count = len(alike) - self._used[id(alike)]
            if count and any(_allows(alike[0].node_terms, zone) for zone in zones):
                yield alike[0].size_bytes, count

    def take(self, mounts: Iterable[Mount], is_reachable: Callable[..., bool]) -> bool:
        """Gives each claim a volume whose node terms are reachable; or gives none, if one that needs it finds none."""
        found: dict[str, Volume] = {}
        used: Counter[int] = Counter()
        for mount in mounts:
            if not mount.seeks_in:
                continue
            if volume := self._volumes.get(mount.claim):
                if not is_reachable(volume.node_terms):
                    return False
                continue
            for alike in free_volumes(mount, self._storage):
                position = self._used[id(alike)] + used[id(alike)]
                if position < len(alike) and is_reachable(alike[0].node_terms):
                    found[mount.claim] = alike[position]
                    used[id(alike)] += 1
                    break
            else:
                if not mount.node_terms:
                    return False
        self._volumes |= found
        self._used.update(used)
        return bool(found)

    def settled(self, mount: Mount) -> Mount:
        if volume := self._volumes.get(mount.claim):
            return replace(mount_on(self._storage.claims[mount.claim], volume), is_exclusive=mount.is_exclusive)
        return replace(mount, problem=mount.no_volume) if mount.seeks_in and not mount.node_terms else mount


def _zones_of(pool_state: NodePoolState) -> set[str]:
    offered = {offering.zone for each in pool_state.types for offering in each.offerings}
    labels: Mapping[str, str] = pool_state.pool.labels
    terms = (NodeTerm(pool_state.pool.requirements),)
    return {zone for zone in offered if _allows(terms, zone) and labels.get(names.ZONE, zone) == zone}


@lru_cache(maxsize=1024)
def _allows(terms: tuple[NodeTerm, ...], zone: str) -> bool:
    return any(
        all(each.allows(zone) for each in term.labels if names.LEGACY_LABELS.get(each.key, each.key) == names.ZONE)
        for term in terms
    )
