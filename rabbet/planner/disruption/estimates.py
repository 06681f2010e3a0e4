"""Roughly what removing each of many sets of nodes would save. All the sets are packed side by side, a pod a step."""

from collections.abc import Sequence

import numpy as np
from msgspec import Struct

from rabbet.api.needs import Needs
from rabbet.planner.disruption.moves import Method
from rabbet.planner.disruption.preferences import has_preferences
from rabbet.planner.disruption.rehousing import NEW_NODE, Hints, Rehousing
from rabbet.planner.disruption.room import Flags, Floats, Indexes
from rabbet.planner.disruption.situation import Candidate
from rabbet.planner.disruption.values import Values

_HOSTS_FOR_ALL = 48
_HOSTS_FOR_EACH_TASTE = 12

Members = tuple[int, ...]
"""A set, as positions in the list of candidates."""


class Estimate(Struct, frozen=True):
    members: Members
    saving: float
    """With the best use of spare room and new nodes."""
    buys: bool
    pods: Indexes
    hosts: Indexes
    """For each of `pods`, its row of the room; -1 for a new node."""


class Estimator:
    def __init__(self, rehousing: Rehousing, values: Values) -> None:
        self._rehousing, self._values = rehousing, values
        self._suited: dict[int, Flags] = {}
        self._admitted: dict[tuple[str, int], bool] = {}

    def estimate(self, candidates: Sequence[Candidate], sets: Sequence[Members]) -> list[Estimate]:
        values, fee = self._values, self._rehousing.situation.policy.options.node_fee
        loads = [values.loads[each.name] for each in candidates]
        requests, tastes = np.vstack([each.requests for each in loads]), np.concatenate([e.tastes for e in loads])
        owner = np.repeat(np.arange(len(loads)), [len(each.tastes) for each in loads])
        worth = np.mean([values.pools[each.pool.name].worth for each in candidates], axis=0)
        inside = np.zeros((len(sets), len(candidates)), dtype=bool)
        for index, members in enumerate(sets):
            inside[index, members] = True
        rows = self._roomiest(requests, tastes)
        allowed = self._allowed(candidates, requests, tastes, rows)
        own_rows = np.array([self._rehousing.room.row.get(each.name, -1) for each in candidates])
        is_source = inside @ (own_rows[:, None] == rows)
        moving = inside[:, owner]
        free = self._rehousing.room.free[rows]
        # The last try leaves spare room alone.
        orders = _orders(requests * worth)
        places = np.concatenate(
            [_fill(moving, orders, requests, allowed, is_source, free, worth), np.full((1, *moving.shape), -1)]
        )
        left = (moving & (places < 0)).reshape(-1, len(owner)).astype(float)
        has_taste = left @ (tastes[:, None] == np.arange(len(values.tastes))) > 0
        cost = values.offers.cost(left @ requests, has_taste, worth, fee).reshape(len(places), len(sets))
        best = cost.argmin(axis=0)
        prices = inside @ np.array([(each.price or 0.0) + fee for each in candidates])
        estimates, rows = [], np.append(rows, -1)
        for index, members in enumerate(sets):
            pods, spent = np.flatnonzero(moving[index]), float(cost[best[index], index])
            hosts = rows[places[best[index], index, pods]]
            estimates.append(Estimate(members, float(prices[index]) - spent, spent > 0, pods, hosts))
        return estimates

    def hints(self, candidates: Sequence[Candidate], estimate: Estimate) -> Hints:
        pods, hosts = [pod for each in candidates for pod in each.pods], self._rehousing.room.hosts
        pairs = zip(estimate.pods.tolist(), estimate.hosts.tolist(), strict=True)
        return {pods[pod].meta.key: NEW_NODE if row < 0 else hosts[row].name for pod, row in pairs}

    def _roomiest(self, requests: Floats, tastes: Indexes) -> Indexes:
        """The few hosts worth trying: the roomiest of all, and the roomiest that each kind of pod accepts."""
        free = self._rehousing.room.free
        usable = self._rehousing.destinations(Method.UNDERUTILIZED) & (free >= requests.min(axis=0)).all(axis=1)
        score = np.minimum(
            np.sqrt((free[:, :2] / np.maximum(requests[:, :2].mean(axis=0), 1)).prod(axis=1)), free[:, 2]
        )
        ranked = np.flatnonzero(usable)[np.argsort(-score[usable], kind="stable")]
        suited = [ranked[self._suits(taste)[ranked]] for taste in np.unique(tastes).tolist()]
        wanted = ranked[np.isin(ranked, np.concatenate(suited))]
        return np.unique(np.concatenate([wanted[:_HOSTS_FOR_ALL], *(each[:_HOSTS_FOR_EACH_TASTE] for each in suited)]))

    def _suits(self, taste: int) -> Flags:
        if taste not in self._suited:
            accepts = self._values.tastes[taste].accepts
            self._suited[taste] = np.array([accepts(host) for host in self._rehousing.room.hosts], dtype=bool)
        return self._suited[taste]

    def _allowed(self, candidates: Sequence[Candidate], requests: Floats, tastes: Indexes, rows: Indexes) -> Flags:
        """Pods by hosts: whether the pod could go there if no other did."""
        room = self._rehousing.room
        allowed: Flags = np.logical_and.reduce(room.free[rows][None] >= requests[:, None], axis=2)
        for taste in np.unique(tastes).tolist():
            allowed[tastes == taste] &= self._suits(taste)[rows]
        verdicts: dict[Needs, bool] = {}
        for index, pod in enumerate(pod for each in candidates for pod in each.pods):
            needs = pod.needs
            if needs not in verdicts:
                verdicts[needs] = bool(
                    needs.spreads or needs.affinity or needs.anti_affinity or needs.host_ports or has_preferences(needs)
                )
            if verdicts[needs]:
                columns, key = np.flatnonzero(allowed[index]), pod.meta.key
                if unknown := [row for row in rows[columns].tolist() if (key, row) not in self._admitted]:
                    answers = self._rehousing.admit(pod, [room.hosts[row].name for row in unknown])
                    self._admitted.update(zip(((key, row) for row in unknown), answers, strict=True))
                allowed[index, columns] = [self._admitted[key, row] for row in rows[columns].tolist()]
        return allowed


def _orders(worths: Floats) -> Indexes:
    """Which pods get the spare room first: the dearest, those heavy on CPU, or those heavy on memory."""
    total = worths.sum(axis=1)
    lean = (worths[:, 0] - worths[:, 1]) / np.maximum(total, 1e-12)
    return np.array([np.argsort(-total, kind="stable"), np.lexsort((-total, -lean)), np.lexsort((-total, lean))])


def _fill(
    moving: Flags, orders: Indexes, requests: Floats, allowed: Flags, is_source: Flags, free: Floats, worth: Floats
) -> Indexes:
    """Orders by sets by pods: the column of the host that the pod fits best, or -1."""
    sets, pods = moving.shape
    places = np.full((len(orders) * sets, pods), -1, dtype=np.intp)
    movable = moving & allowed.any(axis=1)
    lengths = np.tile(movable.sum(axis=1), len(orders))
    if not lengths.any():
        return places.reshape(len(orders), sets, pods)
    # Each try has its own queue of pods. The longest come first, so that those still running are always a prefix.
    queues = np.vstack([order[np.argsort(~movable[:, order], axis=1, kind="stable")] for order in orders])
    tries = np.argsort(-lengths, kind="stable")
    queues, lengths = queues[tries], lengths[tries]
    left = np.repeat(free.T[:, None], len(tries), axis=1)
    slack = np.where(is_source[tries % sets], np.inf, free @ worth)
    barred, worths, each = np.where(allowed, 0, np.inf), requests @ worth, np.arange(len(tries))
    for step in range(int(lengths[0])):
        running = int(np.searchsorted(-lengths, -step))
        pod = queues[:running, step]
        wanted = requests[pod].T
        score = np.where((left[:, :running] >= wanted[:, :, None]).all(axis=0), slack[:running] + barred[pod], np.inf)
        host = score.argmin(axis=1)
        done = np.flatnonzero(np.isfinite(score[each[:running], host]))
        host, pod = host[done], pod[done]
        left[:, done, host] -= wanted[:, done]
        slack[done, host] -= worths[pod]
        places[tries[done], pod] = host
    return places.reshape(len(orders), sets, pods)
