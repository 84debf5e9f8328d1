"""KD-NO's Algorithm 1: DDPG on the cycles that really happened.

Each cycle, the acting agent (NOA) takes an action, which is legalised and carried out. The state,
that action, its reward and the next cycle's state go into the experience database (ED). The
substitute agent (NOSA) trains on batches from there by Eqs. 18 to 20, against target networks that
follow it slowly. After some iterations its weights go to the NOA by Eq. 21. Nothing is learned from
any action but those that were taken.
"""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Callable
from copy import deepcopy
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from hybrid_dcn.base.checkpoint import Checkpoint, tensors_of
from hybrid_dcn.base.errors import InputError
from hybrid_dcn.orchestration import scenarios
from hybrid_dcn.orchestration.agent import PAPER
from hybrid_dcn.orchestration.cost import circuit_budget
from hybrid_dcn.orchestration.cycles import Cycle, carry_out, topologies_of
from hybrid_dcn.orchestration.problem import Action, Problem
from hybrid_dcn.training.fitting import seeded
from hybrid_dcn.training.run import Run
from models.ddpg import Actions, Actor, Ddpg, States, soft_update

MAX_VMS, MAX_SERVERS = 32, 16  # the critic's gradient takes the square of their product in memory
# The paper gives none of the values below.
DISCOUNT = 0.3  # kappa; a higher one looks further ahead, and makes the critic's target noisier
TAU = 0.01  # Eq. 21: the share of its own weights that the NOA keeps
ITERATIONS_AN_UPDATE = 10  # of the NOSA, between two updates of the NOA
ITERATIONS_A_CYCLE = 2
TARGET_SHARE = 0.02  # how far the target networks move in an iteration
NOISE = 1.5  # on the actor's scores; more explores more, and makes more needless moves
TEMPERATURE = 0.1  # the worth of entropy, without which the shares saturate and stop learning
BATCH, FIRST_BATCH = 32, 4
ACTOR_RATE, CRITIC_RATE = 0.002, 0.01  # an actor that outruns its critic settles on its mistakes
EXPERIENCE_KEPT = 10_000
CYCLES_A_CLUSTER = 8  # in `train_ddpg`, before another cluster is drawn


def encode(problem: Problem) -> States:
    """As a batch of one."""
    vms, servers, racks = len(problem.vms), len(problem.servers), problem.network.racks
    if vms > MAX_VMS or servers > MAX_SERVERS:
        limits = f"{MAX_VMS} VMs on {MAX_SERVERS} servers"
        raise InputError(f"the paper's DDPG takes at most {limits}; use the shipped agent")
    unit, traffic, kept_apart = problem.electrical_budget.mean(), *np.zeros((2, vms, vms))
    traffic[problem.src, problem.dst] = problem.bytes / unit
    for vm, others in enumerate(problem.kept_apart):
        kept_apart[vm, others] = 1
    choices = [circuit_budget(problem, each) for each in topologies_of(problem.network)]
    parts = (
        np.eye(servers)[problem.home],
        problem.load,
        problem.limit + 1e-9,
        problem.footprint,
        problem.room * (1 + 1e-6),  # for single precision
        ~problem.fixed[:, None] & ~problem.closed,
        kept_apart,
        traffic,
        np.eye(racks)[problem.rack],
        problem.electrical_budget / unit,
        circuit_budget(problem, problem.circuits) / unit,
        np.array(choices) / unit,
    )
    return States(*map(_batch_of_one, parts))


def _batch_of_one(array: np.ndarray) -> Tensor:
    return torch.from_numpy(array[None] if array.dtype == bool else array[None].astype(np.float32))


def act(actor: Actor, problem: Problem, explore: np.random.Generator | None = None) -> Action:
    """Line 4 of Algorithm 1."""
    if not problem.vms:
        return Action(problem.home, problem.circuits)
    device, noise = next(actor.parameters()).device, None
    states = States(*(part.to(device) for part in encode(problem)))
    if explore:
        shapes = states.home.shape, states.topologies.shape[:2]
        servers, wiring = (torch.tensor(explore.normal(0, NOISE, s), device=device) for s in shapes)
        noise = servers, wiring
    choice = actor.choose(states, noise)
    placement = choice.actions.placement[0].argmax(-1).cpu().numpy()
    return Action(placement, topologies_of(problem.network)[int(choice.topology)])


class _Experience(NamedTuple):
    state: States
    action: Actions
    reward: Tensor
    following: States


class DdpgLearner:
    """The NOA, the NOSA and their experience."""

    def __init__(self, run: Run, start: Checkpoint | None = None) -> None:
        with seeded(run.seed):
            self.noa = (start.load_into(Ddpg()) if start else Ddpg()).to(run.device)
        self._nosa, self._target = deepcopy(self.noa), deepcopy(self.noa)
        rates = (self._nosa.actor, ACTOR_RATE), (self._nosa.critic, CRITIC_RATE)
        groups = [{"params": part.parameters(), "lr": rate} for part, rate in rates]
        self._optimiser = torch.optim.Adam(groups, foreach=True)
        self._rng, self._device = np.random.default_rng(run.seed), run.device
        self._experience: dict[object, deque[_Experience]] = defaultdict(
            lambda: deque(maxlen=EXPERIENCE_KEPT)
        )  # by shape, since a batch has one
        self._last: Cycle | None = None
        self.iterations = 0

    def act(self, problem: Problem) -> Action:
        """With no noise."""
        return act(self.noa.actor, problem)

    def cycle(self, problem: Problem, follows: bool = True) -> Cycle:
        """Lines 3 to 7, and a cycle's share of the training. The caller carries out the result.

        `follows`: the state is the one that the last cycle led to.
        """
        if self._last and follows:
            self.remember(self._last.problem, self._last.action, self._last.reward, problem)
        self.train(ITERATIONS_A_CYCLE)
        self._last = carry_out(problem, act(self.noa.actor, problem, self._rng))
        return self._last

    def remember(self, problem: Problem, action: Action, reward: float, following: Problem) -> None:
        state, after = encode(problem), encode(following)
        placement = np.eye(len(problem.servers))[action.placement]
        circuits = circuit_budget(problem, action.circuits) / problem.electrical_budget.mean()
        taken = Actions(_batch_of_one(placement), _batch_of_one(circuits))
        shapes = tuple(part.shape for part in (*state, *after))
        scaled = torch.tensor([reward / problem.weights.hot_spot])
        self._experience[shapes].append(_Experience(state, taken, scaled, after))

    def train(self, iterations: int) -> None:
        """Lines 12 to 17."""
        groups = list(self._experience.values())
        sizes = np.array([len(group) for group in groups])
        for _ in range(iterations if sizes.sum() >= FIRST_BATCH else 0):
            group = groups[self._rng.choice(len(groups), p=sizes / sizes.sum())]
            self._optimiser.zero_grad()
            self._loss([group[n] for n in self._rng.integers(len(group), size=BATCH)]).backward()
            self._optimiser.step()
            soft_update(self._target, self._nosa, TARGET_SHARE)
            self.iterations += 1
            if self.iterations % ITERATIONS_AN_UPDATE == 0:
                soft_update(self.noa, self._nosa, 1 - TAU)

    def checkpoint(self, **notes: object) -> Checkpoint:
        return Checkpoint(PAPER, tensors_of(self.noa), notes=notes)

    def _loss(self, batch: list[_Experience]) -> Tensor:
        def joined(rows: list[tuple[Tensor, ...]]) -> list[Tensor]:
            return [torch.cat(parts).to(self._device) for parts in zip(*rows, strict=True)]

        states = States(*joined([each.state for each in batch]))
        following = States(*joined([each.following for each in batch]))
        taken = Actions(*joined([each.action for each in batch]))
        (rewards,) = joined([(each.reward,) for each in batch])
        nosa, target = self._nosa, self._target
        with torch.no_grad():
            later = target.critic.value(following, target.actor.choose(following).actions)
        loss = (rewards + DISCOUNT * later - nosa.critic.value(states, taken)).square().mean()
        choice = nosa.actor.choose(states)
        gradients = nosa.critic.gradient(states, choice.actions)
        for log_shares, gradient in zip(nosa.actor(choice), gradients, strict=True):
            worth = log_shares.exp() * (gradient - TEMPERATURE * log_shares)
            loss = loss - worth.sum() / len(batch)
        return loss


def train_ddpg(draw: Callable[[np.random.Generator], Problem], steps: int, run: Run) -> Checkpoint:
    """Runs Algorithm 1 for `steps` iterations, on simulated clusters whose loads vary by cycle."""
    learner, rng, rewards = DdpgLearner(run), np.random.default_rng(2**32 + run.seed), []
    advance = run.bar("DDPG", steps)
    while learner.iterations < steps:
        problem = cluster = replace(draw(rng), ahead=None)
        for nth in range(CYCLES_A_CLUSTER):
            before, cycle = learner.iterations, learner.cycle(problem, follows=nth > 0)
            problem = cycle.then(scenarios.varied(rng, cluster))
            rewards.append(cycle.reward)
            advance(learner.iterations - before)
    parts = np.array_split(rewards, min(len(rewards), 10)) if rewards else []
    run.curves["agent"] = [{"step": n, "cost": -float(p.mean())} for n, p in enumerate(parts)]
    return learner.checkpoint(steps=steps, seed=run.seed, cycles=len(rewards))
