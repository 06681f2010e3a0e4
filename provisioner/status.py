"""Writes the status of a NodePool or a NodeClass, when there is something new in it."""

from collections.abc import Iterable, Mapping
from typing import TypeVar

import msgspec

from provisioner.runtime.context import Context, now
from rabbet.api.karpenter.stored import Stored
from rabbet.api.meta import Condition, readiness, with_conditions
from rabbet.kube.client import with_resource_version
from rabbet.kube.informer import Informer

T = TypeVar("T")


def report(
    context: Context,
    informer: Informer[Stored[T]],
    stored: Stored[T],
    parts: Iterable[Condition],
    fields: Mapping[str, object],
    *informational: Condition,
) -> None:
    """Writes the status if it changed.

    `parts` decide Ready, and `informational` do not. Other conditions are dropped.
    """
    parts = tuple(parts)
    given = (*parts, *informational, readiness(parts))
    kept = (condition for condition in stored.conditions if any(condition.type == each.type for each in given))
    conditions = with_conditions(kept, given, stored.meta.generation, now())
    wanted = msgspec.json.decode(msgspec.json.encode(fields))
    changes = {name: _replacing(stored.status.get(name), value) for name, value in wanted.items()}
    if conditions != stored.conditions or any((stored.status.get(k) or None) != (v or None) for k, v in wanted.items()):
        patch = {"metadata": with_resource_version(stored.meta), "status": {**changes, "conditions": conditions}}
        informer.record(context.client.patch(informer.kind, stored.meta.name, patch, "status"))
    if stored.problems:
        context.events.warning(informer.kind, stored.meta, "ValidationFailed", "; ".join(stored.problems))


def _replacing(old: object, new: object) -> object:
    """A merge patch value that replaces a map. A merge patch keeps the keys that it does not name."""
    return {**dict.fromkeys(old), **new} if isinstance(old, dict) and isinstance(new, dict) else new


class Unreviewed:
    """Raises one Event for each spec that reached the cluster without passing the webhook."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self._told: dict[str, tuple[str, int]] = {}

    def check(self, informer: Informer[Stored[T]], name: str) -> None:
        stored = informer.get(name)
        if stored is None or stored.is_reviewed:
            self._told.pop(name, None)
        elif self._told.get(name) != (spec := (stored.meta.uid, stored.meta.generation)):
            self._told[name] = spec
            message = f"generation {spec[1]} was stored without the webhook seeing it, so it is not in the audit log"
            self._context.events.warning(informer.kind, stored.meta, "SpecNotReviewed", message)
