"""KD-NO's service cycle as a Gymnasium environment, with the paper's action and reward."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from gymnasium import Env, spaces

from hybrid_dcn.base.errors import InputError
from hybrid_dcn.domain.network import Network
from hybrid_dcn.orchestration import scenarios
from hybrid_dcn.orchestration.cycles import carry_out, topologies_of
from hybrid_dcn.orchestration.problem import Action, Problem
from hybrid_dcn.orchestration.state import load_problem
from topologies import Fabric

Observation = dict[str, np.ndarray]
MOST = 16  # observed loads are cut off at this many times their limit


class VmMovesEnv(Env[Observation, np.ndarray]):
    """An action is a server for each VM, and then the number of one of `topologies`.

    It is legalised as any planner's is, and the reward is minus Eq. 1. `states` are state files,
    one for each cycle: the first gives the placement, and the later ones only loads, traffic and
    rules. With a single file or none, a cluster's loads vary at random for `cycles` cycles.
    """

    def __init__(self, fabric: Fabric, states: Sequence[str | Path] = (), cycles: int = 18) -> None:
        if isinstance(states, str | Path):
            states = [states]
        self._known = [replace(load_problem(Path(path), fabric), ahead=None) for path in states]
        network = self._known[0].network if self._known else Network.of(fabric)
        self.topologies = topologies_of(network)
        self._draw = scenarios.one_size(self._known[:1], network)
        self._cycles = len(self._known) if len(self._known) > 1 else cycles
        first = self._draw(np.random.default_rng(0))
        for path, known in zip(states, self._known, strict=True):
            if (known.vms, known.servers) != (first.vms, first.servers):
                raise InputError(f"{path}: its VMs and servers are not those of {states[0]}")
        vms, servers, racks = len(first.vms), len(first.servers), network.racks
        if not vms or cycles < 1:
            raise InputError("there must be at least one VM, and one cycle")
        self.action_space = spaces.MultiDiscrete([*[servers] * vms, len(self.topologies)])
        self.observation_space = spaces.Dict(  # type: ignore[assignment]
            server=spaces.MultiDiscrete([servers] * vms),
            rack=spaces.MultiDiscrete([racks] * servers),
            load=spaces.Box(0, MOST, (vms, 2)),
            traffic=spaces.Box(0, MOST, (vms, vms)),
            lit=spaces.MultiBinary([racks, racks]),
        )

    def reset(
        self, *, seed: int | None = None, options: dict[str, object] | None = None
    ) -> tuple[Observation, dict[str, object]]:
        super().reset(seed=seed)
        self._cluster = self._known[0] if self._known else self._draw(self.np_random)
        self._problem, self._done = self._cluster, 0
        return _observation(self._problem), {}

    def step(self, action: np.ndarray) -> tuple[Observation, float, bool, bool, dict[str, object]]:
        chosen = np.asarray(action)
        if chosen not in self.action_space:
            raise InputError(f"the action is not in {self.action_space}")
        cycle = carry_out(self._problem, Action(chosen[:-1].copy(), self.topologies[chosen[-1]]))
        self._done += 1
        if len(self._known) > 1:
            self._problem = cycle.then(self._known[self._done % self._cycles])
        else:
            self._problem = cycle.then(scenarios.varied(self.np_random, self._cluster))
        info = {key: getattr(cycle.outcome, key) for key in ("hot_spots", "moves", "rewired")}
        return _observation(self._problem), cycle.reward, False, self._done >= self._cycles, info


def _observation(problem: Problem) -> Observation:
    """Loads are over the servers' mean limit, and traffic over the mean electrical port's."""
    traffic = np.zeros((len(problem.vms),) * 2)
    traffic[problem.src, problem.dst] = problem.bytes / problem.electrical_budget.mean()
    lit = np.zeros((problem.network.racks,) * 2, np.int8)
    for a, b, _ in problem.circuits:
        lit[a, b] = lit[b, a] = 1
    load = problem.load / (problem.limit.mean(axis=0) + 1e-9)
    return {
        "server": problem.home.copy(),
        "rack": problem.rack.copy(),
        "load": load.clip(0, MOST).astype(np.float32),
        "traffic": traffic.clip(0, MOST).astype(np.float32),
        "lit": lit,
    }
