"""Settings: each field of a dataclass is a flag and an environment variable of the same name, and the flag wins."""

import dataclasses
import inspect
import itertools
import math
import os
import sys
import types
import typing
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import timedelta
from enum import Enum, StrEnum
from importlib import metadata
from pathlib import Path
from typing import TypeVar

import typer

from rabbet.api.core.pod_constraints import DEFAULT_SCHEDULER
from rabbet.api.durations import format_duration, parse_duration
from rabbet.api.karpenter.deployment import LEASE_NAME
from rabbet.kube.standby import TAKEOVER_DELAY
from rabbet.schema.scheduler_config import default_spreads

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
    scheduler_config: str = setting("", "YAML or JSON with the scheduler's `podTopologySpread.defaultConstraints`.")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.lease_duration < timedelta(seconds=1):
            raise ValueError("LEASE_DURATION must be at least 1s")
        default_spreads(self.scheduler_config)

    @property
    def lease_namespace(self) -> str:
        return self.leader_election_namespace or self.system_namespace


def load_settings(
    cls: type[S], program: str, arguments: Sequence[str] | None = None, environment: Mapping[str, str] = os.environ
) -> S:
    """Exits with status 2, and a line that names the setting, when one is wrong."""
    hints = typing.get_type_hints(cls)

    def build(version: bool, **flags: str | None) -> S:
        if version:
            typer.echo(f"{program} {metadata.version('rabbet')}")
            raise typer.Exit
        values = {}
        for name, flagged in flags.items():
            source = name.upper() if flagged is None else flag_of(name)
            text = environment.get(source) if flagged is None else flagged
            try:
                if text:
                    values[name] = _parse(hints[name], text.strip())
            except ValueError as error:
                raise ValueError(f"{source}: {error}") from error
        return typing.cast(Callable[..., S], cls)(**values)

    options = [_parameter("version", bool, typer.Option(False, "--version", help="Print the version."))]
    for field in dataclasses.fields(cls):
        # The sandbox reads the variables' names from this text.
        help = f"{field.metadata['help']} [${field.name.upper()}; default: {show(field.default) or 'none'}]"
        option = typer.Option(None, flag_of(field.name), metavar="VALUE", help=help)
        options.append(_parameter(field.name, str | None, option))
    build.__signature__ = inspect.Signature(options)  # type: ignore[attr-defined]
    app = typer.Typer(add_completion=False, rich_markup_mode=None, pretty_exceptions_enable=False)
    app.command(help=cls.__doc__, context_settings={"help_option_names": ["-h", "--help"]})(build)
    try:
        words = list(_with_values(sys.argv[1:] if arguments is None else arguments, hints))
        result = app(words, prog_name=program, standalone_mode=False)
    except (typer.TyperException, ValueError) as error:
        typer.echo(f"{program}: {error}", err=True)
        sys.exit(2)
    # After --help and --version, typer returns the exit status.
    return result if isinstance(result, cls) else sys.exit(result)


def _parameter(name: str, hint: object, option: object) -> inspect.Parameter:
    return inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=option, annotation=hint)


def _with_values(arguments: Sequence[str], hints: Mapping[str, object]) -> Iterator[str]:
    """Gives a bare `--steering` the value true. In typer a flag takes a value always or never, and ours may do both."""
    flags = {flag_of(name): hint for name, hint in hints.items()}
    for word, following in itertools.pairwise([*arguments, "--"]):
        if word not in flags or not following.startswith("--"):
            yield word
        elif flags[word] is bool:
            yield f"{word}=true"
        else:
            raise ValueError(f"{word}: a value must follow")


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
