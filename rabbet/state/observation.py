"""What observe mode has found: Karpenter's bill and evictions, and those that Rabbet would have had."""

from collections.abc import Mapping
from datetime import datetime
from typing import Literal

from msgspec import Struct, field
from msgspec.structs import replace

from rabbet.api.annotations import decode_versioned
from rabbet.api.meta import Meta
from rabbet.kube import kinds

NAME = "rabbet-observation"
KEY = "observation.json"


class Bill(Struct, frozen=True, rename="camel"):
    """One autoscaler's side, in dollars."""

    cost: float = 0.0
    """Of instances, over the span observed."""
    extras: float = 0.0
    """Of their volumes, public addresses and CPU credits."""
    evictions: int = 0
    nodes: int = 0
    """Now, like the two below."""
    cost_per_hour: float = 0.0
    extras_per_hour: float = 0.0

    def after(self, seconds: float, evictions: int) -> "Bill":
        return replace(
            self,
            cost=self.cost + self.cost_per_hour * seconds / 3600,
            extras=self.extras + self.extras_per_hour * seconds / 3600,
            evictions=self.evictions + evictions,
        )


class Observation(Struct, frozen=True, rename="camel"):
    """Both sides, over the same span."""

    since: datetime
    updated_at: datetime
    observed_seconds: float = 0.0
    """Less than the time between the two when the observer was down, or had a `problem`."""
    karpenter: Bill = Bill()
    rabbet: Bill = Bill()
    unplaced_pods: int = 0
    """Running pods that Rabbet would launch no node for. Their real nodes are on its bill."""
    prices: str = "estimate"
    problem: str | None = None
    """Why neither side is being counted."""
    v: Literal[1] = 1

    @property
    def saving(self) -> float:
        """Dollars over the span, which may be negative. Extras count only where Rabbet's are higher."""
        return self.karpenter.cost - self.rabbet.cost - max(0, self.rabbet.extras - self.karpenter.extras)

    def after(self, seconds: float, karpenter_evictions: int, rabbet_evictions: int) -> "Observation":
        return replace(
            self,
            observed_seconds=self.observed_seconds + seconds,
            karpenter=self.karpenter.after(seconds, karpenter_evictions),
            rabbet=self.rabbet.after(seconds, rabbet_evictions),
        )


class ObservationMap(Struct, frozen=True):
    """The observer's ConfigMap, as the API server sends it."""

    meta: Meta = field(name="metadata")
    data: Mapping[str, str] = {}
    binary_data: Mapping[str, bytes] = field(default={}, name="binaryData")

    @property
    def observation(self) -> Observation | None:
        return decode_versioned(self.data.get(KEY), Observation)


OBSERVATION_MAP = kinds.CONFIG_MAP.read_as(ObservationMap)
