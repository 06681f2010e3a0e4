"""Bottlerocket: the user's TOML, with the settings that decide how the node joins written over it."""

import re
import tomllib

import tomli_w

from rabbet.cloud.aws.user_data.bootstrap import Bootstrap, UserDataError
from rabbet.cloud.aws.user_data.bottlerocket_settings import drop_unknown

# From this release, `bind` without a list takes every folder that it can, the snapshotters' too. Before, it needs one.
_FIRST_TO_BIND_ALL = (1, 46)
_ON_LOCAL_DISKS = ["/var/lib/containerd", "/var/lib/kubelet", "/var/log/pods"]
_TOO_DEEP = "it is nested too deeply"


def render(bootstrap: Bootstrap, own: str) -> str:
    document = parse(own)
    drop_unknown(document)
    _configure(document, bootstrap)
    try:
        return tomli_w.dumps(document)
    except RecursionError:
        raise _not_toml(_TOO_DEEP) from None


def parse(own: str) -> dict[str, object]:
    try:
        return tomllib.loads(own.removeprefix("\ufeff"))
    except (ValueError, RecursionError) as error:
        raise _not_toml(_TOO_DEEP if isinstance(error, RecursionError) else str(error)) from None


def _not_toml(cause: str) -> UserDataError:
    return UserDataError(f"Bottlerocket takes TOML, and this is not ({cause}); correct it")


def _binds_all(release: str) -> bool:
    """Whether the release binds every folder.

    Image names look like bottlerocket-aws-k8s-1.33-x86_64-v1.46.0-431fe75a.
    """
    found = re.search(r"(?:^v?|^bottlerocket-.*-v)([0-9]{1,4})\.([0-9]{1,4})\.[0-9]", release)
    return release == "latest" or bool(found and (int(found[1]), int(found[2])) >= _FIRST_TO_BIND_ALL)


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
        folders = [] if _binds_all(bootstrap.release) else ["--dirs", *_ON_LOCAL_DISKS]
        _table(document, "settings", "bootstrap-commands")["000-mount-instance-storage"] = {
            "commands": [[*storage, "init"], [*storage, "bind", *folders]],
            "essential": True,
            "mode": "always",
        }


def _text(percent: int | None) -> str | None:
    """A percentage as a string. Every release takes strings; only later ones take numbers."""
    return None if percent is None else str(percent)


def _table(table: dict[str, object], *path: str) -> dict[str, object]:
    for depth, key in enumerate(path, start=1):
        inner = table.setdefault(key, {})
        if not isinstance(inner, dict):
            name = ".".join(path[:depth])
            raise UserDataError(f"{name} must be a TOML table; write it as [{name}]")
        table = inner
    return table
