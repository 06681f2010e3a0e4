"""The objects that a plan leaves out although they may make pods.

An operator can make pods from any custom resource, so one counts unless it is known not to.
"""

from collections.abc import Iterable, Iterator

from msgspec import Struct

from rabbet.files.documents import Document

_KUBERNETES_GROUPS = ("", "apps", "autoscaling", "batch", "extensions", "policy")
# By name, since operators have groups under k8s.io too, such as sparkoperator.k8s.io.
_UNDER_K8S_IO = """admissionregistration apiextensions apiregistration apiserver authentication authorization
    autoscaling certificates config coordination discovery events externaldns networking node resource scheduling
    storage"""
_GROUPS_WITHOUT_PODS = (
    *(f".{each}.k8s.io" for each in _UNDER_K8S_IO.split()),
    *(".k8s.aws", ".karpenter.sh", ".kueue.x-k8s.io", ".secrets-store.csi.x-k8s.io"),
    *(".cert-manager.io", ".external-secrets.io", ".networking.istio.io", ".security.istio.io", ".telemetry.istio.io"),
    *(".linkerd.io", ".cilium.io", ".projectcalico.org", ".traefik.io", ".kyverno.io", ".gatekeeper.sh"),
)
_KINDS_WITHOUT_PODS = {
    "monitoring.coreos.com": "ServiceMonitor PodMonitor Probe PrometheusRule AlertmanagerConfig ScrapeConfig",
    "keda.sh": "TriggerAuthentication ClusterTriggerAuthentication",
    "argoproj.io": "AppProject AnalysisTemplate ClusterAnalysisTemplate",
    "bitnami.com": "SealedSecret",
}
# In a group that is otherwise without pods. Most Gateway controllers run a proxy for each Gateway.
_KINDS_WITH_PODS = (
    ("", "ReplicationController"),
    ("gateway.networking.k8s.io", "Gateway"),
    ("eks.services.k8s.aws", "Addon"),
    ("emrcontainers.services.k8s.aws", "JobRun"),
)


class Skipped(Struct, frozen=True, rename="camel"):
    """An object whose pods, if it makes any, are not in the plan."""

    api_version: str
    kind: str
    namespace: str
    """As written; empty when the manifest names none."""
    name: str
    reason: str

    @classmethod
    def of(cls, document: Document, reason: str) -> "Skipped":
        return cls(document.api_version, document.kind, document.namespace, document.name, reason)


def unknown_makers_of_pods(unread: Iterable[Document]) -> Iterator[Skipped]:
    return (Skipped.of(each, "Rabbet does not know this kind") for each in unread if _may_make_pods(each))


def _may_make_pods(document: Document) -> bool:
    group, kind = document.group, document.kind
    if (group, kind) in _KINDS_WITH_PODS or _has_pod_template(document.body.get("spec")):
        return True
    return not (
        group in _KUBERNETES_GROUPS
        or f".{group}".endswith(_GROUPS_WITHOUT_PODS)
        or kind in _KINDS_WITHOUT_PODS.get(group, "").split()
    )


def _has_pod_template(value: object) -> bool:
    """Whether it has containers with an image. Policies and schemas that only mention containers have none."""
    if isinstance(value, list):
        return any(map(_has_pod_template, value))
    if not isinstance(value, dict):
        return False
    containers = value.get("containers")
    is_pod_spec = isinstance(containers, list) and any(
        isinstance(each, dict) and "image" in each for each in containers
    )
    return is_pod_spec or any(map(_has_pod_template, value.values()))
