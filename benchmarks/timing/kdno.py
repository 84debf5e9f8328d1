"""Telemetry, forecasting and orchestration."""

import json
import os
import socket
import time
from contextlib import closing
from functools import partial

import numpy as np
import psutil
import yaml
from helpers import datagrams as wire
from helpers.waiting import eventually

from hybrid_dcn.domain.vm_series import SeriesKey
from hybrid_dcn.forecasting.synthetic import mixed_series
from hybrid_dcn.orchestration.scenarios import draw_problem, star
from hybrid_dcn.orchestration.state import MAX_VMS, state_of
from hybrid_dcn.telemetry.service import TelemetryService
from hybrid_dcn.telemetry.snapshot import ForecastQuery
from hybrid_dcn.telemetry.store import SampleStore
from timing import Cost, Row, call, median_s, peak_mb, xweaver
from topologies import demo_fabric, make_fabric
from topologies.telemetry import Telemetry

DAY = 288
CLUSTERS = {12: (4, 8), 1000: (32, 256), 10_000: (320, 2560)}  # by VMs: racks and servers
VMS, REPORT_S, ROUNDS = 10_000, 5, 4
CPU_STATES = ("user", "system", "wait", "nice", "interrupt", "softirq", "steal", "idle")
PAPERS_TRAINING = "the paper, for one series", 23.75
PAPERS_UPDATE = "the paper, for one series", 1.2


def rows(folder):
    yield from forecast_rows(folder)
    yield from telemetry_rows(folder)
    yield from orchestration_rows(folder)


def series(periods, width):
    return mixed_series(np.random.default_rng(width), periods, width, DAY)


def forecast_rows(folder):
    def forecast(table, exits=0):
        header = ",".join(f"vm{n}" for n in range(table.shape[1]))
        np.savetxt(folder / "series.csv", table, "%.5g", ",", header=header, comments="")
        return xweaver(
            "forecast", folder / "series.csv", "--from", len(table) * 7 // 10, exits=exits
        )

    forecast(series(20, 1))  # compiles, if nothing has yet
    for width in 12, 1000:
        yield Row(
            "forecast",
            "CLI",
            f"{width:,} series, a day",
            forecast(series(DAY, width)),
            *PAPERS_TRAINING,
        )
    day, ten_days = (forecast(series(days * DAY, 100)) for days in (1, 10))
    yield Row("forecast", "CLI", "100 series, ten days", ten_days, "one day", day.seconds)
    yield Row("forecast", "CLI", "20,001 series", forecast(np.ones((2, 20_001)), exits=2))
    yield Row("online update", "Python", "1,000 series", call(online_update, 1000), *PAPERS_UPDATE)
    yield Row(
        "online update", "Python", "10,000 series", call(online_update, 10_000), "a period", 60
    )


def online_update(width):
    """A forecast of every series, and a gradient step on as many as are ever learned from."""
    import torch

    from hybrid_dcn.forecasting.analysis import MAX_LEARNERS
    from hybrid_dcn.forecasting.forecaster import Forecaster

    torch.set_num_threads(1)
    table, forecaster = np.tile(series(40, 1000), width // 1000), Forecaster(width, DAY)
    forecaster.analysis.learner[:MAX_LEARNERS] = True
    for row in table[:-1]:
        forecaster.observe(row[None])
    return lambda: (forecaster.observe(table[-1:]), forecaster.learn())


def telemetry_rows(folder):
    yield from ingestion_rows(folder)
    peer = call(parse_sflow, "os-ken").seconds
    yield Row(
        "parse sFlow",
        "Python",
        "7,000 samples",
        call(parse_sflow, "ours"),
        "os-ken's parser",
        peer,
        peer=True,
    )
    for days in 1, 10:
        store = SampleStore(path := folder / f"{days}.sqlite")
        keys = [SeriesKey("cpu", f"vm{n}") for n in range(100)]
        for period, row in enumerate(np.nan_to_num(series(days * 1440, len(keys)))):
            store.write(60 * period, 60, dict(zip(keys, row, strict=True)))
        store.close()
        size = f"100 series, {days * 1440:,} periods"
        yield Row("forecasts after a restart", "Python", size, call(restart, path), "a period", 60)


def ingestion_rows(folder):
    """The collector and the forecaster share one core. The time is the CPU's, for each round."""
    settings = Telemetry(
        period_s=REPORT_S, lateness_s=2, collectd={"port": 0}, sflow={"port": None}
    )
    cores, others = os.sched_getaffinity(0), set(psutil.Process().children())
    with closing(TelemetryService(demo_fabric(), settings, folder)) as service:
        os.sched_setaffinity(0, {min(cores)})
        service.start()
        eventually(service.snapshot)
        os.sched_setaffinity(0, cores)
        processes = set(psutil.Process().children()) - others

        def used_s():
            return sum(sum(process.cpu_times()[:2]) for process in processes)

        idle_s = used_s()
        send_reports(service.status()["collector"]["collectd"]["port"])
        cost = Cost((used_s() - idle_s) / ROUNDS, sum(peak_mb(each.pid) for each in processes))
        time.sleep(3)
        counts = service.status()["collector"]["collectd"]["counts"]
        size = f"{VMS:,} VMs, {VMS * ROUNDS - counts['received']} dropped"
        yield Row("ingest, store and forecast", "live", size, cost, "a round of reports", REPORT_S)
        page = partial(service.page, ForecastQuery())
        size = f"200 of {page().total:,} series"
        yield Row("a page of forecasts", "live", size, Cost(median_s(page), cost.peak_mb))


def send_reports(port):
    """Each VM has two cores and a disk: 20 readings in one datagram, as collectd sends them."""
    names = {f"cpu/{core}/cpu/{state}": 1 for core in "01" for state in CPU_STATES}
    names |= {f"disk/vda/disk_{kind}/": 2 for kind in ("octets", "ops", "time", "merged")}
    began = time.time()
    with socket.socket(type=socket.SOCK_DGRAM) as sender:
        for turn in range(ROUNDS):
            body = b"".join(
                wire.collectd_values(name, [turn * 60] * n) for name, n in names.items()
            )
            for vm in range(VMS):
                due_s = began + REPORT_S * (turn + vm / VMS)
                if vm % 20 == 0:
                    time.sleep(max(0, due_s - time.time()))
                sender.sendto(
                    wire.collectd_datagram(f"vm-{vm}", due_s, {}) + body, ("127.0.0.1", port)
                )


def parse_sflow(whose):
    from os_ken.lib.xflow.sflow import sFlow

    from hybrid_dcn.telemetry.sflow import parse_datagram

    header = wire.frame("10.0.0.1", "10.0.1.1").ljust(128, b"x")
    datagram = wire.sflow_datagram(1, [wire.flow_sample(7, header)] * 7)
    parse = parse_datagram if whose == "ours" else sFlow.parser
    return lambda: [parse(datagram) for _ in range(1000)]


def restart(path):
    import torch

    from hybrid_dcn.forecasting.forecaster import warm_up
    from hybrid_dcn.telemetry.forecasts import VmForecasts

    torch.set_num_threads(1)
    warm_up()
    return lambda: VmForecasts(Telemetry(), SampleStore(path)).catch_up(time.time())


def cluster(vms, seed=2):
    """The fabric's keys, and a made-up problem on it."""
    racks, servers = CLUSTERS[vms]
    keys = {"racks": racks, "fixed": {"kind": "leaf-spine", "spines": 1, "gbps": 1}}
    keys["optical"] = {"ports": 1, "gbps": 10}
    return keys, draw_problem(np.random.default_rng(seed), star(racks), servers, vms)


def orchestration_rows(folder):
    def orchestrate(keys, state, exits=0):
        (folder / "fabric.yaml").write_text(yaml.safe_dump(keys))
        (folder / "state.json").write_text(json.dumps(state))
        return xweaver("orchestrate", folder / "fabric.yaml", folder / "state.json", exits=exits)

    ours, highs = (call(decision, 12, planner, 20) for planner in ("kdno", "milp"))
    yield Row("decide", "Python", "20 states of 12 VMs", ours, "HiGHS", highs.seconds, peer=True)
    greedy = call(decision, 1000, "greedy").seconds
    yield Row(
        "decide, the agent alone",
        "Python",
        "1,000 VMs",
        call(decision, 1000, "ddpg"),
        "the greedy",
        greedy,
        peer=True,
    )
    for vms in CLUSTERS:
        keys, problem = cluster(vms)
        yield Row("orchestrate", "CLI", f"{vms:,} VMs", orchestrate(keys, state_of(problem)))
    state = state_of(problem)
    state["vms"] = dict.fromkeys(map(str, range(MAX_VMS + 1)), state["vms"]["v0"])
    yield Row("orchestrate", "CLI", f"{MAX_VMS + 1:,} VMs", orchestrate(keys, state, exits=2))
    for vms in 1000, 10_000:
        yield Row(
            "from forecasts to moves", "Python", f"{vms:,} VMs", call(cycle, vms), "a cycle", 120
        )


def decision(vms, planner, states=1):
    from hybrid_dcn.orchestration.deciders import Decider

    keys, problems = zip(*(cluster(vms, seed) for seed in range(2, 2 + states)), strict=True)
    decider = Decider(make_fabric(keys[0]), planner)
    decider.decide(cluster(12)[1])
    return lambda: list(map(decider.decide, problems))


def cycle(vms):
    """What the live orchestrator does between the driver's inventory and the first migration."""
    from hybrid_dcn.orchestration.deciders import Decider, warm_up
    from hybrid_dcn.orchestration.drivers.base import Guest, Hypervisor, Inventory
    from hybrid_dcn.orchestration.explain import explain
    from hybrid_dcn.orchestration.forecast_state import SeriesForecasts, state_for
    from hybrid_dcn.orchestration.state import problem_of

    keys, made_up = cluster(vms)
    names, rng = made_up.vms, np.random.default_rng(0)
    servers = {
        name: {"rack": f"r{r}"} for name, r in zip(made_up.servers, made_up.rack, strict=True)
    }
    fabric = make_fabric(
        keys | {"telemetry": {}, "orchestration": {"driver": "openstack", "servers": servers}}
    )
    guests = (Guest(ram=8, cpu=2, disk=40, server=made_up.servers[home]) for home in made_up.home)
    inventory = Inventory(
        servers=dict.fromkeys(servers, Hypervisor(ram=64, cpu=6, disk=500)),
        vms=dict(zip(names, guests, strict=True)),
    )
    measured = [SeriesKey("cpu", vm) for vm in names]
    measured += [
        SeriesKey("traffic", names[a], names[b])
        for a, b in zip(made_up.src, made_up.dst, strict=True)
    ]
    median = np.concatenate([30 * made_up.load[:, 0], made_up.bytes / 60])[:, None] * rng.uniform(
        0.5, 1.5, (len(measured), 6)
    )
    forecasts, decider = SeriesForecasts(measured, median, 1.5 * median), Decider(fabric)
    warm_up()

    def run():
        state = state_for(fabric.orchestration, fabric.telemetry, inventory, forecasts, {})
        problem = problem_of(state, made_up.network, made_up.circuits)
        explain(problem, decider.decide(problem), decider.name)

    return run
