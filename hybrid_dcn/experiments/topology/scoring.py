"""Figure 7: the SCNN beside three other scoring networks."""

from __future__ import annotations

import time
from collections.abc import Iterator

from hybrid_dcn.experiments.frame import Experiment, Panel, Point, Trial, claims
from hybrid_dcn.experiments.topology import lab
from hybrid_dcn.planning.proposal.paper import layout_of
from hybrid_dcn.traffic.patterns import generate
from hybrid_dcn.training.fitting import Schedule, seeded
from hybrid_dcn.training.pipeline import RATE
from hybrid_dcn.training.samples import TOPOLOGIES_A_MATRIX, simulate
from hybrid_dcn.training.scoring import Exact
from hybrid_dcn.training.supervised import train_scorer
from models.baselines import Fnn, Gnn, Sfnn
from models.scnn import Scnn

# The plainer networks are quicker a sample, so their batches hold more matrices.
NETWORKS = {"SCNN": (Scnn, 20), "SFNN": (Sfnn, 200), "FNN": (Fnn, 200), "GNN": (Gnn, 200)}
PAPER = {"SCNN": 0.987, "SFNN": 0.978, "FNN": 0.967, "GNN": 0.921}


def scoring_accuracy(trial: Trial) -> Iterator[Point]:
    network, run, count = lab.fat_tree(), trial.run(), trial.size(250_000, 20_000)
    demands = generate("random", 8, count // TOPOLOGIES_A_MATRIX, trial.seed).astype("f")
    samples = simulate("simulating", network, demands, Exact("ecmp", "mean-fct"), count, run)
    tenth = len(demands) // 10
    training, test = samples.rows(slice(-tenth)), samples.rows(slice(-tenth, None))
    for name, (kind, batch) in NETWORKS.items():
        with seeded(trial.seed):
            model = kind(layout_of(network))
        began, schedule = time.process_time(), Schedule(trial.size(2000, 350), batch, RATE, 10)
        curve = train_scorer(model, training, test, schedule, run)
        yield Point("time", name, "CPU seconds", time.process_time() - began)
        yield Point("final", name, "at the end", curve[-1]["within 5%"])
        for point in curve:
            yield Point("loss", name, point["step"], point["loss"])
            yield Point("accuracy", name, point["step"], point["within 5%"])


EXPERIMENTS = [
    Experiment(
        "fig7",
        "Scoring networks, on the simulated mean flow completion time",
        scoring_accuracy,
        {
            "loss": Panel("lines", "Test loss", "step", "squared error of the log", log=True),
            "accuracy": Panel("lines", "Test accuracy", "step", "share within 5%"),
            "final": Panel("table", "Share within 5%"),
            "time": Panel("table", "Training"),
        },
        claims("§6", {("final", name, "at the end"): share for name, share in PAPER.items()}),
        "The paper trains for 3 to 9 hours.",
    )
]
