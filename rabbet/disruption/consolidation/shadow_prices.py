"""Shadow prices: what CPU, memory and the rest cost in each NodePool, and so what a pod costs and a node wastes."""

from collections import defaultdict

import numpy as np
from msgspec import Struct

from rabbet.binpack.arrays import Floats, Indexes
from rabbet.binpack.shadow_prices import ResourceLp
from rabbet.disruption.consolidation.offerings import CandidateOfferings, NodeConstraints
from rabbet.disruption.inputs import Candidate, DisruptionInputs
from rabbet.disruption.simulation.free_capacity import FreeCapacity


class Load(Struct, frozen=True):
    """A candidate's pods, a row each."""

    requests: Floats
    all_node_constraints: Indexes


class PoolValue(Struct, frozen=True):
    """One NodePool's shadow prices, with its cost and the lower bound on that cost."""

    worth: Floats
    """Dollars an hour for a unit of each resource."""
    bound: float
    """None of the NodePool's offerings can hold its pods for less."""
    cost: float
    pods: int


class PoolShadowPrices:
    """The shadow prices of every NodePool, and the requests of every candidate."""

    def __init__(self, inputs: DisruptionInputs, capacity: FreeCapacity) -> None:
        snapshot = inputs.snapshot
        all_node_constraints: dict[NodeConstraints, int] = {}
        by_constraints: dict[object, int] = {}
        self.loads: dict[str, Load] = {}
        by_pool = defaultdict(list)
        for name, candidate in inputs.candidates.items():
            if candidate.price is None:
                continue
            indexes = []
            for pod in candidate.pods:
                key = (pod.constraints, pod.meta.key) if pod.volume_claims else pod.constraints
                if key not in by_constraints:
                    by_constraints[key] = all_node_constraints.setdefault(
                        NodeConstraints.of(pod, snapshot.storage), len(all_node_constraints)
                    )
                indexes.append(by_constraints[key])
            self.loads[name] = Load(capacity.requests(candidate.pods), np.array(indexes, dtype=np.intp))
            by_pool[candidate.pool.name].append(candidate)
        self.all_node_constraints: list[NodeConstraints] = list(all_node_constraints)
        self.offers = CandidateOfferings(snapshot, capacity.resources, self.all_node_constraints)
        self.billed_offers = (
            CandidateOfferings(snapshot, capacity.resources, self.all_node_constraints, less_prepaid=True)
            if self.offers.prepaid_left
            else self.offers
        )
        """At what they would add to the bill. Shadow prices stay at list price, or every eviction would look cheap."""
        fee = inputs.policy.options.node_fee
        self.pools = {name: self._of_pool(name, members, capacity, fee) for name, members in by_pool.items()}

    def _of_pool(self, name: str, members: list[Candidate], capacity: FreeCapacity, fee: float) -> PoolValue:
        loads, offers = [self.loads[each.name] for each in members], self.offers
        used = np.array([load.requests.sum(axis=0) for load in loads])
        spare = np.array(
            [capacity.free[capacity.row[e.name]] if e.name in capacity.row else 0 * used[0] for e in members]
        )
        all_node_constraints = np.unique(np.concatenate([load.all_node_constraints for load in loads]))
        rows = (offers.pools == name) & offers.suits[:, all_node_constraints].any(axis=1)
        # Its existing nodes count as offerings too: they may be of a type that is no longer offered.
        own = np.unique(np.column_stack([used + spare, [each.price or 0.0 for each in members]]), axis=0)
        sizes, prices = np.vstack([offers.sizes[rows], own[:, :-1]]), np.append(offers.prices[rows], own[:, -1])
        demand, cost = used.sum(axis=0), sum(each.price or 0.0 for each in members)
        if not demand.any():
            return PoolValue(demand, 0.0, cost, 0)
        scale = np.maximum(sizes.max(axis=0), 1)
        solved = ResourceLp(sizes / scale, prices + fee).solve_scarcer(demand / scale, rows=3)
        worth = np.mean([duals / scale for duals, _ in solved], axis=0)
        duals, _ = ResourceLp(sizes / scale, prices).solve(demand / scale)
        return PoolValue(worth, float((duals / scale) @ demand), cost, sum(len(each.pods) for each in members))
