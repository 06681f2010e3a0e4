"""The demo on screen: lines that scroll and, on a terminal, a live picture of the cluster below them."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

from rich import box
from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.panel import Panel
from rich.spinner import Spinner
from rich.table import Table
from rich.text import Text

from rabbet.sandbox.story import Line, Machine, Scene, counted

_WIDTH = 100
_BAR_CELLS = 10
_ACTOR_STYLES = {"you": "bold", "webhook": "cyan", "provisioner": "cyan", "binder": "cyan"}
_ACTOR_STYLES |= {"EC2": "yellow", "EC2 Fleet": "yellow", "scheduler": "magenta", "kubelet": "green"}
_STATE_STYLES = {"planned": "dim", "booting": "yellow", "joining": "yellow", "held": "cyan", "ready": "green"}


class View:
    """The demo's terminal output."""

    def __init__(self, console: Console) -> None:
        self._console = console
        self._is_live = console.is_terminal and not console.is_dumb_terminal
        self._live = Live(console=console, transient=True, auto_refresh=False)
        # Rich's own refresh can change the picture's height in the middle of a print, which then erases lines.
        self._drawing = threading.Lock()
        self._spinner = Spinner("line" if console.options.ascii_only else "dots", style="cyan")
        self._began = time.monotonic()
        self._scene: Scene | None = None

    @contextmanager
    def shown(self) -> Iterator[None]:
        if not self._is_live:
            yield
            return
        done = threading.Event()

        def spin() -> None:
            while not done.wait(0.125):
                self._redraw()

        with self._live:
            spinning = threading.Thread(target=spin, daemon=True)
            spinning.start()
            try:
                yield
            finally:
                done.set()
                spinning.join()

    def heading(self, title: str) -> None:
        self._print(Text(f"\n{title}", style="bold"), may_wrap=self._is_live)

    def tell(self, line: Line) -> None:
        seconds = Text(f"{time.monotonic() - self._began:5.1f}s", style="dim")
        actor = Text(f"{line.actor:<11}", style=_ACTOR_STYLES.get(line.actor, "dim"))
        if self._is_live:
            # A grid wraps a long text under itself.
            row = Table.grid(padding=(0, 2))
            row.add_column(no_wrap=True)
            row.add_column(no_wrap=True)
            row.add_row(seconds, actor, Text(line.text))
            self._print(row)
        else:
            self._print(Text(f"{seconds}  {actor}  {line.text}"), may_wrap=False)

    def waiting(self, what: str) -> None:
        self._spinner.update(text=Text(what, style="dim"))
        self._redraw()

    def show(self, scene: Scene | None) -> None:
        self._scene = scene
        self._redraw()

    def keep(self, scene: Scene) -> None:
        """Prints the picture among the scrolling lines."""
        self._print(self._picture(scene))

    def _print(self, what: RenderableType, *, may_wrap: bool = True) -> None:
        with self._drawing:
            self._console.print(what, soft_wrap=not may_wrap)

    def _redraw(self) -> None:
        if self._live.is_started:
            with self._drawing:
                picture = [self._picture(scene)] if (scene := self._scene) else []
                self._live.update(Group(*picture, self._spinner), refresh=True)

    def _picture(self, scene: Scene) -> RenderableType:
        table = Table(box=None, header_style="dim", pad_edge=False, expand=True)
        for title in ("Instance", "Type", "Zone", "$/hour", "State", "Pods", "CPU"):
            table.add_column(title, no_wrap=True, justify="right" if title in ("$/hour", "Pods") else "left")
        for machine in scene.machines:
            table.add_row(*self._row(machine))
        nodes = table if scene.claims else Text("No nodes", style="dim")
        bill = Text(f"{counted(len(scene.running_instances), 'instance')}, ${scene.price_per_hour:.4f} an hour")
        width = min(_WIDTH, self._console.width)
        body = Group(self._pods(scene), "", nodes)
        return Panel(body, box.ROUNDED, subtitle=bill, subtitle_align="right", border_style="dim", width=width)

    def _row(self, machine: Machine) -> list[Text]:
        full, rest = "#." if self._console.options.ascii_only else "█░"
        cells = min(_BAR_CELLS, round(machine.cpu_share * _BAR_CELLS))
        bar = Text.assemble((full * cells, "green"), (rest * (_BAR_CELLS - cells), "dim"), f"{machine.cpu_share:5.0%}")
        return [
            Text(machine.instance_id[:11] or "-"),
            Text(machine.instance_type, style="bold"),
            Text(machine.zone[-1:]),
            Text(f"{machine.price_per_hour:.4f}"),
            Text(machine.state, style=_STATE_STYLES.get(machine.state, "red")),
            Text(str(len(machine.pods))),
            bar,
        ]

    def _pods(self, scene: Scene) -> Text:
        running = scene.running_pods
        pending = sum(not pod.node_name for pod in scene.pods)
        groups = [
            (running, "running", "●", "green"),
            (len(scene.pods) - running - pending, "starting", "●", "cyan"),
            (pending, "pending", "○", "yellow"),
        ]
        text = Text("Pods  " if scene.pods else "No pods", style="" if scene.pods else "dim")
        if not self._console.options.ascii_only:
            for count, _, mark, style in groups:
                text.append(f"{mark} " * count, style)
        return text.append(" " + ", ".join(f"{count} {state}" for count, state, _, _ in groups if count))
