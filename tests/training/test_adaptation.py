import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil
import pytest
from helpers.learning import contrary_weights, hot_pairs, ring, share_found
from helpers.waiting import eventually

from hybrid_dcn.base.checkpoint import Checkpoint, save_checkpoint
from hybrid_dcn.base.errors import InputError
from hybrid_dcn.planning.proposal import load_proposer
from hybrid_dcn.planning.proposal.folder import SIZE_FREE
from hybrid_dcn.traffic.patterns import generate
from hybrid_dcn.training import adaptation
from hybrid_dcn.training.adaptation import Adapter
from hybrid_dcn.training.challenger import wins
from hybrid_dcn.training.recording import Recording, has_drifted, traits
from topologies import Control

NETWORK = ring(8)
WINDOW = 32


@pytest.fixture(autouse=True)
def fair_share(monkeypatch):
    """At the lowest priority, tuning would take minutes on a busy machine."""
    monkeypatch.setattr(adaptation, "NICENESS", 0)


def feed(adapter, demands):
    """The events so far, once any tuning that these matrices start has ended."""
    for demand in demands:
        adapter.observe(NETWORK, demand)
    eventually(lambda: not adapter.tuning)
    return [event["what"] for event in adapter.status()["events"]]


def test_a_winner_is_promoted_survives_a_restart_and_is_rolled_back(tmp_path):
    base = tmp_path / "untrained"
    weights = contrary_weights()
    save_checkpoint(
        base / "fpnn.safetensors", Checkpoint(SIZE_FREE, weights, fits={"routing": "ecmp"})
    )

    def start(model=base):
        control = Control(routing="ecmp", model=model and str(model))
        return Adapter(tmp_path / "adaptation", NETWORK, control, WINDOW, steps=30)

    demands, _ = hot_pairs(8, 3 * WINDOW)
    assert feed(start(), demands[: WINDOW - 1]) == []
    assert feed(start(), demands[WINDOW - 1 : WINDOW]) == ["promoted"]
    adapter = start()
    assert share_found(load_proposer(adapter.model, "ecmp"), NETWORK) > 0.9
    assert feed(adapter, 1000 * demands[WINDOW:-WINDOW]) == ["promoted"]
    assert len(list(tmp_path.glob("adaptation/*/matrices/*"))) == WINDOW
    assert start(model=None).model is None
    assert adapter.roll_back() == base == start().model
    assert feed(start(), demands[-WINDOW:]) == ["promoted", "rolled back"]
    with pytest.raises(InputError, match="nothing to roll back"):
        adapter.roll_back()


def test_a_challenger_that_does_not_win_is_rejected(tmp_path):
    adapter = Adapter(tmp_path, NETWORK, Control(), WINDOW, steps=2)
    assert feed(adapter, hot_pairs(8, WINDOW)[0]) == ["rejected"]
    assert adapter.model is None


def nice_children(pid):
    everyone = psutil.process_iter(["ppid", "nice"])
    return [each for each in everyone if each.info == {"ppid": pid, "nice": 19}]


def test_the_tuning_process_is_nice_and_dies_with_its_parent(tmp_path):
    script = f"""
from helpers.learning import *
from hybrid_dcn.training.adaptation import *
adapter = Adapter(Path({str(tmp_path)!r}), ring(), Control(), window=16, steps=10**9)
for demand in hot_pairs(6, 16)[0]:
    adapter.observe(ring(), demand)
input()
"""
    command, folder = [sys.executable, "-c", script], Path(__file__).parents[1]
    with subprocess.Popen(command, cwd=folder, stdin=subprocess.PIPE) as parent:
        try:
            (child,) = eventually(lambda: nice_children(parent.pid))
        finally:
            parent.kill()
    with suppress(psutil.NoSuchProcess):
        eventually(lambda: child.status() == psutil.STATUS_ZOMBIE)


def test_idle_traffic_and_other_planners_are_not_recorded(tmp_path):
    idle = Adapter(tmp_path / "a", NETWORK, Control(), WINDOW)
    matching = Adapter(tmp_path / "b", NETWORK, Control(planner="edmonds"), WINDOW)
    assert feed(idle, np.zeros((WINDOW, 8, 8))) == feed(matching, np.ones((WINDOW, 8, 8))) == []
    assert not list(tmp_path.rglob("*.safetensors"))


def test_a_model_for_the_users_measurements_is_never_challenged(tmp_path):
    model = Checkpoint(SIZE_FREE, contrary_weights(), {"objective": "measured scores"})
    save_checkpoint(tmp_path / "mine", model)
    control = Control(routing="ecmp", model=str(tmp_path / "mine"))
    assert feed(Adapter(tmp_path, NETWORK, control, WINDOW), hot_pairs(8, WINDOW)[0]) == []


def test_a_disk_that_refuses_is_reported_once_and_stops_nothing(tmp_path):
    adapter = Adapter(tmp_path / "blocked", NETWORK, Control(), WINDOW)
    (tmp_path / "blocked").touch()
    assert feed(adapter, np.ones((5, 8, 8))) == ["failed"]


def test_the_recording_keeps_the_newest_in_order(tmp_path):
    for volume in range(1, 8):
        Recording(tmp_path, most=3).add(np.full((2, 2), volume))
    assert Recording(tmp_path, most=3).newest(3)[:, 0, 1].tolist() == [5, 6, 7]


@pytest.mark.parametrize(
    ("pattern", "drifted"), [("random", False), ("skewed", True), ("training:4", True)]
)
def test_drift_is_a_change_in_the_kind_of_traffic(pattern, drifted):
    known, recent = (
        np.array([traits(demand) for demand in generate(name, 16, 128, seed)])
        for seed, name in enumerate(["random", pattern])
    )
    assert has_drifted(recent, known.mean(axis=0).tolist()) == drifted


def test_a_win_is_neither_tiny_nor_lucky():
    assert wins(np.full(16, 0.03))
    assert not wins(np.full(16, 0.005))
    assert not wins(np.array([0.5, -0.44] * 8))
