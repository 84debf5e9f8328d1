"""`xweaver reproduce`: the papers' figures and tables, with their values beside ours."""

from __future__ import annotations

import json
import time
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from hybrid_dcn.base.errors import InputError, RunError
from hybrid_dcn.cli.options import AsJson

if TYPE_CHECKING:
    from rich.console import Console

    from hybrid_dcn.experiments.frame import Experiment, Row, Trial

DEFAULT_SEEDS = 3


def register(app: typer.Typer) -> None:
    app.command()(reproduce)


def reproduce(
    names: Annotated[
        list[str] | None, typer.Argument(help="Experiments, such as fig8. Default: all of them.")
    ] = None,
    seeds: Annotated[
        int | None,
        typer.Option(min=1, max=1000, help=f"Default: {DEFAULT_SEEDS}, or 1 with --quick."),
    ] = None,
    planner: Annotated[
        str | None, typer.Option(help="Also compare this planner: a name, or FILE.py:FUNCTION.")
    ] = None,
    quick: Annotated[bool, typer.Option("--quick", help="Less data and less training.")] = False,
    out: Annotated[Path, typer.Option(help="Where the CSV files and figures go.")] = Path(
        "results"
    ),
    list_only: Annotated[bool, typer.Option("--list", help="Name the experiments.")] = False,
    as_json: AsJson = False,
) -> None:
    """Redraw the papers' figures and tables, and print their values beside ours."""
    from rich.console import Console

    from hybrid_dcn.experiments.frame import Trial, find_experiments
    from hybrid_dcn.planning.planners import Planner
    from hybrid_dcn.training.run import one_thread

    known = find_experiments()
    if unknown := [name for name in names or () if name not in known]:
        raise InputError(f"there is no experiment {unknown[0]!r}; use {', '.join(known)}")
    chosen = [known[name] for name in names or known]
    if list_only:
        titles = {each.name: each.title for each in chosen}
        print(json.dumps(titles) if as_json else "\n".join(f"{n:14}{t}" for n, t in titles.items()))
        return
    if planner:
        Planner(planner)  # a mistake in it should not wait for the training
    one_thread()
    out.mkdir(parents=True, exist_ok=True)
    count = seeds or (1 if quick else DEFAULT_SEEDS)
    trials = [Trial(seed, quick, planner) for seed in range(count)]
    console, failed = Console(stderr=as_json, highlight=False), []
    for experiment in chosen:
        console.print(f"\n[bold]{experiment.name}: {experiment.title}")
        try:
            if not names and (obstacle := experiment.obstacle()):
                console.print(f"Skipped: {obstacle}", markup=False)
                continue
            rows = _run(experiment, trials, out, console)
        except RunError as failure:
            console.print(f"Failed: {failure}", markup=False)
            failed.append(experiment.name)
            continue
        if as_json:
            records = [row._asdict() | {"agrees": row.agrees} for row in rows]
            print(json.dumps({"experiment": experiment.name, "rows": records}), flush=True)
    if failed:
        raise RunError(f"{', '.join(failed)} did not finish")


def _run(experiment: Experiment, trials: list[Trial], out: Path, console: Console) -> list[Row]:
    from hybrid_dcn.experiments import report
    from hybrid_dcn.experiments.frame import summarise

    if obstacle := experiment.obstacle():
        raise RunError(obstacle)
    points, began = [], time.monotonic()
    for trial in trials:
        with console.status(f"seed {trial.seed + 1} of {len(trials)}"):
            points += list(experiment.measure(trial))
    rows = summarise(experiment, points)
    report.write_csv(rows, out / f"{experiment.name}.csv")
    report.draw(experiment, rows, out / f"{experiment.name}.png")
    console.print(report.table(experiment, rows))
    ending = f"Took {time.monotonic() - began:.0f} s. Written to {out / experiment.name}.*"
    console.print(f"{experiment.note} {ending}".lstrip(), markup=False)
    return rows
