"""Algorithm 1's background thread, in a process of its own. It never touches the cluster."""

from __future__ import annotations

import os
from dataclasses import replace
from pathlib import Path

import numpy as np

from hybrid_dcn.base.checkpoint import save_checkpoint, tensors_of
from hybrid_dcn.base.errors import InputError
from hybrid_dcn.domain.network import Network
from hybrid_dcn.orchestration import agent, scenarios
from hybrid_dcn.orchestration.journal import Journal
from hybrid_dcn.orchestration.learning import Learner, mean_cost
from hybrid_dcn.orchestration.problem import Problem
from hybrid_dcn.orchestration.state import named_circuits, problem_of
from hybrid_dcn.training.run import Run
from models.ddpg import Ddpg
from topologies import Fabric

STATES, FEWEST_STATES, MADE_UP = 32, 8, 100
STEPS, RATE = 300, 0.001
SOFT_UPDATE = 0.5  # Eq. 21: the learner's share in the acting agent's new weights


class OnlineTrainer:
    def __init__(self, fabric: Fabric, folder: Path) -> None:
        assert fabric.orchestration
        self._model = Path(fabric.orchestration.model) if fabric.orchestration.model else None
        self._fabric, self._network, self._journal = fabric, Network.of(fabric), Journal(folder)
        self._file = agent.learned_file(folder, self._model)

    def give_way(self) -> None:
        os.nice(19)

    def study(self, seed: int, steps: int = STEPS) -> bool:
        """Explores round the stored states. The acting agent changes only if it gains by it."""
        problems = self._problems()
        if len(problems) < FEWEST_STATES:
            return False
        acting = agent.load_agent(self._file if self._file.exists() else self._model)
        rng = np.random.default_rng(seed)
        held_out = problems[::2] + [scenarios.small_problem(rng) for _ in range(MADE_UP)]
        learner = Learner(scenarios.mixture(problems[1::2]), acting, seed)
        learner.train(steps, held_out, Run(seed), RATE, checks=2)
        blend = acting.load_into(Ddpg(learner.model.settings))
        blend.follow(learner.model, SOFT_UPDATE)
        tensors = tensors_of(blend)
        old, new = (mean_cost(agent.actor_of(each), held_out) for each in (acting.tensors, tensors))
        if new < old:
            notes = {"lessons": acting.notes.get("lessons", 0) + 1, "cost": [old, new]}
            save_checkpoint(self._file, replace(acting, tensors=tensors, notes=notes))
        return new < old

    def _problems(self) -> list[Problem]:
        problems = []
        for state in self._journal.instructive_states(STATES):
            try:
                circuits = named_circuits(self._fabric, self._network, state.circuits)
                problems.append(problem_of(state, self._network, circuits))
            except InputError:  # it dates from before the fabric was rewired
                continue
        return problems
