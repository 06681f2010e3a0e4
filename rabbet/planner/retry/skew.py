"""Tells a backtracking search early that a required spread can no longer be met, whatever the order of binding."""

from collections import Counter

from rabbet.api.core.pod_constraints import Spread
from rabbet.scheduling.topology_counts import DomainCounts


class SkewCheck:
    """One spread constraint, with the pods that have it and have been placed."""

    def __init__(self, spread: Spread, counts: DomainCounts) -> None:
        """The search's filters keep `counts` up to date."""
        self.spread, self._counts, self._before = spread, counts, dict(counts.counts)
        self._owners: Counter[str] = Counter()
        self._counted: Counter[str] = Counter()
        self.min_domains = spread.min_domains
        self.to_come = 0
        """The pods that it counts and that are yet to be placed."""

    def add(self, domain: str, counts_itself: bool, change: int) -> None:
        self._owners[domain] += change
        self._counted[domain] += change * counts_itself

    def is_attainable(self) -> bool:
        """Whether the pods to come are enough to raise the emptiest domains to within `maxSkew` of the fullest."""
        levels = (self._before.get(domain, 0) + self._counted[domain] for domain, n in self._owners.items() if n)
        needed = max(levels, default=0) - self.spread.max_skew
        if needed <= 0:
            return True
        counts, eligible = self._counts.counts, self._counts.eligible
        domains = max(len(eligible.domains[self._counts.key]) if eligible else 0, self.min_domains)
        missing = needed * (domains - len(counts)) + sum(needed - n for n in counts.values() if n < needed)
        return missing <= self.to_come
