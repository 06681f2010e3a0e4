"""`rabbet sandbox fault`: make the simulated EC2 or a kubelet misbehave."""

import shlex
from pathlib import Path
from typing import Annotated, Any

import typer

from rabbet.cli.output import Format, OutputOption, give_up, print_json
from rabbet.sandbox.ec2.faults import CHECKS, KINDS, PICKS, RESOURCES, ActiveFault, Fault

_KINDS_HELP = "\n".join(f"{name:<19} {kind.effect}" for name, kind in KINDS.items())


def _option(text: str, *names: str) -> Any:
    return typer.Option(*names, help=text, show_default=False)


def fault(
    directory: Annotated[Path, typer.Option("--dir", help="The sandbox's folder.", file_okay=False)],
    kind: Annotated[str, typer.Argument(help="A fault, or list, or clear.")],
    which: Annotated[str | None, typer.Argument(help="After clear: one kind of fault, or a fault's number.")] = None,
    action: Annotated[str | None, _option("An API action, such as CreateFleet or Describe*.")] = None,
    instance_type: Annotated[str | None, _option("Such as m5.large or t3.*.")] = None,
    zone: Annotated[str | None, _option("Such as ap-northeast-2a.")] = None,
    capacity_type: Annotated[str | None, _option("spot or on-demand.")] = None,
    subnet: Annotated[str | None, _option("A subnet's id.")] = None,
    image: Annotated[str | None, _option("An AMI's id or name.")] = None,
    instance: Annotated[str | None, _option("An instance's id, or its node's name.", "--instance", "--node")] = None,
    resource: Annotated[str | None, _option(", ".join(RESOURCES) + ".")] = None,
    code: Annotated[str | None, _option("The error code to answer with.")] = None,
    pick: Annotated[str | None, _option(", ".join(PICKS) + ".")] = None,
    limit: Annotated[int | None, _option("How much is left.")] = None,
    times: Annotated[int | None, _option("Strike this often, then end.")] = None,
    seconds: Annotated[float | None, _option("How long the delay is. Without it, until cleared.")] = None,
    percent: Annotated[float | None, _option("How much memory is missing.")] = None,
    check: Annotated[str | None, _option(", ".join(CHECKS) + ".")] = None,
    output: OutputOption = Format.TEXT,
) -> None:
    from rabbet.sandbox.ec2.control import ControlError, Ec2Control

    settings: dict[str, Any] = {
        "action": action,
        "instance_type": instance_type,
        "zone": zone,
        "capacity_type": capacity_type,
        "subnet": subnet,
        "image": image,
        "instance": instance,
        "resource": resource,
        "code": code,
        "pick": pick,
        "limit": limit,
        "times": times,
        "seconds": seconds,
        "percent": percent,
        "check": check,
    }
    _check_words(kind, which, [name for name, value in settings.items() if value is not None])
    try:
        wanted = None if kind in ("list", "clear") else Fault(kind, **settings)
        control = Ec2Control(_endpoint(directory))
        result: object
        if wanted:
            result = entry = control.inject(wanted)
            text = f"Instances interrupted: {entry.strikes}" if kind == "spot-notice" else _line(entry)
        elif kind == "list":
            result = entries = control.faults()
            text = "\n".join(map(_line, entries)) or "No faults."
        else:
            cleared = control.clear(which)
            result, text = {"cleared": cleared}, f"Faults cleared: {cleared}"
    except (ValueError, ControlError) as error:
        give_up(str(error))
    if output is Format.JSON:
        print_json(result)
    else:
        print(text)


fault.__doc__ = f"Make EC2 or a kubelet misbehave, until cleared.\n\n\b\n{_KINDS_HELP}"


def _check_words(kind: str, which: str | None, options: list[str]) -> None:
    if which is not None and kind != "clear":
        give_up(f"{kind} takes options such as --instance, not the word {which!r}")
    if which is not None and which not in KINDS and not which.isdigit():
        give_up(f"there is no fault {which!r}; give a kind, or a number from `fault list`")
    if options and kind in ("list", "clear"):
        give_up(f"{kind} takes no --{options[0].replace('_', '-')}")


def _line(entry: ActiveFault) -> str:
    options = (f"--{name.replace('_', '-')}={value}" for name, value in entry.fault.settings().items())
    return f"{entry.id}: {shlex.join([entry.fault.kind, *options])}"


def _endpoint(directory: Path) -> str:
    try:
        words = shlex.split((directory / "env").read_text(), comments=True)
    except OSError:
        words = []
    urls = [word.partition("=")[2] for word in words if word.startswith("AWS_ENDPOINT_URL=")]
    if not urls:
        give_up(f"there is no sandbox in {directory}; start one with `rabbet sandbox up --dir {directory}`")
    return urls[0]
