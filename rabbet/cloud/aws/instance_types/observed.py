"""The capacity and allocatable that real nodes have reported, which replace the estimate for their type."""

import hashlib
import threading
from collections.abc import Mapping
from functools import lru_cache

import msgspec
from msgspec import Struct

from rabbet.api.karpenter.kubelet import Kubelet
from rabbet.api.resources import CPU, MEMORY, PODS, STORAGE, Resources
from rabbet.cloud.aws.api.ec2nodeclass import ClassSpec
from rabbet.cloud.aws.instance_types.allocatable import POD_ENI
from rabbet.kube.rate_limit import Clock

# Devices are left out: their plugins may not have started yet.
_CORRECTED = (CPU, MEMORY, STORAGE, PODS, POD_ENI)
_MOST_KEPT = 4000


class Observed(Struct, frozen=True):
    """The lowest amounts that nodes of one type and set-up have had."""

    capacity: Mapping[str, int]
    allocatable: Mapping[str, int]
    at: int


@lru_cache(maxsize=256)
def setup_key(spec: ClassSpec, kubelet: Kubelet) -> str:
    """A digest of everything that decides a type's allocatable. Its inputs are part of the stored format."""
    inputs = (spec.family, spec.alias, spec.image_terms, spec.user_data, spec.disks, spec.instance_store_raid0, kubelet)
    return hashlib.sha256(msgspec.json.encode((*inputs, *spec.network_interfaces))).hexdigest()[:16]


def observation_key(setup: str, instance_type: str) -> str:
    return f"{setup}/{instance_type}"


def _lowest(known: Mapping[str, int], seen: Mapping[str, int]) -> dict[str, int]:
    amounts = {name: [each[name] for each in (known, seen) if each.get(name, 0) > 0] for name in _CORRECTED}
    return {name: min(values) for name, values in amounts.items() if values}


class Observations:
    """The observed sizes by `observation_key`, each kept for a time."""

    def __init__(self, ttl_seconds: float, clock: Clock) -> None:
        self._ttl, self._clock = ttl_seconds, clock
        self._lock = threading.Lock()
        self.sizes: Mapping[str, Observed] = {}
        """Replaced, never changed."""

    def observe(self, key: str, capacity: Resources, allocatable: Resources) -> None:
        self.merge({key: Observed(capacity, allocatable, int(self._clock()))})

    def merge(self, seen: Mapping[str, Observed]) -> None:
        with self._lock:
            changes = {}
            for key, new in seen.items():
                old = self.sizes.get(key) or Observed({}, {}, 0)
                lowest = _lowest(old.capacity, new.capacity), _lowest(old.allocatable, new.allocatable)
                if lowest != (old.capacity, old.allocatable):
                    changes[key] = Observed(*lowest, new.at)
            if changes:
                self.sizes = dict(sorted({**self.sizes, **changes}.items(), key=lambda item: item[1].at)[-_MOST_KEPT:])

    def expire(self) -> None:
        with self._lock:
            oldest = self._clock() - self._ttl
            if any(observed.at < oldest for observed in self.sizes.values()):
                self.sizes = {key: observed for key, observed in self.sizes.items() if observed.at >= oldest}
