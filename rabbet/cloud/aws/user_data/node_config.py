"""A user's NodeConfig as nodeadm reads it: one document to a part, with unknown fields ignored."""

from collections.abc import Iterator, Mapping

from rabbet.api.karpenter.kubelet import Kubelet
from rabbet.cloud.aws.user_data.formats import Format, format_of, from_base64, key_fix, key_name, misspelt, read_yaml
from rabbet.schema.findings import find

API_VERSION, KIND = "node.eks.aws/v1alpha1", "NodeConfig"
KUBELET_CONFIG, KUBELET_FLAGS = ("spec", "kubelet", "config"), ("spec", "kubelet", "flags")

_Schema = type | Mapping[str, "_Schema"]
_FIELDS: _Schema = {
    "apiVersion": str,
    "kind": str,
    "metadata": dict,
    "spec": {
        "cluster": dict.fromkeys(
            ("name", "apiServerEndpoint", "certificateAuthority", "cidr", "enableOutpost", "id"), str
        ),
        "containerd": {"config": str, "baseRuntimeSpec": dict},
        "featureGates": dict,
        "instance": {
            "localStorage": {"strategy": str, "mountPath": str, "disabledMounts": list},
            "environment": dict,
            "network": dict,
            "storage": dict,
        },
        "kubelet": {"config": dict, "flags": list, "maxPodsExpression": str},
    },
}
_NOUNS: Mapping[type, str] = {str: "text", dict: "a mapping", list: "a list"}
# The commonly set fields of a KubeletConfiguration, with those whose names are close to theirs.
_KUBELET_FIELDS = frozenset(
    (
        *("allowedUnsafeSysctls", "clusterDNS", "clusterDomain", "containerLogMaxFiles", "containerLogMaxSize"),
        *("cpuCFSQuota", "cpuCFSQuotaPeriod", "cpuManagerPolicy", "cpuManagerPolicyOptions", "eventBurst"),
        *("eventRecordQPS", "evictionHard", "evictionMaxPodGracePeriod", "evictionSoft", "evictionSoftGracePeriod"),
        *("failSwapOn", "featureGates", "imageGCHighThresholdPercent", "imageGCLowThresholdPercent"),
        *("imageMaximumGCAge", "imageMinimumGCAge", "kubeAPIBurst", "kubeAPIQPS", "kubeReserved"),
        *("maxParallelImagePulls", "maxPods", "memoryManagerPolicy", "podPidsLimit", "podsPerCore", "registryBurst"),
        *("registryPullQPS", "reservedSystemCPUs", "serializeImagePulls", "shutdownGracePeriod", "systemReserved"),
        *("shutdownGracePeriodCriticalPods", "topologyManagerPolicy", "topologyManagerScope"),
    )
)


def documents(text: str) -> list[object] | None:
    """A NodeConfig's documents, or None if it is not YAML. nodeadm also takes base64; gzip is not looked into."""
    data = from_base64(text)
    if data and data.startswith(b"\x1f\x8b"):
        return []
    return read_yaml(data.decode() if data else text)


def warnings(text: str) -> Iterator[str]:
    """Warnings about a NodeConfig. Each continues a sentence about the text."""
    found = documents(text)
    if found == []:
        return
    first = found[0] if found else None
    kind = format_of(text)
    if kind not in (None, Format.NODE_CONFIG, Format.BASE64) and find(first, ("kind",)) != KIND:
        yield f"goes to nodeadm, but is {kind}, so the node does not join; give it its own Content-Type"
    elif not isinstance(first, dict):
        yield "goes to nodeadm, but is not a valid YAML mapping, so the node does not join; correct it"
    elif (first.get("apiVersion"), first.get("kind")) != (API_VERSION, KIND):
        yield f"is refused by nodeadm, so the node does not join; write apiVersion: {API_VERSION} and kind: {KIND}"
    else:
        yield from _field_warnings(first, _FIELDS, ())
        config = find(first, KUBELET_CONFIG)
        for key, guess in misspelt(config if isinstance(config, dict) else (), _KUBELET_FIELDS).items():
            yield f"has {key_name(*KUBELET_CONFIG, key)}, which the kubelet ignores; did you mean `{guess}`?"
        if found and len(found) > 1:
            yield "has several YAML documents, and nodeadm reads only the first; give each a MIME part of its own"


def overridden(text: str, kubelet: Kubelet) -> Iterator[str]:
    """Warnings of what the NodeConfig that follows the user's always replaces."""
    first = next(iter(documents(text) or ()), None)
    if find(first, (*KUBELET_CONFIG, "maxPods")) not in (None, str(kubelet.max_pods)):
        yield "sets maxPods, which Rabbet replaces; set the EC2NodeClass's spec.kubelet.maxPods"
    if find(first, ("spec", "kubelet", "maxPodsExpression")):
        yield "sets maxPodsExpression, which gives way to Rabbet's maxPods; set the EC2NodeClass's spec.kubelet.maxPods"
    if find(first, (*KUBELET_CONFIG, "registerWithTaints")):
        yield "sets registerWithTaints, which Rabbet replaces; set the NodePool's taints or startupTaints"


def _field_warnings(value: object, schema: _Schema, path: tuple[str, ...]) -> Iterator[str]:
    wanted = schema if isinstance(schema, type) else dict
    if value in ("", "null", "~"):
        return
    if not isinstance(value, wanted):
        yield f"has {key_name(*path)} in a form that nodeadm refuses, so no node joins; make it {_NOUNS[wanted]}"
    elif isinstance(value, dict) and not isinstance(schema, type):
        for key, inner in value.items():
            if key in schema:
                yield from _field_warnings(inner, schema[key], (*path, key))
            elif key != "<<":
                yield f"has {key_name(*path, key)}, which nodeadm ignores; {key_fix(key, schema)}"
