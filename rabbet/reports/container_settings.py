"""Reads the settings that a Deployment gives one of its containers, in the kubelet's order of precedence."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import msgspec
from msgspec import Struct, field

from rabbet.api.karpenter.deployment import Container, Variable
from rabbet.api.meta import Bare, Meta
from rabbet.kube import kinds
from rabbet.kube.client import Client, NotFoundError
from rabbet.kube.standby import CONTROLLER
from rabbet.reports.errors import ReportError

_REFERENCE = re.compile(r"\$\$|\$\(([^)]*)\)")


class _Data(Struct):
    meta: Meta = field(name="metadata")
    data: Mapping[str, str] = {}


@dataclass(frozen=True)
class Setup:
    variables: Mapping[str, Variable]
    """Flags count as the variables that they override. A ConfigMap's values are filled in, and a Secret's never."""
    container: Mapping[str, Any]
    pod: Mapping[str, Any]
    """Both as in the manifest, for what is copied whole."""


def read_setup(client: Client, key: str, container_name: str) -> Setup | None:
    """The container's settings, or None with no such Deployment. Raises ReportError for a missing reference."""
    try:
        pod = msgspec.json.decode(client.request("GET", CONTROLLER.path(key)))["spec"]["template"]["spec"]
    except NotFoundError:
        return None
    written = next((each for each in pod["containers"] if each["name"] == container_name), pod["containers"][0])
    variables = _variables(client, key.partition("/")[0], msgspec.convert(written, Container))
    return Setup(variables, written, pod)


def _variables(client: Client, namespace: str, container: Container) -> dict[str, Variable]:
    found: dict[str, Variable] = {}
    for source in container.env_from:
        prefix = source.get("prefix", "")
        if reference := source.get("configMapRef"):
            for key, value in _data(client, kinds.CONFIG_MAP, namespace, reference).items():
                found[prefix + key] = Variable(prefix + key, value)
        elif reference := source.get("secretRef"):
            for key in _data(client, kinds.SECRET, namespace, reference):
                value_from = {"secretKeyRef": {"name": reference["name"], "key": key}}
                found[prefix + key] = Variable(prefix + key, value_from=value_from)
    for variable in container.env:
        if reference := (variable.value_from or {}).get("configMapKeyRef"):
            if reference["key"] in (values := _data(client, kinds.CONFIG_MAP, namespace, reference)):
                found[variable.name] = Variable(variable.name, values[reference["key"]])
        else:
            found[variable.name] = variable if variable.value_from else _expanded(variable.name, variable.value, found)
    return found | {name: _expanded(name, value, found) for name, value in container.flags.items()}


def _data(client: Client, kind: kinds.Kind[Bare], namespace: str, reference: Mapping[str, Any]) -> Mapping[str, str]:
    key = f"{namespace}/{reference['name']}"
    stored = client.get(kind.read_as(_Data), key)
    if not reference.get("optional"):
        if stored is None:
            raise ReportError(f"{kind.name} {key} is missing")
        if "key" in reference and reference["key"] not in stored.data:
            raise ReportError(f"{kind.name} {key} has no key {reference['key']}")
    return stored.data if stored else {}


def _expanded(name: str, text: str, known: Mapping[str, Variable]) -> Variable:
    """Fills in each $(OTHER). One that comes from a Secret is left for the kubelet."""
    whole = _REFERENCE.fullmatch(text)
    if whole and (other := known.get(whole[1])):
        return Variable(name, other.value, other.value_from)

    def expand(match: re.Match[str]) -> str:
        if match[1] is None:
            return "$"
        other = known.get(match[1])
        return other.value if other and not other.value_from else match[0]

    return Variable(name, _REFERENCE.sub(expand, text))
