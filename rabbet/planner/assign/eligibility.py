"""Which offers a cohort can use, and the topology domains that they lie in."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from rabbet.api import names
from rabbet.api.core.pod_constraints import Needs
from rabbet.api.requirements import Requirement
from rabbet.binpack.problem import Ints, Mask
from rabbet.planner.assign.pod_groups import Cohort
from rabbet.planner.assign.topology import Topology
from rabbet.planner.offerings.table import Aisle, Market, Size
from rabbet.scheduling.topology_counts import Census, Scope


class Cell(NamedTuple):
    """Offers that are alike to every topology rule of a cohort."""

    labels: Mapping[str, str | None]
    outside: frozenset[int]
    """The scopes that it is not in, by the numbers of their masks."""
    offers: int
    rank: int
    """Of its best offer."""


class Eligibility:
    def __init__(self, market: Market, usable: Mask, topology: Topology, census: Census, needs_variety: bool) -> None:
        self._market, self._usable, self._topology, self._census = market, usable, topology, census
        self._varied = [aisle for aisle in market.aisles if aisle.min_values and needs_variety]
        self._repelling_daemons = [(each, runs) for each, runs in market.daemons if each.pod.needs.anti_affinity]
        self._required: dict[object, int] = {}
        self._scopes: dict[Scope, int] = {}
        self._cells: dict[tuple[int, Size, tuple[str, ...], tuple[int, ...]], list[Cell]] = {}
        self._partitions: dict[tuple[tuple[str, ...], tuple[int, ...]], Ints] = {}
        self._pinned: dict[tuple[int, tuple[str, ...], tuple[int, ...], int], int] = {}

    def required(self, cohort: Cohort) -> int:
        """The number of the mask of offers that the cohort's own requirements allow, whatever their size."""
        needs, pod = cohort.needs, cohort.sample
        is_repelled = bool(self._census.repellers() or self._repelling_daemons)
        key = (
            (needs.node_terms, needs.tolerations, needs.os, needs.host_ports),
            (needs.spreads, needs.affinity, needs.anti_affinity),
            tuple(mount.node_terms for mount in cohort.mounts),
            (pod.meta.namespace, id(pod.meta.labels)) if is_repelled else None,
        )
        if key not in self._required:
            mask = self._market.holds_daemons.copy()
            for _, each in self.stages(cohort):
                mask &= each
            self._required[key] = self._market.number(mask)
        return self._required[key]

    def stages(self, cohort: Cohort) -> Iterator[tuple[str, Mask]]:
        """Each requirement as the code of its refusal and the offers that meet it, the most basic first."""
        market, needs = self._market, cohort.needs
        yield "taint", market.tolerated(needs.tolerations)
        yield "node-affinity", market.matching(needs.node_terms)
        yield "partial-gpu", market.offered(needs.node_terms)
        if needs.os:
            yield "os", market.meeting(Requirement(names.OS, frozenset([needs.os]), allows_absent=True))
        for mount in cohort.mounts:
            yield "volume-topology", market.matching(mount.node_terms)
        for key in required_keys(needs):
            yield "topology-key", self.having(key)
        for daemon_set, runs in market.daemons:
            daemon = daemon_set.pod
            if any(port.clashes_with(taken) for port in needs.host_ports for taken in daemon.needs.host_ports):
                yield "host-port", ~runs
            terms = [term for term in needs.anti_affinity if self._topology.selects((term,), daemon)]
            terms += [term for term in daemon.needs.anti_affinity if self._topology.selects((term,), cohort.sample)]
            for term in terms:
                yield "daemon-anti-affinity", ~(runs & self.having(term.topology_key))
        for tally in self._census.repelling(cohort.sample):
            if tally.key != names.HOSTNAME:
                yield "repelled", market.meeting(Requirement(tally.key, frozenset(tally.counts), True, True))

    def having(self, key: str) -> Mask:
        return self._market.meeting(Requirement(key, is_open=True))

    def scope(self, scope: Scope) -> int:
        """The number of the mask of offers whose nodes a spread constraint would look at."""
        if scope not in self._scopes:
            mask = self._market.matching(scope.node_terms).copy()
            if scope.tolerations is not None:
                mask &= self._market.tolerated(scope.tolerations)
            for key in scope.keys:
                mask &= self.having(key)
            self._scopes[scope] = self._market.number(mask)
        return self._scopes[scope]

    def cells(self, offers: int, size: Size, keys: tuple[str, ...] = (), scopes: tuple[int, ...] = ()) -> list[Cell]:
        """The cells in which a node for that size can be bought now, best first."""
        cells = self._cells.get((offers, size, keys, scopes))
        if cells is None:
            market = self._market
            usable = (market.masks[offers] & self._usable & market.holding(size)).nonzero()[0]
            firsts = []
            if len(usable) and not keys and not scopes:
                firsts = [int(usable[market.rank[usable].argmin()])]
            elif len(usable):
                usable = usable[market.rank[usable].argsort()]
                firsts = usable[
                    np.sort(np.unique(self._partition(keys, scopes)[usable], return_index=True)[1])
                ].tolist()
            found = (self._with_variety(self.cell_of(first, offers, keys, scopes), offers, size) for first in firsts)
            cells = self._cells[offers, size, keys, scopes] = [cell for cell in found if cell]
        return cells

    def cell_of(self, offer: int, offers: int, keys: tuple[str, ...], scopes: tuple[int, ...]) -> Cell:
        market = self._market
        if keys or scopes:
            partition = self._partition(keys, scopes)
            key = (offers, keys, scopes, int(partition[offer]))
            if key not in self._pinned:
                self._pinned[key] = market.number(market.masks[offers] & (partition == key[3]))
            offers = self._pinned[key]
        labels = {key: values[codes[offer]] for key in keys for codes, values in [market.column(key)]}
        outside = frozenset(scope for scope in scopes if not market.masks[scope][offer])
        return Cell(labels, outside, offers, int(market.rank[offer]))

    def _partition(self, keys: tuple[str, ...], scopes: tuple[int, ...]) -> Ints:
        if (keys, scopes) not in self._partitions:
            market = self._market
            partition = np.zeros(market.count, dtype=np.int64)
            for codes in [market.column(key)[0] for key in keys] + [market.masks[s].astype(np.int64) for s in scopes]:
                partition = np.unique(partition * (int(codes.max()) + 1) + codes, return_inverse=True)[1]
            self._partitions[keys, scopes] = partition
        return self._partitions[keys, scopes]

    def _with_variety(self, cell: Cell, accepted: int, size: Size) -> Cell | None:
        """Without the pools whose `minValues` even one such pod would break."""
        if not self._varied:
            return cell
        market = self._market
        offers = market.masks[cell.offers].copy()
        usable = offers & self._usable & market.holding(size)
        for aisle in self._varied:
            if lacking_variety(aisle, aisle.type_of[usable[aisle.span]], market.masks[accepted][aisle.span]):
                offers[aisle.span] = False
        return cell._replace(offers=market.number(offers)) if (offers & usable).any() else None


def required_keys(needs: Needs) -> list[str]:
    """The labels that a node must have, whatever their values."""
    return [each.topology_key for each in needs.spreads if each.is_required] + [t.topology_key for t in needs.affinity]


def variety(aisle: Aisle, types: Ints, accepted: Mask) -> list[int]:
    """For each of the pool's `minValues`, how many values those types have between them.

    `accepted` marks the aisle's offers that the pods and their volumes allow, before topology picks a domain.
    """
    chosen = np.zeros(len(aisle.catalogue.types), dtype=np.bool_)
    chosen[types] = True
    entries = aisle.entries[chosen[aisle.type_of] & accepted]
    columns = (aisle.catalogue.column(each.key) for each in aisle.min_values)
    return [sum(values[code] is not None for code in np.unique(codes[entries]).tolist()) for codes, values in columns]


def lacking_variety(aisle: Aisle, types: Ints, accepted: Mask) -> list[tuple[Requirement, int]]:
    """The `minValues` that those types miss, each with the number that they reach."""
    counts = zip(aisle.min_values, variety(aisle, types, accepted), strict=True)
    return [(requirement, count) for requirement, count in counts if count < requirement.min_values]
