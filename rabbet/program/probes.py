"""/healthz, /readyz and /metrics, in plain HTTP on ports of their own."""

import socket
import threading
from collections.abc import Callable, Mapping
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from socketserver import TCPServer

import prometheus_client

from rabbet.kube.loops import dead_loops
from rabbet.program.settings import Settings

Answer = tuple[int, str, bytes]
_TEXT = "text/plain; charset=utf-8"


def serve_probes(
    settings: Settings,
    is_ready: Callable[[], bool],
    more_metrics: Callable[[], bytes] = bytes,
    registry: prometheus_client.CollectorRegistry = prometheus_client.REGISTRY,
) -> None:
    """Starts the probe and metrics servers and returns at once. Raises OSError when a port is taken."""
    prometheus_client.disable_created_metrics()  # type: ignore[no-untyped-call]
    health: dict[str, Callable[[], Answer]] = {
        "/healthz": _health,
        "/readyz": lambda: (200, _TEXT, b"ok\n") if is_ready() else (503, _TEXT, b"not ready\n"),
    }
    routes = {settings.health_probe_port: health}
    routes.setdefault(settings.metrics_port, {})["/metrics"] = lambda: _metrics(registry, more_metrics())
    for port, served in routes.items():
        server = _Server(settings.bind_address, port, served)
        threading.Thread(target=server.serve_forever, args=(60,), name=f"http-{port}", daemon=True).start()


def _health() -> Answer:
    if dead := dead_loops():
        return 500, _TEXT, f"stopped or stuck: {', '.join(dead)}\n".encode()
    return 200, _TEXT, b"ok\n"


def _metrics(registry: prometheus_client.CollectorRegistry, more: bytes) -> Answer:
    return 200, "text/plain; version=0.0.4; charset=utf-8", prometheus_client.generate_latest(registry) + more


class _Server(ThreadingHTTPServer):
    def __init__(self, address: str, port: int, routes: Mapping[str, Callable[[], Answer]]) -> None:
        self.routes = routes
        if ":" in address or (not address and socket.has_dualstack_ipv6()):
            self.address_family = socket.AF_INET6
        super().__init__((address, port), _Handler)

    def server_bind(self) -> None:
        if self.address_family == socket.AF_INET6:
            self.socket.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_V6ONLY, 0)
        # HTTPServer would look its own name up, and DNS may be waiting for a node that we have yet to launch.
        TCPServer.server_bind(self)

    def handle_error(self, request: object, client_address: object) -> None:
        """A scraper that hangs up is not worth a traceback."""


class _Handler(BaseHTTPRequestHandler):
    server: _Server
    timeout = 30

    def do_GET(self) -> None:
        route = self.server.routes.get(self.path.partition("?")[0])
        status, content_type, body = route() if route else (404, _TEXT, b"not found\n")
        self.send_response(status)
        self.send_header("Content-Type", content_type)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, format: str, *args: object) -> None:
        """Probes come every few seconds and would drown the log."""
