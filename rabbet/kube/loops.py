"""Supervised background loops. A thread that ends unnoticed leaves a process that looks healthy and does nothing."""

import math
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass

import structlog

from rabbet.kube.rate_limit import back_off

log = structlog.get_logger()


@dataclass(eq=False)
class _Loop:
    name: str
    thread: threading.Thread
    due: float = math.inf
    """When the current step must have returned."""


_loops: set[_Loop] = set()


def run_forever(
    name: str,
    step: Callable[[], float | None],
    stopped: threading.Event | None = None,
    *,
    longest_step: float = math.inf,
) -> None:
    """Calls `step` again and again in a new thread, until `stopped` is set. It returns the seconds to pause for.

    An exception is logged, and the next call backs off. /healthz fails if the thread ends before `stopped` is set, and
    while a step has taken more than `longest_step` seconds.
    """
    until = stopped or threading.Event()

    def run() -> None:
        failures = 0
        while not until.is_set():
            loop.due = time.monotonic() + longest_step
            try:
                pause, failures = step(), 0
            except Exception:
                log.exception("a loop's step failed", loop=name)
                failures += 1
                pause = back_off(failures, 0.1, 5)
            loop.due = math.inf
            if pause:
                until.wait(pause)
        _loops.discard(loop)

    loop = _Loop(name, threading.Thread(target=run, name=name, daemon=True))
    _loops.add(loop)
    loop.thread.start()


def dead_loops() -> list[str]:
    """The names of the loops that have ended or are stuck."""
    now = time.monotonic()
    suspects = [loop for loop in _loops.copy() if now > loop.due or (loop.thread.ident and not loop.thread.is_alive())]
    # One that was stopped meanwhile has left the set.
    return sorted({loop.name for loop in suspects if loop in _loops})
