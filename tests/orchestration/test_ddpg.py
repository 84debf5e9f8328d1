"""The paper's DDPG. These run on a GPU where there is one."""

import json
import subprocess
from dataclasses import replace

import numpy as np
import pytest
import torch
from helpers.clusters import FABRIC, decide, problem, ruled_state

from hybrid_dcn.base.checkpoint import save_checkpoint, tensors_of
from hybrid_dcn.base.errors import InputError
from hybrid_dcn.orchestration import agent, ddpg
from hybrid_dcn.orchestration.cycles import mean_cost
from hybrid_dcn.orchestration.deciders import Decider, Decision
from hybrid_dcn.orchestration.explain import explain
from hybrid_dcn.orchestration.hadoop import testbed_fabric as paper_fabric
from hybrid_dcn.orchestration.journal import Journal
from hybrid_dcn.orchestration.online_training import OnlineTrainer
from hybrid_dcn.orchestration.problem import CostWeights
from hybrid_dcn.orchestration.scenarios import draw_problem, star, varied
from hybrid_dcn.orchestration.state import State, state_of
from hybrid_dcn.training.run import Run, best_device
from topologies import save_fabric

RUN = Run(device=best_device())


def small(rng):
    return draw_problem(rng, star(4), 4, 6)


def test_it_learns_from_nothing_what_helps_on_clusters_that_it_never_saw():
    rng = np.random.default_rng(9)
    unseen = [small(rng) for _ in range(40)]
    still, best = (
        np.mean([Decider(FABRIC, name).decide(each).outcome.cost for each in unseen])
        for name in ("static", "exhaustive")
    )
    untrained, trained = (
        (still - mean_cost(agent.agent_of(ddpg.train_ddpg(small, steps, RUN)), unseen))
        / (still - best)
        for steps in (0, 300)
    )
    assert untrained < 0.2 and trained > 0.5


def test_the_stored_rewards_are_what_trains_it_and_the_noa_follows_only_now_and_then():
    def weights(reward, iterations):
        learner, state = ddpg.DdpgLearner(RUN), small(np.random.default_rng(0))
        for _ in range(ddpg.FIRST_BATCH):
            learner.remember(state, learner.act(state), reward, state)
        learner.train(iterations)
        return tensors_of(learner.noa)["critic.changes.bias"]

    period = ddpg.ITERATIONS_AN_UPDATE
    assert weights(-9, period) < weights(-9, period - 1) == weights(9, 0) < weights(9, period)


def test_the_critics_gradient_is_its_value_with_one_vm_moved():
    model, states = ddpg.Ddpg(), ddpg.encode(small(np.random.default_rng(0)))
    actions = model.actor.choose(states).actions
    by_server, _ = model.critic.gradient(states, actions)
    actions.placement[0, 2] = torch.eye(4)[3]
    assert model.critic.value(states, actions).item() == pytest.approx(
        by_server[0, 2, 3].item(), abs=1e-5
    )


def test_the_live_learner_uses_only_the_actions_that_were_carried_out(tmp_path):
    save_checkpoint(tmp_path / agent.AGENT_FILE, ddpg.train_ddpg(small, 0, RUN))
    rng, learner, journal = np.random.default_rng(1), ddpg.DdpgLearner(RUN), Journal(tmp_path)
    state = cluster = small(rng)
    trainer = OnlineTrainer(paper_fabric({}, model=str(tmp_path)), tmp_path)

    def record(state):
        cycle = ddpg.carry_out(state, ddpg.act(learner.noa.actor, state, rng))
        decision = Decision(cycle.action, cycle.steps, cycle.outcome, cycle.outcome.cost)
        journal.remember(State(**state_of(state)), explain(state, decision, "ddpg"))
        return cycle

    for _ in range(12):
        record(state)  # advice that nobody approves
    assert not trainer.train(seed=0, steps=60)
    for _ in range(40):
        state = record(state).then(varied(rng, cluster))
    assert trainer.train(seed=0, steps=60)
    assert agent.load_agent(agent.learned_file(tmp_path, tmp_path)).kind == agent.PAPER


def test_the_commands_train_it_and_run_it(tmp_path):
    save_fabric(FABRIC, tmp_path / "fabric.yaml")
    (tmp_path / "state.json").write_text(json.dumps(ruled_state(1)))
    for command in (
        "train-agent fabric.yaml --method paper --steps 4 --state state.json --out agent",
        "orchestrate fabric.yaml state.json --planner ddpg --model agent --json",
    ):
        done = subprocess.run(["xweaver", *command.split()], cwd=tmp_path, capture_output=True)
        assert done.returncode == 0, done.stderr
    assert agent.load_agent(tmp_path / "agent").kind == agent.PAPER
    assert json.loads(done.stdout)["placement"].keys() == ruled_state(1)["vms"].keys()


def test_a_large_cluster_is_refused():
    with pytest.raises(InputError, match="at most 32 VMs"):
        ddpg.encode(draw_problem(np.random.default_rng(0), star(4), 8, 40))


@pytest.mark.parametrize("planner", ["kdno", "exhaustive", "milp"])
def test_equation_1s_weights_are_settings(planner):
    rng = np.random.default_rng(3)
    drawn = (state_of(draw_problem(rng, star(4), 6, 9)) for _ in range(50))
    state = next(each for each in drawn if decide(each, "greedy")["moves"])
    usual = decide(state, planner)
    scaled = decide(state | {"hot_spot_cost": 10, "move_cost": 5, "rewire_cost": 0.5}, planner)
    dear = decide(state | {"move_cost": 100}, planner)
    assert usual["moves"] and not dear["moves"]
    assert scaled["cost"] == pytest.approx(10 * usual["cost"])
    changed = replace(problem(state), weights=CostWeights(2, 3, 4))
    assert problem(state_of(changed)).weights == (2, 3, 4)
