"""The findings as one HTML page that needs no other file."""

from __future__ import annotations

import base64
import io
from collections.abc import Sequence
from importlib.resources import files

import jinja2
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from hybrid_dcn.report.findings import Findings, PortGain

OURS, MESH, PEER, BOUND = "#1f6feb", "#d97706", "#8b949e", "#1a7f37"


def page(findings: Findings, gains: Sequence[PortGain], trace_name: str) -> str:
    template = files(__package__).joinpath("page.html").read_text("utf-8")
    return jinja2.Template(template, autoescape=True).render(
        findings=findings,
        gains=gains,
        trace_name=trace_name,
        slowest=max(run.slowdown for run in findings.runs),
        timeline=_timeline(findings),
        ports_chart=_ports_chart(gains) if gains else None,
    )


def _timeline(findings: Findings) -> str:
    trace, axes = findings.trace, _axes("Scored period", "Bottleneck time (s)")
    scored = trace.scored
    breaks = np.searchsorted(scored, [stretch.start for stretch in trace.stretches[1:]])
    lines = [
        (findings.others["edmonds"].seconds, "Edmonds", PEER, "-"),
        (findings.others["mesh"].seconds, "Fixed mesh", MESH, "-"),
        (findings.ours.seconds, "Moving circuits", OURS, "-"),
        (trace.bound_s[scored], "Port bound", BOUND, ":"),
    ]
    for seconds, label, colour, style in lines:
        marker = "o" if len(scored) < 3 else ""
        axes.plot(seconds, style, label=label, color=colour, linewidth=1.3, marker=marker)
    for at in breaks:
        axes.axvline(at - 0.5, color="#d0d7de", linewidth=1)
    return _image(axes)


def _ports_chart(gains: Sequence[PortGain]) -> str:
    axes = _axes("Optical ports on each rack", "Gain over no circuits")
    ports, moving, mesh = zip(*gains, strict=True)
    axes.plot(ports, moving, "o-", label="Moving circuits", color=OURS)
    axes.plot(ports, mesh, "s-", label="Fixed mesh", color=MESH)
    return _image(axes)


def _axes(across: str, up: str) -> Axes:
    axes = Figure((9, 3.2), layout="constrained").subplots()
    axes.set(xlabel=across, ylabel=up)
    axes.spines[["top", "right"]].set_visible(False)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    return axes


def _image(axes: Axes) -> str:
    axes.set_ylim(bottom=0)
    axes.legend(frameon=False, ncols=4, loc="lower left", bbox_to_anchor=(0, 1))
    svg, figure = io.BytesIO(), axes.get_figure(root=True)
    assert figure
    figure.savefig(svg, format="svg", metadata={"Date": None, "Creator": None})
    return "data:image/svg+xml;base64," + base64.b64encode(svg.getvalue()).decode()
