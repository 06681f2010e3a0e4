"""The zones that a gang may choose from."""

from collections.abc import Collection, Iterator, Sequence

from rabbet.api import names
from rabbet.api.core.pod import Pod
from rabbet.api.selectors import NodeTerm
from rabbet.scheduling.snapshot import Snapshot
from rabbet.scheduling.volumes import mounts_of

ANY_ZONE = ""
_ZONE_KEYS = (names.ZONE, *(old for old, new in names.LEGACY_LABELS.items() if new == names.ZONE))


def zones_for(snapshot: Snapshot, pods: Sequence[Pod], taken: Collection[str]) -> list[str]:
    """Of those that the pods' own selectors and volumes allow, the ones that their gang has `taken`, if any.

    It is just ANY_ZONE if they cannot share one: waiting for that would keep them pending for ever.
    """
    if any(map(_spreads_over_zones, pods)):
        return [ANY_ZONE]
    rules = {terms for pod in pods for terms in _node_terms(snapshot, pod)}
    allowed = [zone for zone in sorted({*taken, *_offered(snapshot)}) if all(_allows(each, zone) for each in rules)]
    return [zone for zone in allowed if zone in taken] or allowed or [ANY_ZONE]


def _spreads_over_zones(pod: Pod) -> bool:
    constraints = pod.constraints
    keys = [each.topology_key for each in constraints.spreads if each.is_required]
    keys += (each.topology_key for each in constraints.anti_affinity)
    return any(key in (*_ZONE_KEYS, names.ZONE_ID) for key in keys)


def _node_terms(snapshot: Snapshot, pod: Pod) -> Iterator[tuple[NodeTerm, ...]]:
    yield pod.constraints.node_terms
    yield from (mount.node_terms for mount in mounts_of(pod, snapshot.storage) if mount.node_terms)


def _allows(terms: Sequence[NodeTerm], zone: str) -> bool:
    return any(all(term.labels.get(key).allows(zone) for key in _ZONE_KEYS) for term in terms)


def _offered(snapshot: Snapshot) -> set[str]:
    offered = {
        zone
        for state in snapshot.pool_states
        for zone in {offering.zone for each in state.types for offering in each.offerings}
        if state.pool.requirements.get(names.ZONE).allows(zone)
    }
    return {*offered, *(host.labels.get(names.ZONE, "") for host in snapshot.hosts if host.is_open)} - {""}
