"""Rebuilds the shipped weights from generated traffic: `python -m hybrid_dcn.training.shipped`."""

from __future__ import annotations

from dataclasses import asdict, replace
from typing import Annotated

import numpy as np
import typer
from rich.progress import Progress

from hybrid_dcn.base.checkpoint import Checkpoint, save_checkpoint
from hybrid_dcn.planning.proposal.features import LINK_FEATURES, RACK_FEATURES
from hybrid_dcn.planning.proposal.folder import SIZE_FREE, shipped_file
from hybrid_dcn.training.curriculum import ecmp_problem, random_problem
from hybrid_dcn.training.fitting import Schedule
from hybrid_dcn.training.policy_gradient import TrainingTask, improve
from hybrid_dcn.training.run import Run, on_this_machine
from hybrid_dcn.training.scoring import Exact
from models.size_free import fresh_weights
from topologies.fabric import Routing

SCHEDULES: dict[Routing, Schedule] = {
    "weighted": Schedule(steps=1800, batch=10, rate=0.005, checks=10),
    "ecmp": Schedule(steps=1500, batch=8, rate=0.007, checks=10),
}
HELD_OUT = 400
HEAD_START = 3  # on the net gain, the last transit feature, which random draws reveal too slowly


def learn_from_nothing(routing: Routing, schedule: Schedule, run: Run) -> Checkpoint:
    rng = np.random.default_rng(2**32 + run.seed)
    draw = ecmp_problem if routing == "ecmp" else random_problem
    held_out = [draw(rng) for _ in range(HELD_OUT)]
    task = TrainingTask(routing, Exact(routing), draw, held_out)
    fresh = fresh_weights(RACK_FEATURES, LINK_FEATURES[routing], run.seed)
    if routing == "ecmp":
        fresh["direct"][-1] = HEAD_START
    weights = improve(fresh, task, schedule, run)
    notes = {"schedule": asdict(schedule), "seed": run.seed, "curves": run.curves}
    return Checkpoint(SIZE_FREE, weights, fits={"routing": routing}, notes=notes)


def main(
    routing: Annotated[Routing | None, typer.Option(help="Default: both.")] = None,
    steps: Annotated[int | None, typer.Option(min=1)] = None,
) -> None:
    with Progress() as progress, on_this_machine(Run(progress=progress)) as run:
        for each in [routing] if routing else SCHEDULES:
            schedule = replace(SCHEDULES[each], steps=steps or SCHEDULES[each].steps)
            checkpoint = learn_from_nothing(each, schedule, run)
            if run.rank == 0:
                save_checkpoint(shipped_file(each), checkpoint)


if __name__ == "__main__":
    typer.run(main)
