"""Runs on an emulated host, to send and receive traffic. It needs only the standard library.

Its senders are plain TCP sockets: each carries the bytes that it was given, however slow its path.
A line of standard input is `[id, method, arguments]`, and is answered with `[id, result, error]`.
"""

from __future__ import annotations

import asyncio
import json
import socket
import struct
import sys
import time
from collections import Counter
from collections.abc import Callable, Coroutine
from contextlib import suppress
from typing import TypeVar

PORT = 5201  # a stream is read to its end here
MESSAGE_PORT = 5202  # here each message begins with its length, and is answered with one byte
PROBE_TOS = 0xC0
CHUNK_BYTES = 1 << 16
CONNECT_TIMEOUT_S = 2.0
RESET_ON_CLOSE = struct.pack("ii", 1, 0)

Server = Callable[[socket.socket, str], Coroutine[None, None, None]]
_Result = TypeVar("_Result")


class Agent:
    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._counts = {key: Counter[str]() for key in ("bytes", "probes_sent", "probes_heard")}
        self._tasks: set[asyncio.Task[object]] = set()
        self._probing: asyncio.Task[None] | None = None
        self._sending: set[asyncio.Task[None]] = set()
        self._kept: dict[int, socket.socket] = {}
        self._udp = socket.socket(type=socket.SOCK_DGRAM)
        self._udp.setsockopt(socket.IPPROTO_IP, socket.IP_TOS, PROBE_TOS)
        self._udp.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1 << 22)
        self._udp.bind(("", PORT))
        self._udp.setblocking(False)
        self._loop.add_reader(self._udp, self._hear)
        for port, serve in ((PORT, self._read_stream), (MESSAGE_PORT, self._read_messages)):
            self.spawn(self._accept(socket.create_server(("", port), backlog=1024), serve))

    def spawn(self, work: Coroutine[None, None, _Result]) -> asyncio.Task[_Result]:
        task = asyncio.ensure_future(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task

    async def reach(self, address: str) -> bool:
        with suppress(OSError):
            (await asyncio.wait_for(self._connect(address), CONNECT_TIMEOUT_S)).close()
            return True
        return False

    async def transfer(
        self, address: str, size: int, flows: int, connection: int | None = None
    ) -> float:
        """Seconds until all has arrived, in `flows` equal messages that each have a connection.

        A numbered `connection` is kept for the next message that has its number.
        """
        started = time.monotonic()
        sends = [self.spawn(self._send(address, size // flows, connection)) for _ in range(flows)]
        self._sending.update(sends)
        await asyncio.wait(sends)
        self._sending.difference_update(sends)
        for send in sends:
            if not send.cancelled():
                send.result()
        return time.monotonic() - started

    async def stop_transfers(self) -> None:
        for send in self._sending:
            send.cancel()

    async def probe(self, addresses: list[str], per_s: float) -> None:
        """Sends UDP probes to these addresses, until it is called again."""
        if self._probing:
            self._probing.cancel()
        self._probing = self.spawn(self._send_probes(addresses, per_s)) if addresses else None

    async def counts(self) -> dict[str, Counter[str]]:
        """By the other host's address. `bytes` are those received over TCP."""
        return self._counts

    async def _connect(self, address: str) -> socket.socket:
        connection = socket.socket()
        connection.setblocking(False)
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        try:
            await self._loop.sock_connect(connection, (address, MESSAGE_PORT))
        except BaseException:
            connection.close()
            raise
        return connection

    async def _send(self, address: str, size: int, number: int | None) -> None:
        kept = None if number is None else self._kept.pop(number, None)
        connection = kept or await self._connect(address)
        try:
            await self._loop.sock_sendall(connection, size.to_bytes(8))
            for start in range(0, size, CHUNK_BYTES):
                await self._loop.sock_sendall(connection, bytes(min(size - start, CHUNK_BYTES)))
            if not await self._loop.sock_recv(connection, 1):
                raise ConnectionError("the other end closed the connection")
        except BaseException:  # what is still in its buffer is not to be sent
            connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, RESET_ON_CLOSE)
            connection.close()
            raise
        if number is None:
            connection.close()
        else:
            self._kept[number] = connection

    async def _accept(self, listener: socket.socket, serve: Server) -> None:
        listener.setblocking(False)
        while True:
            connection, (address, _) = await self._loop.sock_accept(listener)
            self.spawn(serve(connection, address))

    async def _read_stream(self, connection: socket.socket, address: str) -> None:
        with connection, suppress(OSError):
            while data := await self._loop.sock_recv(connection, CHUNK_BYTES):
                self._counts["bytes"][address] += len(data)

    async def _read_messages(self, connection: socket.socket, address: str) -> None:
        with connection, suppress(OSError):
            while header := await self._loop.sock_recv(connection, 8):
                left = int.from_bytes(header)
                while left:
                    # Waking for every frame would take the emulation's share of the machine.
                    wanted = min(left, CHUNK_BYTES // 2)
                    connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVLOWAT, wanted)
                    if not (data := await self._loop.sock_recv(connection, min(left, CHUNK_BYTES))):
                        return
                    left -= len(data)
                    self._counts["bytes"][address] += len(data)
                connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVLOWAT, 1)
                await self._loop.sock_sendall(connection, b".")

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
