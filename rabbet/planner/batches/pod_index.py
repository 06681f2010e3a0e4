"""Finds what belongs to the pods that a term may select, by their namespaces and labels."""

from collections import defaultdict
from collections.abc import Hashable, Iterator
from itertools import chain
from typing import Generic, TypeVar

from rabbet.api.core.pod import Pod
from rabbet.api.core.pod_constraints import PodTerm
from rabbet.scheduling.topology_counts import anchor_choices, index_keys

T = TypeVar("T", bound=Hashable)


class PodIndex(Generic[T]):
    """A value for each pod that was added, such as the name of its node."""

    def __init__(self) -> None:
        self._values: dict[tuple[str | None, tuple[str, str]], dict[T, None]] = defaultdict(dict)

    def add(self, pod: Pod, value: T) -> None:
        for label in index_keys(pod.meta.labels):
            self._values[pod.meta.namespace, label][value] = self._values[None, label][value] = None

    def selected(self, term: PodTerm) -> Iterator[T]:
        """The values of all pods that the term selects, and perhaps of others."""
        namespaces = sorted(term.namespaces) if term.namespace_selector is None else [None]
        found = [
            [self._values.get((namespace, label), {}) for namespace in namespaces for label in labels]
            for labels in anchor_choices(term.selector)
        ]
        return chain.from_iterable(min(found, key=lambda each: sum(map(len, each))))
