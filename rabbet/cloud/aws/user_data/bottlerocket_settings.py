"""The settings that Bottlerocket knows, by its settings SDK. It does not boot with any other."""

from collections.abc import Iterator, Mapping

from rabbet.cloud.aws.user_data.formats import key_fix, key_name

Table = dict[str, object]

_SECTIONS = (
    *("autoscaling", "aws", "boot", "bootstrap-commands", "bootstrap-containers", "cloudformation"),
    *("container-registry", "container-runtime", "container-runtime-plugins", "dns", "host-containers"),
    *("image-verifier-plugins", "kernel", "kubelet-device-plugins", "kubernetes", "metrics", "motd", "network", "ntp"),
    *("nvidia-container-runtime", "oci-defaults", "oci-hooks", "pki", "updates"),
)
_TEXT_TABLES = (
    *("eviction-hard", "eviction-soft", "eviction-soft-grace-period", "kube-reserved", "node-labels"),
    "system-reserved",
)
_KUBERNETES: Mapping[str, tuple[type, ...]] = {
    **dict.fromkeys(
        (
            *("api-server", "authentication-mode", "bootstrap-token", "cloud-provider", "cluster-certificate"),
            *("cluster-domain", "cluster-name", "container-log-max-size", "container-log-monitor-interval"),
            *("cpu-manager-policy", "cpu-manager-reconcile-period", "hostname-override", "hostname-override-source"),
            *("image-maximum-gc-age", "image-minimum-gc-age", "kubelet-extra-config", "memory-manager-policy"),
            *("memory-swap-behavior", "node-ip", "pod-infra-container-image", "provider-id", "reserved-cpus"),
            *("server-certificate", "server-key", "shutdown-grace-period", "shutdown-grace-period-for-critical-pods"),
            *("topology-manager-policy", "topology-manager-scope"),
        ),
        (str,),
    ),
    **dict.fromkeys(
        (
            *("container-log-max-files", "container-log-max-workers", "event-burst", "event-qps", "ids-per-pod"),
            *("eviction-max-pod-grace-period", "kube-api-burst", "kube-api-qps", "log-level", "max-pods"),
            *("max-parallel-image-pulls", "pod-pids-limit", "registry-burst", "registry-qps"),
        ),
        (int,),
    ),
    **dict.fromkeys(
        (
            *("cpu-cfs-quota-enforced", "device-ownership-from-security-context", "fail-cgroup-v1", "fail-cgroupv1"),
            *("seccomp-default", "server-tls-bootstrap", "single-process-oom-kill", "standalone-mode"),
            "static-pods-enabled",
        ),
        (bool,),
    ),
    **dict.fromkeys(
        (
            *(*_TEXT_TABLES, "credential-providers", "memory-manager-reserved-memory", "node-taints", "static-pods"),
            "topology-manager-policy-options",
        ),
        (dict,),
    ),
    **dict.fromkeys(("allowed-unsafe-sysctls", "cpu-manager-policy-options"), (list,)),
    **dict.fromkeys(("image-gc-high-threshold-percent", "image-gc-low-threshold-percent"), (str, int)),
    "cluster-dns-ip": (str, list),
}
# The tables whose unknown keys are left out. "*" stands for a name that the user chooses.
_CLOSED_TABLES: Mapping[tuple[str, ...], tuple[str, ...]] = {
    ("kubernetes",): tuple(_KUBERNETES),
    ("kubernetes", "static-pods", "*"): ("enabled", "manifest"),
    ("kubernetes", "credential-providers", "*"): ("enabled", "cache-duration", "image-patterns", "environment"),
    ("kubernetes", "memory-manager-reserved-memory", "*"): ("enabled", "memory", "hugepages-2Mi", "hugepages-1Gi"),
    ("kubernetes", "topology-manager-policy-options"): ("prefer-closest-numa-nodes", "max-allowable-numa-nodes"),
    ("bootstrap-commands", "*"): ("commands", "mode", "essential"),
}
_NOUNS: Mapping[type, str] = {str: "a string", int: "a number", bool: "true or false", dict: "a table", list: "a list"}


def drop_unknown(document: Table) -> list[tuple[str, str]]:
    """Takes unknown keys out of the document, and returns the name and the fix of each."""
    dropped = []
    for pattern, known in _CLOSED_TABLES.items():
        for path, table in _tables(document, ("settings", *pattern)):
            for key in [key for key in table if key not in known]:
                del table[key]
                dropped.append((key_name(*path, key), key_fix(key, known)))
    return dropped


def warnings(document: Table) -> Iterator[str]:
    """Warnings about what stays in the document after `drop_unknown`."""
    for key in sorted(document.keys() - {"settings"}):
        yield f"has {key_name(key)} outside [settings], where Bottlerocket does not look; move it there, or remove it"
    for path, table in _tables(document, ("settings",)):
        for key in (key for key in table if key not in _SECTIONS):
            yield stops_boot(key_name(*path, key), key_fix(key, _SECTIONS))
    for path, table in _tables(document, ("settings", "kubernetes")):
        for key, value in table.items():
            if type(value) not in _KUBERNETES[key]:
                yield _refused((*path, key), f"make it {_NOUNS[_KUBERNETES[key][0]]}")
            elif key in _TEXT_TABLES and isinstance(value, dict):
                wrong = (name for name, inner in value.items() if not isinstance(inner, str))
                yield from (_refused((*path, key, name), "put the whole key and its value in quotes") for name in wrong)


def stops_boot(name: str, fix: str) -> str:
    return f"has {name}, an unknown setting that stops Bottlerocket's boot; {fix}"


def _refused(path: tuple[str, ...], fix: str) -> str:
    return f"has {key_name(*path)} in a form that Bottlerocket refuses, so the node does not join; {fix}"


def _tables(
    value: object, pattern: tuple[str, ...], path: tuple[str, ...] = ()
) -> Iterator[tuple[tuple[str, ...], Table]]:
    if not isinstance(value, dict):
        return
    if not pattern:
        yield path, value
        return
    for key in value if pattern[0] == "*" else pattern[:1]:
        yield from _tables(value.get(key), pattern[1:], (*path, key))
