"""A model of the simulation by which Karpenter 1.14 both provisions and consolidates: first fit, largest pod first."""

from collections import Counter
from dataclasses import dataclass, field

import numpy as np

from benchmarks.simulation.cluster import allocatable_of, fits, take

_MOST_TYPES = 60


class Offerings:
    """A row for each instance type, cheapest first."""

    def __init__(self, types):
        self.types = types
        self.rooms = {each.name: allocatable_of(each) for each in types}
        self.sizes = np.array(list(self.rooms.values()))
        self.prices = np.array([each.offerings[0].price for each in types])
        zones = sorted({offering.zone for each in types for offering in each.offerings})
        self.sold_in = {z: np.array([any(o.zone == z for o in each.offerings) for each in types]) for z in zones}


@dataclass(eq=False)
class Bin:
    """A node with its free capacity, or a new NodeClaim with the types that still hold its pods."""

    node: object = None
    zone: str = ""
    free: list = field(default_factory=lambda: [0, 0, 0])
    """Of a NodeClaim, the negative of its load."""
    holding: np.ndarray | None = None
    pods: list = field(default_factory=list)

    @property
    def options(self):
        return np.flatnonzero(self.holding)[:_MOST_TYPES].tolist()


class Packing:
    def __init__(self, cluster, offerings, nodes, pods):
        self._cluster, self._offerings, self._moving = cluster, offerings, set(pods)
        self._zone_counts = {}
        self.existing = [
            Bin(node, node.zone, list(node.free if node.has_joined else offerings.rooms[node.instance_type.name]))
            for node in sorted(nodes, key=lambda node: (not node.has_joined, node.name))
        ]
        self.claims = []
        for pod in sorted(pods, key=lambda pod: (-pod.requests[0], -pod.requests[1], pod.created_at)):
            zones = self._emptiest_zones(pod.service)
            chosen = self._on_existing(pod, zones) or self._on_claim(pod, zones)
            take(pod.requests, chosen.free)
            chosen.pods.append(pod)
            if zones:
                self._zone_counts[pod.service][chosen.zone] += 1

    def _emptiest_zones(self, service):
        """Every zone of the NodePool counts, with or without nodes. None for a service that does not spread."""
        if not service.spreads_over_zones:
            return None
        if service not in self._zone_counts:
            staying = (pod for pod in self._cluster.active[service.name] if pod.node and pod not in self._moving)
            self._zone_counts[service] = Counter(pod.node.zone for pod in staying)
        counts = self._zone_counts[service]
        fewest = min(counts[zone] for zone in self._offerings.sold_in)
        return [zone for zone in self._offerings.sold_in if counts[zone] == fewest]

    def _on_existing(self, pod, zones):
        for each in self.existing:
            if fits(pod.requests, each.free) and (not zones or each.zone in zones) and not _repels(each, pod):
                return each
        return None

    def _on_claim(self, pod, zones):
        offerings, new = self._offerings, Bin(holding=np.ones(len(self._offerings.types), dtype=bool))
        self.claims.sort(key=lambda claim: len(claim.pods))
        for claim in (*self.claims, new):
            if (zones and claim.zone and claim.zone not in zones) or _repels(claim, pod):
                continue
            zone = claim.zone or (self._cluster.random.choice(zones) if zones else "")
            load = np.subtract((*pod.requests, 1), claim.free)
            holding = claim.holding & (offerings.sizes >= load).all(axis=1) & offerings.sold_in.get(zone, True)
            if holding.any():
                claim.zone, claim.holding = zone, holding
                self.claims += [new] if claim is new else []
                return claim
        raise ValueError(f"{pod.name} fits no instance type")


def _repels(where, pod):
    if not pod.service.one_per_node:
        return False
    return any(other.service is pod.service for other in (*where.pods, *(where.node.active_pods if where.node else ())))
