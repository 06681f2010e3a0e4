"""Which offers a cohort can use, and the topology domains that they lie in."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from rabbet.api import names
from rabbet.api.core.pod_constraints import PodConstraints
from rabbet.api.requirements import Requirement
from rabbet.binpack.arrays import Ints, Mask
from rabbet.planner.assign.pod_groups import PodGroup
from rabbet.planner.assign.topology import Topology
from rabbet.planner.offerings.table import OfferingTable, PoolOfferings, Size
from rabbet.scheduling.topology_counts import NodeInclusion, TopologyCounts


class Cell(NamedTuple):
    """Offers that are alike to every topology rule of a cohort."""

    labels: Mapping[str, str | None]
    outside: frozenset[int]
    """The scopes that it is not in, by the numbers of their masks."""
    offers: int
    rank: int
    """Of its best offer."""


class Eligibility:
    def __init__(
        self,
        offering_table: OfferingTable,
        usable: Mask,
        topology: Topology,
        topology_counts: TopologyCounts,
        needs_variety: bool,
    ) -> None:
        self._offering_table, self._usable, self._topology, self._topology_counts = (
            offering_table,
            usable,
            topology,
            topology_counts,
        )
        self._varied = [
            pool_offerings
            for pool_offerings in offering_table.offerings_by_pool
            if pool_offerings.min_values and needs_variety
        ]
        self._repelling_daemons = [
            (each, runs) for each, runs in offering_table.daemons if each.pod.constraints.anti_affinity
        ]
        self._required: dict[object, int] = {}
        self._scopes: dict[NodeInclusion, int] = {}
        self._cells: dict[tuple[int, Size, tuple[str, ...], tuple[int, ...]], list[Cell]] = {}
        self._partitions: dict[tuple[tuple[str, ...], tuple[int, ...]], Ints] = {}
        self._pinned: dict[tuple[int, tuple[str, ...], tuple[int, ...], int], int] = {}

    def required(self, pod_group: PodGroup) -> int:
        """The number of the mask of offers that the cohort's own requirements allow, whatever their size."""
        constraints, pod = pod_group.constraints, pod_group.sample
        is_repelled = bool(self._topology_counts.repellers() or self._repelling_daemons)
        key = (
            (constraints.node_terms, constraints.tolerations, constraints.os, constraints.host_ports),
            (constraints.spreads, constraints.affinity, constraints.anti_affinity),
            tuple(mount.node_terms for mount in pod_group.mounts),
            (pod.meta.namespace, id(pod.meta.labels)) if is_repelled else None,
        )
        if key not in self._required:
            mask = self._offering_table.holds_daemons.copy()
            for _, each in self.stages(pod_group):
                mask &= each
            self._required[key] = self._offering_table.number(mask)
        return self._required[key]

    def stages(self, pod_group: PodGroup) -> Iterator[tuple[str, Mask]]:
        """Each requirement as the code of its refusal and the offers that meet it, the most basic first."""
        offering_table, constraints = self._offering_table, pod_group.constraints
        yield "taint", offering_table.tolerated(constraints.tolerations)
        yield "node-affinity", offering_table.matching(constraints.node_terms)
        yield "partial-gpu", offering_table.offered(constraints.node_terms)
        if constraints.os:
            yield "os", offering_table.meeting(Requirement(names.OS, frozenset([constraints.os]), allows_absent=True))
        for mount in pod_group.mounts:
            yield "volume-topology", offering_table.matching(mount.node_terms)
        for key in required_keys(constraints):
            yield "topology-key", self.having(key)
        for daemon_set, runs in offering_table.daemons:
            daemon = daemon_set.pod
            if any(
                port.clashes_with(taken) for port in constraints.host_ports for taken in daemon.constraints.host_ports
            ):
                yield "host-port", ~runs
            terms = [term for term in constraints.anti_affinity if self._topology.selects((term,), daemon)]
            terms += [
                term for term in daemon.constraints.anti_affinity if self._topology.selects((term,), pod_group.sample)
            ]
            for term in terms:
                yield "daemon-anti-affinity", ~(runs & self.having(term.topology_key))
        for domain_counts in self._topology_counts.repelling(pod_group.sample):
            if domain_counts.key != names.HOSTNAME:
                yield (
                    "repelled",
                    offering_table.meeting(Requirement(domain_counts.key, frozenset(domain_counts.counts), True, True)),
                )

    def having(self, key: str) -> Mask:
        return self._offering_table.meeting(Requirement(key, is_open=True))

    def scope(self, scope: NodeInclusion) -> int:
        """The number of the mask of offers whose nodes a spread constraint would look at."""
        if scope not in self._scopes:
            mask = self._offering_table.matching(scope.node_terms).copy()
            if scope.tolerations is not None:
                mask &= self._offering_table.tolerated(scope.tolerations)
            for key in scope.keys:
                mask &= self.having(key)
            self._scopes[scope] = self._offering_table.number(mask)
        return self._scopes[scope]

    def cells(self, offers: int, size: Size, keys: tuple[str, ...] = (), scopes: tuple[int, ...] = ()) -> list[Cell]:
        """The cells in which a node for that size can be bought now, best first."""
        cells = self._cells.get((offers, size, keys, scopes))
        if cells is None:
            offering_table = self._offering_table
            usable = (offering_table.masks[offers] & self._usable & offering_table.holding(size)).nonzero()[0]
            firsts = []
            if len(usable) and not keys and not scopes:
                firsts = [int(usable[offering_table.rank[usable].argmin()])]
            elif len(usable):
                usable = usable[offering_table.rank[usable].argsort()]
                firsts = usable[
                    np.sort(np.unique(self._partition(keys, scopes)[usable], return_index=True)[1])
                ].tolist()
            found = (self._with_variety(self.cell_of(first, offers, keys, scopes), offers, size) for first in firsts)
            cells = self._cells[offers, size, keys, scopes] = [cell for cell in found if cell]
        return cells

    def cell_of(self, offer: int, offers: int, keys: tuple[str, ...], scopes: tuple[int, ...]) -> Cell:
        offering_table = self._offering_table
        if keys or scopes:
            partition = self._partition(keys, scopes)
            key = (offers, keys, scopes, int(partition[offer]))
            if key not in self._pinned:
                self._pinned[key] = offering_table.number(offering_table.masks[offers] & (partition == key[3]))
            offers = self._pinned[key]
        labels = {key: values[codes[offer]] for key in keys for codes, values in [offering_table.column(key)]}
        outside = frozenset(scope for scope in scopes if not offering_table.masks[scope][offer])
        return Cell(labels, outside, offers, int(offering_table.rank[offer]))

    def _partition(self, keys: tuple[str, ...], scopes: tuple[int, ...]) -> Ints:
        if (keys, scopes) not in self._partitions:
            offering_table = self._offering_table
            partition = np.zeros(offering_table.count, dtype=np.int64)
            for codes in [offering_table.column(key)[0] for key in keys] + [
                offering_table.masks[s].astype(np.int64) for s in scopes
            ]:
                partition = np.unique(partition * (int(codes.max()) + 1) + codes, return_inverse=True)[1]
            self._partitions[keys, scopes] = partition
        return self._partitions[keys, scopes]

    def _with_variety(self, cell: Cell, accepted: int, size: Size) -> Cell | None:
        """Without the pools whose `minValues` even one such pod would break."""
        if not self._varied:
            return cell
        offering_table = self._offering_table
        offers = offering_table.masks[cell.offers].copy()
        usable = offers & self._usable & offering_table.holding(size)
        for pool_offerings in self._varied:
            if lacking_variety(
                pool_offerings,
                pool_offerings.type_of[usable[pool_offerings.span]],
                offering_table.masks[accepted][pool_offerings.span],
            ):
                offers[pool_offerings.span] = False
        return cell._replace(offers=offering_table.number(offers)) if (offers & usable).any() else None


def required_keys(constraints: PodConstraints) -> list[str]:
    """The labels that a node must have, whatever their values."""
    return [each.topology_key for each in constraints.spreads if each.is_required] + [
        t.topology_key for t in constraints.affinity
    ]


def variety(pool_offerings: PoolOfferings, types: Ints, accepted: Mask) -> list[int]:
    """For each of the pool's `minValues`, how many values those types have between them.

    `accepted` marks the aisle's offers that the pods and their volumes allow, before topology picks a domain.
    """
    chosen = np.zeros(len(pool_offerings.catalog.types), dtype=np.bool_)
    chosen[types] = True
    entries = pool_offerings.entries[chosen[pool_offerings.type_of] & accepted]
    columns = (pool_offerings.catalog.column(each.key) for each in pool_offerings.min_values)
    return [sum(values[code] is not None for code in np.unique(codes[entries]).tolist()) for codes, values in columns]


def lacking_variety(pool_offerings: PoolOfferings, types: Ints, accepted: Mask) -> list[tuple[Requirement, int]]:
    """The `minValues` that those types miss, each with the number that they reach."""
    counts = zip(pool_offerings.min_values, variety(pool_offerings, types, accepted), strict=True)
    return [(requirement, count) for requirement, count in counts if count < requirement.min_values]
