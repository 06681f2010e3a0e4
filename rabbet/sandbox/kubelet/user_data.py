"""Reads user data as each image family's own start-up code would. Scripts are read, never run."""

import base64
import email
import re
import shlex
import tomllib
from collections.abc import Callable, Iterator
from itertools import takewhile
from typing import Any

import yaml

from rabbet.sandbox.ec2.account import CLUSTER_NAME
from rabbet.sandbox.ec2.records import Cluster
from rabbet.sandbox.kubelet.configuration import CannotJoinError, Configuration, read_taint
from rabbet.sandbox.kubelet.objects import Taint

_NODE_CONFIG = "application/node.eks.aws"
_SCRIPT = "text/x-shellscript"
_BOOTSTRAP = re.compile(r"^[ \t]*(?:sudo +)?/etc/eks/bootstrap\.sh(?=\s)", re.MULTILINE)
_POWERSHELL_PARAMETER = re.compile(r"""\s-(\w+)\s+(?:'((?:[^']|'')*)'|"((?:[^"`]|`.)*)"|([^\s'"-]\S*))""")
_YAML_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)


def read_user_data(text: str, family: str, cluster: Cluster) -> Configuration:
    """Raises CannotJoinError unless a kubelet would start, reach this cluster and trust it."""
    try:
        configuration = _READERS[family](text)
        ca_pem = base64.b64decode(configuration.ca_base64, validate=True).decode()
    except (ValueError, TypeError, AttributeError, IndexError, KeyError, yaml.YAMLError) as error:
        raise CannotJoinError(f"an image of the family {family} cannot read this user data: {error}") from error
    configuration.check()
    if configuration.cluster_name != CLUSTER_NAME:
        raise CannotJoinError(f"it names the cluster {configuration.cluster_name!r}, not {CLUSTER_NAME!r}")
    # Only bootstrap.sh and its Windows twin ask EKS for what they are not told.
    if configuration.endpoint or configuration.ca_base64 or family in ("al2023", "bottlerocket"):
        if configuration.endpoint.rstrip("/") != cluster.endpoint.rstrip("/"):
            raise CannotJoinError(f"it has the endpoint {configuration.endpoint!r}, not {cluster.endpoint!r}")
        if "".join(cluster.ca_pem.split()) not in "".join(ca_pem.split()):
            raise CannotJoinError("it does not have the cluster's certificate authority")
    return configuration


def _parts(text: str, wanted: str) -> Iterator[str]:
    if not re.match(r"(MIME-Version|Content-Type):", text, re.IGNORECASE):
        if text.startswith("#!") == (wanted == _SCRIPT):
            yield text
        return
    for part in email.message_from_bytes(text.encode()).walk():
        if part.get_content_type() == wanted and isinstance(payload := part.get_payload(decode=True), bytes):
            yield payload.decode()


def _bootstrap_script(text: str) -> Configuration:
    calls = [script[found.end() :] for script in _parts(text, _SCRIPT) for found in _BOOTSTRAP.finditer(script)]
    if not calls:
        raise CannotJoinError("no script in the user data runs /etc/eks/bootstrap.sh")
    lexer = shlex.shlex(calls[-1].replace("\\\n", ""), posix=True, punctuation_chars="\n;&|<>")
    lexer.whitespace, lexer.whitespace_split, lexer.commenters = " \t", True, ""
    words = takewhile(lambda word: word == "" or word.strip("\n;&|<>"), lexer)
    options: dict[str, str] = {}
    names = []
    for word in words:
        if word.startswith("--"):
            options[word] = next(words, "")
        else:
            names.append(word)
    configuration = Configuration(
        cluster_name=names[0],
        endpoint=options.get("--apiserver-endpoint", ""),
        ca_base64=options.get("--b64-cluster-ca", ""),
        max_pods=110 if options.get("--use-max-pods") == "false" else None,
        uses_instance_store=options.get("--local-disks") == "raid0",
    )
    configuration.apply_flags(shlex.split(options.get("--kubelet-extra-args", "")))
    return configuration


def _merged(base: dict[str, Any], later: dict[str, Any]) -> dict[str, Any]:
    merged = dict(base)
    for key, value in later.items():
        if key == "flags":
            merged[key] = [*base.get(key, ()), *value]
        else:
            merged[key] = _merged(base.get(key, {}), value) if isinstance(value, dict) else value
    return merged


def _node_config(text: str) -> Configuration:
    spec: dict[str, Any] = {}
    for document in (d for part in _parts(text, _NODE_CONFIG) for d in yaml.load_all(part, _YAML_LOADER) if d):
        if (document.get("apiVersion"), document.get("kind")) != ("node.eks.aws/v1alpha1", "NodeConfig"):
            raise CannotJoinError("a part meant for nodeadm is not a node.eks.aws/v1alpha1 NodeConfig")
        spec = _merged(spec, document.get("spec") or {})
    if not spec:
        raise CannotJoinError("the user data has no NodeConfig, and AL2023 has no bootstrap.sh")
    cluster, kubelet = spec.get("cluster", {}), spec.get("kubelet", {})
    if missing := [
        key for key in ("name", "apiServerEndpoint", "certificateAuthority", "cidr") if not cluster.get(key)
    ]:
        raise CannotJoinError(f"the NodeConfig lacks spec.cluster.{missing[0]}")
    config = kubelet.get("config", {})
    configuration = Configuration(
        cluster_name=cluster["name"],
        endpoint=cluster["apiServerEndpoint"],
        ca_base64=cluster["certificateAuthority"],
        taints=[Taint(t["key"], t["effect"], t.get("value", "")) for t in config.get("registerWithTaints", ())],
        max_pods=config.get("maxPods"),
        pods_per_core=config.get("podsPerCore", 0),
        kube_reserved=config.get("kubeReserved", {}),
        system_reserved=config.get("systemReserved", {}),
        eviction_hard=config.get("evictionHard", {}),
        uses_instance_store=spec.get("instance", {}).get("localStorage", {}).get("strategy") == "RAID0",
    )
    configuration.apply_flags([word for flag in kubelet.get("flags", ()) for word in shlex.split(flag)])
    return configuration


def _bottlerocket(text: str) -> Configuration:
    settings = tomllib.loads(text).get("settings", {})
    kubernetes = settings.get("kubernetes", {})
    commands = (c for table in settings.get("bootstrap-commands", {}).values() for c in table.get("commands", ()))
    return Configuration(
        cluster_name=kubernetes.get("cluster-name", ""),
        endpoint=kubernetes.get("api-server", ""),
        ca_base64=kubernetes.get("cluster-certificate", ""),
        labels=kubernetes.get("node-labels", {}),
        taints=[
            read_taint(f"{key}={entry}")
            for key, entries in kubernetes.get("node-taints", {}).items()
            for entry in ([entries] if isinstance(entries, str) else entries)
        ],
        max_pods=kubernetes.get("max-pods"),
        kube_reserved=kubernetes.get("kube-reserved", {}),
        system_reserved=kubernetes.get("system-reserved", {}),
        eviction_hard=kubernetes.get("eviction-hard", {}),
        uses_instance_store=any(command[:3] == ["apiclient", "ephemeral-storage", "bind"] for command in commands),
        reserves_for_max_pods=True,
    )


def _windows(text: str) -> Configuration:
    block = re.search(r"<powershell>(.*?)</powershell>", text, re.DOTALL)
    script = block[1] if block and "Start-EKSBootstrap.ps1" in block[1] else ""
    calls = [line for line in re.sub(r"`\r?\n", " ", script).splitlines() if "-EKSClusterName" in line]
    if not calls:
        raise CannotJoinError("no <powershell> block in the user data runs Start-EKSBootstrap.ps1")
    given = {
        name.lower(): single.replace("''", "'") or re.sub(r"`(.)", r"\1", double) or bare
        for name, single, double, bare in _POWERSHELL_PARAMETER.findall(calls[-1])
    }
    configuration = Configuration(
        cluster_name=given["eksclustername"],
        endpoint=given.get("apiserverendpoint", ""),
        ca_base64=given.get("base64clusterca", ""),
        max_pods=110,
        reserves_for_max_pods=True,
    )
    configuration.apply_flags(shlex.split(given.get("kubeletextraargs", "")))
    return configuration


def _any_linux(text: str) -> Configuration:
    if "node.eks.aws" in text:
        return _node_config(text)
    return _bootstrap_script(text) if _BOOTSTRAP.search(text) else _bottlerocket(text)


_READERS: dict[str, Callable[[str], Configuration]] = {
    "al2": _bootstrap_script,
    "ubuntu": _bootstrap_script,
    "al2023": _node_config,
    "bottlerocket": _bottlerocket,
    "windows": _windows,
    "any": _any_linux,
}
