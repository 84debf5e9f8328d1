"""`xweaver demo kdno`: the same Hadoop jobs with nothing reconfigured, and under KD-NO."""

from __future__ import annotations

import json
from pathlib import Path
from statistics import fmean
from typing import TypedDict

from matplotlib.figure import Figure
from rich.progress import Progress

from hybrid_dcn.base.files import whole_file
from hybrid_dcn.cli.console import notes
from hybrid_dcn.emulation.kdno import SPEED, KdnoResult, hadoop_site
from hybrid_dcn.forecasting.jobs import DAY_S
from hybrid_dcn.orchestration.hadoop import draw_jobs, draw_placement

DAYS = 4
TITLES = {"kdno": "KD-NO", "static": "no reconfiguration"}
COLOURS = {"kdno": "#0072b2", "static": "#777777"}


def run(plot: Path, seed: int, as_json: bool) -> None:
    notes.print(
        f"Twelve VMs in four racks run mixed Hadoop jobs for {DAYS} days of {DAY_S / SPEED:g} s, "
        "twice. KD-NO starts with no history."
    )
    outcomes = {name: _race(name, seed) for name in TITLES}
    summary = _summary(outcomes)
    print(json.dumps(summary | {"plot": str(plot)}) if as_json else _in_words(summary))
    _plot(outcomes, plot)
    notes.print(f"The plot is in {plot}")


def _race(name: str, seed: int) -> KdnoResult:
    jobs = draw_jobs("mixed", seed, DAYS)
    with Progress(console=notes, refresh_per_second=2) as bar:
        task = bar.add_task(f"{TITLES[name]:>20}", total=len(jobs))
        with hadoop_site(draw_placement(seed), orchestrated=name == "kdno") as site:
            site.run(jobs, lambda: bar.advance(task))
    return site.outcome


def _job_s(outcome: KdnoResult, day: int | None = None) -> float:
    days = [min(max(job.start_s // DAY_S, 0), DAYS - 1) for job in outcome.jobs]
    jobs = (job for job, on in zip(outcome.jobs, days, strict=True) if day in (None, on))
    return round(fmean((job.end_s - job.start_s) / SPEED for job in jobs), 3)


class _Summary(TypedDict):
    job_s: dict[str, float]
    job_s_by_day: dict[str, list[float]]
    moves: list[dict[str, object]]
    circuits_by: dict[str, int]
    connections: int
    connections_kept: int


def _summary(outcomes: dict[str, KdnoResult]) -> _Summary:
    ours = outcomes["kdno"]
    return {
        "job_s": {name: _job_s(outcome) for name, outcome in outcomes.items()},
        "job_s_by_day": {n: [_job_s(o, day) for day in range(DAYS)] for n, o in outcomes.items()},
        "moves": ours.moves,
        "circuits_by": dict(ours.circuits_by),
        "connections": ours.connections,
        "connections_kept": ours.connections_kept,
    }


def _in_words(summary: _Summary) -> str:
    lines = [
        "{vm} from {source} to {target} ({state}): {reason}".format(**move)
        for move in summary["moves"]
    ]
    made = ", ".join(f"{count} by {model}" for model, count in summary["circuits_by"].items())
    lines.append(f"\nNew circuits: {made or 'none'}")
    lines.append(
        "TCP connections that lasted: {connections_kept} of {connections}".format(**summary)
    )
    lines += [f"Mean job, {TITLES[name]}: {s:.2f} s" for name, s in summary["job_s"].items()]
    return "\n".join(lines)


def _plot(outcomes: dict[str, KdnoResult], path: Path) -> None:
    figure = Figure(figsize=(7, 4), layout="constrained")
    axes = figure.subplots()
    for offset, (name, outcome) in zip((0.2, -0.2), outcomes.items(), strict=True):
        places = [day + 1 + offset for day in range(DAYS)]
        heights = [_job_s(outcome, day) for day in range(DAYS)]
        label = f"{TITLES[name]}: {_job_s(outcome):.2f} s"
        axes.bar(places, heights, 0.38, color=COLOURS[name], label=label)
    axes.set(xlabel="day", ylabel="mean job completion time (s)", xticks=range(1, DAYS + 1))
    axes.set_title("The same Hadoop jobs on Mininet", fontsize=10)
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside lower center", ncols=2, frameon=False)
    with whole_file(path) as partial:
        figure.savefig(partial, dpi=130)
