"""The page's chart of load over time, as SVG paths and the labels of their axes."""

from __future__ import annotations

from datetime import UTC, datetime
from typing import NamedTuple

import numpy as np

from hybrid_dcn.report.findings import Findings
from hybrid_dcn.report.verdict import percent
from hybrid_dcn.traffic.times import DAY_S, EARLIEST_UNIX_S, LATEST_UNIX_S

POINTS = 240  # across the chart; a longer trace shows the worst period of each
HEADROOM = 1.05


class Timeline(NamedTuple):
    paths: dict[str, str]  # by run, in a box of 100 by 100
    levels: list[tuple[float, str]]  # the height of each grid line, and its label
    full: float | None  # the height of 100%, if the chart reaches it
    ticks: list[str]  # evenly spaced
    axis: str


def timeline(findings: Findings, times: np.ndarray | None) -> Timeline:
    trace = findings.trace
    every = np.arange(len(trace.matrices))
    times = every * trace.period_s if times is None else times
    span_s = times[-1] - times[0] or trace.period_s
    across = (times - times[0]) / span_s
    lines = {"today": (every, findings.today_s)}
    if findings.fabric.circuit_ports:
        lines |= {
            name: (trace.scored, findings.runs[name].seconds) for name in ("fixed", "xweaver")
        }
    top = HEADROOM * max(seconds.max() for _, seconds in lines.values()) / trace.period_s
    longest_gap = 1.5 * max(trace.period_s / span_s, 1 / POINTS)
    paths = {
        name: _path(across[steps], seconds / trace.period_s / top, longest_gap)
        for name, (steps, seconds) in lines.items()
    }
    size = 10 ** np.floor(np.log10(top / 2))
    step = next(size * each for each in (1, 2, 5) if top / (size * each) <= 5)
    levels = [(100 * at / top, percent(at) if at else "0") for at in np.arange(0, top, step)]
    return Timeline(paths, levels, 100 / top if top > 1 else None, *_ticks(times[0], times[-1]))


def _path(across: np.ndarray, up: np.ndarray, longest_gap: float) -> str:
    """The line breaks where no period was scored. A point on its own is drawn as a dot."""
    starts = np.flatnonzero(np.diff(np.rint(across * POINTS), prepend=-1))
    across, up = across[starts], np.maximum.reduceat(up, starts)
    joined = np.diff(across, prepend=-np.inf) <= longest_gap + 1 / POINTS
    return "".join(
        f"{'L' if join else 'M'}{100 * x:.2f} {100 - 100 * y:.2f}{'' if join else 'h0'}"
        for x, y, join in zip(across, up, joined, strict=True)
    )


def _ticks(first_s: float, last_s: float) -> tuple[list[str], str]:
    times, span_s = np.linspace(first_s, last_s, 3), last_s - first_s
    if not EARLIEST_UNIX_S <= first_s <= last_s < LATEST_UNIX_S:
        return [f"{time:,.7g} s" for time in times], "Time in the trace"
    layout = "%d %b %H:%M" if span_s >= DAY_S else "%H:%M" if span_s > 1200 else "%H:%M:%S"
    dates = [datetime.fromtimestamp(time, UTC) for time in times]
    return [f"{date:{layout}}" for date in dates], f"From {dates[0]:%Y-%m-%d %H:%M:%S} UTC"
