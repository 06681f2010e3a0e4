"""The `operator_` metrics: the status conditions and terminations of nodes, NodeClaims, NodePools and NodeClasses.

Each has a family for its kind. All but nodes are also in one without a kind, which Karpenter has deprecated.
"""

from collections.abc import Iterator, Sequence
from functools import cache, partial
from typing import Any, Protocol

from prometheus_client import Counter, Histogram

from provisioner.metrics.cluster import snake
from provisioner.metrics.text import Series, gauge, joined
from provisioner.runtime.context import Context, now
from rabbet.api import names
from rabbet.api.meta import Condition, Meta, find_condition
from rabbet.kube.informer import Informer

_DOUBLING = tuple(0.5 * 2**power for power in range(15))
_GAUGES = {
    "status_condition_count": "One for each condition of each object.",
    "status_condition_current_status_seconds": "How long a condition has had its status.",
    "termination_current_time_seconds": "How long ago an object that is still there was deleted.",
}


class _Conditioned(Protocol):
    @property
    def meta(self) -> Meta: ...
    @property
    def conditions(self) -> Sequence[Condition]: ...


class _Family:
    """The counters and histograms with one prefix."""

    def __init__(self, prefix: str, labels: tuple[str, ...], buckets: Sequence[float]) -> None:
        self.prefix, changes = prefix, f"{prefix}status_condition_transition"
        self.transitions = Counter(
            f"{changes}s", "Changes of a condition's status.", ["type", "status", "reason", *labels]
        )
        self.held = Histogram(
            f"{changes}_seconds", "How long a status lasted.", ["type", "status", *labels], buckets=buckets
        )
        self.terminations = Histogram(
            f"{prefix}termination_duration_seconds", "From deletion until an object is gone.", labels, buckets=buckets
        )


_family = cache(_Family)


class _Tracked:
    """One kind, in one family."""

    def __init__(
        self, informer: Informer[Any], family: _Family, keys: Sequence[str], fixed: Sequence[tuple[str, str]]
    ) -> None:
        self.informer, self.family, self._keys, self._fixed = informer, family, keys, fixed

    def labels(self, meta: Meta) -> list[tuple[str, str]]:
        return [*((snake(key), meta.labels.get(key, "")) for key in self._keys), *self._fixed]

    def count(self, old: _Conditioned | None, new: _Conditioned | None) -> None:
        if new is None and old and old.meta.deleted_at:
            labels, metric = dict(self.labels(old.meta)), self.family.terminations
            (metric.labels(**labels) if labels else metric).observe(
                max(0, (now() - old.meta.deleted_at).total_seconds())
            )
        if new is None or (old and old.conditions == new.conditions):
            return
        values = [value for _, value in self.labels(new.meta)]
        for each in new.conditions:
            before = find_condition(old.conditions, each.type) if old else None
            if before is None or before.status != each.status:
                self.family.transitions.labels(each.type, each.status, each.reason, *values).inc()
                if before and before.since and each.since:
                    seconds = (each.since - before.since).total_seconds()
                    self.family.held.labels(each.type, before.status, *values).observe(max(0, seconds))

    def series(self) -> tuple[list[Series], ...]:
        """In the order of `_GAUGES`."""
        counts, ages, deleting, moment = list[Series](), list[Series](), list[Series](), now()
        for item in self.informer.all():
            own = joined([("namespace", ""), ("name", item.meta.name), *self.labels(item.meta)])
            for each in item.conditions:
                text = f"{own},{_condition_labels(each.type, each.status, each.reason)}"
                counts.append((text, 1))
                ages.append((text, round((moment - (each.since or moment)).total_seconds())))
            if item.meta.deleted_at:
                deleting.append((own, round((moment - item.meta.deleted_at).total_seconds())))
        return counts, ages, deleting


def _condition_labels(*values: str) -> str:
    return joined(zip(("type", "status", "reason"), values, strict=True))


class ConditionMetrics:
    """Counts transitions as the informers show them, while this replica leads."""

    def __init__(self, context: Context) -> None:
        self._context, informers = context, context.informers
        owners = (names.NODE_CLASS, names.NODE_POOL)
        kinds: list[tuple[Informer[Any], tuple[str, ...], Sequence[float]]] = [
            (informers.classes, (), Histogram.DEFAULT_BUCKETS)
        ]
        if not context.settings.disable_cluster_state_observability:
            kinds += [(informers.pools, (), _DOUBLING), (informers.claims, owners, _DOUBLING)]
            kinds.append((informers.nodes, (*owners, names.INITIALIZED), _DOUBLING))
        self._tracked: list[_Tracked] = []
        for informer, keys, buckets in kinds:
            kind = informer.kind
            family = _family(f"operator_{kind.name.lower()}_", tuple(map(snake, keys)), buckets)
            self._tracked.append(_Tracked(informer, family, keys, ()))
            if informer is not informers.nodes:
                family = _family("operator_", ("group", "kind"), Histogram.DEFAULT_BUCKETS)
                self._tracked.append(_Tracked(informer, family, (), [("group", kind.group), ("kind", kind.name)]))
        for each in self._tracked:
            each.informer.listen(partial(self._changed, each))

    def _changed(self, tracked: _Tracked, old: _Conditioned | None, new: _Conditioned | None) -> None:
        if self._context.leadership.election.is_leading:
            tracked.count(old, new)

    def gauges(self) -> Iterator[str]:
        found = [(each.family.prefix, each.series()) for each in self._tracked]
        for prefix in dict(found):
            for column, (name, meaning) in enumerate(_GAUGES.items()):
                series = (one for own, columns in found if own == prefix for one in columns[column])
                yield from gauge(prefix + name, meaning, series)
