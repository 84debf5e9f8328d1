"""Figure 11: the paper's testbed on Mininet, with the real controller and real TCP."""

from __future__ import annotations

import time
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from hybrid_dcn.base.errors import InputError, RunError
from hybrid_dcn.domain.network import Circuit, Network
from hybrid_dcn.emulation.layout import Layout
from hybrid_dcn.emulation.namespaces import check_machine
from hybrid_dcn.emulation.own_controller import OwnController, own_controller, with_control
from hybrid_dcn.emulation.testbed import emulate
from hybrid_dcn.emulation.traffic import Traffic, traffic_on
from hybrid_dcn.experiments.frame import Experiment, Panel, Point, Trial, cdf, claims
from hybrid_dcn.experiments.topology import lab
from hybrid_dcn.experiments.topology.lab import MATCHING, OURS
from hybrid_dcn.planning.decode import Topology
from hybrid_dcn.traffic.patterns import generate
from hybrid_dcn.training.pipeline import TrainingStages

RACKS = 10
BEAM = 8, 10, 20  # labelling takes most of the training's time here
HOT_PERCENTS = (10, 25, 50)
PATTERNS = {f"{percent}%": f"paper-hot-spots:3,{percent}" for percent in HOT_PERCENTS}
BYTES_SENT = 0.15  # of each matrix, so that a run takes seconds
BYTES_A_SENDER = 250_000
TIMEOUT_S = 120
SAMPLE_S = 0.2
SAMPLES = 25
CHANGE_AT_SAMPLE = 5


def _light(controller: OwnController, circuits: Topology, wait: bool = True) -> None:
    wanted = sorted(sorted([f"r{a}", f"r{b}"]) for a, b, _ in circuits)
    controller.request("/v1/topology", "PUT", {"circuits": wanted})
    deadline = time.monotonic() + TIMEOUT_S
    while wait and sorted(map(sorted, controller.request("/v1/topology")["circuits"])) != wanted:
        if time.monotonic() > deadline:
            raise RunError(f"the controller did not light the circuits:\n{controller.log}")
        time.sleep(0.1)


def _across_a_change(controller: OwnController, traffic: Traffic) -> Iterator[Point]:
    """One transfer's path moves from a circuit of its own to another rack's."""
    _light(controller, (Circuit(0, 5),))
    transfer = traffic.start({("r0", "r5"): 1e12}, flows=1)["r0", "r5"]
    time.sleep(1)
    began = then = time.monotonic()
    before, rates = traffic.counts("bytes").total(), []
    for sample in range(1, SAMPLES + 1):
        time.sleep(max(0, began + sample * SAMPLE_S - time.monotonic()))
        total, now = traffic.counts("bytes").total(), time.monotonic()
        rates.append((total - before) * 8e-6 / (now - then))
        before, then = total, now
        if sample == CHANGE_AT_SAMPLE:
            _light(controller, (Circuit(0, 4),), wait=False)
    traffic.stop_transfers()
    transfer.result(TIMEOUT_S)
    for sample, mbps in enumerate(rates, 1 - CHANGE_AT_SAMPLE):
        yield Point("d", OURS, round(sample * SAMPLE_S, 1), mbps)
    stalled = np.array(rates) < np.median(rates) / 2
    yield Point("outage", OURS, "ms", stalled.sum() * SAMPLE_S * 1e3)


def trained_on_ring(trial: Trial, network: Network) -> lab.Models:
    """The topologies are too many to list, so the SCNN scores them a few at a time."""
    count = trial.size(300, 30)
    series = np.stack([generate(name, RACKS, count, trial.seed) for name in PATTERNS.values()], 1)
    recipe = lab.paper_recipe("bottleneck", trial.size(150_000, 10_000), trial.size(800, 100))
    stages = TrainingStages(network, series.reshape(-1, RACKS, RACKS), replace(recipe, beam=BEAM))
    return lab.run_pipeline(trial, stages)


def on_mininet(trial: Trial) -> Iterator[Point]:
    fabric = with_control(lab.fabric(RACKS, 2, kind="ring"), planner="static", routing="ecmp")
    network, layout = Network.of(fabric), Layout(fabric)
    rivals = lab.solutions(trial, trained_on_ring(trial, network), sample=False)
    times: dict[str, dict[str, list[list[float]]]] = {name: {} for name in rivals}
    modelled = []
    with own_controller(fabric) as controller, emulate(layout, controller.openflow) as testbed:
        controller.wait_ready()
        with traffic_on(testbed) as traffic:
            if not traffic.all_reachable():
                raise RunError(f"the hosts cannot reach each other:\n{controller.log}")
            for share, pattern in PATTERNS.items():
                for demand in lab.unseen(trial, trial.size(4, 1), pattern, RACKS):
                    sizes = demand * layout.scale * BYTES_SENT
                    modelled.append(lab.scores(rivals, network, demand[None]))
                    for name, propose in rivals.items():
                        _light(controller, propose(network, demand))
                        taken_s = traffic.shuffle_s(sizes, BYTES_A_SENDER, TIMEOUT_S)
                        times[name].setdefault(share, []).append(taken_s)
            yield from _across_a_change(controller, traffic)
    yield from _completion({name: np.array(list(runs.values())) for name, runs in times.items()})
    saved = [1 - scores[OURS] / scores[MATCHING] for scores in modelled]
    yield Point("saved", "the fluid model", "mean", float(np.mean(saved)))


def _completion(seconds: dict[str, np.ndarray]) -> Iterator[Point]:
    """Each solution's seconds are [patterns, matrices, pairs]."""
    last = {name: values.max(axis=-1) for name, values in seconds.items()}
    for name, values in seconds.items():
        for percent, ctd_s in zip(HOT_PERCENTS, last[name].mean(axis=1), strict=True):
            yield Point("b", name, f"{percent}%", ctd_s)
        yield from cdf("c", name, values.ravel())
    done = seconds[MATCHING] <= np.quantile(seconds[OURS], 0.8)
    yield Point("done", MATCHING, "share", done.mean())
    yield Point("saved", OURS, "mean", 1 - (last[OURS] / last[MATCHING]).mean())


def _obstacle() -> str | None:
    try:
        check_machine()
    except InputError as lack:
        return str(lack)
    return None


EXPERIMENTS = [
    Experiment(
        "fig11",
        "The 10-rack ring testbed, emulated on Mininet",
        on_mininet,
        {
            "b": Panel("bars", "(b) CTD", "hot-spot pairs", "seconds"),
            "c": Panel("cdf", "(c) Flows", value_label="completion time (s)"),
            "d": Panel("lines", "(d) A reconfiguration", "seconds from the request", "Mbit/s"),
            "saved": Panel("table", "CTD saved over Weight-matching"),
            "done": Panel("table", "Flows done when 80% of xWeaver's are"),
            "outage": Panel("table", "Throughput under half"),
        },
        claims(
            "§7",
            {
                ("saved", OURS, "mean"): 0.17,
                ("outage", OURS, "ms"): 300,
                ("done", MATCHING, "share"): "<0.5",
            },
        ),
        "Links run at 8 Mbit/s. The controller drains a circuit before it moves, which the paper's "
        "does not.",
        _obstacle,
    )
]
