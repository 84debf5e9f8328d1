"""Traffic that repeats a cycle of phases, and jobs described by their parallelism."""

import json

import numpy as np
import pytest
import yaml
from typer.testing import CliRunner

from hybrid_dcn.cli.main import make_app
from hybrid_dcn.domain.network import Network
from hybrid_dcn.planning.cycle import CycleFinder
from hybrid_dcn.planning.history import History
from hybrid_dcn.planning.planners import Planner
from hybrid_dcn.planning.policy import Policy
from hybrid_dcn.planning.score import bottlenecks_s, port_bound_s
from hybrid_dcn.runtime.replay import replay
from hybrid_dcn.traffic.patterns import generate
from hybrid_dcn.traffic.training_job import TrainingJob
from topologies import Control, make_fabric

JOB = {"tensor": 2, "data": 4, "pipeline": 2, "gpus_per_rack": 1, "layers": 4, "microbatches": 3}
JOB |= {"hidden": 1000, "sequence": 1000, "parameters": 8e6}


def spec(dark_s):
    fixed = {"kind": "leaf-spine", "spines": 1, "gbps": 25}
    optical = {"ports": 2, "gbps": 100, "dark_s": dark_s}
    return {"racks": 16, "fixed": fixed, "optical": optical, "control": {"drain_s": 0}}


FAST, SLOW = make_fabric(spec(1e-5)), make_fabric(spec(2))
PHASES = np.array([m / m.max() * 1e9 for m in TrainingJob(**JOB).phases(FAST).values()])


def series(order, rounds, noise=0.1):
    steady = np.tile(PHASES[list(order)], (rounds, 1, 1))
    return steady * np.random.default_rng(0).lognormal(0, noise, steady.shape)


def forecasts(matrices):
    """After each matrix, the one that is expected next, if any is."""
    history = History()
    history.restart(matrices[:0])
    finder = CycleFinder(history)
    for matrix in matrices:
        history._add([matrix])
        cycle = finder.cycle()
        yield cycle and cycle.runs[0].phase.samples[-1]


@pytest.mark.parametrize("order", [(0, 1, 2), (0, 0, 0, 1, 2, 2), (0, 1, 0, 1, 0, 2), (0, 0, 1, 1)])
def test_the_next_phase_is_known_once_the_cycle_has_shown_itself(order):
    matrices = series(order, 10)
    expected = list(forecasts(matrices))
    for nth in range(4 * len(order), len(matrices) - 1):
        assert np.array_equal(expected[nth] > 0, matrices[nth + 1] > 0)


def test_a_pause_is_spent_getting_ready_for_the_phase_after_it():
    matrices = series((0, 1, 1, 2), 6) * np.tile([1, 0, 1, 1], 6)[:, None, None]
    before_pause, in_pause = list(forecasts(matrices))[-4:-2]
    assert np.array_equal(before_pause > 0, PHASES[1] > 0) and np.array_equal(
        before_pause, in_pause
    )


def test_no_cycle_is_seen_in_noise_or_for_long_in_phases_that_come_at_random():
    assert all(e is None for e in forecasts(generate("skewed", 16, 200, hold=200, noise=0.6)))
    shuffled = PHASES[np.random.default_rng(0).integers(3, size=300)]
    assert sum(e is not None for e in forecasts(shuffled)) < 10


def test_fast_optics_follow_the_phases_and_slow_ones_beat_the_summed_plan_standing_still():
    matrices, network = series((0, 1, 2), 10), Network.of(FAST)
    fast, slow = (list(replay(f, matrices, 1, Policy(Control())))[15:] for f in (FAST, SLOW))
    bound_s = port_bound_s(network, matrices[15:])
    assert np.mean([step.bottleneck_s for step in fast] / bound_s) < 1.5
    summed = Planner().plan(network, PHASES.sum(axis=0)).plan
    assert sum(step.bottleneck_s for step in slow) <= bottlenecks_s(summed, matrices[15:]).sum()
    assert all(step.moves for step in fast) and not any(step.moves for step in slow)


def test_each_collective_sends_the_bytes_of_its_algorithm():
    job = TrainingJob(**JOB | {"expert": 2, "expert_parameters": 16e6, "gpus_per_rack": 2})
    phases = job.phases(FAST)
    assert list(phases) == ["expert", "pipeline", "data"]  # a tensor group shares a rack
    assert phases["expert"][0].tolist()[:4] == [0, 2 * 2e6, 0, 0]  # there and back, from two GPUs
    assert phases["pipeline"][0, 4] == phases["pipeline"][4, 0] == 2e6
    assert phases["data"][0].tolist()[:4] == [0, 2 * 1.5 * 4e6, 2 * 4e6, 0]
    assert job.successions(list(phases)) == {
        ("expert", "expert"): 12,
        ("expert", "pipeline"): 4,
        ("pipeline", "expert"): 3,
        ("pipeline", "data"): 1,
        ("data", "expert"): 1,
    }
    apart = TrainingJob(**JOB, order=("pipeline", "data", "tensor")).phases(FAST)
    assert apart["tensor"][0, 8] == 2 * 2e6 and apart["pipeline"][0, 1] == 1e6


def run_job(tmp_path, dark_s=1e-5, **keys):
    (tmp_path / "fabric.yaml").write_text(yaml.safe_dump(spec(dark_s)))
    (tmp_path / "job.yaml").write_text(yaml.safe_dump(JOB | keys))
    arguments = ["job", str(tmp_path / "fabric.yaml"), str(tmp_path / "job.yaml"), "--json"]
    return json.loads(CliRunner().invoke(make_app(), arguments, catch_exceptions=False).stdout)


@pytest.mark.parametrize(("dark_s", "choice"), [(1e-6, "each phase"), (0.3, "one topology")])
def test_the_choice_goes_by_what_a_change_costs(tmp_path, dark_s, choice):
    report = run_job(tmp_path, dark_s, compute_s=0.003)
    seconds = {name: option["iteration_s"] for name, option in report["options"].items()}
    assert report["choice"] == choice and report["options"][choice]["compute_s"] == 0.004
    assert seconds["port bound"] <= report["iteration_s"] < seconds["mesh"] < seconds["no circuits"]


@pytest.mark.parametrize(
    ("keys", "error"),
    [
        ({"expert": 3}, "must divide data"),
        ({"data": 8}, "job.yaml: 32 GPUs need 32 racks, and there are 16"),
        ({"racks": ["r0", "x"]}, "'x' is not one of the fabric's racks"),
        ({"tenser": 2}, r"job.yaml, line \d+: tenser: unknown key"),
    ],
)
def test_a_mistake_in_a_job_names_the_file_and_the_cause(tmp_path, keys, error):
    with pytest.raises(Exception, match=error):
        run_job(tmp_path, **keys)
