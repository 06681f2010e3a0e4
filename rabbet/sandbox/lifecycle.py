"""Bringing a sandbox up, changing it while it runs, and taking it down."""

import fcntl
import shlex
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property, partial
from pathlib import Path
from typing import Literal, Self

import msgspec
import urllib3

from rabbet.sandbox import binaries, control_plane, installation
from rabbet.sandbox.credentials import write_credentials
from rabbet.sandbox.ec2.account import CLUSTER_NAME, NODE_ROLE
from rabbet.sandbox.errors import SandboxError
from rabbet.sandbox.layout import PROGRAMS, Layout, free_port_block
from rabbet.sandbox.objects import Objects
from rabbet.sandbox.options import Options
from rabbet.sandbox.processes import Command, ProcessTable

_STATE_FILE = "sandbox.json"
_OWN_FILES = ("pki", "run", "logs", "bin", "etcd", "env", "kubeconfig", "audit.jsonl", "scheduler-config.json")
# A process that exits is noticed at once, so this only has to outlast a very busy machine.
_START_TIMEOUT_SECONDS = 300

Announce = Callable[[str], None]
"""Called with each step as it begins."""


class _State(msgspec.Struct, frozen=True):
    version: Literal[1]
    bin_dir: str
    first_port: int


def _silently(step: str) -> None:
    pass


class Sandbox:
    """One sandbox: its processes, files and options."""

    def __init__(self, layout: Layout) -> None:
        self.layout = layout
        self.processes = ProcessTable(layout.root / "run", layout.root / "logs")
        self._starting: list[str] = []
        self._has_crds = False

    @classmethod
    def up(cls, root: Path, options: Options, bin_dir: Path | None = None, announce: Announce = _silently) -> Self:
        """Starts an empty cluster and returns when all of it is ready. A failure leaves only files behind."""
        if sys.platform != "linux":
            raise SandboxError("the sandbox runs on Linux only; use a Linux container or virtual machine")
        bin_dir = binaries.check_bin_dir(bin_dir) if bin_dir else binaries.install(binaries.CONTROL_PLANE)
        root = root.resolve()
        with _claim(root):
            sandbox = cls(Layout(root, bin_dir, free_port_block()))
            sandbox._write_files()
            try:
                sandbox.configure(options, announce)
            except BaseException:
                sandbox.down()
                raise
        return sandbox

    @classmethod
    def open(cls, root: Path) -> Self:
        path = root / _STATE_FILE
        try:
            state = msgspec.json.decode(path.read_bytes(), type=_State)
        except (FileNotFoundError, NotADirectoryError):
            hint = f"rabbet sandbox up --dir {shlex.quote(str(root))}"
            raise SandboxError(f"there is no sandbox in {root}; start one with: {hint}") from None
        except (OSError, msgspec.DecodeError) as error:
            raise SandboxError(f"cannot read {path}: {error}") from error
        return cls(Layout(root.resolve(), Path(state.bin_dir), state.first_port))

    @classmethod
    @contextmanager
    def temporary(cls, options: Options, bin_dir: Path | None = None, announce: Announce = _silently) -> Iterator[Self]:
        """A sandbox whose processes and files go when the block ends or this process dies."""
        root = Path(tempfile.mkdtemp(prefix="rabbet-sandbox-"))
        argv = [sys.executable, "-P", "-m", "rabbet.sandbox.watchdog", str(root)]
        # Leaving this block closes the pipe and waits for the watchdog, so there is one way down for every ending.
        with subprocess.Popen(argv, stdin=subprocess.PIPE, start_new_session=True):
            sandbox = cls.up(root, options, bin_dir, announce)
            yield sandbox
            sandbox.down()

    @cached_property
    def objects(self) -> Objects:
        return Objects(self.layout.kubeconfig)

    def configure(self, options: Options, announce: Announce = _silently) -> None:
        """Starts what is missing, stops what is unwanted, and restarts only what these options run differently."""
        wanted = self._starting = []

        def run(commands: Mapping[str, Command]) -> None:
            wanted.extend(commands)
            self._run(commands, options.flags)

        layout = self.layout
        announce("Starting etcd and the API server")
        run({"etcd": control_plane.etcd(layout), "kube-apiserver": control_plane.api_server(layout)})
        if options.ec2:
            run({"ec2": control_plane.ec2(layout, options)})
        self._wait_ready("etcd", "kube-apiserver")
        # Before the controller manager, whose garbage collector looks for new kinds only every 30 seconds.
        if not self._has_crds:
            self._install_crds()
        if options.controller_manager:
            run({"kube-controller-manager": control_plane.controller_manager(layout, options)})
        if options.ec2:
            announce("Starting the simulated EC2 and kubelets")
            self._wait_ready("ec2")
            if options.kubelets:
                run({"kubelets": control_plane.kubelets(layout, options)})

        programs = self._prepare_programs(options)
        self.processes.stop([n for n in self.processes.names() if _is_program(n) and n not in programs], 10)
        if programs:
            announce(f"Starting Rabbet's {', '.join(options.programs)}")
        run(programs)
        self._wait_ready(*programs)
        if "webhook" in options.programs:
            self._wait("webhook", "publish its CA", partial(installation.is_webhook_trusted, self.objects))

        if options.scheduler:
            announce("Starting the scheduler")
            run({"kube-scheduler": control_plane.scheduler(layout, options, self._extender_ca(options))})
        self.processes.stop([name for name in self.processes.names() if name not in wanted], grace_seconds=2)
        self._wait_ready(*wanted)
        self._wait_for_service_account(options)

    def kill(self, name: str) -> None:
        self._command(name)
        self.processes.kill(name)

    def start(self, name: str) -> None:
        """Starts a killed process as it ran before, and returns when it is ready."""
        command = self._command(name)
        self._starting = []
        if not self.processes.pid(name):
            self.processes.start(name, command)
        self._wait_ready(name)

    def check_running(self, *names: str) -> None:
        for name in names or self.processes.names():
            if not self.processes.pid(name):
                raise self._failure(name, "has exited")

    def down(self) -> None:
        # Nothing is kept but the logs, so nothing is gained by a graceful stop.
        self.processes.stop(self.processes.names(), grace_seconds=0)
        shutil.rmtree(self.layout.root / "etcd", ignore_errors=True)

    def _write_files(self) -> None:
        layout = self.layout
        state = _State(1, str(layout.bin_dir), layout.first_port)
        (layout.root / _STATE_FILE).write_bytes(msgspec.json.encode(state))
        for folder in ("pki", "run", "logs", "bin"):
            (layout.root / folder).mkdir(mode=0o700)
        # Only kubectl goes on the user's PATH: the folder of binaries may hold anything.
        (layout.root / "bin" / "kubectl").symlink_to(layout.bin_dir / "kubectl")
        write_credentials(layout)
        exports = {"KUBECONFIG": str(layout.kubeconfig), "CLUSTER_NAME": CLUSTER_NAME, "NODE_ROLE": NODE_ROLE}
        lines = [f"export {name}={shlex.quote(value)}" for name, value in (exports | layout.aws_env()).items()]
        lines.append(f'export PATH={shlex.quote(str(layout.root / "bin"))}:"$PATH"')
        lines.append("unset AWS_PROFILE AWS_DEFAULT_PROFILE AWS_SESSION_TOKEN AWS_IGNORE_CONFIGURED_ENDPOINT_URLS")
        (layout.root / "env").write_text("\n".join(lines) + "\n")

    def _run(self, commands: Mapping[str, Command], flags: Mapping[str, list[str]]) -> None:
        flagged = {n: msgspec.structs.replace(c, argv=[*c.argv, *flags.get(n, [])]) for n, c in commands.items()}
        stale = [n for n, c in flagged.items() if not self.processes.pid(n) or self.processes.command(n) != c]
        # Gracefully, so that a leader hands back its Lease.
        self.processes.stop(stale, grace_seconds=10)
        for name in stale:
            self.processes.start(name, flagged[name])

    def _install_crds(self) -> None:
        def is_established(name: str) -> bool:
            conditions = (self.objects.get(kind, name) or {}).get("status", {}).get("conditions") or []
            return any(c["type"] == "Established" and c["status"] == "True" for c in conditions)

        kind = "CustomResourceDefinition"
        for name in [self.objects.apply(crd)["metadata"]["name"] for crd in installation.crds()]:
            self._wait("kube-apiserver", f"serve {name}", partial(is_established, name))
        self._has_crds = True

    def _prepare_programs(self, options: Options) -> dict[str, Command]:
        commands: dict[str, Command] = {}
        for program in options.programs:
            installation.grant_access(self.objects, self.layout, program)
            commands |= installation.commands(self.layout, options, program)
        if "webhook" in options.programs:
            installation.register_webhook(self.objects, self.layout, options)
        elif "webhook" in self.processes.names():
            installation.unregister_webhook(self.objects)
        return commands

    def _extender_ca(self, options: Options) -> bytes | None:
        if not (options.register_extender and "extender" in options.programs):
            return None
        self._wait("extender", "store its CA", lambda: installation.extender_ca(self.objects))
        return installation.extender_ca(self.objects)

    def _wait_for_service_account(self, options: Options) -> None:
        """Pods are refused until their namespace has one."""
        if options.controller_manager:
            exists = partial(self.objects.get, "ServiceAccount", "default")
            self._wait("kube-controller-manager", "start its controllers", exists)
        else:
            self.objects.apply({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": "default"}})

    def _command(self, name: str) -> Command:
        names = self.processes.names()
        if not names:
            raise SandboxError(f"the sandbox in {self.layout.root} is down")
        command = self.processes.command(name) if name in names else None
        if command is None:
            raise SandboxError(f"this sandbox runs nothing named {name!r}; it has {', '.join(names)}")
        return command

    def _wait_ready(self, *names: str) -> None:
        with urllib3.PoolManager(ca_certs=str(self.layout.ca_file), retries=False, timeout=5) as http:
            for name in names:
                self._wait(name, "become ready", partial(_is_ready, http, self._command(name)))

    def _wait(self, name: str, goal: str, is_reached: Callable[[], object]) -> None:
        """Fails as soon as any process that is being started exits, since `name` may be waiting for that one."""
        deadline = time.monotonic() + _START_TIMEOUT_SECONDS
        while True:
            self.check_running(name)
            if is_reached():
                return
            self.check_running(name, *self._starting)
            if time.monotonic() > deadline:
                raise self._failure(name, f"did not {goal} in {_START_TIMEOUT_SECONDS} seconds")
            time.sleep(0.15)

    def _failure(self, name: str, what: str) -> SandboxError:
        return SandboxError(
            f"{name} {what}. The end of {self.processes.log_path(name)}:\n{self.processes.log_tail(name)}"
        )


def _is_program(name: str) -> bool:
    return name.partition("-")[0] in PROGRAMS


def _is_ready(http: urllib3.PoolManager, command: Command) -> bool:
    if command.ready_url is None:
        return command.ready_file is None or Path(command.ready_file).exists()
    address = urllib3.util.parse_url(command.ready_url)
    try:
        if address.scheme == "tcp":
            socket.create_connection((address.host, address.port or 0), timeout=5).close()
            return True
        return http.request("GET", command.ready_url).status == 200
    except (OSError, urllib3.exceptions.HTTPError):
        return False


@contextmanager
def _claim(root: Path) -> Iterator[None]:
    """Locks the folder against another `up`, and clears away what an earlier sandbox left in it."""
    try:
        root.mkdir(parents=True, exist_ok=True)
        lock = (root / ".lock").open("w")
    except OSError as error:
        raise SandboxError(f"cannot use {root} as the sandbox's folder: {error.strerror}") from error
    with lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise SandboxError(f"a sandbox is already starting in {root}") from None
        leftovers = [root / name for name in _OWN_FILES if (root / name).exists()]
        if (root / _STATE_FILE).exists():
            earlier = Sandbox.open(root).processes
            if any(earlier.pids(name) for name in earlier.names()):
                hint = f"rabbet sandbox down --dir {shlex.quote(str(root))}"
                raise SandboxError(f"a sandbox is already running in {root}; first run: {hint}")
        elif leftovers:
            raise SandboxError(f"{leftovers[0]} is not a sandbox's and would be overwritten; choose another --dir")
        for path in leftovers:
            if path.is_dir() and not path.is_symlink():
                shutil.rmtree(path)
            else:
                path.unlink()
        yield
