"""The acting agent (NOA). It needs NumPy alone, and never adds noise to its choice."""

from __future__ import annotations

import zlib
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np

import models
from hybrid_dcn.base.checkpoint import Checkpoint, load_checkpoint
from hybrid_dcn.base.errors import InputError
from hybrid_dcn.orchestration.cost_state_setup import action_of, make_cost_state
from hybrid_dcn.orchestration.legal import repair
from hybrid_dcn.orchestration.options import FEATURES, STOP, apply, survey
from hybrid_dcn.orchestration.problem import Action, Problem
from models.edits import LAYERS, edit_scores, weight_shapes

KIND = "ddpg"
AGENT_FILE = "ddpg.safetensors"
SHIPPED = Path(models.__file__).with_name(AGENT_FILE)
WINDOW = 128

Weights = Mapping[str, np.ndarray]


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
        count, seen = survey(self.costs, self._cursor, span, self._edits, self.rows)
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


def act(actor: Weights, problem: Problem) -> Action:
    episode = Episode(problem)
    while not episode.done:
        episode.take(int(edit_scores(np, actor, episode.look()).argmax()))
    return episode.action()


def actor_of(tensors: Weights) -> Weights:
    return {name: tensors[f"actor.{name}"] for name in LAYERS}


def load_agent(model: Path | None) -> Checkpoint:
    """From a folder that `xweaver train-agent` wrote, or the file in it; or the shipped one."""
    path = SHIPPED if model is None else model / AGENT_FILE if model.is_dir() else model
    checkpoint = load_checkpoint(path, KIND)
    shapes = weight_shapes(FEATURES).items()
    expected = {f"{part}.{name}": shape for part in ("actor", "critic") for name, shape in shapes}
    if {name: tensor.shape for name, tensor in checkpoint.tensors.items()} != expected:
        raise InputError(f"{path}: made for another version of the agent; train it again")
    return checkpoint


def learned_file(state_folder: Path, model: Path | None) -> Path:
    """Where the live learner keeps what it has made of this model. Another model starts afresh."""
    checksum = zlib.crc32(load_agent(model).tensors["actor.first"].tobytes())
    return state_folder / f"ddpg-{checksum:08x}.safetensors"
