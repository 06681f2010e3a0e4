"""Stands for a Service: passes each connection to the next replica that accepts it.

Run as `python -m rabbet.sandbox.service PORT REPLICA_PORT...`.
"""

import asyncio
import sys
from collections import deque
from contextlib import suppress

from rabbet.sandbox.layout import HOST


async def _copy(source: asyncio.StreamReader, sink: asyncio.StreamWriter) -> None:
    with suppress(OSError):
        while chunk := await source.read(65536):
            sink.write(chunk)
            await sink.drain()
    sink.close()


async def _serve(port: int, replica_ports: deque[int]) -> None:
    async def forward(from_client: asyncio.StreamReader, to_client: asyncio.StreamWriter) -> None:
        replica_ports.rotate()
        for replica_port in list(replica_ports):
            try:
                from_replica, to_replica = await asyncio.open_connection(HOST, replica_port)
            except OSError:
                continue
            await asyncio.gather(_copy(from_client, to_replica), _copy(from_replica, to_client))
            return
        to_client.close()

    server = await asyncio.start_server(forward, HOST, port)
    await server.serve_forever()


if __name__ == "__main__":
    asyncio.run(_serve(int(sys.argv[1]), deque(map(int, sys.argv[2:]))))
