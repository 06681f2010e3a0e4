"""The offerings worth considering in consolidation: enough to price thousands of possible commands roughly."""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np
from msgspec import Struct

from rabbet.api.core.pod import Pod
from rabbet.api.core.volumes import Storage
from rabbet.api.selectors import NodeTerm
from rabbet.api.taints import Toleration, first_untolerated
from rabbet.binpack.arrays import Floats, Indexes, Mask
from rabbet.planner.offerings.cpu_credits import priced_steps
from rabbet.planner.offerings.table import OfferingTable
from rabbet.scheduling.snapshot import Snapshot, StateNode
from rabbet.scheduling.volumes import mounts_of

_PEELS = 3


class NodeConstraints(Struct, frozen=True, cache_hash=True):
    """Which nodes a pod accepts, whatever else runs on them."""

    terms: tuple[tuple[NodeTerm, ...], ...]
    """The node must match one term of each."""
    tolerations: tuple[Toleration, ...]

    @classmethod
    def of(cls, pod: Pod, storage: Storage) -> "NodeConstraints":
        volumes = (mount.node_terms for mount in mounts_of(pod, storage)) if pod.volume_claims else ()
        return cls((pod.constraints.node_terms, *volumes), pod.constraints.tolerations)

    def accepts(self, host: StateNode) -> bool:
        return first_untolerated(host.taints, self.tolerations) is None and all(
            any(term.matches(host.name, host.labels) for term in terms) for terms in self.terms
        )


class CandidateOfferings:
    """The shortlisted offerings, each with its size, its price, its NodePool and the node constraints that it suits."""

    def __init__(
        self,
        snapshot: Snapshot,
        resources: Sequence[str],
        all_node_constraints: Sequence[NodeConstraints],
        *,
        less_prepaid: bool = False,
    ) -> None:
        selectors = dict.fromkeys(
            term.labels
            for node_constraints in all_node_constraints
            for terms in node_constraints.terms
            for term in terms
        )
        offering_table = OfferingTable(snapshot, resources, selectors, ())
        suits = np.zeros((offering_table.count, len(all_node_constraints)), dtype=bool)
        for column, node_constraints in enumerate(all_node_constraints):
            masks = [
                offering_table.is_available,
                offering_table.tolerated(node_constraints.tolerations),
                *map(offering_table.matching, node_constraints.terms),
            ]
            suits[:, column] = np.logical_and.reduce([*masks, offering_table.offered(node_constraints.terms[0])])
        suits &= ~(offering_table.is_tiny[:, None] & suits[~offering_table.is_tiny].any(axis=0))
        # An estimate that is too high would keep a command from being tried at all.
        rows, cpu, prices = priced_steps(offering_table, np.arange(offering_table.count), rounds_down=True)
        paid = offering_table.prepaid.paid()
        allowances = offering_table.prepaid.as_allowances()
        self.prepaid_left = float(allowances.left[(allowances.covers & suits.any(axis=1)).any(axis=1)].sum())
        """Dollars an hour that are paid already, for offerings that some pod accepts."""
        prices = prices - paid[rows] if less_prepaid else prices
        sizes = np.column_stack([cpu, offering_table.free[1:].T[rows]])
        kept = _worthwhile(sizes, prices, suits[rows], offering_table.pool_of[rows])
        rows = rows[kept]
        self.sizes, self.prices, self.suits = sizes[kept], prices[kept], suits[rows]
        self.pools = np.array([each.pool.name for each in offering_table.pool_states], dtype=str)[
            offering_table.pool_of[rows]
        ]
        # As in the planner, a pod goes to the highest-weight NodePool that takes it.
        weight = np.where(self.suits, offering_table.weight[rows, None], -1)
        self._refused = (weight < weight.max(axis=0, initial=0)).astype(np.float32)

    def cost(
        self, demands: Floats, largest: Floats, all_node_constraints: Mask, worth: Floats, node_fee: float
    ) -> Floats:
        """For each row of `demands`, about what new nodes for it would cost, were pods divisible.

        It takes the offering that covers most value for its price, a few times over, and at each step sees what
        finishing with a single node would come to. `largest` are the two costliest pods: the first node must hold the
        one, and the second the other unless the first fits both.
        """
        best = np.where(demands.any(axis=1), np.inf, 0.0)
        rows = np.flatnonzero(best)
        if not len(rows) or not len(self.prices):
            return best
        left, spent, every = demands[rows], np.zeros(len(rows)), np.arange(len(rows))
        first, second = largest[:, rows]
        refusals = all_node_constraints[rows].astype(np.float32) @ self._refused.T
        # Pods that agree on no offering will go on separate nodes, and the least disputed offerings stand in for those.
        prices = np.where(refusals <= refusals.min(axis=1, keepdims=True), self.prices + node_fee, np.inf)
        for peel in range(_PEELS + 1):
            holds = self._holding(left)
            finished = np.where(left.any(axis=1), np.where(holds, prices, np.inf).min(axis=1), 0)
            best[rows] = np.minimum(best[rows], spent + finished)
            if peel == _PEELS:
                break
            covered = sum(
                w * np.minimum(size, each[:, None]) for w, size, each in zip(worth, self.sizes.T, left.T, strict=True)
            )
            is_fit = self._holding(first) & ~holds
            chosen = np.argmax(np.where(is_fit, covered / np.maximum(prices, 1e-9), 0), axis=1)
            size = self.sizes[chosen]
            copies = np.maximum(1, np.floor((left @ worth) / np.maximum(size @ worth, 1e-12)))
            spent = spent + np.where(is_fit[every, chosen], copies * prices[every, chosen], np.inf)
            first = np.where((size >= first + second).all(axis=1, keepdims=True), 0, second)
            left, second = np.maximum(left - copies[:, None] * size, first), 0 * second
        return best

    def _holding(self, demands: Floats) -> Mask:
        holding = self.sizes[:, 0] >= demands[:, :1]
        for column in range(1, demands.shape[1]):
            holding &= self.sizes[:, column] >= demands[:, column, None]
        return holding


def _worthwhile(sizes: Floats, prices: Floats, suits: Mask, pools: Indexes) -> Indexes:
    """Drops each offering for which the same pods would accept one of the same NodePool, as large and no more
    expensive.
    """
    order = np.argsort(prices, kind="stable")
    order = order[suits[order].any(axis=1)]
    keys = np.column_stack([pools[order], np.packbits(suits[order], axis=1)])
    kept = [np.zeros(0, dtype=np.intp)]
    while len(order):
        is_alike = (keys == keys[0]).all(axis=1)
        group = order[is_alike]
        kept.append(group[_frontier(sizes[group].tobytes(), sizes.shape[1])])
        order, keys = order[~is_alike], keys[~is_alike]
    return np.concatenate(kept)


@lru_cache(maxsize=256)
def _frontier(packed_sizes: bytes, columns: int) -> Indexes:
    """Of sizes in order of price, those that no earlier one covers. Most passes ask about the very same."""
    sizes = np.frombuffer(packed_sizes).reshape(-1, columns)
    kept, left = [], np.arange(len(sizes))
    while len(left):
        kept.append(left[0])
        left = left[(sizes[left] > sizes[left[0]]).any(axis=1)]
    return np.array(kept, dtype=np.intp)
