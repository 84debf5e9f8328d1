"""An experiment's results as a CSV file, a figure and a printed table."""

from __future__ import annotations

import csv
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from textwrap import fill

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from rich.table import Table

from hybrid_dcn.base.files import whole_file
from hybrid_dcn.experiments.frame import Claim, Experiment, Panel, Row

COLUMNS = 3
CLAIM_MARKS = {">": ("^", "paper: above"), "<": ("v", "paper: below")}
VALUE_STYLE = {"ha": "center", "va": "bottom", "size": "xx-small", "backgroundcolor": "#fffb"}
Series = dict[str, list[Row]]


def write_csv(rows: Sequence[Row], path: Path) -> None:
    with whole_file(path) as partial, partial.open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file)
        writer.writerow([*Row._fields, "agrees"])
        writer.writerows([*row, row.agrees] for row in rows)


def table(experiment: Experiment, rows: Sequence[Row]) -> Table:
    """The bars and tables, and any point of a curve for which the paper gives a value."""
    shown = Table("", "", "", "ours", "paper", "section", "", box=None)
    last = None
    for row in sorted(rows, key=lambda row: list(experiment.panels).index(row.panel)):
        panel = experiment.panels[row.panel]
        if panel.kind in ("bars", "table") or row.paper is not None:
            margin = "" if row.high is None else f" ± {row.high - row.mean:.2g}"
            verdict = {None: "", True: "[green]agrees", False: "[yellow]differs"}[row.agrees]
            title, last = panel.title if row.panel != last else "", row.panel
            paper = "" if row.paper is None else str(row.paper)
            ours = f"{row.mean:.4g}{margin}"
            shown.add_row(title, row.series, str(row.x), ours, paper, row.section, verdict)
    return shown


def draw(experiment: Experiment, rows: Sequence[Row], path: Path) -> None:
    panels: dict[str, Series] = defaultdict(lambda: defaultdict(list))
    claimed = {panel for panel, _, _ in experiment.paper}
    for row in rows:
        if experiment.panels[row.panel].kind != "table" or row.panel in claimed:
            panels[row.panel][row.series].append(row)
    if not panels:
        return
    columns = 2 if len(panels) == 4 else min(len(panels), COLUMNS)
    lines = -(-len(panels) // columns)
    figure = Figure(figsize=(5.2 * max(columns, 2), 3.9 * lines + 0.3), layout="constrained")
    figure.suptitle(experiment.title, wrap=True)
    names = (
        n for panel in panels if experiment.panels[panel].kind != "heat" for n in panels[panel]
    )
    colours = {name: f"C{nth}" for nth, name in enumerate(dict.fromkeys(names))}
    for nth, name in enumerate(name for name in experiment.panels if name in panels):
        axes = figure.add_subplot(lines, columns, nth + 1)
        _draw_panel(axes, experiment.panels[name], panels[name], colours)
    with whole_file(path) as partial:
        figure.savefig(partial, dpi=110)


def _draw_panel(axes: Axes, panel: Panel, series: Series, colours: dict[str, str]) -> None:
    axes.set_title(panel.title, fontsize="medium")
    if panel.kind == "heat":
        image = axes.imshow([[row.mean for row in rows] for rows in series.values()])
        axes.figure.colorbar(image, label=panel.value_label)
        axes.set(xlabel="to rack", ylabel="from rack")
        return
    scale = "log" if panel.log else "linear"
    if panel.kind == "cdf":
        axes.set(xlabel=panel.value_label, ylabel="share at or under", xscale=scale)
    else:
        axes.set(xlabel=panel.x_label, ylabel=panel.value_label, yscale=scale)
    if panel.kind in ("bars", "table"):
        _draw_bars(axes, series, colours)
    else:
        _draw_curves(axes, series, colours, sideways=panel.kind == "cdf")
    if panel.kind == "lines" and not panel.log:  # an axis from zero keeps noise from looking large
        axes.axhline(0, color="grey", linewidth=0.5)
    handles, labels = axes.get_legend_handles_labels()
    once = dict(zip(labels, handles, strict=True))
    axes.legend(once.values(), once, fontsize="x-small", ncols=1 + (len(once) > 4))


def _mark_claims(
    axes: Axes, places: Sequence[float | str], rows: list[Row], sideways: bool
) -> None:
    """A bound is a triangle that points to the side on which the paper says the value lies."""
    for place, row in zip(places, rows, strict=True):
        if row.paper is not None and row.section:
            marker, words = CLAIM_MARKS.get(str(row.paper)[0], ("D", "paper"))
            point = [place], [Claim(row.paper, row.section).number]
            x, y = point[:: -1 if sideways else 1]
            label = f"{words} ({row.section})"
            axes.plot(x, y, marker, c="k", mec="w", ms=9, label=label, clip_on=False, zorder=4)


def _bounds(rows: list[Row]) -> np.ndarray:
    """Mean, low and high; with one seed the last two are NaN, which draws nothing."""
    return np.array([(row.mean, row.low, row.high) for row in rows], float).T


def _draw_bars(axes: Axes, series: Series, colours: dict[str, str]) -> None:
    groups = list(dict.fromkeys(row.x for rows in series.values() for row in rows))
    members = {x: [n for n in series if x in (row.x for row in series[n])] for x in groups}
    width = 0.8 / max(map(len, members.values()))
    upright = 90 * (len(groups) / width > 10)
    for name, rows in series.items():
        slots = (members[row.x].index(name) - (len(members[row.x]) - 1) / 2 for row in rows)
        places = [groups.index(row.x) + slot * width for row, slot in zip(rows, slots, strict=True)]
        _mark_claims(axes, places, rows, sideways=False)
        mean, _, high = _bounds(rows)
        axes.bar(places, mean, width, yerr=high - mean, label=name, color=colours[name])
        for place, value in zip(places, mean, strict=True):
            foot = axes.get_xaxis_transform()  # at a bar's top, the paper's mark would hide it
            axes.text(place, 0.04, f"{value:.3g}", VALUE_STYLE, transform=foot, rotation=upright)
    labels = [str(group) for group in groups]
    if len(labels) * max(map(len, labels)) > 50:
        labels = [fill(label, 12, break_long_words=False) for label in labels]
    axes.set_xticks(range(len(groups)), labels, fontsize="small")
    axes.margins(x=0.05, y=0.65)


def _draw_curves(axes: Axes, series: Series, colours: dict[str, str], sideways: bool) -> None:
    for nth, (name, rows) in enumerate(series.items()):
        x, (mean, low, high) = np.array([row.x for row in rows]), _bounds(rows)
        width = max(2.4 - 0.5 * nth, 0.8)  # so that a curve hides none that it coincides with
        along = (mean, x) if sideways else (x, mean)
        axes.plot(*along, label=name, color=colours[name], linewidth=width)
        _mark_claims(axes, [row.x for row in rows], rows, sideways)
        shade = axes.fill_betweenx if sideways else axes.fill_between
        shade(x, low, high, alpha=0.2, color=colours[name], linewidth=0)
