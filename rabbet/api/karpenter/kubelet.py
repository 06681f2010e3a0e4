"""Kubelet settings. A v1beta1 NodePool carries them; in v1 they belong to the NodeClass."""

from msgspec import Struct, field

Pairs = tuple[tuple[str, str], ...]
"""A map as sorted pairs, so that the value that holds it can be hashed."""


class Kubelet(Struct, frozen=True, rename="camel", omit_defaults=True):
    """The kubelet settings that a manifest can give."""

    cluster_dns: tuple[str, ...] = field(default=(), name="clusterDNS")
    max_pods: int | None = None
    pods_per_core: int | None = None
    kube_reserved: Pairs = ()
    system_reserved: Pairs = ()
    eviction_hard: Pairs = ()
    eviction_soft: Pairs = ()
    eviction_soft_grace_period: Pairs = ()
    eviction_max_pod_grace_period: int | None = None
    image_gc_high_threshold_percent: int | None = field(default=None, name="imageGCHighThresholdPercent")
    image_gc_low_threshold_percent: int | None = field(default=None, name="imageGCLowThresholdPercent")
    cpu_cfs_quota: bool | None = field(default=None, name="cpuCFSQuota")
