"""Training the edit agent: it explores simulated states, and learns from a replay of its edits."""

from __future__ import annotations

from collections.abc import Sequence
from copy import deepcopy
from dataclasses import asdict
from functools import partial

import numpy as np
import torch

from hybrid_dcn.base.checkpoint import Checkpoint, tensors_of
from hybrid_dcn.orchestration import cost_state as costs
from hybrid_dcn.orchestration.agent import EDITS
from hybrid_dcn.orchestration.cycles import mean_cost
from hybrid_dcn.orchestration.edit_agent import Episode, Scorer, act, numpy_scorer
from hybrid_dcn.orchestration.options import FEATURES
from hybrid_dcn.orchestration.problem import Problem
from hybrid_dcn.orchestration.scenarios import Draw
from hybrid_dcn.training.fitting import Schedule, fit
from hybrid_dcn.training.run import Run
from models.ddpg import soft_update
from models.edit_agent import EditActorCritic, EditSettings, Experience, Offer

WINDOW = 64
REPLAY_STATES = 30_000
EDITS_A_STEP = 24  # explored for each gradient step
EDITS_AN_EPISODE = 16
RANDOM_EDITS = 0.15
EDIT_COST = 0.01  # so that an edit which changes nothing is worse than stopping
BATCH, RATE, HELD_OUT = 96, 0.004, 300


class Replay:
    """A ring of the states met while exploring. Each is followed by the one that it led to."""

    def __init__(self) -> None:
        self._rows = np.zeros((REPLAY_STATES, WINDOW, FEATURES), np.float16)
        self._count, self._edit = np.ones(REPLAY_STATES, int), np.zeros(REPLAY_STATES, int)
        self._reward = np.zeros(REPLAY_STATES, np.float32)
        self.added = 0

    def add(self, rows: np.ndarray, count: int, edit: int, reward: float) -> None:
        at = self.added % REPLAY_STATES
        self._rows[at] = torch.from_numpy(rows).half().numpy()
        self._count[at], self._edit[at], self._reward[at] = count, edit, reward
        self.added += 1

    def sample(self, rng: np.random.Generator, size: int, device: torch.device) -> Experience:
        def rows(array: np.ndarray, at: np.ndarray) -> torch.Tensor:
            return torch.from_numpy(array[at]).to(device)

        at = rng.integers(min(self.added, REPLAY_STATES), size=size)
        state, after = (
            Offer(rows(self._rows, each).float(), rows(self._count, each))
            for each in (at, (at + 1) % REPLAY_STATES)
        )
        return Experience(state, rows(self._edit, at), rows(self._reward, at), after)


class EditLearner:
    def __init__(self, draw: Draw, start: Checkpoint | None = None, seed: int = 0) -> None:
        self.model = EditActorCritic(EditSettings(FEATURES), seed)
        if start:
            start.load_into(self.model)
        self._draw, self._target, self._replay = draw, deepcopy(self.model), Replay()

    @property
    def scorer(self) -> Scorer:
        return numpy_scorer(tensors_of(self.model))

    def train(
        self,
        steps: int,
        held_out: Sequence[Problem],
        run: Run,
        rate: float = RATE,
        checks: int = 10,
    ) -> None:
        """Ends with the weights that did best on `held_out`, which may be those it began with."""

        def validate() -> dict[str, float]:
            return {"cost": mean_cost(partial(act, self.scorer), held_out)}

        schedule = Schedule(steps, BATCH, rate, checks)
        self._target.to(run.device)
        fit("agent", self.model, self._loss, validate, schedule, run)

    def _loss(self, rng: np.random.Generator, size: int) -> torch.Tensor:
        enough = max(self._replay.added + EDITS_A_STEP, 4 * size)
        score = self.scorer
        while self._replay.added < enough:
            self._explore(rng, score)
        soft_update(self._target, self.model, self.model.settings.target_rate)
        device = self.model.actor["first"].device
        return self.model.loss(self._replay.sample(rng, size, device), self._target)

    def _explore(self, rng: np.random.Generator, score: Scorer) -> None:
        """Every episode ends with a stop, whose value needs no next state."""
        episode = Episode(self._draw(rng), WINDOW)
        for left in reversed(range(EDITS_AN_EPISODE)):
            scores = score(episode.look())
            trust = rng.random() > RANDOM_EDITS
            edit = int((trust * scores + rng.gumbel(size=len(scores))).argmax()) if left else 0
            before = costs.cost(episode.costs)
            episode.take(edit)
            reward = before - costs.cost(episode.costs) - EDIT_COST
            self._replay.add(episode.rows, len(scores), edit, reward)
            if not edit:
                return


def train_edit_agent(
    draw: Draw, steps: int, run: Run, start: Checkpoint | None = None
) -> Checkpoint:
    learner, rng = EditLearner(draw, start, run.seed), np.random.default_rng(2**32 + run.seed)
    if steps:
        learner.train(steps, [draw(rng) for _ in range(min(HELD_OUT, steps))], run)
    notes = {"steps": steps, "seed": run.seed, "curves": run.curves}
    return Checkpoint(EDITS, tensors_of(learner.model), asdict(learner.model.settings), notes=notes)
