"""The scheduler's default topology spread, for pods that have none of their own.

Such a pod is spread among those that all of its Services, and its controller, select.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from rabbet.api.core.pod import Pod
from rabbet.api.core.pod_constraints import PodConstraints, Spread
from rabbet.api.meta import Meta
from rabbet.api.requirements import ANYTHING, Requirements
from rabbet.api.selectors import WireLabelSelector, label_selector

SERVICE = "Service"


class Selecting(Struct, frozen=True):
    """A Service, ReplicationController, ReplicaSet or StatefulSet, cut down to its selector."""

    meta: Meta
    kind: str
    selector: Requirements


class _Spec(Struct):
    selector: dict[str, Any] | None = None


class _Wire(Struct):
    metadata: Meta
    spec: _Spec = msgspec.field(default_factory=_Spec)


def decode_selecting(kind: str, raw: bytes | msgspec.Raw) -> Selecting:
    wire = msgspec.json.decode(raw, type=_Wire)
    meta, given = wire.metadata, wire.spec.selector or {}
    written = {"matchLabels": given} if kind in (SERVICE, "ReplicationController") else given
    selector = label_selector(msgspec.convert(written, WireLabelSelector))
    return Selecting(Meta(meta.name, meta.namespace, meta.uid, meta.resource_version), kind, selector or ANYTHING)


class DefaultSpread:
    """Gives pods the default constraints, by one listing of what selects them."""

    def __init__(self, spreads: Sequence[Spread], selecting: Iterable[Selecting]) -> None:
        self._spreads = spreads
        self._controllers: dict[tuple[str, str], Requirements] = {}
        self._services: dict[tuple[str, str, str], list[Requirements]] = defaultdict(list)
        """By namespace and one label that they select."""
        self._made: dict[tuple[PodConstraints, Requirements], PodConstraints] = {}
        for each in selecting:
            if each.kind != SERVICE:
                self._controllers[each.kind, each.meta.key] = each.selector
            elif first := next(iter(each.selector), None):
                self._services[each.meta.namespace, first.key, min(first.values)].append(each.selector)

    def applied(self, pod: Pod) -> Pod:
        """Replaces any defaults that it was given before. The same object if nothing changes."""
        constraints = pod.constraints
        # A node's own pods are bound to it whatever the skew, and planning never moves them.
        if pod.belongs_to_node or (constraints.spreads and not constraints.spreads[0].is_default):
            return pod
        key = (constraints, self._selector(pod.meta))
        if not (key[1] or constraints.spreads):
            return pod
        if key not in self._made:
            spreads = tuple(replace(each, selector=key[1]) for each in self._spreads) if key[1] else ()
            self._made[key] = replace(constraints, spreads=spreads)
        return pod if self._made[key] == constraints else replace(pod, constraints=self._made[key])

    def _selector(self, meta: Meta) -> Requirements:
        owner = meta.controller
        selector = (
            self._controllers.get((owner.kind, f"{meta.namespace}/{owner.name}"), ANYTHING) if owner else ANYTHING
        )
        for key, value in meta.labels.items():
            for service in self._services.get((meta.namespace, key, value), ()):
                if service.matches(meta.labels):
                    selector &= service
        return selector
