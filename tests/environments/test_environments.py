import json
import runpy
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from helpers.clusters import FABRIC as CLUSTER_FABRIC
from helpers.clusters import decide, ruled_state
from helpers.networks import leaf_spine

import hybrid_dcn as xw
from hybrid_dcn.environments import CircuitsEnv, VmMovesEnv
from hybrid_dcn.traffic.patterns import generate

FABRIC = leaf_spine(4)
SERIES = generate("skewed", 4, 12)
EXAMPLE = Path(__file__).parents[2] / "examples/train_circuit_agent.py"
MATCHINGS = [(0, 1), (2, 3)], [(0, 2), (1, 3)], [(0, 2)], [(0, 2)], [(0, 3), (1, 2)]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("Circuits", {"fabric": FABRIC, "series": SERIES, "history": 2, "periods": 4}),
        ("Circuits", {"fabric": FABRIC, "series": SERIES, "routing": "weighted"}),
        ("VmMoves", {"fabric": CLUSTER_FABRIC}),
    ],
)
def test_gymnasiums_checker_passes(name, settings):
    check_env(gymnasium.make(f"xweaver/{name}-v0", **settings).unwrapped)


@pytest.mark.parametrize("period_s", [1, 0.1])
def test_a_step_is_charged_as_the_control_loop_charges_it(period_s):
    class Scripted:
        as_given = True

        def plan(self, seen):
            return {"circuits": MATCHINGS[len(seen.history) % 5], "routing": "ecmp"}

    fabric = xw.make_fabric(
        {
            "racks": 4,
            "fixed": {"kind": "ring", "gbps": 10},
            "optical": {"ports": 1, "gbps": 40, "dark_s": 0.02},
        }
    )
    looped = xw.replay(fabric, SERIES, [Scripted()], period_s=period_s, routing="ecmp").periods
    env, stepped = CircuitsEnv(fabric, SERIES, period_s), {}
    env.reset(seed=0)
    for period in range(1, 12):
        scores = -np.ones((4, 4))
        for a, b in MATCHINGS[period % 5]:
            scores[a, b] = scores[b, a] = 1
        *_, ended, info = env.step(scores)
        stepped[period] = info["bottleneck_s"]
    assert ended
    assert looped.Scripted.tolist() == pytest.approx([stepped[period] for period in looped.index])


def test_a_vm_action_earns_minus_the_cost_that_orchestrate_gives_it(tmp_path):
    state = ruled_state(1)
    (tmp_path / "state.json").write_text(json.dumps(state))
    env, best = VmMovesEnv(CLUSTER_FABRIC, [tmp_path / "state.json"]), decide(state, "exhaustive")
    placement = [list(state["servers"]).index(server) for server in best["placement"].values()]
    rewards = []
    for topology in range(len(env.topologies)):
        env.reset(seed=0)
        seen, reward, *_ = env.step(np.array([*placement, topology]))
        rewards.append(reward)
    assert max(rewards) == pytest.approx(-best["cost"], abs=0.051)
    assert seen["server"].tolist() == placement


def test_bad_actions_are_refused():
    for env in CircuitsEnv(FABRIC, SERIES), VmMovesEnv(CLUSTER_FABRIC):
        env.reset(seed=0)
        with pytest.raises(xw.InputError, match="action"):
            env.step(np.full(env.action_space.shape, np.nan))


def test_the_example_is_short_and_its_agent_beats_the_mesh(capsys):
    runpy.run_path(str(EXAMPLE))
    agent, mesh = (float(line.split()[1]) for line in capsys.readouterr().out.splitlines())
    assert agent < mesh / 1.1
    assert len(EXAMPLE.read_text().splitlines()) < 40
