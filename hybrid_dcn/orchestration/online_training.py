"""Algorithm 1's background thread, in a process of its own. It never touches the cluster.

The paper's DDPG trains on the journal's transitions. The edit agent explores variations of the
journal's states, in simulation. Either way, the acting agent takes the new weights only if they
lower its cost on states that the training did not see.
"""

from __future__ import annotations

import os
from dataclasses import replace
from itertools import pairwise
from pathlib import Path

import numpy as np

from hybrid_dcn.base.checkpoint import Checkpoint, save_checkpoint, tensors_of
from hybrid_dcn.base.errors import InputError
from hybrid_dcn.domain.network import Network
from hybrid_dcn.orchestration import agent, scenarios
from hybrid_dcn.orchestration.cycles import mean_cost
from hybrid_dcn.orchestration.ddpg import DdpgLearner
from hybrid_dcn.orchestration.edit_training import EditLearner
from hybrid_dcn.orchestration.journal import Journal
from hybrid_dcn.orchestration.problem import Action, Problem
from hybrid_dcn.orchestration.state import State, named_circuits, problem_of
from hybrid_dcn.training.run import Run, best_device
from models.ddpg import soft_update
from models.edit_agent import EditActorCritic
from topologies import Fabric

STATES, FEWEST_STATES = 32, 8
MADE_UP = 100  # held-out states besides the journal's, so that the edit agent stays general
STEPS, RATE = 300, 0.001
BLEND = 0.5  # the share of the new weights in the edit agent's, which steadies it


class OnlineTrainer:
    def __init__(self, fabric: Fabric, folder: Path) -> None:
        assert fabric.orchestration
        self._model = Path(fabric.orchestration.model) if fabric.orchestration.model else None
        self._fabric, self._network, self._journal = fabric, Network.of(fabric), Journal(folder)
        self._file = agent.learned_file(folder, self._model)

    def lower_priority(self) -> None:
        """Drops to the lowest CPU priority."""
        os.nice(19)

    def train(self, seed: int, steps: int = STEPS) -> bool:
        """Trains once, and says whether the acting agent changed."""
        acting = agent.load_agent(self._file if self._file.exists() else self._model)
        train = self._train_ddpg if acting.kind == agent.PAPER else self._train_edits
        if not (result := train(acting, steps, Run(seed, device=best_device()))):
            return False
        trained, held_out = result
        old, new = (mean_cost(agent.agent_of(each), held_out) for each in (acting, trained))
        if new < old:
            notes = {"lessons": acting.notes.get("lessons", 0) + 1, "cost": [old, new]}
            save_checkpoint(self._file, replace(trained, notes=notes))
        return new < old

    def _train_ddpg(
        self, acting: Checkpoint, steps: int, run: Run
    ) -> tuple[Checkpoint, list[Problem]] | None:
        transitions = self._transitions()
        if len(transitions) < FEWEST_STATES:
            return None
        learner, split = DdpgLearner(run, acting), len(transitions) * 3 // 4
        for transition in transitions[:split]:
            learner.remember(*transition)
        learner.train(steps)
        return learner.checkpoint(), [problem for problem, *_ in transitions[split:]]

    def _transitions(self) -> list[tuple[Problem, Action, float, Problem]]:
        """Those whose action the next state bears out: advice may wait, and a migration fail."""
        found = []
        cycles = [
            (self._problem(state), report, reward)
            for state, report, reward in self._journal.experience()
        ]
        for (problem, report, reward), (following, _, _) in pairwise(cycles):
            if not (problem and following and problem.vms and problem.servers == following.servers):
                continue
            now = dict(zip(following.vms, np.take(following.servers, following.home), strict=True))
            if problem.vms == following.vms and report.placement == now:
                circuits = named_circuits(self._fabric, self._network, report.circuits)
                found.append((problem, Action(following.home, circuits), reward, following))
        return found

    def _train_edits(
        self, acting: Checkpoint, steps: int, run: Run
    ) -> tuple[Checkpoint, list[Problem]] | None:
        stored = map(self._problem, self._journal.states_with_cost(STATES))
        problems, rng = [each for each in stored if each], np.random.default_rng(run.seed)
        if len(problems) < FEWEST_STATES:
            return None
        held_out = problems[::2] + [scenarios.small_problem(rng) for _ in range(MADE_UP)]
        learner = EditLearner(scenarios.mixture(problems[1::2]), acting, run.seed)
        learner.train(steps, held_out, run, RATE, checks=2)
        blend = acting.load_into(EditActorCritic(learner.model.settings))
        soft_update(blend, learner.model.cpu(), BLEND)
        return replace(acting, tensors=tensors_of(blend)), held_out

    def _problem(self, state: State) -> Problem | None:
        try:
            circuits = named_circuits(self._fabric, self._network, state.circuits)
            return problem_of(state, self._network, circuits)
        except InputError:  # it dates from before the fabric was rewired
            return None
