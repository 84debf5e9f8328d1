"""The runtime's own threads and bounds."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from helpers.chaos import shift_traffic
from helpers.plant import LocalWorker
from helpers.waiting import eventually

from hybrid_dcn import plan
from hybrid_dcn.runtime import operations, runtime
from hybrid_dcn.runtime.environment import Environment
from hybrid_dcn.runtime.fabric_file import load_for_control
from hybrid_dcn.runtime.problems import problems
from hybrid_dcn.runtime.store import Store
from ocs_drivers import Alarm
from topologies import FabricError, demo_fabric, load_fabric, make_fabric


class Workers(Environment):
    """Real threads, no switches, and workers that are only counted."""

    def __init__(self):
        super().__init__()
        self.alive, self.most, self.fabric = set(), 0, demo_fabric()

    def load_fabric(self, path):
        return self.fabric

    def make_planner(self, fabric):
        worker = LocalWorker(None)
        worker.model_status, worker.close = (
            lambda: time.sleep(0.1),
            lambda: self.alive.remove(worker),
        )
        self.alive.add(worker)
        self.most = max(self.most, len(self.alive))
        return worker


@pytest.fixture
def running():
    live = runtime.Runtime(Path("fabric.yaml"), None, Workers())
    live.start(on_mistake=print)
    yield live
    live.close()


def listed(live):
    return "; ".join(problems(live.snapshot()))


def test_reloads_at_once_start_one_worker_at_a_time(running):
    with ThreadPoolExecutor(6) as pool:
        list(pool.map(lambda _: running.reload(), range(6)))
    assert (running._environment.most, len(running._environment.alive)) == (2, 1)


def test_the_controllers_thread_writes_to_no_database(running, monkeypatch):
    writers, commit = set(), Store._commit

    def noted(*arguments):
        writers.add(threading.current_thread().name)
        return commit(*arguments)

    monkeypatch.setattr(Store, "_commit", noted)
    operations.edit_intent(running, lambda _: {"mode": "approve"}, "ops", "mode approve")
    running._environment.fabric = demo_fabric().model_copy(update={"mode": "observe"})
    running.reload()
    eventually(lambda: len(running.store.intents(9)) == 2)
    assert writers == {"store_0"}


def test_a_controller_that_fails_or_cannot_begin_again_is_reported(running, monkeypatch):
    def fail(*_):
        raise KeyError("a bug")

    with monkeypatch.context() as patch:
        patch.setattr(runtime, "Controller", fail)
        running._queue.put(fail)
        eventually(lambda: "the controller failed and began again: KeyError" in listed(running))
    operations.edit_intent(running, lambda _: {"frozen": True}, "ops", "freeze")
    assert "KeyError" in listed(running)


def test_a_controller_that_hangs_is_reported(running, monkeypatch):
    monkeypatch.setattr(runtime, "STALLED_S", 0.2)
    running._queue.put((release := threading.Event()).wait)
    eventually(lambda: "the controller does not run" in listed(running))
    release.set()


def test_a_reload_gives_no_matrix_of_the_old_fabric_to_the_new_worker(make_plant):
    plant, learnt = make_plant(control={"adapt": True}), []

    def make_planner(fabric):
        worker = LocalWorker(plant)
        worker.learn = lambda demand, *_: learnt.append((len(demand), len(fabric.racks)))
        return worker

    plant.environment.make_planner, plant.offered = make_planner, {("r1", "r2"): 1e10}
    plant.runtime.reload()
    plant.environment._free_at["worker"] = plant.now + 4  # so that matrices wait their turn
    shift_traffic(plant)
    plant.run(3)
    spec = plant.fabric.to_spec()
    del spec["racks"]["r0"], spec["ocs"]["main"]["ports"]["r0:5"]
    spec["links"] = [link for link in spec["links"] if not link["a"].startswith("r0")]
    plant.fabric = make_fabric(spec)
    plant.runtime.reload()
    plant.run(5)
    assert set(learnt) == {(4, 4), (3, 3)}


def test_a_serious_optical_alarm_is_a_problem(plant):
    alarms = [
        Alarm("1", "major", "MIRROR-FAIL"),
        Alarm("", "minor", "FAN"),
        Alarm("901", "major", ""),
    ]
    plant.drivers["main"].alarms = lambda: alarms
    assert plant.run(5, until=plant.problems)
    assert plant.problems() == ["optical switch main: major alarm on r0:5: MIRROR-FAIL"]


def test_a_fabric_too_large_to_route_opens_and_is_refused_for_control_and_planning(tmp_path):
    file = tmp_path / "large.yaml"
    fixed = "fixed: {kind: leaf-spine, spines: 9, gbps: 10}"
    file.write_text(f"racks: 2048\n{fixed}\noptical: {{ports: 1, gbps: 100}}\n")
    fabric = load_fabric(file)
    with pytest.raises(FabricError, match="2,048 racks times 38,912 ports"):
        load_for_control(file)
    with pytest.raises(FabricError, match="2,048 racks times 36,864 ports"):
        plan(fabric, np.ones((2048, 2048)))
