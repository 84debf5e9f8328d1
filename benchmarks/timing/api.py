"""Each REST read's 99th percentile over HTTP, on simulated switches between two changes."""

import gc
import os
import statistics
import time
from contextlib import contextmanager
from multiprocessing import get_context

from hybrid_dcn import Client, make_fabric, save_fabric
from timing import Cost, Row, peak_mb, xweaver
from timing.cli import quickest, typer_alone

ROUNDS = 100
PAST = "/v1/topology?at=2001-01-01T00:00Z"  # older than the whole log
FROM_THE_LOG = "/v1/status", "/v1/changes", PAST
OTHERS = (
    *("/healthz", "/metrics", "/v1/topology", "/v1/topology/node-link", "/v1/topology/graphml"),
    *("/v1/links", "/v1/ports", "/v1/demand", "/v1/plan", "/v1/path?src=r0&dst=r7", "/v1/hosts"),
    *("/v1/devices", "/v1/intent", "/v1/advice", "/v1/model"),
)


def write_history(runtime, changes):
    from hybrid_dcn.domain.requests import Change, TopologyVersion

    store, lit = runtime.store, runtime.controller.topology.circuits
    for nth in range(2, changes + 1):
        store.record(Change(nth, "the planner", "the traffic moved", lit, lit, 1.5, "done"))
        store.record_topology(TopologyVersion(nth, lit))


def serve(folder, racks, pipe):
    from hybrid_dcn.simulation.live import simulate

    os.environ["XWEAVER_STATE_DIR"] = str(folder)
    fixed, optical = {"kind": "leaf-spine", "spines": 8, "gbps": 10}, {"ports": 2, "gbps": 100}
    # The simulated switches share this process. A long period keeps their work out of the times.
    keys = {"racks": racks, "fixed": fixed, "optical": optical, "control": {"period_s": 600}}
    save_fabric(make_fabric(keys | {"name": str(racks)}), folder / "fabric.yaml")
    gc.set_threshold(20_000, 20, 1000)  # as ryu-manager does
    with simulate(folder / "fabric.yaml") as simulation:
        runtime = simulation.runtime
        simulation.wait_until(lambda: len(runtime.snapshot().network.hosts) == racks, 200)
        simulation.wait_until(lambda: runtime.controller.at_rest, 200)
        while changes := pipe.recv():
            write_history(runtime, changes)
            pipe.send(simulation.url)


@contextmanager
def running(folder, racks):
    """Yields the controller's process id, and a function from a length of history to a client."""
    ours, theirs = get_context("spawn").Pipe()
    process = get_context("spawn").Process(target=serve, args=(folder, racks, theirs))
    with theirs:
        process.start()

    def with_history(changes):
        ours.send(changes)
        return Client(ours.recv())

    with ours:
        yield process.pid, with_history
        ours.send(0)
    process.join()


def slow_s(client, paths):
    times = {path: [] for path in paths}
    for _ in range(ROUNDS):
        for path in paths:
            started = time.perf_counter()
            client.text(path)
            times[path].append(time.perf_counter() - started)
    return {p: statistics.quantiles(t, n=100, method="inclusive")[-1] for p, t in times.items()}


def rows(folder):
    for racks in (8, 256):
        with running(folder, racks) as (pid, with_history):
            for changes, paths in ((300, FROM_THE_LOG + OTHERS), (3000, FROM_THE_LOG)):
                client, size = with_history(changes), f"{racks} racks, {changes:,} changes"
                slow = slow_s(client, paths)
                if racks == 8:
                    slow = {"the slowest read": max(slow.values())}
                for path, seconds in slow.items():
                    cost = Cost(seconds, peak_mb(pid))
                    yield Row(path.partition("=")[0] + ", p99", "REST", size, cost)
            status = quickest(xweaver, "status", "--api", client.url)
            yield Row("status", "CLI", size, status, *typer_alone())
