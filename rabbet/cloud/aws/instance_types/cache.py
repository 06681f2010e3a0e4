"""Each class's instance types, rebuilt only when something that they depend on has changed."""

from msgspec import Struct

from rabbet.api.karpenter.instance_type import InstanceType
from rabbet.api.karpenter.kubelet import Kubelet
from rabbet.cloud.aws.api.ec2nodeclass import ClassSpec
from rabbet.cloud.aws.instance_types.build import Market, build_types
from rabbet.cloud.aws.instance_types.observed import Observations, setup_key
from rabbet.cloud.aws.instance_types.refresh import Surveyor
from rabbet.cloud.aws.instance_types.saved_state import adjusted_types
from rabbet.cloud.aws.instance_types.unavailable import Blocks
from rabbet.cloud.aws.nodeclass.resolved import Resolution

_MOST_KEPT = 128


class Shelf(Struct, frozen=True):
    market: Market
    inputs: tuple[object, ...]
    estimated: tuple[InstanceType, ...]
    adjustments: tuple[object, ...] = ()
    types: tuple[InstanceType, ...] = ()


class Stock:
    """Takes no lock: two threads may both build a shelf, and either will do."""

    def __init__(self, surveyor: Surveyor, blocks: Blocks, observations: Observations) -> None:
        self._surveyor, self._blocks, self._observations = surveyor, blocks, observations
        self._shelves: dict[tuple[str, Kubelet], Shelf] = {}

    def shelf(self, resolution: Resolution, spec: ClassSpec, kubelet: Kubelet) -> Shelf:
        key, survey = (resolution.node_class.name, kubelet), self._surveyor.survey
        zone_ids, images = resolution.zone_ids, [image.serves for image in resolution.images]
        inputs = (survey, spec, zone_ids, images)
        shelf = before = self._shelves.get(key)
        if shelf is None or shelf.inputs != inputs:
            market = survey.market()
            is_surveyed = survey.zones_by_type is not None
            shelf = Shelf(market, inputs, build_types(market, spec, kubelet, zone_ids, images) if is_surveyed else ())
        sizes, blocked = self._observations.sizes, self._blocks.now()
        subnet_zones = {subnet.id: subnet.zone for subnet in resolution.subnets}
        by_image = [(image.id, image.serves) for image in resolution.images]
        adjustments = (sizes, blocked, subnet_zones, by_image)
        if shelf.adjustments != adjustments:
            setup = setup_key(spec, kubelet)
            types = adjusted_types(shelf.estimated, setup, sizes, blocked.for_class(spec), subnet_zones, by_image)
            types = before.types if before and before.types == types else types
            shelf = Shelf(shelf.market, inputs, shelf.estimated, adjustments, types)
            if before is None and len(self._shelves) >= _MOST_KEPT:
                self._shelves = dict(list(self._shelves.items())[1:])
            self._shelves[key] = shelf
        return shelf

    def forget(self, class_name: str) -> None:
        self._shelves = {key: shelf for key, shelf in list(self._shelves.items()) if key[0] != class_name}
