"""The HTTP server in front of the region, and the faults that happen on the way back to the caller."""

import socket
import threading
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any, Self
from urllib.parse import parse_qsl

import boto3
import msgspec
import structlog
from botocore.config import Config

from rabbet.sandbox.ec2 import account
from rabbet.sandbox.ec2.catalog.prices import on_demand_prices
from rabbet.sandbox.ec2.control import PREFIX, Ec2Control
from rabbet.sandbox.ec2.control_routes import ControlRoutes
from rabbet.sandbox.ec2.faults import ActiveFault
from rabbet.sandbox.ec2.protocol import wire
from rabbet.sandbox.ec2.protocol.wire import AwsError, Request, Response
from rabbet.sandbox.ec2.queues import queue_name
from rabbet.sandbox.ec2.records import Cluster
from rabbet.sandbox.ec2.region import Region

log = structlog.get_logger()
_TICK_SECONDS = 0.1
_MAX_BODY_BYTES = 4 << 20
_CLIENTS = boto3.session.Session(account.ADMIN_KEY_ID, account.SECRET_KEY, region_name=account.REGION)


class SimulatedAws:
    """The simulated AWS endpoint, on loopback from `__enter__` to `__exit__`. `clock` gives seconds since the epoch."""

    def __init__(
        self,
        *,
        port: int = 0,
        cluster: Cluster | None = None,
        prices: Mapping[str, float] | None = None,
        clock: Callable[[], float] = time.time,
        rate_limits: bool = True,
    ) -> None:
        self._region = Region(cluster or Cluster(), prices or on_demand_prices(None), clock, rate_limits)
        self._routes = ControlRoutes(self._region)
        self._stopping = threading.Event()
        self._server = _Server(port, self)
        self.account_id = self._region.moto.id
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        self.control = Ec2Control(self.url)

    def __enter__(self) -> Self:
        threading.Thread(target=self._server.serve_forever, args=(_TICK_SECONDS,), daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stopping.set()
        self._server.shutdown()
        self._server.server_close()

    def env(self, key_id: str = account.CONTROLLER_KEY_ID) -> dict[str, str]:
        return account.environment(self.url, key_id)

    def client(self, service: str, key_id: str = account.ADMIN_KEY_ID) -> Any:
        """A boto3 client that never retries."""
        return _CLIENTS.client(
            service,
            region_name="ap-south-1" if service == "pricing" else account.REGION,
            endpoint_url=self.url,
            aws_access_key_id=key_id,
            aws_secret_access_key=account.SECRET_KEY,
            config=Config(retries={"total_max_attempts": 1}, proxies={}),
        )

    def tick(self) -> None:
        with self._region.lock:
            self._region.advance()

    def control_call(self, method: str, path: str, body: bytes) -> Response:
        route, _, query = path.removeprefix(PREFIX).partition("?")
        try:
            with self._region.lock:
                result = msgspec.json.encode(self._routes.answer(method, route, dict(parse_qsl(query)), body))
        except (ValueError, KeyError) as error:
            return Response(400, str(error).encode())
        return Response(200, result, {"Content-Type": "application/json"})

    def aws_call(self, request: Request, caller_left: Callable[[], bool]) -> Response | None:
        """None means that the connection is to be dropped."""
        region, action = self._region, (request.action, f"{request.service}:{request.action}")
        with region.lock:
            if request.action == "ReceiveMessage":
                self._wait_for_message(request)
                # Otherwise a killed controller's last poll would hide a message from its successor.
                if caller_left():
                    return None
            response = region.answer(request)
            if request.key_id != account.CONTROLLER_KEY_ID or response.status != 200:
                return response
            if region.faults.strike("lost-response", action=action):
                return None
            if entry := next(region.faults.matching("held-response", action=action), None):
                region.faults.strike("held-response", action=action)
                self._hold(entry, caller_left)
        return response

    def _hold(self, entry: ActiveFault, caller_left: Callable[[], bool]) -> None:
        holding, deadline = self._region.faults.holding, time.monotonic() + entry.fault.delay
        holding.append(entry)
        while entry in holding:
            if time.monotonic() >= deadline or self._stopping.is_set() or caller_left():
                holding.remove(entry)
                return
            self._region.lock.wait(_TICK_SECONDS)

    def _wait_for_message(self, request: Request) -> None:
        deadline = time.monotonic() + min(request.params.get("WaitTimeSeconds", 0), 20)
        with suppress(AwsError):
            while not self._region.queues.has_visible(queue_name(request.params)) and not self._stopping.is_set():
                if (left := deadline - time.monotonic()) <= 0:
                    return
                self._region.lock.wait(min(left, 0.5))


class _Server(ThreadingHTTPServer):
    request_queue_size = 256

    def __init__(self, port: int, simulation: SimulatedAws) -> None:
        super().__init__(("127.0.0.1", port), _Handler)
        self.simulation = simulation

    def service_actions(self) -> None:
        self.simulation.tick()


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: _Server

    def handle(self) -> None:
        with suppress(ConnectionError):
            super().handle()

    def _serve(self) -> None:
        length = self.headers.get("Content-Length", "0")
        if not length.isdigit() or int(length) > _MAX_BODY_BYTES:
            self.send_error(413)
            return
        body = self.rfile.read(int(length))
        if self.path.startswith(PREFIX):
            self._send(self.server.simulation.control_call(self.command, self.path, body))
        elif response := self._aws_response(body):
            self._send(response)
        else:
            self.close_connection = True

    do_GET = do_POST = do_PUT = do_DELETE = _serve  # noqa: N815

    def _aws_response(self, body: bytes) -> Response | None:
        service = "ec2"
        try:
            request = wire.read_request(self.command, self.path, {k.lower(): v for k, v in self.headers.items()}, body)
            service = request.service
            return self.server.simulation.aws_call(request, self._caller_left)
        except AwsError as error:
            return wire.write_error(service, error)
        except Exception as error:
            log.exception("could not answer a call")
            return wire.write_error(service, AwsError("InternalError", f"The sandbox failed: {error!r}", 500))

    def _caller_left(self) -> bool:
        try:
            return not self.connection.recv(1, socket.MSG_PEEK | socket.MSG_DONTWAIT)
        except OSError as error:
            return not isinstance(error, BlockingIOError)

    def _send(self, response: Response) -> None:
        self.send_response_only(response.status)
        for name, value in {**response.headers, "Content-Length": str(len(response.body))}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(response.body)
