"""Settings: each field of a dataclass is a flag and an environment variable of the same name, and the flag wins."""

import argparse
import dataclasses
import math
import os
import types
import typing
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from datetime import timedelta
from enum import Enum, StrEnum
from importlib import metadata
from pathlib import Path
from typing import TypeVar

from rabbet.api.core.pod_constraints import DEFAULT_SCHEDULER
from rabbet.api.durations import format_duration, parse_duration
from rabbet.api.karpenter.deployment import LEASE_NAME
from rabbet.kube.standby import TAKEOVER_DELAY

T = TypeVar("T")
S = TypeVar("S", bound="Settings")


def setting(default: T, help: str) -> T:
    return dataclasses.field(default=default, metadata={"help": help})


class LogLevel(StrEnum):
    DEBUG = "debug"
    INFO = "info"
    WARNING = "warning"
    ERROR = "error"


@dataclass(frozen=True, kw_only=True)
class Settings:
    """What every program takes. A `__post_init__` may raise ValueError to refuse a value."""

    kubeconfig: str = setting("", "A kubeconfig file. Without one, the pod's service account is used.")
    system_namespace: str = setting("kube-system", "The namespace that Rabbet is installed in.")
    bind_address: str = setting("", "The address to listen on. Empty means all, IPv4 and IPv6.")
    metrics_port: int = setting(8080, "The port of /metrics.")
    health_probe_port: int = setting(8081, "The port of /healthz and /readyz.")
    log_level: LogLevel = setting(LogLevel.INFO, "The least severe level that is logged.")
    kube_client_qps: float = setting(200.0, "Requests a second to the API server.")
    kube_client_burst: int = setting(300, "Requests to the API server that may go at once after a quiet spell.")

    def __post_init__(self) -> None:
        if self.kube_client_qps <= 0 or self.kube_client_burst <= 0:
            raise ValueError("KUBE_CLIENT_QPS and KUBE_CLIENT_BURST must be above 0")
        for field in dataclasses.fields(self):
            if field.name.endswith("_port") and getattr(self, field.name) > 65535:
                raise ValueError(f"{field.name.upper()} must be 65535 at most")


@dataclass(frozen=True, kw_only=True)
class LeaderSettings(Settings):
    """What the provisioner and the extender take as well."""

    disable_leader_election: bool = setting(
        False, "Act without waiting for the Lease. Safe only with a single replica."
    )
    leader_election_name: str = setting(LEASE_NAME, "The name of the Lease.")
    leader_election_namespace: str = setting("", "The namespace of the Lease. Empty means Rabbet's own.")
    lease_duration: timedelta = setting(timedelta(seconds=15), "How long a silent leader keeps the Lease.")
    takeover_delay: timedelta = setting(
        TAKEOVER_DELAY, "How long Rabbet stands by after Karpenter's Deployment is deleted while it has replicas."
    )
    scheduler_names: tuple[str, ...] = setting((DEFAULT_SCHEDULER,), "The schedulers whose pods Rabbet may bind.")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.lease_duration < timedelta(seconds=1):
            raise ValueError("LEASE_DURATION must be at least 1s")

    @property
    def lease_namespace(self) -> str:
        return self.leader_election_namespace or self.system_namespace


def load_settings(
    cls: type[S], program: str, arguments: Sequence[str] | None = None, environment: Mapping[str, str] = os.environ
) -> S:
    """Exits with status 2, and a line that names the setting, when one is wrong."""
    parser = argparse.ArgumentParser(prog=program, description=cls.__doc__, allow_abbrev=False)
    parser.add_argument("--version", action="version", version=f"{program} {metadata.version('rabbet')}")
    hints = typing.get_type_hints(cls)
    for field in dataclasses.fields(cls):
        help = f"{field.metadata['help']} [${field.name.upper()}; default: {show(field.default) or 'none'}]"
        may_stand_alone = "?" if hints[field.name] is bool else None
        parser.add_argument(
            flag_of(field.name),
            help=help.replace("%", "%%"),
            nargs=may_stand_alone,
            metavar="VALUE",
            const="true" if may_stand_alone else None,
        )
    flags = vars(parser.parse_args(arguments))
    values: dict[str, object] = {}
    for name, flagged in flags.items():
        source, text = (
            (flag_of(name), flagged) if flagged is not None else (name.upper(), environment.get(name.upper()))
        )
        try:
            if text:
                values[name] = _parse(hints[name], text.strip())
        except ValueError as error:
            parser.exit(2, f"{program}: {source}: {error}\n")
    try:
        return typing.cast(Callable[..., S], cls)(**values)
    except ValueError as error:
        parser.exit(2, f"{program}: {error}\n")


def flag_of(name: str) -> str:
    return "--" + name.replace("_", "-")


def show(value: object) -> str:
    """A value as it would be typed."""
    match value:
        case None:
            return ""
        case bool():
            return str(value).lower()
        case timedelta():
            return f"{value / timedelta(milliseconds=1):g}ms" if value.microseconds else format_duration(value)
        case tuple():
            return ",".join(value)
        case float():
            return f"{value:g}"
    return str(value)


def _parse(hint: object, text: str) -> object:
    if isinstance(hint, types.UnionType):
        hint = typing.get_args(hint)[0]
    if typing.get_origin(hint) is tuple:
        return tuple(part.strip() for part in text.split(",") if part.strip())
    if isinstance(hint, type) and issubclass(hint, Enum):
        return _choice(text, {member.value: member for member in hint})
    parsers: dict[object, Callable[[str], object]] = {
        str: str,
        Path: Path,
        timedelta: parse_duration,
        bool: lambda text: _choice(text, {"true": True, "false": False}),
        int: lambda text: _number(text, int, "a whole number"),
        float: lambda text: _number(text, float, "a number"),
    }
    return parsers[hint](text)


def _choice(text: str, choices: Mapping[str, T]) -> T:
    for spelling, value in choices.items():
        if spelling.lower() == text.lower():
            return value
    raise ValueError(f"{text!r} is not one of {', '.join(choices)}")


def _number(text: str, convert: Callable[[str], float], wanted: str) -> float:
    try:
        number = convert(text)
    except ValueError:
        number = math.nan
    if not 0 <= number < math.inf:
        raise ValueError(f"{text!r} is not {wanted} of 0 or more")
    return number
