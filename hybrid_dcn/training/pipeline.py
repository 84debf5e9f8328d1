"""One fabric's training, from its traffic to its models.

The xWeaver paper's pipeline has three stages: the SCNN learns the score from simulated samples
(section 4.1), Algorithm 1 labels each matrix under that score (4.2), and the FPNN and the CRF learn
from the labels (5). `scorer="scnn"` with `labels="search"` runs exactly that. By default the exact
score takes the SCNN's place, and where topologies can be listed, trying them all takes the place of
Algorithm 1. Fabrics that are too large for the paper's FPNN fine-tune the size-free one instead.
"""

from __future__ import annotations

from copy import deepcopy
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch

from hybrid_dcn.base.checkpoint import Checkpoint, tensors_of
from hybrid_dcn.base.errors import InputError
from hybrid_dcn.domain.network import Network
from hybrid_dcn.planning.decode import Draft
from hybrid_dcn.planning.matching import edmonds
from hybrid_dcn.planning.objectives import load_objective
from hybrid_dcn.planning.plugins import is_plugin, load_function
from hybrid_dcn.planning.problem import deliverable
from hybrid_dcn.planning.proposal import load_proposer, proposer_of
from hybrid_dcn.planning.proposal.folder import PAPER, SIZE_FREE, identity, load_fpnn, rates
from hybrid_dcn.planning.proposal.paper import Mapping, layout_of, listed
from hybrid_dcn.planning.search import Beam
from hybrid_dcn.training.fitting import Schedule, seeded
from hybrid_dcn.training.labelling import label_by_search, label_listed
from hybrid_dcn.training.policy_gradient import TrainingTask, fine_tuning, improve
from hybrid_dcn.training.recipe import Recipe
from hybrid_dcn.training.run import Run
from hybrid_dcn.training.samples import BLOCK, Scored, read_measurements, simulate
from hybrid_dcn.training.scoring import Exact, Score, log_of
from hybrid_dcn.training.supervised import (
    TIED,
    Learned,
    scoring_figures,
    train_mapping,
    train_scorer,
)
from models.scnn import Scnn

MAX_PAPER_RACKS = 64  # the SCNN and the paper's FPNN work on every pair of racks
ENOUGH_MATRICES = 500  # for the paper's FPNN to be the default
MAX_HELD_OUT = 2000
SAMPLES = 250_000
MAX_SAMPLED_PAIRS = 2_500_000_000  # their matrices then take 1 GB
# Budgets and costs, in exact scores of ECMP's bottleneck on 8 racks.
LABEL_SCORES = 10_000_000
COMPARE_SCORES = 500_000
SLOW_SCORE = 30  # any other score
PROPOSING = 100  # the three proposals that are compared on a matrix
LEAST_COMPARED = 16
RATE = 0.005  # the learning rate at its peak
OWN_FEATURE_SCALE = (
    30  # so that a user's feature can outweigh the trained network within a few steps
)


@dataclass(frozen=True, eq=False)
class Trained:
    fpnn: Checkpoint
    scnn: Checkpoint | None = None

    @property
    def figures(self) -> dict[str, float]:
        """On the held-out matrices."""
        return {**(self.scnn.notes if self.scnn else {}), **self.fpnn.notes}


class TrainingStages:
    """The last tenth of the series is held out, so the figures are about traffic yet to come."""

    def __init__(self, network: Network, series: np.ndarray, recipe: Recipe) -> None:
        self.network, self.recipe = network, recipe
        self.series = deliverable(network, series.astype(np.float32, copy=False))
        busy = self.series[self.series.any(axis=(1, 2))]
        if not len(busy):
            raise InputError("the traffic has no bytes from one rack to another to learn from")
        if not Draft(network).open_pairs().any():
            raise InputError("the fabric has no optical ports to choose circuits for")
        held = int(np.clip(len(busy) // 10, 1, MAX_HELD_OUT))
        self.training, self.held_out = busy[: max(1, len(busy) - held)], busy[-held:]
        load_objective(recipe.objective)  # so that a mistake in it shows before any work
        self.exact = Exact(recipe.routing, recipe.objective)
        self.own_features = _own_features(network, recipe.features)
        path = recipe.measured
        self.measured = read_measurements(path, network, self.series) if path else None
        self._check_recipe()

    def _check_recipe(self) -> None:
        if (self.wants_paper or self.learns_score) and self.network.racks > MAX_PAPER_RACKS:
            raise InputError(
                f"the SCNN and the paper's FPNN take at most {MAX_PAPER_RACKS} racks; "
                "use --fpnn size-free with --scorer exact"
            )
        if (self.recipe.samples or 0) > (most := MAX_SAMPLED_PAIRS // self.network.racks**2):
            raise InputError(f"--samples: at most {most:,} fit in memory for this many racks")
        if self.recipe.labels == "brute-force" and not listed(self.network):
            raise InputError("this fabric has too many topologies to list; use --labels search")

    @property
    def learns_score(self) -> bool:
        return self.recipe.scorer == "scnn" or self.recipe.measured is not None

    @cached_property
    def wants_paper(self) -> bool:
        if self.recipe.fpnn != "auto":
            return self.recipe.fpnn == "paper"
        if self.recipe.labels != "auto":  # no other model learns from labels
            return True
        return len(self.training) >= ENOUGH_MATRICES and listed(self.network) is not None

    @property
    def batch(self) -> int:
        return int(np.clip(4096 // self.network.racks**2, 4, 64))

    def train(self, run: Run) -> Trained:
        if not (self.wants_paper or self.learns_score):
            return Trained(self._judged(self.train_size_free(self.exact, run), self.exact, run))
        scnn, figures = self.train_scnn(run)
        score = Learned(scnn) if self.learns_score else self.exact
        judge = score if self.measured else self.exact
        fpnn = None
        if self.wants_paper:
            fpnn = self._judged(self.train_paper(scnn, score, run), judge, run)
        if fpnn is None or (self.recipe.fpnn == "auto" and fpnn.notes["over shipped"] < 1):
            fpnn = self._judged(self.train_size_free(score, run), judge, run)
        return Trained(fpnn, Checkpoint("scnn", tensors_of(scnn), fits=self._fits(), notes=figures))

    def _judged(self, fpnn: Checkpoint, score: Score, run: Run) -> Checkpoint:
        settings = {**fpnn.settings, "objective": self.recipe.goal}
        notes = run.on_first_rank(lambda _: self.compare(fpnn, score))
        return replace(fpnn, settings=settings, notes=notes)

    def train_scnn(self, run: Run, start: Scnn | None = None) -> tuple[Scnn, dict[str, float]]:
        samples, held_out = self._samples(run)
        with seeded(run.seed):
            scnn = deepcopy(start) if start else Scnn(layout_of(self.network))
        steps = min(int(np.clip(samples.scores.size // 125, 300, 2000)), self.recipe.steps or 2000)
        batch = self.batch if self.measured else min(self.batch, BLOCK)
        train_scorer(scnn, samples, held_out, Schedule(steps, batch, RATE, checks=10), run)
        return scnn, {"SCNN within 5%": scoring_figures(scnn, held_out, "cpu")["within 5%"]}

    def _samples(self, run: Run) -> tuple[Scored, Scored]:
        if self.measured:
            held = max(2, len(self.measured.scores) // 10)
            return self.measured.rows(slice(-held)), self.measured.rows(slice(-held, None))
        affordable = SAMPLES * 64 // self.network.racks**2
        affordable //= 5 if self.recipe.routing == "weighted" else 1
        count = self.recipe.samples or min(affordable, SAMPLES, 50 * len(self.training))
        held = int(np.clip(count // 10, 10, 5000))
        other = replace(run, seed=run.seed + 1)
        return (
            simulate("simulating", self.network, self.training, self.exact, count, run),
            simulate("simulating tests", self.network, self.held_out, self.exact, held, other),
        )

    def label(self, score: Score, run: Run) -> tuple[Scored, Scored]:
        """As many of the newest training matrices as can be afforded, and held-out ones."""
        network, beam = self.network, Beam(*self.recipe.beam)
        topologies = listed(network)
        scores_each = len(topologies) if topologies else beam.width * beam.depth
        most = max(ENOUGH_MATRICES, self._affordable(LABEL_SCORES, scores_each, score))
        training = self.training[-most:]
        demands = np.concatenate([training, self.held_out[: most // 10]])
        if topologies:
            search = beam if self.recipe.labels == "search" else None
            labels = label_listed(network, demands, score, topologies, search, run)
        else:
            labels = label_by_search(network, demands, score, beam, run)
        return labels.rows(slice(len(training))), labels.rows(slice(len(training), None))

    def _affordable(self, budget: int, scores_each: int, score: Score) -> int:
        """How many matrices a budget pays for."""
        cost = scores_each * self.network.racks**2 / 64
        quick = score == Exact("ecmp") or (isinstance(score, Learned) and listed(self.network))
        return int(budget / cost / (1 if quick else SLOW_SCORE))

    def untrained_mapping(self, scnn: Scnn, run: Run) -> Mapping:
        """The FPNN's first layers are the SCNN's traffic tower (section 5.1)."""
        with seeded(run.seed):
            mapping = Mapping(layout_of(self.network), torch.tensor(self.own_features))
        mapping.fpnn.traffic.load_state_dict(scnn.traffic.state_dict())
        return mapping

    def train_paper(
        self, scnn: Scnn, score: Score, run: Run, start: Mapping | None = None
    ) -> Checkpoint:
        labels, held_out = self.label(score, run)
        mapping = deepcopy(start) if start else self.untrained_mapping(scnn, run)
        steps = self.recipe.steps or int(np.clip(len(labels.scores) // 4, 400, 3000))
        train_mapping(mapping, labels, held_out, Schedule(steps, self.batch, RATE), run)
        settings = {"own features": len(self.own_features), "rates": rates(self.network)}
        return Checkpoint(PAPER, tensors_of(mapping), settings, self._fits())

    def train_size_free(self, score: Score, run: Run) -> Checkpoint:
        weights = dict(load_fpnn(None, self.recipe.routing).tensors)
        if len(self.own_features):
            weights["own_links"] = OWN_FEATURE_SCALE * self.own_features.transpose(1, 2, 0)
            weights["own"] = np.zeros(len(self.own_features), np.float32)
        routing = self.recipe.routing
        task = TrainingTask.on(self.network, self.training, self.held_out, routing, score)
        weights = dict(improve(weights, task, fine_tuning(self.network, self.recipe.steps), run))
        return Checkpoint(SIZE_FREE, weights, fits=self._fits())

    def compare(self, fpnn: Checkpoint, score: Score) -> dict[str, float]:
        """How many times better than its peers the model is alone, and how near the optimum."""
        network, rows = self.network, []
        proposers = proposer_of(fpnn), load_proposer(None, self.recipe.routing), edmonds
        every = listed(network) or ()
        most = self._affordable(COMPARE_SCORES, len(every) + PROPOSING, score)
        for demand in self.held_out[-max(most, LEAST_COMPARED) :]:
            proposals = [propose(network, demand) for propose in proposers]
            rows.append(log_of(score(network, demand, [*proposals, *every])))
        ours, shipped, matched, *others = np.transpose(rows)
        figures = {
            "over Edmonds": float(np.exp((matched - ours).mean())),
            "over shipped": float(np.exp((shipped - ours).mean())),
        }
        if others:
            gaps = np.expm1(ours - np.min(others, axis=0))
            figures |= {"optimal": float((gaps < TIED).mean()), "gap": float(gaps.mean())}
        return figures

    def _fits(self) -> dict[str, object]:
        return identity(self.network) | {"routing": self.recipe.routing}


def _own_features(network: Network, names: tuple[str, ...]) -> np.ndarray:
    """Evaluated once and saved as numbers, so that a model folder never holds code."""
    racks = network.racks
    features = np.zeros((len(names), racks, racks), np.float32)
    for feature, name in zip(features, names, strict=True):
        if not is_plugin(name):
            raise InputError(f"--feature {name}: name it as FILE.py:FUNCTION")
        values = np.asarray(load_function(name)(network))
        numbers = values.shape == feature.shape and values.dtype.kind in "biuf"
        if not numbers or not np.isfinite(values).all():
            raise InputError(f"{name} must return {racks} by {racks} finite numbers")
        both_ways = values.astype(float) + values.T
        feature[:] = both_ways / (np.abs(both_ways).max() or 1)
    return features
