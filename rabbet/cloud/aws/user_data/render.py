"""Renders the user data for an AMI family, merged with the NodeClass's own."""

from collections.abc import Iterable, Mapping

from rabbet.api import names
from rabbet.api.karpenter.kubelet import Kubelet
from rabbet.api.taints import UNREGISTERED, Taint
from rabbet.cloud.aws.api.ec2nodeclass import ClassSpec, Family
from rabbet.cloud.aws.user_data import bottlerocket, nodeadm, shell, windows
from rabbet.cloud.aws.user_data.bootstrap import LARGEST_BYTES, Bootstrap, Cluster, UserDataError

_RENDERERS = {
    Family.AL2: shell.render,
    Family.UBUNTU: shell.render,
    Family.AL2023: nodeadm.render,
    Family.BOTTLEROCKET: bottlerocket.render,
}
# As long as an EKS cluster's values are.
_TYPICAL_CLUSTER = Cluster("c", f"https://{'A' * 32}.gr7.us-east-1.eks.amazonaws.com", "A" * 1476, "10.100.0.0/16")


def render_user_data(
    spec: ClassSpec,
    cluster: Cluster,
    kubelet: Kubelet,
    max_pods: int,
    labels: Mapping[str, str],
    taints: Iterable[Taint],
    image_name: str = "",
) -> str:
    """Renders the user data.

    Adds the unregistered taint, and leaves out the labels that a kubelet may not give itself.
    """
    text = spec.user_data
    _check_size(text, "it is")
    if spec.family is Family.CUSTOM:
        return text
    allowed = {key: value for key, value in labels.items() if not _is_reserved(key)}
    unique = {(taint.key, taint.effect): taint for taint in (*taints, UNREGISTERED)}
    bootstrap = Bootstrap(
        cluster,
        kubelet,
        max_pods,
        {**allowed, names.DO_NOT_SYNC_TAINTS: "true"},
        tuple(taint for _, taint in sorted(unique.items())),
        spec.instance_store_raid0,
        spec.alias.version if spec.alias else image_name,
    )
    text = (windows.render if spec.family.is_windows else _RENDERERS[spec.family])(bootstrap, text)
    _check_size(text, "with the settings that join the node to the cluster it is")
    return text


def check_user_data(spec: ClassSpec, cluster: Cluster = _TYPICAL_CLUSTER) -> str | None:
    """Why the NodeClass's `userData` cannot be merged or will not fit, with the fix."""
    try:
        render_user_data(spec, cluster, spec.kubelet, 110, {}, ())
    except UserDataError as error:
        return str(error)
    return None


def _is_reserved(label: str) -> bool:
    domain, slash, _ = label.partition("/")
    return bool(slash) and f".{domain}".endswith((".kubernetes.io", ".k8s.io"))


def _check_size(text: str, subject: str) -> None:
    try:
        size = len(text.encode())
    except UnicodeEncodeError:
        raise UserDataError("it is not valid Unicode text; remove the broken character") from None
    if size > LARGEST_BYTES:
        raise UserDataError(
            f"{subject} {size:,} bytes, and EC2 takes at most {LARGEST_BYTES:,}; "
            "move long scripts into the image, or download them at boot"
        )
