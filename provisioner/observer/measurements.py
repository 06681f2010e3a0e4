"""What the real cluster shows of how long things take, and of what spot costs, for the simulated one to copy."""

from collections import deque
from collections.abc import Iterable
from statistics import fmean, median

from rabbet.api import names
from rabbet.api.core.pod import Pod
from rabbet.api.karpenter.instance_type import InstanceType
from rabbet.api.karpenter.nodeclaim import INITIALIZED, LAUNCHED, NodeClaim

_SAMPLES, _BOOT_SAMPLES, _WORKLOADS = 50, 9, 10_000
_USUAL_BOOT, _LONGEST_BOOT, _USUAL_START, _LONGEST_START = 40, 900, 5, 600


class Measurements:
    """The latest few of each."""

    def __init__(self) -> None:
        self._boots: deque[float] = deque(maxlen=_BOOT_SAMPLES)
        self._stops: deque[float] = deque(maxlen=_SAMPLES)
        self._stops_by_workload: dict[str, float] = {}
        self._spot_premiums: deque[float] = deque(maxlen=_SAMPLES)

    def note_boot(self, claim: NodeClaim) -> None:
        """From the launch, since the time until then is Karpenter's own."""
        if (ready := claim.true_since(INITIALIZED)) and (launched := claim.true_since(LAUNCHED)):
            self._boots.append(min(_LONGEST_BOOT, max(0, (ready - launched).total_seconds())))

    def note_stop(self, pod: Pod, seconds: float) -> None:
        self._stops.append(seconds)
        self._stops_by_workload.pop(pod.workload, None)
        self._stops_by_workload[pod.workload] = seconds
        if len(self._stops_by_workload) > _WORKLOADS:
            del self._stops_by_workload[next(iter(self._stops_by_workload))]

    def note_spot_launch(self, claim: NodeClaim, price: float, types: Iterable[InstanceType]) -> None:
        """A fleet weighs the risk of interruption, so it often passes over the cheapest offering that it may launch."""
        allowed, zones = claim.requirements.get(names.INSTANCE_TYPE), claim.requirements.get(names.ZONE)
        prices = [
            offering.price
            for each in (() if allowed.is_open else types)
            if allowed.allows(each.name)
            for offering in each.offerings
            if offering.capacity_type == names.SPOT and offering.price > 0 and zones.allows(offering.zone)
        ]
        if prices:
            self._spot_premiums.append(max(1, price / min(prices)))

    @property
    def spot_premium(self) -> float:
        """What spot launches have cost, over the cheapest that they could have."""
        return fmean(self._spot_premiums or [1])

    @property
    def boot_seconds(self) -> float:
        return median(self._boots or [_USUAL_BOOT])

    def start_seconds(self, real: Pod) -> float:
        if real.ready_since and real.started_at:
            seconds = (real.ready_since - real.started_at).total_seconds()
            # Past the limit it has been Ready before.
            return seconds if 0 <= seconds <= _LONGEST_START else _USUAL_START
        return _USUAL_START

    def stop_seconds(self, pod: Pod) -> float:
        usual = median(self._stops or [pod.grace_seconds])
        return min(pod.grace_seconds, self._stops_by_workload.get(pod.workload, usual))
