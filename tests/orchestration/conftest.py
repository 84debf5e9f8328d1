import warnings

import pytest
import torch
from helpers.nova import serve_nova

from hybrid_dcn.orchestration import mover


@pytest.fixture(autouse=True, scope="module")
def one_thread():
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)


@pytest.fixture(autouse=True)
def quick_verdicts(monkeypatch):
    monkeypatch.setattr(mover, "SETTLE_S", 0)


@pytest.fixture
def nova(tmp_path, monkeypatch):
    pytest.importorskip("openstack")
    warnings.filterwarnings("ignore", module="openstack")  # it warns of its own deprecated fields
    homes = {"web": "h0", "db": "h0", "log": "h1", "etl": "h3"}
    with serve_nova(homes, tmp_path, monkeypatch) as served:
        yield served
