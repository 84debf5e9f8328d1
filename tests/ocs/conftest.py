import subprocess

import pytest

pytest.register_assert_rewrite("ocs_drivers.conformance")


@pytest.fixture(scope="session")
def certificate(tmp_path_factory):
    """A self-signed certificate for 127.0.0.1, and its key."""
    folder = tmp_path_factory.mktemp("tls")
    request = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=ocs"
    output = "-addext subjectAltName=IP:127.0.0.1 -keyout key.pem -out cert.pem"
    subprocess.run(f"{request} {output}".split(), cwd=folder, check=True, capture_output=True)
    return {"cert_file": folder / "cert.pem", "key_file": folder / "key.pem"}
