"""Receives collectd and sFlow datagrams, and stores each period's samples when it ends.

This is KD-NO's "VM workload and traffic monitor". It runs in a process of its own, so that
neither the controller nor the forecaster's training can make it miss datagrams.
"""

from __future__ import annotations

import contextlib
import logging
import select
import socket
import sqlite3
import struct
import threading
import time
from collections import Counter
from collections.abc import Callable
from functools import lru_cache, partial
from ipaddress import IPv6Address, ip_address
from pathlib import Path

from hybrid_dcn.base.database import is_damage
from hybrid_dcn.base.errors import InputError
from hybrid_dcn.base.files import set_aside
from hybrid_dcn.base.secret_file import read_secret
from hybrid_dcn.domain.vm_series import MalformedError, SeriesKey
from hybrid_dcn.telemetry import collectd, sflow
from hybrid_dcn.telemetry.flows import Flows, RackTraffic
from hybrid_dcn.telemetry.status import CollectorStatus, ReceiverStatus
from hybrid_dcn.telemetry.store import SampleStore
from hybrid_dcn.telemetry.usage import Usage
from topologies import Fabric
from topologies.telemetry import Collectd, Listener, Sflow, Telemetry

log = logging.getLogger(__name__)

RECEIVE_BUFFER_BYTES = 16 << 20
BURST = 256  # datagrams read from one socket before anything else gets a turn
MAX_CATCH_UP_PERIODS = 10_000
JUMP_S = 2.0  # a smaller step of the clock is ridden out, at the cost of a few late readings
_SO_MEMINFO = 55  # Linux's; the socket module has no name for it


class Receiver:
    """One protocol's UDP socket, its allowed senders, and counts of accepted and dropped input."""

    def __init__(self, name: str, settings: Collectd | Sflow) -> None:
        self.name, self.counts = name, Counter[str]()
        self.last_error: str | None = None
        self.knows = lru_cache(maxsize=65_536)(lambda sender: _is_known(sender, settings))
        self.socket = None if settings.port is None else _listen(name, settings)

    def take(self, data: bytes, sender: str, read: Callable[[bytes, str], None]) -> str | None:
        """Returns why the input was dropped, if it was."""
        if not self.knows(sender):
            return self._drop("unknown_sender", f"{sender} is not in {self.name}.senders")
        try:
            read(data, sender)
        except MalformedError as error:
            return self._drop("malformed", f"from {sender}: {error}")
        self.counts["received"] += 1
        return None

    def status(self) -> ReceiverStatus:
        counts, port = dict(self.counts), None
        if self.socket:
            port = self.socket.getsockname()[1]
            memory = self.socket.getsockopt(socket.SOL_SOCKET, _SO_MEMINFO, 36)
            counts["overflowed"] = struct.unpack("9I", memory)[-1]
        return {"port": port, "counts": counts, "last_error": self.last_error}

    def _drop(self, count: str, why: str) -> str:
        if not self.counts[count]:
            log.warning("%s input dropped: %s", self.name, why)
        self.counts[count] += 1
        self.last_error = why
        return why


class Collector:
    def __init__(self, fabric: Fabric, settings: Telemetry, store: Path | None) -> None:
        """With no `store`, it serves only `rack_traffic`."""
        self._fabric, self._settings, self._path = fabric, settings, store
        self._store: SampleStore | None = None
        self._store_error: str | None = None
        self._ahead_s = 0.0  # by how much the clock has jumped forward, and not yet come back
        self._password = _password(settings.collectd)
        self._collectd = Receiver("collectd", settings.collectd)
        self._sflow = Receiver("sflow", settings.sflow)
        self._start_counting()
        self._keep(lambda _: None)
        self._lock, self._stopping = threading.Lock(), threading.Event()
        self._thread = threading.Thread(target=self._run, name="collector", daemon=True)
        self._thread.start()

    def post(self, body: bytes, sender: str) -> None:
        """Takes what collectd's write_http sent."""
        with self._lock:
            if why := self._collectd.take(body, sender, self._read_post):
                raise InputError(why)

    def rack_traffic(self) -> RackTraffic:
        with self._lock:
            return self._flows.racks(time.time())

    def status(self) -> CollectorStatus:
        error = self._store_error if self._thread.is_alive() else "it has stopped"
        with self._lock:
            return {
                "collectd": self._collectd.status(),
                "sflow": self._sflow.status(),
                "error": error,
            }

    def close(self) -> None:
        self._stopping.set()
        self._thread.join(timeout=5)
        for source in self._collectd, self._sflow:
            if source.socket:
                source.socket.close()
        if self._store:
            self._store.close()

    def _start_counting(self) -> None:
        fabric, settings = self._fabric, self._settings
        self._usage = Usage(settings, self._collectd.counts)
        self._flows = Flows(fabric, settings, self._sflow.counts, time.time())
        self._open_period = self._first_unfinished(time.time())
        self._clock_offset_s = time.time() - time.monotonic()

    def _run(self) -> None:
        sources = (self._collectd, self._read_collectd), (self._sflow, self._read_sflow)
        readers = {source.socket: (source, read) for source, read in sources if source.socket}
        while not self._stopping.is_set():
            for ready in select.select(list(readers), [], [], 0.1)[0]:
                source, read = readers[ready]
                with self._lock, contextlib.suppress(BlockingIOError):
                    for _ in range(BURST):
                        data, (sender, *_) = ready.recvfrom(65_535)
                        source.take(data, sender, read)
            self._follow_clock()
            self._close_periods(time.time())

    def _read_collectd(self, data: bytes, _: str) -> None:
        self._usage.add(collectd.parse_datagram(data, self._password), time.time())

    def _read_post(self, body: bytes, _: str) -> None:
        self._usage.add(collectd.parse_post(body), time.time())

    def _read_sflow(self, data: bytes, sender: str) -> None:
        self._flows.add(sflow.parse_datagram(data), sender, time.time())

    def _first_unfinished(self, now_s: float) -> int:
        return int((now_s - self._settings.lateness_s) // self._settings.period_s)

    def _close_periods(self, now_s: float) -> None:
        settings, finished = self._settings, range(self._open_period, self._first_unfinished(now_s))
        self._open_period = finished.stop  # also when our own clock has been set back
        for period in finished[:MAX_CATCH_UP_PERIODS]:
            with self._lock:
                samples = self._usage.close(period, now_s) | self._flows.close(period, now_s)
            self._keep(partial(self._write, period * settings.period_s, samples))

    def _write(self, start_s: float, samples: dict[SeriesKey, float], store: SampleStore) -> None:
        settings = self._settings
        store.write(start_s, settings.period_s, samples)
        periods = int(settings.retention_s // settings.period_s)
        store.trim(start_s - settings.retention_s, settings.max_store_mb << 20, periods)

    def _follow_clock(self) -> None:
        """Skips the periods that a jump of the wall clock passed over."""
        offset_s, period_s = time.time() - time.monotonic(), self._settings.period_s
        jump_s, self._clock_offset_s = offset_s - self._clock_offset_s, offset_s
        if abs(jump_s) < max(JUMP_S, period_s):
            return
        log.warning("the clock jumped by %+.0f s", jump_s)
        if jump_s < 0 < self._ahead_s + jump_s + period_s:
            by_s = round(-jump_s / period_s) * period_s
            self._keep(lambda store: store.move_back(time.time(), by_s))
        self._ahead_s = max(self._ahead_s + jump_s, 0)
        with self._lock:
            self._start_counting()

    def _keep(self, write: Callable[[SampleStore], None]) -> None:
        """Writes to the store. Collecting goes on if that fails, and a damaged one is set aside."""
        for _ in ("first", "afresh") if self._path else ():
            assert self._path
            try:
                self._store = self._store or SampleStore(self._path)
                write(self._store)
                self._store_error = None
                return
            except (InputError, sqlite3.Error) as error:
                if self._store_error is None:
                    log.error("samples are not being stored: %s", error)
                self._store_error = f"samples are not being stored: {error}"
                if self._store:
                    self._store.close()
                    self._store = None
                if not is_damage(error):
                    return
            with contextlib.suppress(OSError):
                set_aside(self._path)


def _is_known(sender: str, settings: Listener) -> bool:
    try:
        address = ip_address(sender)
    except ValueError:
        return False
    if isinstance(address, IPv6Address):
        address = address.ipv4_mapped or address
    return any(address in network for network in settings.senders)


def _listen(name: str, settings: Collectd | Sflow) -> socket.socket:
    family = socket.AF_INET6 if settings.host.version == 6 else socket.AF_INET
    listener = socket.socket(family, socket.SOCK_DGRAM | socket.SOCK_NONBLOCK)
    listener.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, RECEIVE_BUFFER_BYTES)
    try:
        listener.bind((str(settings.host), settings.port))
    except OSError as error:
        listener.close()
        place = f"{settings.host} port {settings.port}"
        raise InputError(f"telemetry.{name}: cannot listen on {place}: {error.strerror}") from None
    return listener


def _password(settings: Collectd) -> bytes | None:
    if settings.password_file is None:
        return None
    return read_secret("telemetry.collectd.password_file", settings.password_file).encode()
