import pytest
from helpers.plant import Plant

from topologies import make_fabric


@pytest.fixture
def make_plant(tmp_path):
    """A running controller on four simulated racks, with its first circuits lit."""

    def make(planner=None, prepare=lambda plant: None, settle=True, **keys):
        fixed = {"kind": "leaf-spine", "spines": 2, "gbps": 10}
        spec = {"racks": 4, "max_buckets": 16, "fixed": fixed, "optical": {"ports": 1, "gbps": 100}}
        plant = Plant(make_fabric(spec | keys), tmp_path, planner=planner)
        prepare(plant)
        plant.start()
        return plant.settle() if settle else plant

    return make


@pytest.fixture
def plant(make_plant):
    return make_plant()
