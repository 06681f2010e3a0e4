"""Stands between a program and the API server or EC2, to lag or cut its watches and to see each of its writes.

with Relay.to_api_server(cluster) as relay:
    cluster.configure(settings=cluster.options.settings | relay.settings_for(cluster, "provisioner"))
    relay.lag["pods"] = 20
"""

import asyncio
import contextlib
import json
import re
import ssl
import threading
import time
from dataclasses import dataclass

HOST = "127.0.0.1"


@dataclass
class Request:
    method: str
    target: str
    body: bytes
    status: int = 0

    @property
    def path(self):
        return self.target.partition("?")[0]

    @property
    def watched(self):
        """The plural that it watches, if it is a watch."""
        return self.path.rpartition("/")[2] if re.search(r"[?&]watch=(1|true)", self.target) else None


class Relay:
    def __init__(self, port, tls=None):
        self.lag = {}
        """Seconds by which watches are held back, by plural."""
        self.on_answer = lambda request: None
        """Called for all but GETs, once the server has answered and before the program hears of it."""
        self._upstream = {"host": HOST, "port": port, "ssl": tls}
        self._watches, self._token = set(), None
        self._loop = asyncio.new_event_loop()
        self._server = self._loop.run_until_complete(asyncio.start_server(self._serve, HOST, 0, backlog=512))
        self.url = f"http://{HOST}:{self._server.sockets[0].getsockname()[1]}"

    @classmethod
    def to_api_server(cls, cluster):
        return cls(cluster.layout.port("kube-apiserver"), ssl.create_default_context(cafile=cluster.layout.ca_file))

    @classmethod
    def to_ec2(cls, cluster):
        return cls(cluster.layout.port("ec2"))

    def settings_for(self, cluster, program):
        """Sends the program through this relay to the API server, still under its own service account."""
        config = json.loads(cluster.layout.kubeconfig_of(program).read_text())
        config["clusters"][0]["cluster"] = {"server": self.url}
        # Go clients keep their token to themselves without TLS.
        self._token = config["users"][0]["user"]["token"] if program.startswith("kube-") else None
        path = cluster.layout.pki / f"{program}-{self.url.rpartition(':')[2]}.kubeconfig"
        path.write_text(json.dumps(config))
        return {f"{program}.KUBECONFIG": str(path)}

    def cut_watches(self):
        self._loop.call_soon_threadsafe(lambda: [writer.transport.abort() for writer in list(self._watches)])

    def __enter__(self):
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()
        return self

    def __exit__(self, *_):
        asyncio.run_coroutine_threadsafe(self._close(), self._loop).result(30)
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    async def _close(self):
        self._server.close()
        others = asyncio.all_tasks() - {asyncio.current_task()}
        for task in others:
            task.cancel()
        await asyncio.gather(*others, return_exceptions=True)

    async def _serve(self, from_program, to_program):
        requests, answers, tasks, to_server = [], asyncio.Queue(), [], None
        try:
            with contextlib.suppress(OSError, asyncio.CancelledError):
                from_server, to_server = await asyncio.open_connection(**self._upstream)
                tasks = [
                    asyncio.create_task(self._forward(from_program, to_server, requests, to_program)),
                    asyncio.create_task(self._deliver(answers, to_program)),
                    asyncio.create_task(self._receive(from_server, requests, answers)),
                ]
                await asyncio.wait(tasks[:2], return_when=asyncio.FIRST_COMPLETED)
        finally:
            self._watches.discard(to_program)
            for task in tasks:
                task.cancel()
            to_program.close()
            if to_server:
                to_server.transport.abort()

    async def _forward(self, from_program, to_server, requests, to_program):
        with contextlib.suppress(OSError, asyncio.IncompleteReadError):
            while True:
                head = await from_program.readuntil(b"\r\n\r\n")
                length = re.search(rb"(?im)^content-length: *(\d+)", head)
                body = await from_program.readexactly(int(length[1]) if length else 0)
                requests[:] = [Request(*head.decode().split(" ", 2)[:2], body)]
                (self._watches.add if requests[0].watched else self._watches.discard)(to_program)
                if self._token:
                    head = head[:-2] + f"Authorization: Bearer {self._token}\r\n\r\n".encode()
                to_server.write(head + body)

    async def _receive(self, from_server, requests, answers):
        with contextlib.suppress(OSError):
            while (data := await from_server.read(65536)) and requests:
                request = requests[0]
                is_first = not request.status
                if is_first:
                    request.status = int(data[9:12])
                    if request.method != "GET":
                        self.on_answer(request)
                answers.put_nowait((time.monotonic(), None if is_first else request.watched, data))
        answers.put_nowait((0, None, b""))

    async def _deliver(self, answers, to_program):
        while True:
            received, watched, data = await answers.get()
            while time.monotonic() < received + self.lag.get(watched, 0):
                await asyncio.sleep(0.05)
            if not data or to_program.is_closing():
                return
            to_program.write(data)
