import subprocess
from types import SimpleNamespace

import pytest

pytest.register_assert_rewrite("ocs_drivers.conformance")


@pytest.fixture
def clock(monkeypatch):
    """The drivers' time moves only when they sleep, and their short waits become long ones."""
    clock = SimpleNamespace(now=0.0, monotonic=lambda: clock.now)
    clock.sleep = lambda wait_s: setattr(clock, "now", clock.now + wait_s)
    for module in ("discovery", "polatis.base", "reconcile", "tl1.connection", "tl1.session"):
        monkeypatch.setattr(f"ocs_drivers.{module}.time", clock)
    monkeypatch.setattr("ocs_drivers.tl1.session.TRIAL_WAIT_S", 60)
    return clock


@pytest.fixture(scope="session")
def certificate(tmp_path_factory):
    """A self-signed certificate for 127.0.0.1, and its key."""
    folder = tmp_path_factory.mktemp("tls")
    request = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=ocs"
    output = "-addext subjectAltName=IP:127.0.0.1 -keyout key.pem -out cert.pem"
    subprocess.run(f"{request} {output}".split(), cwd=folder, check=True, capture_output=True)
    return {"cert_file": folder / "cert.pem", "key_file": folder / "key.pem"}
