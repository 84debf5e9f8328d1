"""`xweaver job`: the iteration time of a training job on a fabric."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from hybrid_dcn.base.errors import InputError
from hybrid_dcn.cli.options import AsJson, FabricFile
from hybrid_dcn.cli.traffic_options import warming_up

if TYPE_CHECKING:
    from hybrid_dcn.planning.iteration import Iteration

ADVICE = {
    "one topology": "Keep one topology for the whole iteration",
    "each phase": "Move the circuits for each phase",
}


def register(app: typer.Typer) -> None:
    app.command()(job)


def job(
    fabric_file: FabricFile,
    job_file: Annotated[
        Path, typer.Argument(metavar="JOB", help="Its parallelism, placement and sizes, as YAML.")
    ],
    as_json: AsJson = False,
) -> None:
    """Estimate a training job's iteration time, and whether circuits should follow its phases."""
    from hybrid_dcn.traffic.training_job import TrainingJob
    from topologies.file import load_fabric, load_settings

    fabric, described = load_fabric(fabric_file), load_settings(job_file, TrainingJob)
    try:
        described.phases(fabric)
    except InputError as error:
        raise InputError(f"{job_file}: {error}") from None
    from hybrid_dcn.planning.iteration import best_of, iterations
    from hybrid_dcn.planning.planners import Planner

    with warming_up():
        found = iterations(fabric, described, Planner.of(fabric.control))
    best = best_of(found)
    if as_json:
        options = {
            name: {"iteration_s": one.seconds} | one._asdict() for name, one in found.items()
        }
        print(json.dumps({"iteration_s": found[best].seconds, "choice": best, "options": options}))
    else:
        print(_table(found))
        print(f"\n{ADVICE[best]}: an iteration of {described.gpus} GPUs takes", end=" ")
        print(f"{found[best].seconds:.4g} s.")


def _table(found: dict[str, "Iteration"]) -> str:
    columns = ["iteration", "compute", *found["port bound"].phases_s, "changing", "changes"]
    lines = [f"{'seconds':12}" + "".join(f"{column:>11}" for column in columns)]
    for name, one in found.items():
        seconds = one.seconds, one.compute_s, *one.phases_s.values(), one.changing_s
        lines.append(f"{name:12}" + "".join(f"{s:11.4g}" for s in seconds) + f"{one.changes:11}")
    return "\n".join(lines)
