"""Where a pod should go so that the pods with affinity to it can follow, and those with affinity to them in turn."""

from collections.abc import Iterator, Mapping

from rabbet.api.requirements import Requirement
from rabbet.planner.assign.eligibility import Eligibility, Partition
from rabbet.planner.assign.relaxation import PendingGroup, Relaxation
from rabbet.planner.assign.topology import TopologyGroup
from rabbet.planner.offerings.table import OfferingTable

_LONGEST_CHAIN = 32


class AffinityChains:
    """Passes each pod group's requirements back to the pods that it has required affinity to."""

    def __init__(
        self, table: OfferingTable, eligibility: Eligibility, followers: Mapping[TopologyGroup, list[PendingGroup]]
    ) -> None:
        """`followers` are the pod groups with affinity, required or not, by the topology group that they look at."""
        self._table, self._eligibility, self._followers = table, eligibility, followers
        self._offerings: dict[PendingGroup, int] = {}

    def domains(self, pending_group: PendingGroup, key: str) -> set[str]:
        """The domains in which it can get a new node, and be followed."""
        return self._eligibility.domains(self._followed_offerings(pending_group), pending_group.size, key)

    def followed(self, relaxation: Relaxation, partitions: list[Partition]) -> list[Partition]:
        """The partitions for a pod that is the first of those that others wait for. Later replicas may go anywhere."""
        pending_group = relaxation.pending_group
        if all(group.counts for group in pending_group.counted_by if group in self._followers):
            return partitions
        offerings = self._followed_offerings(pending_group)
        return [each for each in partitions if self._table.overlap(each.offerings, offerings)] or partitions

    def is_out_of_reach(self, relaxation: Relaxation, labels: Mapping[str, str]) -> bool:
        """Whether a follower could get no new node near a node with these labels, nor near any pod placed so far."""
        for group, follower in self._required_by(relaxation.pending_group):
            if follower.waiting and not group.is_per_node:
                domains = self.domains(follower, group.key)
                is_unserved = labels.get(group.key) not in domains and domains.isdisjoint(group.counts)
                if is_unserved and any(each.labels[group.key] in domains for each in relaxation.partitions):
                    return True
        return False

    def _required_by(self, leader: PendingGroup) -> Iterator[tuple[TopologyGroup, PendingGroup]]:
        for group in leader.counted_by:
            for follower in self._followers.get(group, ()):
                if follower is not leader and any(each.group is group for each in follower.topology_constraints):
                    yield group, follower

    def _followed_offerings(self, leader: PendingGroup, depth: int = 0) -> int:
        if leader in self._offerings:
            return self._offerings[leader]
        table, eligibility = self._table, self._eligibility
        # Stored first, so that a cycle of affinities ends here.
        offerings = self._offerings[leader] = eligibility.required(leader.pod_group)
        for group, follower in self._required_by(leader) if depth < _LONGEST_CHAIN else ():
            near = self._followed_offerings(follower, depth + 1)
            if not group.is_per_node:
                domains = frozenset(eligibility.domains(near, follower.size, group.key))
                near = table.number(table.meeting(Requirement(group.key, domains)))
            if eligibility.partitions(narrowed := table.intersect(offerings, near), leader.size):
                offerings = narrowed
        self._offerings[leader] = offerings
        return offerings
