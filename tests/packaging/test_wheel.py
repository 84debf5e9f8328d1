"""The project as users install it: outside the checkout, with os-ken and no Ryu."""

import json
import re
import shutil
import subprocess
import sys
import sysconfig
import venv
from contextlib import suppress
from pathlib import Path

import pytest
from helpers.waiting import eventually

from hybrid_dcn import Client, RunError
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


def unit_for(installed, folder):
    """The systemd unit, with its folders moved into the test's."""
    text = (ROOT / "deploy" / "xweaver.service").read_text()
    places = {"/opt/xweaver": installed / "env", "/etc/xweaver": folder, "%S": folder, "%C": folder}
    for place, ours in places.items():
        text = text.replace(place, str(ours))
    (folder / "xweaver.service").write_text(text)
    if shutil.which("systemd-analyze"):
        verify = "systemd-analyze", "verify", "--man=no", folder / "xweaver.service"
        assert (
            "xweaver.service" not in subprocess.run(verify, capture_output=True, text=True).stderr
        )
    return lambda key: re.findall(rf"^{key}=(.*)", text, re.MULTILINE)


@pytest.mark.timeout(900)
def test_it_plans_and_runs_as_the_systemd_unit_says(installed, tmp_path, monkeypatch):
    unit = unit_for(installed, tmp_path)
    for setting in unit("Environment"):
        monkeypatch.setenv(*setting.split("=", 1))
    monkeypatch.chdir(tmp_path)
    fabric = "racks: 4\nfixed: {kind: ring, gbps: 10}\noptical: {ports: 1, gbps: 100}"
    Path("fabric.yaml").write_text(fabric)
    Path("d.csv").write_text("src,dst,bytes\nr0,r2,1e9\nr1,r3,1e9\n")
    plan = json.loads(run(installed / "env/bin/xweaver", "plan", "fabric.yaml", "d.csv", "--json"))
    assert sorted(plan["circuits"]) == [["r0", "r2"], ["r1", "r3"]]

    port, log = free_port(), Path("log")
    client, [start] = Client(f"127.0.0.1:{port}"), unit("ExecStart")
    command = f"exec {start} --ofp-tcp-listen-port {free_port()} --wsapi-port {port}"
    with log.open("w") as out, subprocess.Popen(command, shell=True, stderr=out) as app:

        def worker_is_up():
            assert app.poll() is None, log.read_text()
            with suppress(RunError):
                return "xweaver_worker_up 1" in client.text("/metrics")

        try:
            eventually(worker_is_up, 600)
            assert len(client.get("/v1/topology")["racks"]) == 4
            assert "<html" in client.text("/")
            Path("fabric.yaml").write_text(fabric.replace("4", "5"))
            monkeypatch.setenv("MAINPID", str(app.pid))
            run("sh", "-ec", "\n".join(unit("ExecReload")))
            eventually(lambda: len(client.get("/v1/topology")["racks"]) == 5, 240)
        finally:
            app.terminate()
    assert app.returncode == 0
    assert "on os-ken" in log.read_text()
    assert "Traceback" not in log.read_text()
