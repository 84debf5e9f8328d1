"""KD-NO's testbed on Mininet, 30 times as fast as the paper's.

Shuffles are real TCP transfers, which sFlow samples. Map and reduce tasks are timed by sharing
each server's cores, since the hosts have no cores of their own, and reported as collectd would.
"""

from __future__ import annotations

import subprocess
import tempfile
import time
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field

from hybrid_dcn.base.errors import RunError
from hybrid_dcn.emulation import agent
from hybrid_dcn.emulation.kdno_inside import PATIENCE_S
from hybrid_dcn.emulation.kdno_sflow import INSIDE, sample_every_switch
from hybrid_dcn.emulation.own_controller import OwnController, own_controller, with_control
from hybrid_dcn.emulation.testbed import Testbed, emulate
from hybrid_dcn.emulation.traffic import Traffic, traffic_on
from hybrid_dcn.emulation.vms import EmulatedVms, serve_vms, vm_layout
from hybrid_dcn.forecasting.jobs import DAY_S, PERIOD_S
from hybrid_dcn.orchestration import hadoop
from hybrid_dcn.orchestration.hadoop import DATA_NODES, DONE, SHUFFLE, VMS, Job
from topologies import Fabric

SPEED = 30
TICK_S, REPORT_S = 0.02, 0.5
SAMPLE_ONE_IN = 16
START_TIMEOUT_S, OVERTIME_S = 300, 120


@dataclass
class KdnoResult:
    jobs: list[Job] = field(default_factory=list)  # in the paper's seconds
    moves: list[dict[str, object]] = field(default_factory=list)
    circuits_by: Counter[str] = field(default_factory=Counter)  # those lit during the run
    connections: int = 0
    connections_kept: int = 0


@dataclass
class Site:
    """`outcome` grows as jobs run, and has the connections once the site is closed."""

    vms: EmulatedVms
    traffic: Traffic
    scale: float
    watcher: _Watcher | None
    outcome: KdnoResult

    def run(self, jobs: list[Job], on_job: Callable[[], None] = lambda: None) -> None:
        self.outcome.jobs += jobs
        coming, running = deque(jobs), list[Job]()
        transfers: dict[tuple[Job, str], Future[float]] = {}
        began = last = time.monotonic()
        while coming or running:
            time.sleep(TICK_S)
            step_s, last = time.monotonic() - last, time.monotonic()
            now_s = jobs[0].start_s + SPEED * (last - began)
            if now_s > jobs[-1].start_s + SPEED * OVERTIME_S:
                raise RunError(f"{len(running)} jobs did not finish")
            busy = hadoop.compute(running, self.vms.placement, SPEED * step_s, now_s)
            while coming and coming[0].start_s <= now_s:
                running.append(coming.popleft())
            self._shuffle(running, transfers, now_s)
            for job in [job for job in running if job.phase == DONE]:
                running.remove(job)
                on_job()
            if self.watcher:
                self.watcher.tick(busy, step_s)

    def _shuffle(
        self, running: list[Job], transfers: dict[tuple[Job, str], Future[float]], now_s: float
    ) -> None:
        for job, node in [(j, node) for j in running if j.phase == SHUFFLE for node in j.left]:
            if (job, node) not in transfers:
                pair, size = (node, job.peer_of(node)), job.left[node] * self.scale / SPEED
                transfers[job, node] = self.traffic.start({pair: size}, flows=2)[pair]
            elif transfers[job, node].done():
                transfers.pop((job, node)).result()
                job.advance(node, job.left[node], now_s)


@contextmanager
def hadoop_site(placement: dict[str, str], orchestrated: bool) -> Iterator[Site]:
    """A fresh controller and network. Without orchestration, neither VMs nor circuits move."""
    with ExitStack() as stack:
        folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="xweaver-"))
        layout = vm_layout(_fabric(f"{folder}/vms.sock", orchestrated), placement)
        apps = ["ryu_apps.kdno"] if orchestrated else []
        controller = stack.enter_context(own_controller(layout.fabric, apps))
        testbed = stack.enter_context(emulate(layout, controller.openflow))
        vms = stack.enter_context(serve_vms(testbed, hadoop.inventory_of(placement)))
        controller.wait_ready()
        traffic = stack.enter_context(traffic_on(testbed, layout.hosts))
        if not traffic.all_reachable():
            raise RunError(f"the VMs cannot reach each other:\n{controller.log}")
        outcome = KdnoResult()
        watcher = _Watcher(controller, outcome) if orchestrated else None
        if watcher:
            sample_every_switch(testbed, controller, SAMPLE_ONE_IN)
            watcher.wait_for_first_decision()
        with _heartbeats(testbed, outcome):
            yield Site(vms, traffic, layout.scale, watcher, outcome)


def _fabric(socket: str, orchestrated: bool) -> Fabric:
    period_s = PERIOD_S / SPEED
    telemetry = {"period_s": period_s, "lateness_s": 1.2, "day_s": DAY_S / SPEED}
    telemetry_ports = {"collectd": {"port": None}, "sflow": {"port": 0}}
    settings = {"socket": socket, "act": True, "learn": False, "cycle_s": 2 * period_s}
    fabric = hadoop.testbed_fabric({**telemetry, **telemetry_ports}, **settings)
    return with_control(fabric, planner="xweaver" if orchestrated else "mesh")


class _Watcher:
    """Tells the controller of the VMs' CPU, and notes the moves and the new circuits."""

    def __init__(self, controller: OwnController, outcome: KdnoResult) -> None:
        self._controller, self._outcome = controller, outcome
        self._busy_s, self._since = defaultdict[str, float](float), time.monotonic()
        self._lit: set[tuple[str, ...]] | None = None

    def wait_for_first_decision(self) -> None:
        deadline = time.monotonic() + START_TIMEOUT_S
        while not (status := self._controller.request("/v1/orchestration"))["decision"]:
            if time.monotonic() > deadline:
                raise RunError(f"KD-NO made no decision: {'; '.join(status['problems'])}")
            time.sleep(REPORT_S)
            self.tick({}, 0)

    def tick(self, busy: dict[str, float], step_s: float) -> None:
        for vm in busy:
            self._busy_s[vm] += step_s
        if (span_s := time.monotonic() - self._since) >= REPORT_S:
            self._since += span_s
            self._report_cpu(span_s)
            self._note_changes()

    def _report_cpu(self, span_s: float) -> None:
        kind = {
            "plugin": "cpu",
            "plugin_instance": "",
            "type": "percent",
            "type_instance": "active",
        }
        stamp = {"time": time.time(), "interval": REPORT_S, "dstypes": ["gauge"]}
        readings = [
            {"host": vm, "values": [min(100 * self._busy_s[vm] / span_s, 100)], **kind, **stamp}
            for vm in VMS
        ]
        self._busy_s.clear()
        self._controller.request("/v1/telemetry/collectd", "POST", readings)

    def _note_changes(self) -> None:
        status = self._controller.request("/v1/orchestration")
        self._outcome.moves = status["migrations"][::-1]
        lit = {tuple(circuit["racks"]): circuit["by"] for circuit in status["circuits"]}
        if self._lit is not None:
            self._outcome.circuits_by.update(
                by for ends, by in lit.items() if ends not in self._lit
            )
        self._lit = set(lit)


@contextmanager
def _heartbeats(testbed: Testbed, outcome: KdnoResult) -> Iterator[None]:
    """Each data node holds one TCP connection to its name node, from start to end."""
    hosts = {host.name: host for host in testbed.layout.hosts}
    beats = [
        testbed.popen(
            *(*INSIDE, hosts[f"{cluster}-name"].address, str(agent.PORT)),
            on=hosts[node],
            stdin=subprocess.PIPE,
        )
        for cluster, nodes in DATA_NODES.items()
        for node in nodes
    ]
    try:
        yield
    finally:
        for beat in beats:
            beat.stdin.close()
    outcome.connections = len(beats)
    for beat in beats:
        with suppress(subprocess.TimeoutExpired):
            outcome.connections_kept += beat.wait(PATIENCE_S) == 0
