"""The unavailable offerings cache: offerings, subnets and images that have just failed, and are avoided for a while."""

import hashlib
import re
import threading
from collections.abc import Iterable
from functools import lru_cache

import msgspec
from msgspec import Struct

from rabbet.api.karpenter.instance_type import Placement
from rabbet.cloud.aws.api.ec2nodeclass import ClassSpec
from rabbet.kube.rate_limit import Clock

_QUOTA_GROUPS = {"g": "g", "gr": "g", "vt": "g"} | {
    name: name for name in ("p", "inf", "trn", "x", "f", "dl", "hpc", "u")
}


@lru_cache(maxsize=4096)
def quota_group(instance_type: str) -> str:
    """EC2 counts vCPUs against one quota for each of these groups of families."""
    return _QUOTA_GROUPS.get(re.split("[^a-z]", instance_type)[0], "standard")


@lru_cache(maxsize=256)
def spec_key(spec: ClassSpec) -> str:
    """A digest of a NodeClass's spec.

    It scopes a block to that spec, so that an edit, which may be the fix, removes it.
    """
    return hashlib.sha256(msgspec.json.encode(spec)).hexdigest()[:12]


def family_of(instance_type: str) -> str:
    return instance_type.partition(".")[0]


class OfferingScope(Struct, frozen=True, order=True, omit_defaults=True, rename="camel"):
    """A subnet, or the offerings that match every field that is set."""

    instance_type: str = ""
    zone: str = ""
    capacity_type: str = ""
    quota_group: str = ""
    least_vcpus: int = 0
    subnet_id: str = ""
    family: str = ""
    image_id: str = ""
    spec: str = ""
    """The `spec_key` of the only NodeClass that it holds for."""
    labels: Placement = ()
    """The only placement group, tenancy and partition that it holds for."""


class Unavailable(Struct, frozen=True):
    """One block: what is unavailable, why, and until when."""

    scope: OfferingScope
    reason: str
    until: float


class Blocked:
    """The blocks in force at one moment."""

    def __init__(self, blocks: Iterable[Unavailable] = ()) -> None:
        self.blocks = tuple(sorted(blocks, key=lambda block: block.scope))
        self.subnets = {block.scope.subnet_id: block.reason for block in self.blocks if block.scope.subnet_id}
        self.first_expiry = min((block.until for block in self.blocks), default=float("inf"))
        self._by_type: dict[str, list[Unavailable]] = {}
        for block in self.blocks:
            if not block.scope.subnet_id:
                self._by_type.setdefault(block.scope.instance_type, []).append(block)

    def for_class(self, spec: ClassSpec) -> "Blocked":
        return Blocked(block for block in self.blocks if block.scope.spec in ("", spec_key(spec)))

    def of_type(self, instance_type: str, vcpus: int, image_id: str) -> list[Unavailable]:
        wide = (
            block
            for block in self._by_type.get("", ())
            if block.scope.quota_group in ("", quota_group(instance_type)) and vcpus >= block.scope.least_vcpus
            if block.scope.family in ("", family_of(instance_type)) and block.scope.image_id in ("", image_id)
        )
        return [*self._by_type.get(instance_type, ()), *wide]


class UnavailableOfferings:
    """The thread-safe set of blocks, each of which expires."""

    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._lock = threading.Lock()
        self._blocked = Blocked()

    def add(self, blocks: Iterable[Unavailable]) -> None:
        with self._lock:
            self._keep((*self._blocked.blocks, *blocks))

    def replace(self, reason: str, blocks: Iterable[Unavailable]) -> None:
        """Makes these the only blocks with that reason."""
        with self._lock:
            wanted = {*(block for block in self._blocked.blocks if block.reason != reason), *blocks}
            if wanted != set(self._blocked.blocks):
                self._keep(wanted)

    def _keep(self, blocks: Iterable[Unavailable]) -> None:
        now, by_end = self._clock(), sorted(blocks, key=lambda block: block.until)
        self._blocked = Blocked({block.scope: block for block in by_end if block.until > now}.values())

    def now(self) -> Blocked:
        """The blocks in force. It is the same object until one is added or expires."""
        if self._blocked.first_expiry <= self._clock():
            self.add(())
        return self._blocked
