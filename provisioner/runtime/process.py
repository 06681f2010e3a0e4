"""What the processes of the provisioner and the observer both do at start."""

import signal
import threading
from collections.abc import Callable

import structlog
from prometheus_client import REGISTRY, CollectorRegistry

from rabbet.program.probes import serve_probes
from rabbet.program.settings import Settings

log = structlog.get_logger()


def serve_probes_or_exit(
    settings: Settings,
    is_ready: Callable[[], bool],
    more_metrics: Callable[[], bytes] = bytes,
    registry: CollectorRegistry = REGISTRY,
) -> None:
    try:
        serve_probes(settings, is_ready, more_metrics, registry)
    except OSError as error:
        log.error("cannot listen on METRICS_PORT or HEALTH_PROBE_PORT", error=str(error))
        raise SystemExit(2) from error


def stop_event() -> threading.Event:
    """Set by SIGTERM and SIGINT."""
    stopping = threading.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: stopping.set())
    return stopping
