"""The project as users install it: outside the checkout, with os-ken and no Ryu."""

import json
import shutil
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import pytest
import requests
from helpers.waiting import eventually

from hybrid_dcn.emulation.own_controller import free_port

ROOT = Path(__file__).parents[2]
SOURCES = "hybrid_dcn", "models", "ocs_drivers", "ryu_apps", "topologies"
FILES = "setup.cfg", "pyproject.toml", "README.md", "LICENSE"


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    """A new environment that borrows this one's libraries, but not Ryu nor the checkout."""
    folder = tmp_path_factory.mktemp("installed")
    source, libraries = folder / "source", folder / "libraries"
    for name in SOURCES:
        shutil.copytree(ROOT / name, source / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in FILES:
        shutil.copy(ROOT / name, source)
    run(sys.executable, "-m", "build", "--wheel", "--no-isolation", cwd=source)
    libraries.mkdir()
    for path in Path(sysconfig.get_path("purelib")).iterdir():
        if not path.name.startswith(("ryu", "xweaver", "__editable__", "__pycache__")):
            (libraries / path.name).symlink_to(path)
    venv.create(folder / "env")
    next(folder.glob("env/lib/*/site-packages")).joinpath("more.pth").write_text(str(libraries))
    [wheel] = source.glob("dist/*.whl")
    run(folder / "env/bin/python", "-m", "pip", "install", "--no-deps", "--no-index", wheel)
    return folder


def test_the_wheel_has_every_file(installed):
    site = next(installed.glob("env/lib/*/site-packages"))
    for name in SOURCES:
        files = (path for path in (installed / "source" / name).rglob("*") if path.is_file())
        assert [p for p in files if not (site / p.relative_to(installed / "source")).exists()] == []


@pytest.mark.timeout(900)
def test_it_plans_and_runs_the_controller(installed, tmp_path):
    (tmp_path / "f.yaml").write_text(
        "racks: 4\nfixed: {kind: ring, gbps: 10}\noptical: {ports: 1, gbps: 100}"
    )
    (tmp_path / "d.csv").write_text("src,dst,bytes\nr0,r2,1e9\nr1,r3,1e9\n")
    tools = installed / "env/bin"
    plan = json.loads(run(tools / "xweaver", "plan", "f.yaml", "d.csv", "--json", cwd=tmp_path))
    assert sorted(plan["circuits"]) == [["r0", "r2"], ["r1", "r3"]]

    port, log = free_port(), tmp_path / "log"
    flags = "--ofp-tcp-listen-port", str(free_port()), "--wsapi-port", str(port)
    command = [tools / "ryu-manager", *flags, "ryu_apps.xweaver"]
    with log.open("w") as out, subprocess.Popen(command, cwd=tmp_path, stderr=out) as app:
        try:
            eventually(lambda: "OpenFlow listens" in log.read_text())

            def get(path):
                return requests.get(f"http://127.0.0.1:{port}{path}", timeout=60)

            assert len(get("/v1/topology").json()["racks"]) == 8
            assert "<html" in get("/").text
            eventually(lambda: "xweaver_worker_up 1" in get("/metrics").text, 600)
        finally:
            app.terminate()
    assert app.returncode == 0
    assert "on os-ken" in log.read_text()
    assert "Traceback" not in log.read_text()
