"""Instance types as arrays with one entry for each offering. Built once for each `types` tuple and then reused."""

import numpy as np

from rabbet.api import names
from rabbet.api.karpenter.capacity_reservation import RESERVATION_KEYS
from rabbet.api.karpenter.instance_type import OFFERING_KEYS, CpuCredits, InstanceType, Offering, Placement
from rabbet.api.resources import NODES
from rabbet.binpack.arrays import Floats, Ints

Column = tuple[Ints, list[str | None]]
"""The values of one label, and for each entry the index of its value. None stands for a missing label."""

_MOST_POOLS = 64


def column_of(values: list[str | None]) -> Column:
    codes: dict[str | None, int] = {}
    return np.array([codes.setdefault(value, len(codes)) for value in values], dtype=np.int64), list(codes)


class Catalog:
    """The offerings of one tuple of instance types, before any NodePool's requirements."""

    def __init__(self, types: tuple[InstanceType, ...]) -> None:
        self.types = sorted(types, key=lambda each: each.name)
        self.offerings: list[Offering] = []
        for each in self.types:
            self.offerings += sorted(each.offerings, key=lambda offering: (offering.zone, offering.capacity_type))
        self.type_of = np.repeat(np.arange(len(self.types)), [len(each.offerings) for each in self.types])
        self.price = np.array([offering.price for offering in self.offerings], dtype=np.float64)
        self.extras = np.array([offering.extras for offering in self.offerings], dtype=np.float64)
        credits = [each.credits or CpuCredits(0, 0.0) for each in self.types]
        self.baseline = _floats([each.baseline_millis for each in credits])
        self.credit_price = np.array([each.price / 1000 for each in credits], dtype=np.float64)
        """Dollars an hour for a millicore. By type, as is `baseline`."""
        self.is_tiny = np.array([each.is_tiny for each in self.types], dtype=np.bool_)[self.type_of]
        self.is_available = np.array([not offering.unavailable for offering in self.offerings], dtype=np.bool_)
        self.is_special = np.array([each.is_special for each in self.types], dtype=np.bool_)[self.type_of]
        self.has_partial_gpu = np.array([each.has_partial_gpu for each in self.types], dtype=np.bool_)[self.type_of]
        self._columns = {
            names.ZONE: column_of([offering.zone for offering in self.offerings]),
            names.ZONE_ID: column_of([offering.zone_id or None for offering in self.offerings]),
            names.CAPACITY_TYPE: column_of([offering.capacity_type for offering in self.offerings]),
        }
        reserved = {at: each for at, each in enumerate(self.offerings) if each.capacity_reservation}
        self.free = np.full(len(self.offerings), -1.0)
        """How many more instances the offering's capacity reservation holds; -1 if it has none."""
        self.free[list(reserved)] = [each.free for each in reserved.values()]
        for key in RESERVATION_KEYS:
            codes, values = column_of([None, *(each.labels[key] for each in reserved.values())])
            self._columns[key] = np.zeros(len(self.offerings), dtype=np.int64), values
            self._columns[key][0][list(reserved)] = codes[1:]
        self.keys = frozenset(OFFERING_KEYS).union(*(each.labels for each in self.types))
        placement_of: dict[Placement, int] = {(): 0}
        self.placement_of = np.array([placement_of.setdefault(o.placement, len(placement_of)) for o in self.offerings])
        self.placements = list(placement_of)
        self.usual_labels = {key: self.types[0].labels.get(key) for each in self.placements for key, _ in each}
        """For each label of a placement, its value in the offerings without one."""
        for key, usual in self.usual_labels.items():
            codes, values = column_of([dict(each).get(key, usual) for each in self.placements])
            self._columns[key] = codes[self.placement_of], values
        self.keys |= frozenset(self.usual_labels)
        self._amounts: dict[tuple[str, str], Floats] = {}

    def column(self, key: str) -> Column:
        if key not in self._columns:
            codes, values = column_of([each.labels.get(key) for each in self.types])
            self._columns[key] = codes[self.type_of], values
        return self._columns[key]

    def allocatable(self, resource: str) -> Floats:
        """By type, as are `capacity` and `attach_limit`."""
        if ("allocatable", resource) not in self._amounts:
            self._amounts["allocatable", resource] = _floats([each.allocatable.of(resource) for each in self.types])
        return self._amounts["allocatable", resource]

    def capacity(self, resource: str) -> Floats:
        if ("capacity", resource) not in self._amounts:
            amounts = [1 if resource == NODES else each.capacity.of(resource) for each in self.types]
            self._amounts["capacity", resource] = _floats(amounts)
        return self._amounts["capacity", resource]

    def attach_limit(self, driver: str, unlimited: int) -> Floats:
        return _floats([each.attach_limits.get(driver, unlimited) for each in self.types])


def _floats(amounts: list[int]) -> Floats:
    return np.array(amounts, dtype=np.float64)


_latest: dict[str, tuple[tuple[InstanceType, ...], Catalog]] = {}


def catalog_of(pool_name: str, types: tuple[InstanceType, ...]) -> Catalog:
    """The catalog of these types. Only each NodePool's latest is cached: a new price makes new types, of megabytes."""
    known = next((entry for entry in list(_latest.values()) if entry[0] is types), None)
    _latest.pop(pool_name, None)
    _latest[pool_name] = entry = known or (types, Catalog(types))
    for name in list(_latest)[:-_MOST_POOLS]:
        _latest.pop(name, None)
    return entry[1]
