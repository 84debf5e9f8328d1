import os
import sys
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("steady", derandomize=True, deadline=None, database=None, max_examples=40)
settings.load_profile("steady")

os.environ.setdefault("OMP_NUM_THREADS", "1")  # leave the other core to the emulation
# Tests run the installed commands as users do.
os.environ["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"


@pytest.fixture(autouse=True)
def own_state_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("XWEAVER_STATE_DIR", str(tmp_path / "state"))
    monkeypatch.delenv("XWEAVER_FABRIC", raising=False)


def pytest_addoption(parser):
    parser.addoption("--long", action="store_true", help="run the fault suite at full length")


@pytest.fixture
def long(request):
    return request.config.getoption("--long")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """One emulation runs at a time, and a module's tests stay together to share its fixtures."""
    for item in items:
        emulated = item.get_closest_marker("emulation")
        item.add_marker(pytest.mark.xdist_group("emulation" if emulated else item.path.stem))
        if emulated and os.geteuid() != 0:
            item.add_marker(pytest.mark.skip(reason="the emulation needs root"))
