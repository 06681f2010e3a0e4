"""AL2023: the user's parts, then a NodeConfig. nodeadm merges them in order, so ours wins."""

import email
from functools import lru_cache

import msgspec
import yaml

from rabbet.cloud.aws.user_data import mime
from rabbet.cloud.aws.user_data.bootstrap import Bootstrap, UserDataError
from rabbet.cloud.aws.user_data.formats import BLANK, Format, format_of
from rabbet.cloud.aws.user_data.node_config import API_VERSION, KIND


def render(bootstrap: Bootstrap, own: str) -> str:
    cluster = bootstrap.cluster
    settings = msgspec.to_builtins(bootstrap.kubelet)
    config = {
        name: dict(value) if isinstance(value, list | tuple) and name != "clusterDNS" else value
        for name, value in settings.items()
    }
    config["maxPods"] = bootstrap.max_pods
    config["registerWithTaints"] = [
        {"key": taint.key, "effect": taint.effect} | ({"value": taint.value} if taint.value else {})
        for taint in bootstrap.taints
    ]
    if bootstrap.dns_ips:
        config["clusterDNS"] = list(bootstrap.dns_ips)
    spec: dict[str, object] = {
        "cluster": {
            "name": cluster.name,
            "apiServerEndpoint": cluster.endpoint,
            "certificateAuthority": cluster.ca_bundle,
            "cidr": cluster.service_cidr,
        },
        "kubelet": {"config": config, "flags": bootstrap.label_flags()},
    }
    if bootstrap.raid0:
        spec["instance"] = {"localStorage": {"strategy": "RAID0"}}
    document = _as_yaml(msgspec.json.encode({"apiVersion": API_VERSION, "kind": KIND, "spec": spec}))
    parts = mime.user_parts(own, mime.NODE_CONFIG if is_node_config(own) else mime.SHELL)
    return mime.multipart([*parts, mime.part(mime.NODE_CONFIG, document)])


class _Dumper(yaml.SafeDumper):
    """Quotes words that PyYAML takes for text and nodeadm's YAML library does not, such as `y` and `1e3`."""

    def represent_text(self, text: str) -> yaml.ScalarNode:
        is_unsure = text.lower() in ("y", "n") or not text[:1].isalpha()
        return self.represent_scalar("tag:yaml.org,2002:str", text, style='"' if is_unsure else None)


_Dumper.add_representer(str, _Dumper.represent_text)


@lru_cache(maxsize=64)
def _as_yaml(json: bytes) -> str:
    """Cached, since the Fleet calls of one plan need the same few documents and PyYAML is slow."""
    return yaml.dump(msgspec.json.decode(json), Dumper=_Dumper, width=2**20)


def own_configs(text: str) -> list[str]:
    """The parts of the user's text that go to nodeadm."""
    start = text.lstrip(BLANK)
    if not mime.is_mime(start):
        return [start] if is_node_config(start) else []
    parts = mime.leaves(email.message_from_string(start))
    return [mime.body(each) for each in parts if each.get_content_type() == mime.NODE_CONFIG]


def is_node_config(text: str) -> bool:
    if mime.is_mime(text) or mime.type_by_first_line(text.lstrip(BLANK)):
        return False
    try:
        # Composing does not expand aliases, so the work is bounded by the length of the text.
        documents = list(yaml.compose_all(text, Loader=yaml.SafeLoader))
    except (yaml.YAMLError, RecursionError, ValueError, OverflowError) as error:
        if "node.eks.aws/" not in text or format_of(text) is not Format.NODE_CONFIG:
            return False
        where = f" at line {mark.line + 1}" if (mark := getattr(error, "problem_mark", None)) else ""
        raise UserDataError(f"it looks like a NodeConfig, but is not valid YAML{where}; correct it") from None
    return bool(documents) and isinstance(documents[0], yaml.MappingNode)
