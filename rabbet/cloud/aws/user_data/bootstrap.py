"""The inputs of user data that every AMI family shares."""

import base64
import hashlib
import re
import shlex
from collections.abc import Mapping

from msgspec import Struct

from rabbet.api.karpenter.kubelet import Kubelet, Pairs
from rabbet.api.taints import Taint

LARGEST_BYTES = 16384


class UserDataError(ValueError):
    """User data cannot be rendered. The message says what to change."""


class Cluster(Struct, frozen=True):
    """The cluster that a node joins."""

    name: str
    endpoint: str
    ca_bundle: str
    """PEM, in base64."""
    service_cidr: str = ""
    dns_ip: str = ""

    @property
    def ca_hash(self) -> str:
        """A digest of the certificates, whatever their order and line breaks. It is stored on NodeClaims."""
        try:
            pem = b"".join(base64.b64decode(self.ca_bundle).split())
        except ValueError:
            return ""
        certificates = sorted(set(re.findall(rb"BEGINCERTIFICATE-----([^-]+)", pem)))
        return hashlib.sha256(b" ".join(certificates)).hexdigest()[:16] if certificates else ""


class Bootstrap(Struct, frozen=True):
    """Everything that a node is told at boot."""

    cluster: Cluster
    kubelet: Kubelet
    max_pods: int
    labels: Mapping[str, str]
    taints: tuple[Taint, ...]
    raid0: bool
    release: str = ""
    """The version in the NodeClass's alias, or else the name of the image."""

    @property
    def dns_ips(self) -> tuple[str, ...]:
        return self.kubelet.cluster_dns or ((self.cluster.dns_ip,) if self.cluster.dns_ip else ())

    def label_flags(self) -> list[str]:
        return _list_flag("node-labels", [f"{key}={value}" for key, value in sorted(self.labels.items())])

    def kubelet_flags(self) -> str:
        """Every setting as a flag, for the families that take no kubelet configuration."""
        kubelet = self.kubelet
        flags = self.label_flags() + _list_flag("register-with-taints", [str(taint) for taint in self.taints])
        tables: tuple[tuple[str, Pairs, str], ...] = (
            ("kube-reserved", kubelet.kube_reserved, "="),
            ("system-reserved", kubelet.system_reserved, "="),
            ("eviction-hard", kubelet.eviction_hard, "<"),
            ("eviction-soft", kubelet.eviction_soft, "<"),
            ("eviction-soft-grace-period", kubelet.eviction_soft_grace_period, "="),
        )
        for name, pairs, sign in tables:
            flags += _list_flag(name, [f"{key}{sign}{value}" for key, value in pairs])
        numbers = {
            "max-pods": self.max_pods,
            "pods-per-core": kubelet.pods_per_core,
            "eviction-max-pod-grace-period": kubelet.eviction_max_pod_grace_period,
            "image-gc-high-threshold": kubelet.image_gc_high_threshold_percent,
            "image-gc-low-threshold": kubelet.image_gc_low_threshold_percent,
            "cpu-cfs-quota": kubelet.cpu_cfs_quota,
        }
        flags += [f"--{name}={str(value).lower()}" for name, value in numbers.items() if value is not None]
        return " ".join(flags)


def _list_flag(name: str, items: list[str]) -> list[str]:
    if not items:
        return []
    if unsafe := [item for item in items if re.search(r"[,\x00-\x1f]", item)]:
        raise UserDataError(f"{unsafe[0]!r} cannot go in the kubelet's --{name}; remove the comma or line break")
    value = ",".join(items)
    # The flags are split into words once more on the node. AL2 puts them between single quotes in a systemd unit,
    # so the one special character that valid settings hold, "<", gets double quotes.
    is_plain_threshold = "<" in value and re.fullmatch(r"[\w%.,<+-]+", value, re.ASCII)
    return [f'--{name}="{value}"' if is_plain_threshold else f"--{name}={shlex.quote(value)}"]
