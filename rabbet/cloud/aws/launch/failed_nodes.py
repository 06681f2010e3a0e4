"""Works out which type, subnet or image keeps instances from becoming nodes, and blocks it.

EC2 cannot say why a node did not join, so this goes by what the failures share and the working nodes lack. It can be
wrong, so nothing is blocked that would have left the failed NodeClaim without a choice.
"""

import threading
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from itertools import pairwise

from msgspec import structs

from rabbet.api.durations import doubled
from rabbet.api.resources import NOTHING
from rabbet.cloud.aws.api.ec2nodeclass import as_ec2
from rabbet.cloud.aws.instance_details import details_of
from rabbet.cloud.aws.instance_types.cache import InstanceTypeCache
from rabbet.cloud.aws.instance_types.saved_state import adjusted_types
from rabbet.cloud.aws.instance_types.unavailable import (
    Blocked,
    OfferingScope,
    Unavailable,
    UnavailableOfferings,
    family_of,
    spec_key,
)
from rabbet.cloud.aws.launch.overrides import allowed_choices
from rabbet.cloud.aws.nodeclass.resolved import ResolvedClass
from rabbet.cloud.provider import FailedNode, Instance
from rabbet.kube.rate_limit import Clock

_SAME_BATCH = timedelta(seconds=5)
_FAILURE_TTL = timedelta(hours=12)
_MAX_DEDUPED = 1000
_LONGEST_BLOCK = 16
"""As a multiple of the first."""


def suspects(failed: Instance, failures: Sequence[Instance], working: Sequence[Instance]) -> list[OfferingScope]:
    """The scopes that may be at fault, the narrowest first. `failures` are the NodeClass's, this one too."""
    subnet_id = details_of(failed).subnet_id
    subnet, family = OfferingScope(subnet_id=subnet_id), OfferingScope(family=family_of(failed.instance_type))
    is_subnet_unproven = bool(subnet_id) and not any(_may_share_subnet(failed, each) for each in working)
    if _has_worked_since(failed, working):
        return [subnet] if is_subnet_unproven else []
    found = [OfferingScope(failed.instance_type)]
    if len({each.instance_type for each in _within(family, failures)}) > 1 and not _within(family, working):
        found.append(family)
    image = OfferingScope(image_id=failed.image_id)
    if failed.image_id and _families(_within(image, failures)) > 1 and not _within(image, working):
        found.append(image)
    if is_subnet_unproven and _families(failures) > 1 and len(_within(subnet, failures)) == len(failures):
        found.append(subnet)
    return found


def _may_share_subnet(failed: Instance, other: Instance) -> bool:
    if subnet_id := details_of(other).subnet_id:
        return subnet_id == details_of(failed).subnet_id
    return other.zone == failed.zone


def _has_worked_since(failed: Instance, working: Sequence[Instance]) -> bool:
    return any(
        (each.instance_type, each.image_id) == (failed.instance_type, failed.image_id)
        and each.launched_at >= failed.launched_at - _SAME_BATCH
        for each in working
    )


def _within(scope: OfferingScope, instances: Sequence[Instance]) -> list[Instance]:
    return [
        each
        for each in instances
        if scope.instance_type in ("", each.instance_type) and scope.family in ("", family_of(each.instance_type))
        if scope.image_id in ("", each.image_id) and scope.subnet_id in ("", details_of(each).subnet_id)
    ]


def _families(instances: Sequence[Instance]) -> int:
    return len({family_of(each.instance_type) for each in instances})


def _rounds(instances: Sequence[Instance]) -> int:
    """Instances that were launched together are one round."""
    times = sorted(each.launched_at for each in instances)
    return 1 + sum(later - earlier > _SAME_BATCH for earlier, later in pairwise(times))


class FailedNodes:
    """Records instances that failed to join, and marks the likely cause unavailable."""

    def __init__(
        self, type_cache: InstanceTypeCache, blocks: UnavailableOfferings, shortest_block: timedelta, clock: Clock
    ) -> None:
        self._type_cache, self._unavailable, self._shortest, self._clock = type_cache, blocks, shortest_block, clock
        self._lock = threading.Lock()
        self._failures: list[tuple[str, Instance]] = []
        """Each with the key of its NodeClass's spec."""

    def report(self, failed: FailedNode, resolution: ResolvedClass) -> bool:
        """Records a failure. Returns whether one of the new blocks covers every failure of the NodeClass."""
        spec, now = spec_key(as_ec2(failed.node_class).spec), datetime.fromtimestamp(self._clock(), UTC)
        is_explained = False
        with self._lock:
            recent = [entry for entry in self._failures if entry[1].launched_at > now - _FAILURE_TTL]
            self._failures = [*recent[-_MAX_DEDUPED:], (spec, failed.instance)]
            failures = [each for key, each in self._failures if key == spec]
            failures = [
                each for each in failures if each is failed.instance or not _has_worked_since(each, failed.working)
            ]
            for scope in suspects(failed.instance, failures, failed.working):
                covered = _within(scope, failures)
                # It outlasts the wait that the failure cost, so that another choice has time to prove itself.
                lasts = max(self._shortest, now - failed.instance.launched_at)
                until = now + doubled(lasts, _rounds(covered), lasts * _LONGEST_BLOCK)
                block = Unavailable(structs.replace(scope, spec=spec), failed.reason, until.timestamp())
                if self._leaves_a_choice(block, failed, resolution):
                    self._unavailable.add([block])
                    is_explained |= len(covered) == len(failures) and bool(failed.working or _families(failures) == 1)
        return is_explained

    def _leaves_a_choice(self, block: Unavailable, failed: FailedNode, resolution: ResolvedClass) -> bool:
        spec = as_ec2(failed.node_class).spec
        allowed = allowed_choices(
            self._type_cache.cache_entry(resolution, spec, failed.kubelet).estimated, failed.requirements, NOTHING
        )
        left = adjusted_types(
            (structs.replace(choice.instance_type, offerings=choice.offerings) for choice in allowed),
            "",
            {},
            Blocked((*self._unavailable.now().blocks, block)).for_class(spec),
            {subnet.id: subnet.zone for subnet in resolution.subnets},
            [(image.id, image.serves) for image in resolution.images],
        )
        return any(not offering.unavailable for each in left for offering in each.offerings)
