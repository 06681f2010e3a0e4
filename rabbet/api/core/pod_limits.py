"""A pod's limits, which add up over its containers by the same rules as its requests."""

from functools import lru_cache

import msgspec
from msgspec.structs import replace

from rabbet.api.core.pod_spec import WirePodSpec, WireResources, read_constraints
from rabbet.api.resources import NOTHING, PODS, Resources


def read_limits(spec: WirePodSpec) -> Resources:
    """Pods with the same limits share one value."""
    if not (
        spec.overhead
        or spec.resources
        or any(_has_limits(each.resources) for each in (*spec.containers, *spec.init_containers))
    ):
        return NOTHING
    containers, init_containers = (
        tuple(replace(each, name="", ports=(), resources=_as_requests(each.resources)) for each in listed)
        for listed in (spec.containers, spec.init_containers)
    )
    return _total(
        msgspec.json.encode(WirePodSpec(containers, init_containers, _as_requests(spec.resources), spec.overhead))
    )


def _has_limits(given: WireResources | None) -> bool:
    return bool(given and given.limits)


def _as_requests(given: WireResources | None) -> WireResources | None:
    return given and WireResources(requests=given.limits)


@lru_cache(maxsize=4096)
def _total(spec: bytes) -> Resources:
    total = read_constraints(msgspec.json.decode(spec, type=WirePodSpec), "", {}).requests
    return Resources({name: amount for name, amount in total.items() if name != PODS})
