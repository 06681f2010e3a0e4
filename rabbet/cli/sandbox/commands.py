"""`rabbet sandbox`: a local cluster with a real control plane, and simulated EC2 and kubelets."""

import math
import re
import shlex
import signal
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated

import typer

from rabbet.cli.output import Format, OutputOption, give_up, note, print_json
from rabbet.cli.sandbox.faults import fault
from rabbet.sandbox.errors import SandboxError
from rabbet.sandbox.layout import MAX_REPLICAS, PROGRAMS
from rabbet.sandbox.options import Options

app = typer.Typer(no_args_is_help=True, help="A local cluster: a real control plane, with simulated EC2 and kubelets.")

DirOption = Annotated[Path, typer.Option("--dir", help="The sandbox's folder.", file_okay=False)]
BinDirOption = Annotated[
    Path | None, typer.Option(help="A folder with etcd, kubectl and the kube-* servers, instead of conda-forge's.")
]
NameArgument = Annotated[
    str, typer.Argument(help="webhook, extender or provisioner; a replica such as extender-2; or kube-apiserver.")
]


@app.command()
def up(
    directory: DirOption,
    boot_seconds: Annotated[float, typer.Option(min=0, help="How long an instance takes to join.")] = 3,
    no_extender: Annotated[
        bool, typer.Option("--no-extender", help="Leave the extender out of the scheduler, as on managed EKS.")
    ] = False,
    real_time: Annotated[
        bool,
        typer.Option(
            "--real-time", help="Keep Rabbet's default waits and the controller manager's default rate limits."
        ),
    ] = False,
    prices: Annotated[
        Path | None, typer.Option(exists=True, dir_okay=False, help="A CSV price file, instead of the estimate.")
    ] = None,
    replicas: Annotated[int, typer.Option(min=1, max=MAX_REPLICAS, help="Copies of each program.")] = 1,
    assignments: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="NAME=VALUE", help="A program's setting, such as BATCH_IDLE_DURATION=2s."),
    ] = None,
    programs: Annotated[str, typer.Option(help="Which of Rabbet's programs to run, or none.")] = ",".join(PROGRAMS),
    bin_dir: BinDirOption = None,
    output: OutputOption = Format.TEXT,
) -> None:
    """Start a sandbox, and return when all of it is ready."""
    if not math.isfinite(boot_seconds):
        give_up("--boot-seconds must be a number of seconds, such as 3")
    options = Options(
        programs=_parse_programs(programs),
        replicas=replicas,
        settings=dict(_parse_assignment(assignment) for assignment in assignments or []),
        register_extender=not no_extender,
        real_time=real_time,
        boot_seconds=boot_seconds,
        prices=str(prices.resolve()) if prices else None,
    )
    from rabbet.sandbox.installation import check_settings
    from rabbet.sandbox.lifecycle import Sandbox

    with sandbox_errors(), signals_as_exit():
        check_settings(options)
        layout = Sandbox.up(directory, options, fetch_binaries(bin_dir), lambda step: note(f"{step} ...")).layout
    env = layout.root / "env"
    if output is Format.JSON:
        print_json({"env": str(env), "kubeconfig": str(layout.kubeconfig), "awsEndpoint": layout.ec2_url})
    else:
        print(f"Ready. Point this shell at it with: source {shlex.quote(str(env))}")


@app.command()
def down(directory: DirOption) -> None:
    """End every process of a sandbox. Its logs stay."""
    from rabbet.sandbox.lifecycle import Sandbox

    with sandbox_errors():
        Sandbox.open(directory).down()


@app.command()
def kill(directory: DirOption, name: NameArgument) -> None:
    """End one process with SIGKILL."""
    from rabbet.sandbox.lifecycle import Sandbox

    with sandbox_errors():
        Sandbox.open(directory).kill(name)


@app.command()
def start(directory: DirOption, name: NameArgument) -> None:
    """Start a killed process again, and return when it is ready."""
    from rabbet.sandbox.lifecycle import Sandbox

    with sandbox_errors():
        Sandbox.open(directory).start(name)


app.command()(fault)


@contextmanager
def sandbox_errors() -> Iterator[None]:
    from rabbet.kube.client import ApiError
    from rabbet.sandbox.ec2.control import ControlError

    try:
        yield
    except (SandboxError, ApiError, ControlError) as error:
        give_up(str(error))


@contextmanager
def signals_as_exit() -> Iterator[None]:
    """Turns Ctrl-C, SIGTERM and a closed terminal into an exit that unwinds, and that a second one cannot cut short."""
    numbers = [n for n in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP) if signal.getsignal(n) != signal.SIG_IGN]

    def leave(number: int, frame: object) -> None:
        for other in numbers:
            signal.signal(other, signal.SIG_IGN)
        raise SystemExit(128 + number)

    before = {number: signal.signal(number, leave) for number in numbers}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


def fetch_binaries(bin_dir: Path | None) -> Path:
    """The control plane's binaries, with a progress bar if they have to be downloaded."""
    from rich.console import Console
    from rich.progress import BarColumn, DownloadColumn, Progress, TimeElapsedColumn

    from rabbet.sandbox import binaries

    if not (find_spec("moto") and find_spec("rattler")):
        raise SandboxError('the sandbox needs more packages; in a checkout, run: pipx install --force ".[sandbox]"')
    if bin_dir:
        return binaries.check_bin_dir(bin_dir)
    console = Console(stderr=True)
    bar = Progress(BarColumn(), DownloadColumn(), TimeElapsedColumn(), console=console, disable=not console.is_terminal)

    def show(done: int, total: int) -> None:
        if not bar.tasks:
            what = f"Kubernetes {binaries.KUBERNETES_VERSION} and etcd"
            note(f"Downloading {what} from conda-forge, once only,\ninto {binaries.cache_dir()} ...")
            bar.add_task("", total=None)
            bar.start()
        bar.update(bar.task_ids[0], completed=done, total=total or None)

    try:
        return binaries.install(binaries.CONTROL_PLANE, show)
    finally:
        if bar.tasks:
            bar.stop()


def _parse_programs(text: str) -> tuple[str, ...]:
    names = {name.strip() for name in text.split(",")} - {"", "none"}
    if unknown := sorted(names - set(PROGRAMS)):
        give_up(f"--programs: there is no program {unknown[0]!r}; choose from {', '.join(PROGRAMS)}")
    return tuple(name for name in PROGRAMS if name in names)


def _parse_assignment(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not (equals and re.fullmatch(rf"(({'|'.join(PROGRAMS)})\.)?[A-Z][A-Z0-9_]*", name)):
        give_up(f"--set {text!r}: write NAME=VALUE or PROGRAM.NAME=VALUE, as in provisioner.LOG_LEVEL=debug")
    return name, value
