import pytest
from helpers.machines import Site
from helpers.plant import Plant

from hybrid_dcn.emulation.profiles import PROFILES
from topologies import make_fabric


@pytest.fixture
def make_site(tmp_path):
    """Three racks with host ports 1 to 4. The plant's own host, at .1, is on port 1 of each."""

    def make(profile=None, racks=(), **keys):
        fixed = {"kind": "leaf-spine", "spines": 1, "gbps": 10}
        short = {"racks": 3, "hosts": 4, "max_buckets": 16, "fixed": fixed}
        spec = make_fabric(short | {"optical": {"ports": 1, "gbps": 100}}).to_spec() | keys
        for nth, (name, rack) in enumerate(spec["racks"].items()):
            rack |= {"subnet6": f"fd00:{nth}::/64", "vlans": [10, 20]} | dict(racks).get(name, {})
        plant = Plant(make_fabric(spec), tmp_path)
        for switch in plant.network.switches.values() if profile else ():
            switch.use_profile(PROFILES[profile])
        return Site(plant.start().settle())

    return make


@pytest.fixture
def site(make_site):
    return make_site()


@pytest.fixture(params=[None, "exos", "aruba"], ids=["full", "one-table", "no-ttl"])
def profile(request):
    return request.param
