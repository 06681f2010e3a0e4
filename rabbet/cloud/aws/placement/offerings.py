"""Repeats an instance type's offerings for dedicated tenancy, and for each partition of a placement group."""

from collections.abc import Iterable, Mapping, Sequence

from msgspec.structs import replace

from rabbet.api import names
from rabbet.api.karpenter.instance_type import Offering, Placement
from rabbet.api.requirements import Requirements
from rabbet.cloud.aws.api.hardware import Hardware
from rabbet.cloud.aws.placement.groups import SPREAD, PlacementGroup
from rabbet.cloud.aws.pricing.prices import Prices
from rabbet.schema.aws_labels import PARTITION, TENANCY

DEDICATED: Placement = ((TENANCY, "dedicated"),)
_MOST_DEDICATED_PARTITIONS = 2


class Placer:
    """Places the offerings of one NodeClass."""

    def __init__(self, group: PlacementGroup | None, hardware: Iterable[Hardware], prices: Prices) -> None:
        self._group, self._prices = group, prices
        self._partitions = [((PARTITION, str(number + 1)),) for number in range(group.partitions if group else 0)]
        self._most_vcpus = {each.family: each.vcpus for each in sorted(hardware, key=lambda each: each.vcpus)}

    def placed(self, hardware: Hardware, usual: Sequence[Offering]) -> tuple[Offering, ...]:
        """The usual offerings, in which EC2 chooses the partition, and then the others."""
        if group := self._group:
            if group.strategy in hardware.unsupported_strategies:
                return ()
            usual = [replace(each, unavailable=group.refusal(each.zone) or each.unavailable) for each in usual]
        dedicated = self._dedicated(hardware, usual)
        in_partitions = (
            replace(each, placement=each.placement + partition)
            for offerings, most in ((usual, None), (dedicated, _MOST_DEDICATED_PARTITIONS))
            for partition in self._partitions[:most]
            for each in offerings
        )
        return (*usual, *dedicated, *in_partitions)

    def _dedicated(self, hardware: Hardware, usual: Sequence[Offering]) -> list[Offering]:
        markup = self._prices.dedicated_markup(hardware)
        if markup is None or (self._group and self._group.strategy == SPREAD):
            return []
        # EC2 sells dedicated spot only in a family's largest size, and publishes no price for it.
        has_spot = hardware.vcpus == self._most_vcpus[hardware.family] and not hardware.is_burstable
        kinds = (names.ON_DEMAND, names.SPOT) if has_spot else (names.ON_DEMAND,)
        return [
            replace(each, price=round(each.price * markup, 6), placement=DEDICATED)
            for each in usual
            if each.capacity_type in kinds
        ]


def needs_dedicated(requirements: Requirements) -> bool:
    """As in Karpenter, a node is dedicated only when it may not be shared."""
    return not requirements.get(TENANCY).allows("default")


def placement_for(requirements: Requirements, offered: Iterable[Placement]) -> Placement | None:
    """The one placement of a launch: the lowest partition allowed, if the requirements say anything of partitions."""
    is_dedicated = needs_dedicated(requirements)

    def suits(placement: Mapping[str, str]) -> bool:
        return (
            (TENANCY in placement) == is_dedicated
            and requirements.get(TENANCY).allows(placement.get(TENANCY, "default"))
            and requirements.get(PARTITION).allows(placement.get(PARTITION))
        )

    suitable = sorted(each for each in set(offered) if suits(dict(each)))
    return min(suitable, key=lambda each: (PARTITION in dict(each)) != (PARTITION in requirements), default=None)
