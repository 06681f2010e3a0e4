"""Estimates what removing each of many sets of nodes would save. The sets are packed in parallel, one pod per step."""

from collections.abc import Sequence
from functools import reduce

import numpy as np
from msgspec import Struct

from rabbet.api.core.pod_constraints import PodConstraints
from rabbet.binpack.arrays import Floats, Indexes, Mask
from rabbet.disruption.command import Method
from rabbet.disruption.consolidation.churn import changing_factor
from rabbet.disruption.consolidation.shadow_prices import PoolShadowPrices
from rabbet.disruption.inputs import Candidate
from rabbet.disruption.simulation.existing_nodes import NEW_NODE, Hints
from rabbet.disruption.simulation.free_capacity import damage, usefulness
from rabbet.disruption.simulation.reschedule import Rescheduler
from rabbet.scheduling.trend import Trend

_HOSTS_FOR_ALL = 48
_HOSTS_PER_CONSTRAINT = 12
_RISK_PENALTY = 0.9
# Free capacity has a cost: left alone, it takes the next new pods, or lets a whole node go for far fewer evictions. The
# share of its value that is charged follows the threshold, and is nearly 1 by default.
_CAPACITY_CHARGE = 2.75
_DELETION_CHARGE = 0.2
_EPSILON = 1e-4
_LEAST_COST = 1e-9
"""A cost of 0 means that nothing is launched."""

Members = tuple[int, ...]
"""A set, as positions in the list of candidates."""


class Estimate(Struct, frozen=True):
    """The estimated result of removing one set of nodes."""

    members: Members
    saving: float
    """With the best use of free capacity and new nodes."""
    gain: float
    """The saving, less a charge for the free capacity that it uses up if it also launches nodes."""
    launches: bool
    pods: Indexes
    hosts: Indexes
    """For each of `pods`, its row in `FreeCapacity`; -1 for a new node."""


class Estimator:
    """Estimates the savings of sets of consolidation candidates."""

    def __init__(self, rescheduler: Rescheduler, values: PoolShadowPrices) -> None:
        self._rescheduler, self._values = rescheduler, values
        self._suited: dict[int, Mask] = {}
        self._admitted: dict[tuple[str, int], bool] = {}

    @property
    def prepaid_left(self) -> float:
        """Dollars an hour of new nodes that would still be paid for."""
        left = self._values.offers.prepaid_left - self._rescheduler.prepaid_taken
        return left if left > _EPSILON else 0.0

    def estimate(
        self, candidates: Sequence[Candidate], sets: Sequence[Members], *, at_list_price: bool = False
    ) -> list[Estimate]:
        """Estimates what each set would take off the bill, or else off the sum of list prices."""
        values, policy = self._values, self._rescheduler.inputs.policy
        fee = policy.options.node_fee
        loads = [values.loads[each.name] for each in candidates]
        requests, all_node_constraints = (
            np.vstack([each.requests for each in loads]),
            np.concatenate([e.all_node_constraints for e in loads]),
        )
        owner = np.repeat(np.arange(len(loads)), [len(each.all_node_constraints) for each in loads])
        worth = np.mean([values.pools[each.pool.name].worth for each in candidates], axis=0)
        inside = np.zeros((len(sets), len(candidates)), dtype=bool)
        for index, members in enumerate(sets):
            inside[index, members] = True
        rows = self._nodes_to_try(requests, all_node_constraints)
        allowed = self._allowed(candidates, requests, all_node_constraints, rows)
        own_rows = np.array([self._rescheduler.capacity.row.get(each.name, -1) for each in candidates])
        is_source = inside @ (own_rows[:, None] == rows)
        moving = inside[:, owner]
        free = self._rescheduler.capacity.free[rows]
        # The last try uses no free capacity.
        places, used_up = _fill(moving, requests, allowed, is_source, free, self._rescheduler.risks[rows], worth)
        places = np.concatenate([places, np.full((1, *moving.shape), -1)])
        left = (moving & (places < 0)).reshape(-1, len(owner))
        has_node_constraints = np.column_stack(
            [
                left[:, all_node_constraints == node_constraints].any(axis=1)
                for node_constraints in range(len(values.all_node_constraints))
            ]
        )
        most_expensive = np.argsort(-(requests @ worth), kind="stable")
        ranks = left[:, most_expensive].cumsum(axis=1)
        largest = np.array(
            [requests[most_expensive[(ranks >= n).argmax(axis=1)]] * (ranks[:, -1:] >= n) for n in (1, 2)]
        )
        demands = (left @ requests, largest, has_node_constraints, worth, fee)
        cost = values.offers.cost(*demands).reshape(len(places), len(sets))
        if self.prepaid_left and not at_list_price:
            billed = np.maximum(values.billed_offers.cost(*demands).reshape(cost.shape), cost - self.prepaid_left)
            # Nodes go one by one where that saves as much, so that none moves after what is prepaid has run out.
            cost = np.minimum(cost, billed + _EPSILON * (inside.sum(axis=1) - 1) + _LEAST_COST)
        used_up = np.vstack([used_up, np.zeros(len(sets))])
        trends = self._rescheduler.inputs.history.trends
        threshold = policy.threshold * max(changing_factor(trends.get(each.pool.name, Trend())) for each in candidates)
        charged = cost + np.where(cost > 0, min(1, _CAPACITY_CHARGE * threshold), 0) * used_up
        best = np.where(cost > 0, charged, _DELETION_CHARGE * used_up).argmin(axis=0)
        prices = inside @ np.array([(each.price or 0.0) + fee for each in candidates])
        if not at_list_price:
            prices -= [self._rescheduler.prepaid.paid_for(candidates[index].host for index in each) for each in sets]
        estimates, rows = [], np.append(rows, -1)
        for index, members in enumerate(sets):
            pods, spent = np.flatnonzero(moving[index]), float(cost[best[index], index])
            saving, gain = float(prices[index] - spent), float(prices[index] - charged[best[index], index])
            hosts = rows[places[best[index], index, pods]]
            estimates.append(Estimate(members, saving, gain, spent > 0, pods, hosts))
        return estimates

    def hints(self, candidates: Sequence[Candidate], estimate: Estimate) -> Hints:
        pods, hosts = [pod for each in candidates for pod in each.pods], self._rescheduler.capacity.hosts
        pairs = zip(estimate.pods.tolist(), estimate.hosts.tolist(), strict=True)
        return {pods[pod].meta.key: NEW_NODE if row < 0 else hosts[row].name for pod, row in pairs}

    def still_fits(self, candidates: Sequence[Candidate], estimate: Estimate) -> bool:
        """Whether the free capacity that it counted on is still there, after other commands."""
        requests = np.vstack([self._values.loads[each.name].requests for each in candidates])[estimate.pods]
        rows, free = estimate.hosts, self._rescheduler.capacity.free
        return all((requests[rows == row].sum(axis=0) <= free[row]).all() for row in set(rows.tolist()) - {-1})

    def _nodes_to_try(self, requests: Floats, all_node_constraints: Indexes) -> Indexes:
        """The few nodes worth trying: those with most free capacity, overall and among those that each kind of pod
        accepts.
        """
        free = self._rescheduler.capacity.free
        usable = self._rescheduler.destinations(Method.UNDERUTILIZED) & (free >= requests.min(axis=0)).all(axis=1)
        score = np.minimum(
            np.sqrt((free[:, :2] / np.maximum(requests[:, :2].mean(axis=0), 1)).prod(axis=1)), free[:, 2]
        )
        score *= 1 - _RISK_PENALTY * self._rescheduler.risks
        ranked = np.flatnonzero(usable)[np.argsort(-score[usable], kind="stable")]
        suited = [
            ranked[self._suits(node_constraints)[ranked]]
            for node_constraints in np.unique(all_node_constraints).tolist()
        ]
        wanted = ranked[np.isin(ranked, np.concatenate(suited))]
        return np.unique(np.concatenate([wanted[:_HOSTS_FOR_ALL], *(each[:_HOSTS_PER_CONSTRAINT] for each in suited)]))

    def _suits(self, node_constraints: int) -> Mask:
        if node_constraints not in self._suited:
            accepts = self._values.all_node_constraints[node_constraints].accepts
            self._suited[node_constraints] = np.array(
                [accepts(host) for host in self._rescheduler.capacity.hosts], dtype=bool
            )
        return self._suited[node_constraints]

    def _allowed(
        self, candidates: Sequence[Candidate], requests: Floats, all_node_constraints: Indexes, rows: Indexes
    ) -> Mask:
        """A matrix of pods by nodes: whether the pod could go there if no other did."""
        capacity = self._rescheduler.capacity
        allowed: Mask = np.logical_and.reduce(capacity.free[rows][None] >= requests[:, None], axis=2)
        for node_constraints in np.unique(all_node_constraints).tolist():
            allowed[all_node_constraints == node_constraints] &= self._suits(node_constraints)[rows]
        verdicts: dict[PodConstraints, bool] = {}
        for index, pod in enumerate(pod for each in candidates for pod in each.pods):
            constraints = pod.constraints
            if constraints not in verdicts:
                verdicts[constraints] = bool(
                    constraints.spreads
                    or constraints.affinity
                    or constraints.anti_affinity
                    or constraints.host_ports
                    or constraints.has_preferences
                )
            if verdicts[constraints]:
                columns, key = np.flatnonzero(allowed[index]), pod.meta.key
                if unknown := [row for row in rows[columns].tolist() if (key, row) not in self._admitted]:
                    answers = [
                        not no for no in self._rescheduler.refusals(pod, (capacity.hosts[row].name for row in unknown))
                    ]
                    self._admitted.update(zip(((key, row) for row in unknown), answers, strict=True))
                allowed[index, columns] = [self._admitted[key, row] for row in rows[columns].tolist()]
        return allowed


def _fill(
    moving: Mask, requests: Floats, allowed: Mask, is_source: Mask, free: Floats, risks: Floats, worth: Floats
) -> tuple[Indexes, Floats]:
    """Puts each set's pods into free capacity, once in each order.

    Returns, by order and set, each pod's node (-1 for none) and the value of the useful capacity that was taken.
    """
    sets, pods = moving.shape
    unit = np.ones(requests.shape[1])
    unit[:2] = np.maximum(requests[:, :2].mean(axis=0), 1)
    wants, sizes = (requests / unit).T.astype(np.float32), requests @ worth
    # The costliest first; those heavy on CPU first; those heavy on memory first; the costliest by best fit.
    lean = (wants[0] - wants[1]) / np.maximum(wants[0] + wants[1], 1e-9)
    orders = [np.lexsort((-sizes, first)) for first in (0 * lean, -lean, lean, 0 * lean)]
    movable = moving & allowed.any(axis=1)
    queues = np.vstack([order[np.argsort(~movable[:, order], axis=1, kind="stable")] for order in orders])
    # The longest queues come first, so that the tries still running are always a prefix.
    lengths = np.tile(movable.sum(axis=1), len(orders))
    tries = np.argsort(-lengths, kind="stable")
    queues, lengths, every = queues[tries].T.copy(), lengths[tries], np.arange(len(tries))
    # An epsilon is added so that rounding cannot refuse a pod that fits exactly.
    left = np.repeat((free / unit + _EPSILON).T[:, None], len(tries), axis=1).astype(np.float32)
    useful = usefulness(left)
    before = useful.sum(axis=1)
    left[2][is_source[tries % sets]] = -1
    penalties = risks.astype(np.float32)
    barred = np.where(allowed, 0, np.inf).astype(np.float32)
    tightness = np.where(tries // sets == len(orders) - 1, 100, 0).astype(np.float32)[:, None]
    places = np.full((len(tries), pods), -1, dtype=np.intp)
    for step, running in enumerate(np.searchsorted(-lengths, -np.arange(lengths[0])).tolist()):
        pod = queues[step, :running]
        wanted = wants[:, pod, None]
        after = left[:, :running] - wanted
        remains = usefulness(after)
        score = damage(useful[:running], remains, wanted, penalties) + tightness[:running] * remains + barred[pod]
        np.putmask(score, reduce(np.minimum, after) < 0, np.inf)
        host = score.argmin(axis=1)
        done = np.flatnonzero(score[every[:running], host] < np.inf)
        host = host[done]
        left[:, done, host], useful[done, host] = after[:, done, host], remains[done, host]
        places[tries[done], pod[done]] = host
    taken = np.empty(len(tries))
    taken[tries] = (before - useful.sum(axis=1)) * sizes.mean()
    # Pods that ask for next to none of one resource make any free capacity look vast.
    taken = np.minimum(taken, 2 * ((places >= 0) @ sizes))
    return places.reshape(len(orders), sets, pods), taken.reshape(len(orders), sets)
