"""Recognises Karpenter's Deployment, and reads its settings."""

import re
from collections.abc import Mapping
from typing import Any

import msgspec
from msgspec import Struct, field

from rabbet.api.meta import Meta

LEASE_NAME = "karpenter-leader-election"
NOT_KARPENTER = "rabbet.sh/not-karpenter"
"""Set to "true" on a Deployment that looks like Karpenter but does not manage this cluster's EC2 nodes."""

_NAME_LABELS = ("app.kubernetes.io/name", "app", "k8s-app")
_CHART = re.compile(r"karpenter-v?\d")
# The released image and its usual mirrors: karpenter/controller, karpenter-controller, karpenter, karpenter-fips.
_IMAGE = re.compile(r"(.*/)?(karpenter([/_-]provider-aws)?([/_-]controller)?)(-fips)?(:[^/]*)?(@.*)?")
# Go's flag package takes the next argument as the value of any flag but these.
_SWITCH = re.compile(r"(disable|enable|ignore)-.*|isolated-vpc|eks-control-plane")


class Variable(Struct, frozen=True, rename="camel", omit_defaults=True):
    """An environment variable of a container."""

    name: str
    value: str = ""
    value_from: Mapping[str, Any] | None = None


class Container(Struct, frozen=True, rename="camel"):
    """A container, with its flags and environment."""

    name: str = ""
    image: str = ""
    command: tuple[str, ...] = ()
    args: tuple[str, ...] = ()
    env: tuple[Variable, ...] = ()
    env_from: tuple[Mapping[str, Any], ...] = ()

    @property
    def flags(self) -> dict[str, str]:
        """By the name of the variable that each flag overrides."""
        flags: dict[str, str] = {}
        words = iter((*self.command, *self.args))
        for word in words:
            if word.startswith("-") and word.strip("-"):
                name, has_value, value = word.lstrip("-").partition("=")
                if not has_value:
                    value = "true" if _SWITCH.fullmatch(name) else next(words, "")
                flags[name.upper().replace("-", "_")] = value
        return flags

    def has(self, name: str) -> bool:
        return name in self.flags or any(variable.name == name for variable in self.env)

    def literal(self, name: str) -> str:
        """A setting that is written in the container itself, or empty."""
        return ({variable.name: variable.value for variable in self.env} | self.flags).get(name, "")


class _PodSpec(Struct):
    containers: tuple[Container, ...] = ()


class _Template(Struct):
    meta: Meta = field(name="metadata", default=Meta())
    spec: _PodSpec = field(default_factory=_PodSpec)


class _Spec(Struct):
    replicas: int = 1
    template: _Template = field(default_factory=_Template)


class _Status(Struct):
    replicas: int = 0


class _Manifest(Struct):
    meta: Meta = field(name="metadata")
    spec: _Spec = field(default_factory=_Spec)
    status: _Status = field(default_factory=_Status)


class Controller(Struct, frozen=True):
    """A Deployment, cut down to what standby needs. It is Karpenter's if it has a `karpenter` container."""

    meta: Meta
    karpenter: Container | None = None
    wanted_replicas: int = 0
    current_replicas: int = 0

    @property
    def is_active(self) -> bool:
        return self.karpenter is not None and (self.wanted_replicas > 0 or self.current_replicas > 0)

    @property
    def lease_name(self) -> str | None:
        """The name of its Lease. None when it runs with leader election off, or is not Karpenter."""
        if self.karpenter is None or self.karpenter.literal("DISABLE_LEADER_ELECTION").lower() in ("true", "t", "1"):
            return None
        return self.karpenter.literal("LEADER_ELECTION_NAME") or LEASE_NAME


_decode = msgspec.json.Decoder(_Manifest).decode


def decode_controller(raw: bytes | msgspec.Raw) -> Controller:
    manifest = _decode(raw)
    meta = Meta(manifest.meta.name, manifest.meta.namespace, manifest.meta.uid, manifest.meta.resource_version)
    if container := _karpenter_container(manifest):
        return Controller(meta, container, manifest.spec.replicas, manifest.status.replicas)
    return Controller(meta)


def _karpenter_container(manifest: _Manifest) -> Container | None:
    containers = manifest.spec.template.spec.containers
    labels = {**manifest.spec.template.meta.labels, **manifest.meta.labels}
    is_rabbet = labels.get(_NAME_LABELS[0]) == "rabbet" or any(
        word.rpartition("/")[2].startswith("rabbet-") for container in containers for word in container.command[:1]
    )
    if is_rabbet or not containers or manifest.meta.annotations.get(NOT_KARPENTER) == "true":
        return None
    for container in containers:
        # Karpenter's chart sets this variable whatever the release, the image and the container are called.
        if _IMAGE.fullmatch(container.image) or container.has("KARPENTER_SERVICE"):
            return container
    is_named = manifest.meta.name == "karpenter"
    # A label alone is not enough: a wrapper chart gives Karpenter's to whatever else it installs.
    if is_named or "karpenter" in map(labels.get, _NAME_LABELS) or _CHART.match(labels.get("helm.sh/chart", "")):
        for container in containers:
            if container.name == "controller" or container.has("CLUSTER_NAME"):
                return container
    return containers[0] if is_named else None
