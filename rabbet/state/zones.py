"""The zones and the region that a cluster's objects name, for when there is no cloud to ask."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import chain, count
from string import ascii_lowercase

from rabbet.api import names
from rabbet.api.requirements import Requirement, Requirements
from rabbet.state.objects import Objects

FALLBACK_REGION = "us-east-1"
REGION = re.compile(r"[a-z]{2,4}(-[a-z]+)+-[0-9]{1,2}")
_REGION_OF_ZONE = re.compile(r"[a-z]{2,4}(-[a-z]+)+-[0-9]{1,2}(?=[a-z]$|-)")
_DIRECTIONS = {"n": "north", "s": "south", "e": "east", "w": "west", "c": "central"}
_ZONE_ID = re.compile(r"([a-z]{2})(g?)([ns][ew]|[nsewc])([0-9]{1,2})-")


def named_zones(objects: Objects) -> set[str]:
    return set(_values((*_of_capacity(objects), *_of_workloads(objects)), names.ZONE))


def named_region(objects: Objects, known_zones: Iterable[str] = ()) -> str | None:
    """The one named most: by the zones that are known, or else by NodePools and nodes, or else by workloads."""
    known = [Requirements([Requirement.one_of(names.ZONE, known_zones)])]
    for source in (known, _of_capacity(objects), _of_workloads(objects)):
        wanted = list(source)
        of_zones = (match[0] for zone in _values(wanted, names.ZONE) if (match := _REGION_OF_ZONE.match(zone)))
        of_ids = filter(None, map(_region_of_id, _values(wanted, names.ZONE_ID)))
        if counts := Counter([*of_zones, *of_ids, *filter(REGION.fullmatch, _values(wanted, names.REGION))]):
            return max(sorted(counts), key=counts.__getitem__)
    return None


def has_zone_ids(objects: Objects) -> bool:
    """Whether the objects select a zone id that no Node pairs with a zone."""
    return bool(_named_ids(objects) - set(_paired(objects).values()))


def assumed_zone_ids(objects: Objects, region: str, zones: Iterable[str]) -> dict[str, str]:
    """An id for each zone, and a zone for each id that is named. Only Nodes tell which belong together."""
    paired = _paired(objects)
    unpaired = sorted(set(zones) - paired.keys())
    named = sorted(each for each in _named_ids(objects) if _region_of_id(each) in (None, region))
    ids = [each for each in named if each not in paired.values()]
    prefix = re.sub("|".join(_DIRECTIONS.values()) + "|gov", lambda word: word[0][0], region).replace("-", "")
    spare_ids = (each for number in count(1) if (each := f"{prefix}-az{number}") not in (*ids, *paired.values()))
    ids = sorted([*ids, *(next(spare_ids) for _ in unpaired[len(ids) :])])
    spare_zones = (zone for letter in ascii_lowercase if (zone := region + letter) not in (*unpaired, *paired))
    return paired | dict(zip(chain(unpaired, spare_zones), ids, strict=False))


def _named_ids(objects: Objects) -> set[str]:
    return set(_values((*_of_capacity(objects), *_of_workloads(objects)), names.ZONE_ID))


def _paired(objects: Objects) -> dict[str, str]:
    labels = (node.meta.labels for node in objects.nodes)
    return {each[names.ZONE]: each[names.ZONE_ID] for each in labels if names.ZONE in each and names.ZONE_ID in each}


def _region_of_id(zone_id: str) -> str | None:
    if not (match := _ZONE_ID.match(zone_id)):
        return None
    area, gov, direction, number = match.groups()
    return f"{area}{'-gov' * len(gov)}-{''.join(map(_DIRECTIONS.__getitem__, direction))}-{number}"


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
