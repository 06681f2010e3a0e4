"""Bottlerocket: the user's TOML, with the settings that decide how the node joins written over it."""

import tomllib

import tomli_w

from rabbet.cloud.aws.user_data.bootstrap import Bootstrap, UserDataError

_ON_LOCAL_DISKS = ["/var/lib/containerd", "/var/lib/kubelet", "/var/log/pods"]


def render(bootstrap: Bootstrap, own: str) -> str:
    try:
        document: dict[str, object] = tomllib.loads(own.removeprefix("\ufeff"))
        _configure(document, bootstrap)
        return tomli_w.dumps(document)
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        cause = "it is nested too deeply" if isinstance(error, RecursionError) else str(error)
        raise UserDataError(f"Bottlerocket takes TOML, and this is not ({cause}); correct it") from None


def _configure(document: dict[str, object], bootstrap: Bootstrap) -> None:
    cluster, kubelet = bootstrap.cluster, bootstrap.kubelet
    taints: dict[str, list[str]] = {}
    for taint in bootstrap.taints:
        taints.setdefault(taint.key, []).append(f"{taint.value}:{taint.effect}")
    ours = {
        "cluster-name": cluster.name,
        "api-server": cluster.endpoint,
        "cluster-certificate": cluster.ca_bundle,
        "cluster-dns-ip": list(bootstrap.dns_ips)
        if len(bootstrap.dns_ips) > 1
        else next(iter(bootstrap.dns_ips), None),
        "max-pods": bootstrap.max_pods,
        "node-taints": taints,
        "kube-reserved": dict(kubelet.kube_reserved) or None,
        "system-reserved": dict(kubelet.system_reserved) or None,
        "eviction-hard": dict(kubelet.eviction_hard) or None,
        "eviction-soft": dict(kubelet.eviction_soft) or None,
        "eviction-soft-grace-period": dict(kubelet.eviction_soft_grace_period) or None,
        "eviction-max-pod-grace-period": kubelet.eviction_max_pod_grace_period,
        "image-gc-high-threshold-percent": _text(kubelet.image_gc_high_threshold_percent),
        "image-gc-low-threshold-percent": _text(kubelet.image_gc_low_threshold_percent),
        "cpu-cfs-quota-enforced": kubelet.cpu_cfs_quota,
    }
    _table(document, "settings", "kubernetes").update({key: value for key, value in ours.items() if value is not None})
    _table(document, "settings", "kubernetes", "node-labels").update(sorted(bootstrap.labels.items()))
    if bootstrap.raid0:
        storage = ["apiclient", "ephemeral-storage"]
        _table(document, "settings", "bootstrap-commands")["000-mount-instance-storage"] = {
            "commands": [[*storage, "init"], [*storage, "bind", "--dirs", *_ON_LOCAL_DISKS]],
            "essential": True,
            "mode": "always",
        }


def _text(percent: int | None) -> str | None:
    """Every release takes these as strings; only later ones take numbers."""
    return None if percent is None else str(percent)


def _table(table: dict[str, object], *path: str) -> dict[str, object]:
    for depth, key in enumerate(path, start=1):
        inner = table.setdefault(key, {})
        if not isinstance(inner, dict):
            name = ".".join(path[:depth])
            raise UserDataError(f"{name} must be a TOML table; write it as [{name}]")
        table = inner
    return table
