"""A lower bound for a whole plan from those of its batches. Bounds add up only where pods cannot share a node."""

from collections import defaultdict
from collections.abc import Hashable

from rabbet.planner.batches.split import Batch


class BoundSum:
    """The highest sum over batches that are apart: by NodePool or label value, or as tenants under one rule."""

    def __init__(self) -> None:
        self._sums: dict[Hashable, float] = defaultdict(float)
        self._tenants: set[Hashable] = set()
        self._taken: dict[int, tuple[str, set[str]]] = {}
        """By NodePool: the label that its counted batches pin, and their values. An empty key takes it all."""

    @property
    def value(self) -> float:
        return max(self._sums.values(), default=0.0)

    def add(self, batch: Batch, bound: float) -> None:
        if not all(unit.sees_every_offering for unit in batch.units):
            return
        self._sums["alone"] = max(self._sums["alone"], bound)
        if tenant := batch.units[0].tenant:
            self._sums[tenant.rule] += 0 if tenant in self._tenants else bound
            self._tenants.add(tenant)
        elif all(unit.sees_every_pool for unit in batch.units) and self._take(batch):
            self._sums["apart"] += bound

    def _take(self, batch: Batch) -> bool:
        pins: dict[int, set[tuple[str, str]]] = defaultdict(set)
        for unit in batch.units:
            for choice in unit.choices:
                pins[choice.pool].add(unit.pinned_label(choice.pool) or ("", ""))
        wanted = {}
        for pool, labels in pins.items():
            keys = {key for key, _ in labels}
            key, values = wanted[pool] = keys.pop() if len(keys) == 1 else "", {value for _, value in labels}
            if pool in self._taken and (not key or key != self._taken[pool][0] or values & self._taken[pool][1]):
                return False
        for pool, (key, values) in wanted.items():
            self._taken.setdefault(pool, (key, set()))[1].update(values)
        return True
