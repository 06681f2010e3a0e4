"""Kubelet settings as written, in a v1beta1 NodePool or a v1 NodeClass."""

import ipaddress
import re
from collections.abc import Mapping
from typing import Annotated

from rabbet.api.durations import DurationError, parse_duration
from rabbet.api.karpenter.kubelet import Kubelet, Pairs
from rabbet.api.quantity import parse_quantity
from rabbet.schema.fields import About, Between, Cel, Count, Entries, IntOrString, Model, Quantity, named
from rabbet.schema.findings import Findings, Path, choose_from

RESERVABLE = ("cpu", "memory", "ephemeral-storage", "pid")
SIGNALS = (
    *("memory.available", "nodefs.available", "nodefs.inodesFree"),
    *("imagefs.available", "imagefs.inodesFree", "pid.available"),
)
_PERCENTAGE = re.compile(r"[0-9]{1,2}(\.[0-9]{1,2})?%|100(\.00?)?%")


def _keys_among(keys: tuple[str, ...]) -> Cel:
    return Cel(f"self.all(key, key in {list(keys)})", f"the keys are {', '.join(keys)}")


Reserved = Annotated[dict[str, Quantity], Entries(len(RESERVABLE)), _keys_among(RESERVABLE)]
BySignal = Annotated[dict[str, str], Entries(len(SIGNALS)), _keys_among(SIGNALS)]


class KubeletManifest(Model):
    cel = (
        Cel(
            "!has(self.imageGCHighThresholdPercent) || !has(self.imageGCLowThresholdPercent) || "
            "self.imageGCHighThresholdPercent > self.imageGCLowThresholdPercent",
            "imageGCHighThresholdPercent must be above imageGCLowThresholdPercent",
        ),
        *(
            Cel(
                f"!has(self.{one}) || self.{one}.all(key, has(self.{other}) && key in self.{other})",
                f"each key of {one} must also be in {other}",
            )
            for one, other in [("evictionSoft", "evictionSoftGracePeriod"), ("evictionSoftGracePeriod", "evictionSoft")]
        ),
    )

    cluster_dns: Annotated[list[str], named("clusterDNS"), About("IP addresses of the DNS servers for pods.")] = []
    max_pods: Annotated[
        Count | None, About("The most pods on one node.", default="what the instance's network interfaces allow")
    ] = None
    pods_per_core: Annotated[Count | None, About("Also caps pods at this many for each vCPU. 0 means no cap.")] = None
    kube_reserved: Annotated[
        Reserved,
        About("cpu, memory, ephemeral-storage and pid held back for Kubernetes' daemons.", default="by instance size"),
    ] = {}
    system_reserved: Annotated[
        Reserved, About("cpu, memory, ephemeral-storage and pid held back for the operating system.")
    ] = {}
    eviction_hard: Annotated[
        BySignal, About("For each eviction signal, the quantity or percentage below which pods are evicted at once.")
    ] = {}
    eviction_soft: Annotated[
        BySignal, About("For each eviction signal, the level below which pods are evicted after a grace period.")
    ] = {}
    eviction_soft_grace_period: Annotated[
        BySignal, About("For each signal in evictionSoft, how long the level must stay low.")
    ] = {}
    eviction_max_pod_grace_period: Annotated[
        int | None, Between(), About("The most seconds that a pod gets to stop in a soft eviction.")
    ] = None
    image_gc_high_threshold_percent: Annotated[
        int | None,
        named("imageGCHighThresholdPercent"),
        Between(0, 100),
        About("Disk use at which the kubelet starts to delete unused images."),
    ] = None
    image_gc_low_threshold_percent: Annotated[
        int | None,
        named("imageGCLowThresholdPercent"),
        Between(0, 100),
        About("Disk use at which it stops. Must be below the high threshold."),
    ] = None
    cpu_cfs_quota: Annotated[bool | None, named("cpuCFSQuota"), About("Whether CPU limits are enforced.")] = None

    def to_kubelet(self) -> Kubelet:
        return Kubelet(
            tuple(self.cluster_dns),
            self.max_pods,
            self.pods_per_core,
            pairs(self.kube_reserved),
            pairs(self.system_reserved),
            pairs(self.eviction_hard),
            pairs(self.eviction_soft),
            pairs(self.eviction_soft_grace_period),
            self.eviction_max_pod_grace_period,
            self.image_gc_high_threshold_percent,
            self.image_gc_low_threshold_percent,
            self.cpu_cfs_quota,
        )


def pairs(entries: Mapping[str, object]) -> Pairs:
    return tuple(sorted((key, str(value)) for key, value in entries.items()))


def check_kubelet(kubelet: KubeletManifest, at: Path, findings: Findings) -> None:
    for index, address in enumerate(kubelet.cluster_dns):
        if not _is_address(address):
            findings.warn((*at, "clusterDNS", index), "is not an IP address, so the kubelet will skip it", "", address)
    for field, reserved in (("kubeReserved", kubelet.kube_reserved), ("systemReserved", kubelet.system_reserved)):
        for key, amount in reserved.items():
            if key not in RESERVABLE:
                findings.refuse((*at, field, key), "cannot be reserved", choose_from(key, RESERVABLE))
            elif parse_quantity(amount) < 0:
                findings.refuse((*at, field, key), "is negative", "use 0 or more", amount)
    _check_thresholds(kubelet.eviction_hard, (*at, "evictionHard"), findings)
    _check_thresholds(kubelet.eviction_soft, (*at, "evictionSoft"), findings)
    _check_grace_periods(kubelet, at, findings)
    high, low = kubelet.image_gc_high_threshold_percent, kubelet.image_gc_low_threshold_percent
    if high is not None and low is not None and high <= low:
        fix = f"raise it above imageGCLowThresholdPercent, which is {low}"
        findings.refuse((*at, "imageGCHighThresholdPercent"), "is not above the low threshold", fix, high)


def _is_address(text: str) -> bool:
    try:
        ipaddress.ip_address(text)
    except ValueError:
        return False
    return True


def _check_thresholds(thresholds: Mapping[str, str], at: Path, findings: Findings) -> None:
    for signal, level in thresholds.items():
        is_quantity = len(level) <= 64 and re.fullmatch(IntOrString.PATTERN, level) and not level.startswith("-")
        if signal not in SIGNALS:
            findings.refuse((*at, signal), "is not an eviction signal", choose_from(signal, SIGNALS))
        elif not is_quantity and not _PERCENTAGE.fullmatch(level):
            findings.refuse((*at, signal), "is not a quantity or a percentage", "write it as in 500Mi or 10%", level)


def _check_grace_periods(kubelet: KubeletManifest, at: Path, findings: Findings) -> None:
    periods_at, periods = (*at, "evictionSoftGracePeriod"), kubelet.eviction_soft_grace_period
    for signal in SIGNALS:
        if signal in kubelet.eviction_soft and signal not in periods:
            findings.refuse((*periods_at, signal), "is required, as evictionSoft has this signal", "add it, as in 1m")
    for signal, period in periods.items():
        if signal not in SIGNALS:
            findings.refuse((*periods_at, signal), "is not an eviction signal", choose_from(signal, SIGNALS))
        elif signal not in kubelet.eviction_soft:
            fix = "add the threshold, or remove the grace period"
            findings.refuse((*at, "evictionSoft", signal), "is required, as it has a grace period", fix)
        try:
            parse_duration(period)
        except DurationError:
            findings.refuse((*periods_at, signal), "is not a duration", "write it as in 90s or 1m30s", period)
