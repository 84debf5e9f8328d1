import numpy as np
import pytest
from helpers.clusters import FABRIC, decide, problem, ruled_state

from hybrid_dcn.base.checkpoint import save_checkpoint
from hybrid_dcn.experiments.kdno_orchestration_testbed import CONTENDERS, simulate
from hybrid_dcn.orchestration import agent, edit_agent
from hybrid_dcn.orchestration.cycles import mean_cost
from hybrid_dcn.orchestration.deciders import Decider
from hybrid_dcn.orchestration.edit_training import train_edit_agent as train_agent
from hybrid_dcn.orchestration.hadoop import KINDS
from hybrid_dcn.orchestration.hadoop import testbed_fabric as paper_fabric
from hybrid_dcn.orchestration.journal import Journal
from hybrid_dcn.orchestration.online_training import OnlineTrainer
from hybrid_dcn.orchestration.report import Report
from hybrid_dcn.orchestration.scenarios import draw_problem, small_problem, star
from hybrid_dcn.orchestration.state import State
from hybrid_dcn.training.run import Run, best_device


@pytest.fixture(scope="module")
def gap_closed():
    rng = np.random.default_rng(9)
    problems = [draw_problem(rng, star(4), 8, 12) for _ in range(40)]
    still, best = (
        np.mean([Decider(FABRIC, name).decide(each).outcome.cost for each in problems])
        for name in ("static", "exhaustive")
    )
    return lambda saved: (still - mean_cost(agent.agent_of(saved), problems)) / (still - best)


def test_the_shipped_agent_closes_most_of_the_gap_alone(gap_closed):
    assert gap_closed(agent.load_agent(None)) > 0.9


def test_an_agent_learns_from_nothing(gap_closed):
    untrained, trained = (train_agent(small_problem, steps, Run()) for steps in (0, 200))
    assert gap_closed(untrained) < 0.4 and gap_closed(trained) > 0.7


def test_the_same_seed_gives_the_same_weights_and_they_survive_saving(tmp_path):
    first, second, other = (train_agent(small_problem, 2, Run(seed)) for seed in (1, 1, 2))
    save_checkpoint(tmp_path / agent.AGENT_FILE, first)
    loaded = agent.load_agent(tmp_path).tensors
    assert all(np.array_equal(loaded[name], second.tensors[name]) for name in second.tensors)
    assert not np.array_equal(loaded["actor.first"], other.tensors["actor.first"])


def test_scores_follow_their_edits():
    score = edit_agent.numpy_scorer(agent.load_agent(None).tensors)
    rows = edit_agent.Episode(problem(ruled_state(1))).look()
    assert len(rows) > 2 and score(rows[::-1]) == pytest.approx(score(rows)[::-1], abs=1e-3)


def test_the_torch_module_acts_as_numpy_does():
    shipped, states = agent.load_agent(None), [problem(ruled_state(seed)) for seed in range(20)]
    plain, module = (agent.agent_of(shipped, device) for device in (None, best_device()))
    assert mean_cost(module, states) == pytest.approx(mean_cost(plain, states))


def test_the_background_learner_improves_the_acting_agent_from_stored_experience(tmp_path):
    save_checkpoint(tmp_path / agent.AGENT_FILE, train_agent(small_problem, 0, Run()))
    fabric = paper_fabric({}, model=str(tmp_path))
    assert not OnlineTrainer(fabric, tmp_path).train(seed=0)
    journal = Journal(tmp_path)
    for described in map(ruled_state, range(12)):
        journal.remember(State(**described), Report(**decide(described, "greedy")))
    journal.close()
    assert OnlineTrainer(fabric, tmp_path).train(seed=0, steps=60)
    notes = agent.load_agent(agent.learned_file(tmp_path, tmp_path)).notes
    assert notes["lessons"] == 1 and notes["cost"][1] < notes["cost"][0]
    assert not agent.learned_file(tmp_path, None).exists()


@pytest.mark.parametrize("kind", KINDS)
def test_forecasts_prevent_hot_spots_on_the_simulated_testbed(kind):
    names = "edit agent, refined", "reactive search", "no reconfiguration"
    runs = [[simulate(kind, seed, CONTENDERS[name]) for name in names] for seed in range(2)]
    ours, reactive, static = np.mean([[(s.hot_spots, s.job_s()) for s in run] for run in runs], 0)
    assert ours[0] < reactive[0] < static[0] and ours[1] < static[1]
