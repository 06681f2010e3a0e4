"""Which offerings a pod group can use, and the topology domains that they lie in."""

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


class Partition(NamedTuple):
    """Offerings that are in the same domain for every topology constraint of a pod group."""

    labels: Mapping[str, str | None]
    outside: frozenset[int]
    """The spread constraints' node inclusions that it is outside, by the numbers of their masks."""
    offerings: int
    rank: int
    """Of its best offering."""


class Eligibility:
    """Works out, and caches, the offerings that each pod group may use."""

    def __init__(
        self,
        table: OfferingTable,
        usable: Mask,
        topology: Topology,
        topology_counts: TopologyCounts,
        is_min_values_strict: bool,
    ) -> None:
        self._table, self._usable = table, usable
        self._topology, self._topology_counts = topology, topology_counts
        self._with_min_values = [each for each in table.offerings_by_pool if each.min_values and is_min_values_strict]
        self._anti_affinity_daemons = [
            (each, runs) for each, runs in table.daemons if each.pod.constraints.anti_affinity
        ]
        self._required: dict[object, int] = {}
        self._scopes: dict[NodeInclusion, int] = {}
        self._partitions: dict[tuple[int, Size, tuple[str, ...], tuple[int, ...]], list[Partition]] = {}
        self._ids_by_keys: dict[tuple[tuple[str, ...], tuple[int, ...]], Ints] = {}
        self._pinned: dict[tuple[int, tuple[str, ...], tuple[int, ...], int], int] = {}

    def required(self, pod_group: PodGroup) -> int:
        """The number of the mask of offerings that the pod group's own requirements allow, whatever their size."""
        constraints, pod = pod_group.constraints, pod_group.sample
        may_be_avoided = bool(self._topology_counts.anti_affinity_counts() or self._anti_affinity_daemons)
        key = (
            (constraints.node_terms, constraints.tolerations, constraints.os, constraints.host_ports),
            (constraints.spreads, constraints.affinity, constraints.anti_affinity),
            tuple(mount.node_terms for mount in pod_group.mounts),
            (pod.meta.namespace, id(pod.meta.labels)) if may_be_avoided else None,
        )
        if key not in self._required:
            mask = self._table.holds_daemons.copy()
            for _, each in self.stages(pod_group):
                mask &= each
            self._required[key] = self._table.number(mask)
        return self._required[key]

    def stages(self, pod_group: PodGroup) -> Iterator[tuple[str, Mask]]:
        """Each requirement as the code of its refusal and the offerings that meet it, the most basic first."""
        table, constraints = self._table, pod_group.constraints
        yield "taint", table.tolerated(constraints.tolerations)
        yield "node-affinity", table.matching(constraints.node_terms)
        yield "partial-gpu", table.offered(constraints.node_terms)
        if constraints.os:
            yield "os", table.meeting(Requirement(names.OS, frozenset([constraints.os]), allows_absent=True))
        for mount in pod_group.mounts:
            yield "volume-topology", table.matching(mount.node_terms)
        for key in required_keys(constraints):
            yield "topology-key", self.having(key)
        for daemon_set, runs in table.daemons:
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
        for domain_counts in self._topology_counts.anti_affinity_against(pod_group.sample):
            if domain_counts.key != names.HOSTNAME:
                yield (
                    "repelled",
                    table.meeting(Requirement(domain_counts.key, frozenset(domain_counts.counts), True, True)),
                )

    def having(self, key: str) -> Mask:
        return self._table.meeting(Requirement(key, is_open=True))

    def scope(self, scope: NodeInclusion) -> int:
        """The number of the mask of offerings whose nodes a spread constraint would look at."""
        if scope not in self._scopes:
            mask = self._table.matching(scope.node_terms).copy()
            if scope.tolerations is not None:
                mask &= self._table.tolerated(scope.tolerations)
            for key in scope.keys:
                mask &= self.having(key)
            self._scopes[scope] = self._table.number(mask)
        return self._scopes[scope]

    def partitions(
        self, offerings: int, size: Size, keys: tuple[str, ...] = (), scopes: tuple[int, ...] = ()
    ) -> list[Partition]:
        """The partitions in which a node for that size can be launched now, best first."""
        partitions = self._partitions.get((offerings, size, keys, scopes))
        if partitions is None:
            table = self._table
            usable = (table.masks[offerings] & self._usable & table.holding(size)).nonzero()[0]
            firsts = []
            if len(usable) and not keys and not scopes:
                firsts = [int(usable[table.rank[usable].argmin()])]
            elif len(usable):
                usable = usable[table.rank[usable].argsort()]
                firsts = usable[
                    np.sort(np.unique(self._partition_ids(keys, scopes)[usable], return_index=True)[1])
                ].tolist()
            found = (
                self._meeting_min_values(self.partition_of(first, offerings, keys, scopes), offerings, size)
                for first in firsts
            )
            partitions = self._partitions[offerings, size, keys, scopes] = [each for each in found if each]
        return partitions

    def domains(self, offerings: int, size: Size, key: str) -> set[str]:
        """The domains in which a node for that size can be launched now."""
        partitions = self.partitions(offerings, size, (key,))
        return {domain for partition in partitions if (domain := partition.labels[key]) is not None}

    def partition_of(self, offering: int, offerings: int, keys: tuple[str, ...], scopes: tuple[int, ...]) -> Partition:
        table = self._table
        if keys or scopes:
            partition_ids = self._partition_ids(keys, scopes)
            key = (offerings, keys, scopes, int(partition_ids[offering]))
            if key not in self._pinned:
                self._pinned[key] = table.number(table.masks[offerings] & (partition_ids == key[3]))
            offerings = self._pinned[key]
        labels = {key: values[codes[offering]] for key in keys for codes, values in [table.column(key)]}
        outside = frozenset(scope for scope in scopes if not table.masks[scope][offering])
        return Partition(labels, outside, offerings, int(table.rank[offering]))

    def _partition_ids(self, keys: tuple[str, ...], scopes: tuple[int, ...]) -> Ints:
        if (keys, scopes) not in self._ids_by_keys:
            table = self._table
            partition_ids = np.zeros(table.count, dtype=np.int64)
            for codes in [table.column(key)[0] for key in keys] + [table.masks[s].astype(np.int64) for s in scopes]:
                partition_ids = np.unique(partition_ids * (int(codes.max()) + 1) + codes, return_inverse=True)[1]
            self._ids_by_keys[keys, scopes] = partition_ids
        return self._ids_by_keys[keys, scopes]

    def _meeting_min_values(self, partition: Partition, accepted: int, size: Size) -> Partition | None:
        """The partition without the NodePools whose `minValues` even one such pod would break."""
        if not self._with_min_values:
            return partition
        table = self._table
        offerings = table.masks[partition.offerings].copy()
        usable = offerings & self._usable & table.holding(size)
        for pool_offerings in self._with_min_values:
            if unmet_min_values(
                pool_offerings,
                pool_offerings.type_of[usable[pool_offerings.span]],
                table.masks[accepted][pool_offerings.span],
            ):
                offerings[pool_offerings.span] = False
        return partition._replace(offerings=table.number(offerings)) if (offerings & usable).any() else None


def required_keys(constraints: PodConstraints) -> list[str]:
    """The labels that a node must have, whatever their values."""
    return [each.topology_key for each in constraints.spreads if each.is_required] + [
        t.topology_key for t in constraints.affinity
    ]


def distinct_values(pool_offerings: PoolOfferings, types: Ints, accepted: Mask) -> list[int]:
    """For each of the NodePool's `minValues`, how many distinct values those instance types have.

    `accepted` marks its offerings that the pods and their volumes allow, before topology picks a domain.
    """
    chosen = np.zeros(len(pool_offerings.catalog.types), dtype=np.bool_)
    chosen[types] = True
    entries = pool_offerings.entries[chosen[pool_offerings.type_of] & accepted]
    columns = (pool_offerings.catalog.column(each.key) for each in pool_offerings.min_values)
    return [sum(values[code] is not None for code in np.unique(codes[entries]).tolist()) for codes, values in columns]


def unmet_min_values(pool_offerings: PoolOfferings, types: Ints, accepted: Mask) -> list[tuple[Requirement, int]]:
    """The `minValues` that those types miss, each with the number that they reach."""
    counts = zip(pool_offerings.min_values, distinct_values(pool_offerings, types, accepted), strict=True)
    return [(requirement, count) for requirement, count in counts if count < requirement.min_values]
