"""The kubelet settings that decide a node's size, once those in the NodeClass's user data are counted.

What a script does to the kubelet's configuration cannot be known. The first real node corrects that estimate.
"""

import re
from collections.abc import Mapping
from functools import lru_cache

from msgspec import structs

from rabbet.api.karpenter.kubelet import Kubelet, Pairs
from rabbet.api.quantity import QuantityError, parse_quantity
from rabbet.cloud.aws.api.ec2nodeclass import ClassSpec, Family
from rabbet.cloud.aws.user_data import bottlerocket, node_config, nodeadm
from rabbet.cloud.aws.user_data.bootstrap import UserDataError
from rabbet.cloud.aws.user_data.formats import Format, format_of
from rabbet.schema.findings import find

# Each attribute with its name in a KubeletConfiguration. Its flag and its Bottlerocket setting have hyphens.
_TABLES = {"kube_reserved": "kubeReserved", "system_reserved": "systemReserved", "eviction_hard": "evictionHard"}
_COUNTS = {"max_pods": "maxPods", "pods_per_core": "podsPerCore"}


def effective_kubelet(spec: ClassSpec, kubelet: Kubelet) -> Kubelet:
    return _effective(spec.family, spec.user_data, kubelet) if spec.user_data else kubelet


@lru_cache(maxsize=64)
def _effective(family: Family, text: str, kubelet: Kubelet) -> Kubelet:
    try:
        if family is Family.BOTTLEROCKET or (family is Family.CUSTOM and format_of(text) is Format.BOTTLEROCKET):
            return _on_bottlerocket(text, kubelet)
        return (
            _under_nodeadm(text, kubelet, family is Family.CUSTOM)
            if family in (Family.AL2023, Family.CUSTOM)
            else kubelet
        )
    except (UserDataError, RecursionError):
        return kubelet


def _on_bottlerocket(text: str, kubelet: Kubelet) -> Kubelet:
    """The effective settings on Bottlerocket, where a table that the NodeClass sets replaces the user data's whole."""
    own = find(bottlerocket.parse(text), ("settings", "kubernetes"))
    tables = {name: getattr(kubelet, name) or _amounts(find(own, (name.replace("_", "-"),))) for name in _TABLES}
    return structs.replace(kubelet, **tables)


def _under_nodeadm(text: str, kubelet: Kubelet, is_custom: bool) -> Kubelet:
    """The effective settings under nodeadm.

    NodeConfigs merge key by key, the NodeClass's last, and a flag beats them all.
    """
    documents = [found[0] for config in nodeadm.own_configs(text) if (found := node_config.documents(config))]
    lists = (find(each, node_config.KUBELET_FLAGS) for each in documents)
    words = " ".join(flag for each in lists if isinstance(each, list) for flag in each if isinstance(flag, str))
    flags = {name.replace("-", "_"): value for name, value in re.findall(r"""--([a-z-]+)[= ]["']?([^\s"']+)""", words)}
    changes: dict[str, Pairs | int] = {}
    for name, key in _TABLES.items():
        own = (pair for each in documents for pair in _amounts(find(each, (*node_config.KUBELET_CONFIG, key))))
        table: Mapping[str, str] = dict((*own, *getattr(kubelet, name)))
        if name in flags:
            table = dict(re.findall(r"([^,=<]+)[=<]([^,]+)", flags[name]))
        changes[name] = _amounts(table)
    for name, key in _COUNTS.items():
        # Where Rabbet adds a NodeConfig, that always has maxPods.
        counts = getattr(kubelet, name) is None and (is_custom or name != "max_pods")
        given = [*(find(each, (*node_config.KUBELET_CONFIG, key)) for each in documents if counts), flags.get(name)]
        if numbers := [each for each in given if isinstance(each, str) and re.fullmatch(r"[1-9][0-9]{0,5}", each)]:
            changes[name] = int(numbers[-1])
    return structs.replace(kubelet, **changes)


def _amounts(table: object) -> Pairs:
    pairs = table.items() if isinstance(table, dict) else ()
    return tuple(sorted((key, value) for key, value in pairs if isinstance(value, str) and _is_amount(key, value)))


def _is_amount(key: str, text: str) -> bool:
    try:
        # Only an eviction signal, such as memory.available, takes a percentage.
        return parse_quantity(text.removesuffix("%") if "." in key else text) >= 0
    except QuantityError:
        return False
