"""The edit agent, which is the shipped one: it builds an action by edits, and never adds noise.

It is not the paper's DDPG (see ddpg.py). One network scores every edit on offer, so the same
weights serve a cluster of any size.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial

import numpy as np

from hybrid_dcn.orchestration.cost_state_setup import action_of, make_cost_state
from hybrid_dcn.orchestration.legal import repair
from hybrid_dcn.orchestration.options import FEATURES, STOP, apply, list_edits
from hybrid_dcn.orchestration.problem import Action, Problem
from models.edits import LAYERS, edit_scores

WINDOW = 128  # edits on offer at once; more lets it compare more, and takes longer for each

Scorer = Callable[[np.ndarray], np.ndarray]  # from [edits, features] to [edits]


class Episode:
    """An action being built, edit by edit, from the placement that the rules call for.

    The agent works on as many VMs as fit its window until it stops, and then on the next ones.
    """

    def __init__(self, problem: Problem, window: int = WINDOW) -> None:
        self._problem = problem = replace(problem, ahead=None)  # the agent answers Eq. 1
        self.costs = make_cost_state(problem, Action(repair(problem), problem.circuits))
        self.rows = np.zeros((window, FEATURES), np.float32)
        self._edits = np.zeros((window, 3), np.int64)
        self._cursor = self._passed_over = self._span = 0
        self.done = not problem.vms

    def look(self) -> np.ndarray:
        """The features of the edits on offer."""
        span = self._span or len(self._problem.vms)
        count, seen = list_edits(self.costs, self._cursor, span, self._edits, self.rows)
        self._span = self._span or seen
        return self.rows[:count]

    def take(self, choice: int) -> None:
        """Stopping ends the episode once every VM has been offered since the last edit."""
        kind, what, where = self._edits[choice].tolist()
        apply(self.costs, kind, what, where)
        self._passed_over = self._passed_over + self._span if kind == STOP else 0
        self.done = self._passed_over >= len(self._problem.vms)
        if kind == STOP:
            self._cursor, self._span = self._cursor + self._span, 0

    def action(self) -> Action:
        return action_of(self._problem, self.costs.vms["server"], self.costs.ports)


def act(score: Scorer, problem: Problem) -> Action:
    episode = Episode(problem)
    while not episode.done:
        episode.take(int(score(episode.look()).argmax()))
    return episode.action()


def numpy_scorer(tensors: Mapping[str, np.ndarray]) -> Scorer:
    return partial(edit_scores, np, {name: tensors[f"actor.{name}"] for name in LAYERS})
