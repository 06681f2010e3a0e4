"""What a kubelet is started with, and the command-line flags that set it."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field

from rabbet.sandbox.kubelet.objects import Taint

_EFFECTS = ("NoSchedule", "PreferNoSchedule", "NoExecute")
_RESERVED_LABEL = re.compile(r"(.*\.)?(kubernetes|k8s)\.io/.*")
_ALLOWED_LABEL = re.compile(
    r"(.*\.)?(kubelet|node)\.kubernetes\.io/.*|kubernetes\.io/(hostname|arch|os)"
    r"|beta\.kubernetes\.io/(arch|os|instance-type)|(topology|failure-domain\.beta)\.kubernetes\.io/(zone|region)"
)


class CannotJoinError(Exception):
    """Says why an instance would never become a node."""


@dataclass
class Configuration:
    """A kubelet's configuration.

    Amounts are still text. In the three tables, an absent key means the image's default.
    """

    cluster_name: str = ""
    endpoint: str = ""
    ca_base64: str = ""
    labels: dict[str, str] = field(default_factory=dict)
    taints: list[Taint] = field(default_factory=list)
    max_pods: int | None = None
    pods_per_core: int = 0
    kube_reserved: dict[str, str] = field(default_factory=dict)
    system_reserved: dict[str, str] = field(default_factory=dict)
    eviction_hard: dict[str, str] = field(default_factory=dict)
    uses_instance_store: bool = False
    reserves_for_max_pods: bool = False
    """Amazon Linux reserves memory for as many pods as the interfaces allow, whatever the limit on pods is."""

    def apply_flags(self, words: list[str]) -> None:
        """A flag replaces the whole of its setting, defaults included, and repeats of a flag add up."""
        flags: dict[str, list[str]] = {}
        for name, value in _flags(words):
            flags.setdefault(name, []).extend(filter(None, value.split(",")))
        self.labels |= _pairs(flags.get("node-labels", []), "=")
        if "register-with-taints" in flags:
            self.taints = [read_taint(text) for text in flags["register-with-taints"]]
        if "max-pods" in flags:
            self.max_pods = int(flags["max-pods"][-1])
        if "pods-per-core" in flags:
            self.pods_per_core = int(flags["pods-per-core"][-1])
        nothing = {"cpu": "0", "memory": "0", "ephemeral-storage": "0"}
        if "kube-reserved" in flags:
            self.kube_reserved = nothing | _pairs(flags["kube-reserved"], "=")
        if "system-reserved" in flags:
            self.system_reserved = _pairs(flags["system-reserved"], "=")
        if "eviction-hard" in flags:
            signals = {"memory.available": "0", "nodefs.available": "0"}
            self.eviction_hard = signals | _pairs(flags["eviction-hard"], "<")

    def check(self) -> None:
        for key in self.labels:
            if _RESERVED_LABEL.fullmatch(key) and not _ALLOWED_LABEL.fullmatch(key):
                raise CannotJoinError(f"the kubelet refuses to start with the label {key}")
        for taint in self.taints:
            if taint.effect not in _EFFECTS:
                raise CannotJoinError(f"the taint {taint.key} has no valid effect")


def read_taint(text: str) -> Taint:
    rest, _, effect = text.rpartition(":")
    key, _, value = rest.partition("=")
    return Taint(key or text, effect, value)


def _flags(words: list[str]) -> Iterator[tuple[str, str]]:
    rest = list(words)
    while rest:
        word = rest.pop(0)
        if not word.startswith("-"):
            raise CannotJoinError(f"the kubelet refuses the stray argument {word!r}")
        name, equals, value = word.lstrip("-").partition("=")
        if not equals and rest and not rest[0].startswith("-"):
            value = rest.pop(0)
        yield name, value


def _pairs(entries: list[str], separator: str) -> dict[str, str]:
    if malformed := [entry for entry in entries if separator not in entry]:
        raise CannotJoinError(f"the kubelet refuses {malformed[0]!r}, which lacks {separator!r}")
    return {key.strip(): value.strip() for key, _, value in (entry.partition(separator) for entry in entries)}
