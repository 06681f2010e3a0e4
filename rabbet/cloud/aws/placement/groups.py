"""Placement groups: what each strategy allows, given the instances that are in the group already."""

from collections import Counter
from collections.abc import Iterable

from msgspec import Struct

from rabbet.cloud.aws.api.ec2nodeclass import SelectorTerm

CLUSTER, SPREAD, PARTITION = "cluster", "spread", "partition"
IN_OTHER_ZONE, IS_FULL = "PlacementGroupInOtherZone", "PlacementGroupFull"
MOST_PARTITIONS = 7
_MOST_SPREAD_IN_A_ZONE = 7


class PlacementGroup(Struct, frozen=True, omit_defaults=True, rename="camel"):
    """A placement group. It is part of the saved state."""

    id: str
    name: str
    strategy: str
    partitions: int = 0
    zone: str = ""
    """The one zone of a cluster group. Empty until it has an instance."""
    full_zones: tuple[str, ...] = ()

    @classmethod
    def assumed(cls, selector: SelectorTerm) -> "PlacementGroup":
        """Stands for one that has not been looked up, and rules nothing out."""
        return cls(selector.id or "pg-unknown", selector.name, PARTITION, MOST_PARTITIONS)

    def with_members(self, zones: Iterable[str]) -> "PlacementGroup":
        """`zones` has the zone of each instance in it."""
        counts = Counter(zones)
        zone = min(counts, default="") if self.strategy == CLUSTER else ""
        full = [each for each, count in counts.items() if self.strategy == SPREAD and count >= _MOST_SPREAD_IN_A_ZONE]
        return PlacementGroup(self.id, self.name, self.strategy, self.partitions, zone, tuple(sorted(full)))

    @property
    def awaits_zone(self) -> bool:
        """Whether the next instance decides the zone of all the others."""
        return self.strategy == CLUSTER and not self.zone

    def is_selected_by(self, selector: SelectorTerm) -> bool:
        return self.id == selector.id if selector.id else self.name == selector.name

    def refusal(self, zone: str) -> str:
        """Why it takes no instance in that zone; empty if it does."""
        return IN_OTHER_ZONE if self.zone not in ("", zone) else IS_FULL if zone in self.full_zones else ""


def known_group(selector: SelectorTerm | None, known: Iterable[PlacementGroup] = ()) -> PlacementGroup | None:
    """The group that a NodeClass selects, without asking AWS."""
    if selector is None:
        return None
    return next((each for each in known if each.is_selected_by(selector)), None) or PlacementGroup.assumed(selector)
