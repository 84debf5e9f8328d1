"""Runs on an emulated host, to send and receive traffic. It needs only the standard library.

A line of standard input is `[id, method, arguments]`, and is answered with `[id, result, error]`.
"""

from __future__ import annotations

import asyncio
import json
import socket
import sys
import time
from collections import Counter
from contextlib import suppress
from typing import Any

PORT = 5201
PROBE_TOS = 0xC0
CHUNK_BYTES = 8192
CONNECT_TIMEOUT_S = 2.0
HANDSHAKE_S = 0.5
TCP_THIN_LINEAR_TIMEOUTS = 16


class _Quota:
    def __init__(self, size: int) -> None:
        self.bytes = size

    def take(self, most: int) -> int:
        taken = min(most, self.bytes)
        self.bytes -= taken
        return taken


class Agent:
    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._counts = {key: Counter[str]() for key in ("bytes", "probes_sent", "probes_heard")}
        self._tasks: set[asyncio.Task[Any]] = set()
        self._probing: asyncio.Task[None] | None = None
        self._stopped = False
        self._listener = socket.create_server(("", PORT), backlog=1024)
        self._udp = socket.socket(type=socket.SOCK_DGRAM)
        self._udp.setsockopt(socket.IPPROTO_IP, socket.IP_TOS, PROBE_TOS)
        self._udp.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1 << 22)
        self._udp.bind(("", PORT))
        for each in (self._listener, self._udp):
            each.setblocking(False)
        self._loop.add_reader(self._udp, self._hear)
        self.spawn(self._accept())

    def spawn(self, work: Any) -> asyncio.Task[Any]:
        task = asyncio.ensure_future(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task

    async def reach(self, address: str) -> bool:
        with suppress(OSError):
            (await asyncio.wait_for(self._connect(address), CONNECT_TIMEOUT_S)).close()
            return True
        return False

    async def transfer(self, address: str, size: int, flows: int, flow_bytes: int | None) -> float:
        """Seconds until the last byte has arrived, with `flows` connections at a time.

        Each carries `flow_bytes`; with None, they last throughout and take work as they are free.
        """
        started, self._stopped, left = time.monotonic(), False, _Quota(size)

        async def send() -> None:
            while left.bytes and not self._stopped:
                await self._pour(address, _Quota(left.take(flow_bytes)) if flow_bytes else left)

        await asyncio.gather(*(send() for _ in range(flows)))
        return time.monotonic() - started

    async def stop_transfers(self) -> None:
        self._stopped = True

    async def probe(self, addresses: list[str], per_s: float) -> None:
        """Until it is called again."""
        if self._probing:
            self._probing.cancel()
        self._probing = self.spawn(self._send_probes(addresses, per_s)) if addresses else None

    async def counts(self) -> dict[str, Counter[str]]:
        """By the other host's address. `bytes` are those received over TCP."""
        return self._counts

    async def _connect(self, address: str) -> socket.socket:
        connection = socket.socket()
        connection.setblocking(False)
        # Little waits in a slow flow's buffer, so the fast ones can take the work.
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NOTSENT_LOWAT, CHUNK_BYTES)
        # At emulated rates a flow has a few packets in flight, and back-off would swamp all else.
        connection.setsockopt(socket.IPPROTO_TCP, TCP_THIN_LINEAR_TIMEOUTS, 1)
        try:
            await self._loop.sock_connect(connection, (address, PORT))
        except BaseException:
            connection.close()
            raise
        return connection

    async def _pour(self, address: str, quota: _Quota) -> None:
        connection = None
        while connection is None:  # the kernel would wait ever longer after a lost handshake
            if not quota.bytes or self._stopped:
                return
            with suppress(TimeoutError):
                connection = await asyncio.wait_for(self._connect(address), HANDSHAKE_S)
        with connection:
            while quota.bytes and not self._stopped:
                await self._loop.sock_sendall(connection, bytes(quota.take(CHUNK_BYTES)))
                await asyncio.sleep(0)
            connection.shutdown(socket.SHUT_WR)
            await self._loop.sock_recv(connection, 1)

    async def _accept(self) -> None:
        while True:
            connection, (address, _) = await self._loop.sock_accept(self._listener)
            self.spawn(self._sink(connection, address))

    async def _sink(self, connection: socket.socket, address: str) -> None:
        with connection, suppress(OSError):
            connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVLOWAT, 4 * CHUNK_BYTES)
            while data := await self._loop.sock_recv(connection, 1 << 18):
                self._counts["bytes"][address] += len(data)

    async def _send_probes(self, addresses: list[str], per_s: float) -> None:
        while True:
            for address in addresses:
                with suppress(BlockingIOError):
                    self._udp.sendto(b"probe", (address, PORT))
                    self._counts["probes_sent"][address] += 1
            await asyncio.sleep(1 / per_s)

    def _hear(self) -> None:
        with suppress(BlockingIOError):
            while True:
                self._counts["probes_heard"][self._udp.recvfrom(64)[1][0]] += 1


async def _answer(agent: Agent, line: bytes) -> None:
    number, method, arguments = json.loads(line)
    try:
        reply = [number, await getattr(agent, method)(*arguments), None]
    except OSError as error:
        reply = [number, None, str(error)]
    print(json.dumps(reply), flush=True)


async def main() -> None:
    agent, lines = Agent(), asyncio.StreamReader()
    protocol = asyncio.StreamReaderProtocol(lines)
    await asyncio.get_running_loop().connect_read_pipe(lambda: protocol, sys.stdin)
    async for line in lines:
        agent.spawn(_answer(agent, line))


if __name__ == "__main__":
    asyncio.run(main())
