"""The HTTPS server of the webhook and the extender: gunicorn's threaded worker, in the program's own process.

Caches, metrics and the Lease belong to one process, so there is one worker; scale by replicas. gunicorn's master would
be a second copy of the program with nothing to do: the kubelet restarts a process that dies or fails /healthz.
"""

import logging
import os
import socket
import sys
import threading
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from types import FrameType
from typing import NoReturn

import structlog
from flask import Flask
from gunicorn.app.base import BaseApplication
from gunicorn.glogging import Logger
from gunicorn.sock import create_sockets
from gunicorn.workers.gthread import ThreadWorker

from certs.authority import CertificateError
from certs.ca_bundle import CaBundle
from certs.reloader import Reloader, read_authorities
from certs.rotation import RotationPolicy
from certs.stores import FolderStore, SecretStore, Store
from certs.tls import scratch_directory
from rabbet.kube.client import Client
from rabbet.kube.loops import run_forever
from rabbet.program.logs import configure_logs
from rabbet.program.memory import limit_heap_growth
from rabbet.program.probes import serve_probes
from rabbet.program.start import connect
from rabbet.serving.settings import ServerSettings

log = structlog.get_logger()

_THREADS = 16
# Longer than Go's 90 s, so that the caller closes an idle connection first and never writes to one that we are closing.
_KEEP_ALIVE_SECONDS = 120
_STUCK_SECONDS = 120


@dataclass(frozen=True)
class Service:
    """What a program gives the server: its app, its readiness check and its stop hook."""

    app: Flask
    is_ready: Callable[[], bool] = lambda: True
    stop: Callable[[], None] = lambda: None
    """Called as soon as the program is told to stop, while the last requests are still being answered."""


def serve(
    settings: ServerSettings,
    program: str,
    start: Callable[[Client], Service],
    *,
    webhook_configuration: str = "",
    client_ca_file: Path | None = None,
) -> NoReturn:
    """Runs the program: logs, probes, metrics, certificates and HTTPS. `start` must not block.

    `program` is also the name of its Kubernetes Service. Exits with status 2 when it cannot start.
    """
    limit_heap_growth()
    configure_logs(settings.log_level)
    client = connect(settings, program)
    try:
        if client_ca_file:
            read_authorities(client_ca_file)
        listener = _listen(settings.bind_address, settings.https_port)
    except (CertificateError, OSError) as error:
        log.error("cannot start", error=str(error))
        sys.exit(2)
    own_client = client.with_own_limit(20, 20)
    ca_bundle = CaBundle(own_client, webhook_configuration) if webhook_configuration else None
    store = _store(settings, program, own_client, rotates_authority=ca_bundle is not None)
    reloader = Reloader(store, settings.cert_lifetime, ca_bundle, client_ca_file)
    _Server(settings, listener, reloader, lambda: start(client)).run()
    sys.exit(0)


def _store(settings: ServerSettings, program: str, client: Client, *, rotates_authority: bool) -> Store:
    if settings.cert_dir:
        return FolderStore(settings.cert_dir)
    hosts = settings.cert_hosts or (f"{program}.{settings.system_namespace}.svc",)
    policy = RotationPolicy(hosts, settings.cert_lifetime, settings.ca_lifetime, rotates_authority)
    return SecretStore(client, settings.system_namespace, settings.cert_secret or f"{program}-cert", policy)


def _listen(address: str, port: int) -> socket.socket:
    is_dual = not address and socket.has_dualstack_ipv6()
    family = socket.AF_INET6 if is_dual or ":" in address else socket.AF_INET
    return socket.create_server((address, port), family=family, dualstack_ipv6=is_dual)


class _Server(BaseApplication):  # type: ignore[misc]
    """The gunicorn application."""

    def __init__(
        self, settings: ServerSettings, listener: socket.socket, reloader: Reloader, start: Callable[[], Service]
    ) -> None:
        self._settings, self._listener, self._reloader, self._start = settings, listener, reloader, start
        self.stopping = threading.Event()
        super().__init__()

    def load_config(self) -> None:
        options = {
            "bind": f"fd://{self._listener.detach()}",
            "threads": _THREADS,
            "keepalive": _KEEP_ALIVE_SECONDS,
            "graceful_timeout": 10,
            "worker_tmp_dir": scratch_directory(),
            # gunicorn speaks TLS only when it has been given a file, though the hook below never reads it.
            "certfile": os.devnull,
            "ssl_context": lambda _config, _default: self._reloader.context,
        }
        for name, value in options.items():
            self.cfg.set(name, value)

    def run(self) -> None:
        logger = _Logger(self.cfg)
        try:
            _Worker(self, create_sockets(self.cfg, logger), logger).init_process()
        except Exception:
            log.exception("cannot serve")
            sys.exit(2)
        finally:
            self.stopping.set()

    def load(self) -> Flask:
        self._reloader.start()
        service = self._start()
        try:
            serve_probes(self._settings, lambda: self._is_ready(service))
        except OSError as error:
            log.error("cannot listen on METRICS_PORT or HEALTH_PROBE_PORT", error=str(error))
            service.stop()
            sys.exit(2)
        # Not a daemon: the process waits for it.
        threading.Thread(target=self._stop_when_told, args=(service,), name="stop").start()
        return service.app

    def _is_ready(self, service: Service) -> bool:
        return not self.stopping.is_set() and self._reloader.is_ready and service.is_ready()

    def _stop_when_told(self, service: Service) -> None:
        self.stopping.wait()
        service.stop()


class _Worker(ThreadWorker):  # type: ignore[misc]
    """A gunicorn worker with no master. It tells /healthz that it runs, and the service when it is asked to stop."""

    def __init__(self, server: _Server, sockets: object, logger: "_Logger") -> None:
        super().__init__(0, 0, sockets, server, _STUCK_SECONDS, server.cfg, logger)
        self._has_polled = threading.Event()
        run_forever("https", self._wait_for_poll, server.stopping, longest_step=_STUCK_SECONDS)

    def is_parent_alive(self) -> bool:
        return True

    def notify(self) -> None:
        self._has_polled.set()

    def _wait_for_poll(self) -> float:
        self._has_polled.wait()
        self._has_polled.clear()
        return 5

    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        self.app.stopping.set()
        super().handle_exit(sig, frame)


class _Logger(Logger):  # type: ignore[misc]
    """gunicorn's logger, routed to ours."""

    def setup(self, cfg: object) -> None:
        """Leaves gunicorn's messages to the root logger, which writes JSON."""
        self._access_log_enabled = False
        self.loglevel = logging.WARNING
        self.error_log.propagate = True

    def exception(self, message: object, *arguments: object, **keywords: object) -> None:
        """A caller that stalls or goes away in mid-request is no fault of ours, and is not worth a traceback."""
        # By gunicorn's wording, since an OSError that stops the worker from starting comes here too.
        if str(message).startswith("Socket error"):
            log.warning("lost a connection", error=repr(sys.exception()))
        else:
            super().exception(message, *arguments, **keywords)
