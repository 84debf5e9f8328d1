"""Real TCP transfers and UDP probes between the emulated hosts."""

from __future__ import annotations

import itertools
import json
import math
import subprocess
import sys
import threading
import time
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent import futures
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from typing import IO, Any

import numpy as np

from hybrid_dcn.base.errors import RunError
from hybrid_dcn.emulation import agent
from hybrid_dcn.emulation.layout import EmulatedHost
from hybrid_dcn.emulation.shaping import PROBE_CLASS
from hybrid_dcn.emulation.testbed import Testbed
from hybrid_dcn.traffic.jobs import Message

ANSWER_TIMEOUT_S = 60
PROBES_PER_S = 200
IN_FLIGHT_S = 2.0

Pair = tuple[str, str]  # racks, or hosts by name


class Traffic:
    """Drives an agent on each host. A rack's name stands for its first host."""

    def __init__(self, testbed: Testbed, hosts: Sequence[EmulatedHost]) -> None:
        self._testbed, self._hosts = testbed, {host.name: host for host in hosts}
        self._by_name = {h.port.switch: h for h in reversed(hosts)} | self._hosts
        self.racks, self._asking = list(testbed.layout.fabric.racks), threading.Lock()
        self._waiting: dict[int, Future[Any]] = {}
        self._numbers = itertools.count()
        self._taken: dict[str, Counter[Pair]] = {}
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "bufsize": 1}
        command = sys.executable, "-I", "-S", agent.__file__
        self._agents = {host.name: testbed.popen(*command, on=host, **pipes) for host in hosts}
        for process in self._agents.values():
            threading.Thread(target=self._listen, args=[process.stdout], daemon=True).start()
        self.counts("bytes")  # answered once every agent listens

    def close(self) -> None:
        for process in self._agents.values():
            with suppress(OSError):
                process.stdin.close()
        for process in self._agents.values():
            with suppress(subprocess.TimeoutExpired):
                process.wait(2)

    def all_reachable(self) -> bool:
        names = list(self._hosts)
        ring = zip(names, names[1:] + names[:1], strict=True)
        tries = [self._ask(a, "reach", self._by_name[b].address) for a, b in ring]
        return all(attempt.result(ANSWER_TIMEOUT_S) for attempt in tries)

    def start(self, sizes: Mapping[Pair, float], flows: int = 8) -> dict[Pair, Future[float]]:
        """Each pair's bytes in equal flows. Each future gives its transfer's seconds."""
        return {
            (a, b): self._ask(a, "transfer", self._by_name[b].address, int(size), flows)
            for (a, b), size in sizes.items()
        }

    def send(self, message: Message) -> Future[float]:
        sender, address = self.racks[message.src], self._by_name[self.racks[message.dst]].address
        return self._ask(sender, "transfer", address, int(message.bytes), 1, message.connection)

    def delivered_bytes(self) -> int:
        return self.counts("bytes").total()

    def shuffle_s(self, demand: np.ndarray, bytes_a_sender: float, timeout_s: float) -> list[float]:
        """Each rack pair's seconds. One with more to send has more flows, as in a shuffle."""
        transfers = list[Future[float]]()
        for a, b in np.argwhere(demand):
            senders, pair = math.ceil(demand[a, b] / bytes_a_sender), (self.racks[a], self.racks[b])
            transfers += self.start({pair: demand[a, b]}, senders).values()
        if futures.wait(transfers, timeout_s).not_done:
            raise RunError(f"the transfers took over {timeout_s:g} s")
        return [transfer.result() for transfer in transfers]

    def stop_transfers(self) -> None:
        self._ask_all("stop_transfers")

    def probe(self, pairs: Iterable[Pair], per_s: float = PROBES_PER_S) -> None:
        """From now on, probe these pairs both ways, and no others."""
        targets: dict[str, set[str]] = {name: set() for name in self._hosts}
        for pair in pairs:
            for a, b in (pair, pair[::-1]):
                targets[self._by_name[a].name].add(self._by_name[b].address)
        for asked in [self._ask(a, "probe", sorted(b), per_s) for a, b in targets.items()]:
            asked.result(ANSWER_TIMEOUT_S)

    def end_probes(self) -> tuple[int, Counter[Pair]]:
        """Since the last call: how many were sent, and how many each pair lost or duplicated."""
        self.probe([])
        sent, deadline = self._take("probes_sent"), time.monotonic() + IN_FLIGHT_S
        heard = Counter[Pair]()
        while heard != sent and time.monotonic() < deadline:
            time.sleep(0.05)
            heard.update({(a, b): n for (b, a), n in self._take("probes_heard").items()})
        return sent.total(), (sent - heard) + (heard - sent)

    def counts(self, what: str) -> Counter[Pair]:
        """One of the agents' counters, by (the host that counted, the other host)."""
        names = {host.address: name for name, host in self._hosts.items()}
        counts = self._ask_all("counts").items()
        return Counter({(a, names[b]): n for a, own in counts for b, n in own[what].items()})

    def probes_on_circuits(self) -> int:
        """How many times a probe left by an optical port."""
        layout = self._testbed.layout
        queues = []
        for port in layout.fabric.circuit_ports:
            show = "tc", "-s", "-json", "qdisc", "show", "dev", layout.interface(port)
            queues += json.loads(self._testbed.run_on_switch(port.switch, *show))
        return sum(queue["packets"] for queue in queues if queue.get("parent") == PROBE_CLASS)

    def _take(self, what: str) -> Counter[Pair]:
        """The counts that are new since the last call."""
        before, self._taken[what] = self._taken.get(what, Counter()), self.counts(what)
        return self._taken[what] - before

    def _ask_all(self, method: str) -> dict[str, Any]:
        asked = {name: self._ask(name, method) for name in self._hosts}
        return {name: future.result(ANSWER_TIMEOUT_S) for name, future in asked.items()}

    def _ask(self, name: str, method: str, *arguments: object) -> Future[Any]:
        number = next(self._numbers)
        future = self._waiting[number] = Future()
        with self._asking:  # each job has a thread
            stdin = self._agents[self._by_name[name].name].stdin
            print(json.dumps([number, method, arguments]), file=stdin)
        return future

    def _listen(self, answers: IO[str]) -> None:
        with answers:
            for line in answers:
                number, result, error = json.loads(line)
                if error:
                    self._waiting.pop(number).set_exception(RunError(f"a transfer failed: {error}"))
                else:
                    self._waiting.pop(number).set_result(result)


@contextmanager
def traffic_on(testbed: Testbed, hosts: Sequence[EmulatedHost] = ()) -> Iterator[Traffic]:
    """A `Traffic` between these hosts; by default, the first of each rack."""
    layout = testbed.layout
    traffic = Traffic(testbed, hosts or [layout.host(rack) for rack in layout.fabric.racks])
    try:
        yield traffic
    finally:
        traffic.close()
