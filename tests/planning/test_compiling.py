import os
import subprocess
import sys

import pytest

KERNEL = """
from hybrid_dcn.base.compiling import compiled
from factor import factor

@compiled()
def scaled(number):
    return factor() * number

print(scaled(2), "loaded" if scaled.stats.cache_hits else "compiled")
"""
FACTOR = "from hybrid_dcn.base.compiling import compiled\nfactor = compiled()(lambda: {})\n"
DECISIONS = """
import gc
from numba.core.dispatcher import Dispatcher
from hybrid_dcn.runtime.replay import replay
from hybrid_dcn.domain.network import Network
from hybrid_dcn.planning.policy import Policy
from hybrid_dcn.traffic.patterns import generate
from topologies import make_fabric

def loaded():
    gc.unfreeze()
    kernels = [each for each in gc.get_objects() if isinstance(each, Dispatcher)]
    return {(each.__name__, str(kinds)) for each in kernels for kinds in each.signatures}

fixed, optical = {"kind": "leaf-spine", "spines": 2, "gbps": 10}, {"ports": 2, "gbps": 100}
keys = {"fixed": fixed, "optical": optical, "switches": {"s0": {"managed": False}}}
for routing in "weighted", "ecmp":
    fabric = make_fabric(keys | {"racks": 9, "control": {"routing": routing}})
    policy = Policy(fabric.control)
    policy.warm_up(Network.of(fabric))
    before = loaded()
    for period_s in 1, 10:
        list(replay(fabric, generate("skewed", 9, 4, hold=4, noise=0.2), period_s, policy.decide))
    print(*loaded() - before, end="")
"""


@pytest.fixture
def run(tmp_path):
    """With files where Numba's usual folders would be, so that not even root can cache there."""
    (tmp_path / "__pycache__").touch()
    (tmp_path / "kernel.py").write_text(KERNEL)
    (tmp_path / "factor.py").write_text(FACTOR.format(3))
    nowhere = str(tmp_path / "kernel.py")
    places = {"HOME": nowhere, "XDG_CACHE_HOME": nowhere, "NUMBA_CACHE_DIR": ""}
    env = os.environ | places | {"TMPDIR": str(tmp_path)}
    return lambda: subprocess.run(
        [sys.executable, nowhere], env=env, capture_output=True, text=True
    )


def test_a_read_only_install_compiles_once_and_again_when_a_callee_changes(run, tmp_path):
    assert [run().stdout, run().stdout] == ["6 compiled\n", "6 loaded\n"]
    (tmp_path / "factor.py").write_text(FACTOR.format(5))
    assert run().stdout == "10 compiled\n"


def test_a_constant_from_a_file_with_no_kernel_is_not_kept_stale(run, tmp_path):
    (tmp_path / "factor.py").write_text("from costs import COST\n" + FACTOR.format("COST"))
    for cost in 3, 50:
        (tmp_path / "costs.py").write_text(f"COST = {cost}")
        assert run().stdout == f"{2 * cost} compiled\n"


def test_machine_code_is_not_kept_where_others_can_write(run, tmp_path):
    (folder := tmp_path / f"xweaver-compiled-{os.geteuid()}").mkdir()
    folder.chmod(0o777)
    assert "is not private" in run().stderr


def test_after_warming_up_no_decision_compiles_or_loads_anything():
    assert subprocess.check_output([sys.executable, "-c", DECISIONS], text=True) == ""
