"""Training into a model folder, which a run that was killed picks up again."""

from __future__ import annotations

import csv
import hashlib
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from hybrid_dcn.base.checkpoint import save_checkpoint
from hybrid_dcn.base.files import whole_file
from hybrid_dcn.planning.proposal.folder import FPNN_FILE, identity, rates
from hybrid_dcn.training.pipeline import Trained, TrainingStages
from hybrid_dcn.training.run import Curve, Run

SCNN_FILE = "scnn.safetensors"
SCRATCH = ".training-"


def train_into(folder: Path, pipeline: TrainingStages, run: Run) -> Trained:
    """A model that is already there stays whole until the new one is finished."""
    scratch = folder / f"{SCRATCH}{_fingerprint(pipeline, run)}"
    scratch.mkdir(parents=True, exist_ok=True)
    trained = pipeline.train(replace(run, scratch=scratch))
    if run.rank == 0:
        if trained.scnn:
            save_checkpoint(folder / SCNN_FILE, trained.scnn)
        else:
            (folder / SCNN_FILE).unlink(missing_ok=True)
        save_checkpoint(folder / FPNN_FILE, trained.fpnn)
        _write_curves(run.curves, folder)
        for finished_or_stale in folder.glob(f"{SCRATCH}*"):
            shutil.rmtree(finished_or_stale)
    return trained


def _fingerprint(pipeline: TrainingStages, run: Run) -> str:
    """Work is resumed only for the same inputs."""
    network, recipe = pipeline.network, pipeline.recipe
    limits = [(sorted(pairs), limit) for pairs, limit in network.limits]
    digest = hashlib.sha256(repr((identity(network), rates(network), limits)).encode())
    digest.update(repr((recipe, run.seed)).encode())
    for array in (pipeline.series, pipeline.own_features, *(pipeline.measured or ())[:3]):
        digest.update(np.ascontiguousarray(array).data)
    if (objective_file := Path(recipe.objective.rpartition(":")[0]).expanduser()).is_file():
        digest.update(objective_file.read_bytes())
    return digest.hexdigest()[:16]


def _write_curves(curves: dict[str, Curve], folder: Path) -> None:
    lines = {
        (stage, name): [(point["step"], point[name]) for point in curve]
        for stage, curve in curves.items()
        for name in curve[0]
        if name != "step"
    }
    with whole_file(folder / "curves.csv") as partial, partial.open("w", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["model", "figure", "step", "value"])
        writer.writerows([*key, *point] for key, points in lines.items() for point in points)
    figure = Figure(figsize=(3.6 * len(lines) + 1, 3.2), layout="constrained")
    for nth, ((stage, name), points) in enumerate(lines.items(), 1):
        axes = figure.add_subplot(1, len(lines), nth, title=f"{stage}, held out")
        axes.plot(*zip(*points, strict=True), marker=".")
        axes.set(xlabel="step", ylabel=name, yscale="log" if name in ("loss", "gap") else "linear")
    with whole_file(folder / "curves.png") as partial:
        figure.savefig(partial, dpi=110)
