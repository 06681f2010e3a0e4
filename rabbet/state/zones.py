"""The zones and the region that a cluster's objects name, for when there is no cloud to ask."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator

from rabbet.api import names
from rabbet.api.requirements import Requirement, Requirements
from rabbet.state.objects import Objects

FALLBACK_REGION = "us-east-1"
REGION = re.compile(r"[a-z]{2,4}(-[a-z]+)+-[0-9]{1,2}")
_REGION_OF_ZONE = re.compile(r"[a-z]{2,4}(-[a-z]+)+-[0-9]{1,2}(?=[a-z]$|-)")


def named_zones(objects: Objects) -> set[str]:
    return set(_values((*_of_capacity(objects), *_of_workloads(objects)), names.ZONE))


def named_region(objects: Objects, known_zones: Iterable[str] = ()) -> str | None:
    """The one named most: by the zones that are known, or else by NodePools and nodes, or else by workloads."""
    known = [Requirements([Requirement.one_of(names.ZONE, known_zones)])]
    for source in (known, _of_capacity(objects), _of_workloads(objects)):
        wanted = list(source)
        of_zones = (match[0] for zone in _values(wanted, names.ZONE) if (match := _REGION_OF_ZONE.match(zone)))
        if counts := Counter([*of_zones, *filter(REGION.fullmatch, _values(wanted, names.REGION))]):
            return max(sorted(counts), key=counts.__getitem__)
    return None


def _values(wanted: Iterable[Requirements], key: str) -> Iterator[str]:
    for requirements in wanted:
        for each in requirements:
            if names.LEGACY_LABELS.get(each.key, each.key) == key and not each.is_open:
                yield from each.values


def _of_capacity(objects: Objects) -> Iterator[Requirements]:
    for stored in objects.pools:
        if stored.value:
            yield stored.value.requirements
            yield Requirements.of_labels(stored.value.labels)
    for node in objects.nodes:
        labels = node.meta.labels
        yield Requirements.of_labels({key: labels[key] for key in (names.ZONE, names.REGION) if key in labels})


def _of_workloads(objects: Objects) -> Iterator[Requirements]:
    for constraints in {pod.constraints for pod in objects.pods}:
        yield from (
            term.labels for term in (*constraints.node_terms, *(each.term for each in constraints.preferred_nodes))
        )
    for volume in objects.storage.volumes.values():
        yield from (term.labels for term in volume.node_terms)
    for storage_class in objects.storage.classes.values():
        yield from (term.labels for term in storage_class.node_terms)
