"""The real controller and its API on simulated switches, and the commands that talk to it."""

import sys
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import pytest
import requests
import yaml

from hybrid_dcn.cli.main import main
from hybrid_dcn.simulation.live import Simulation, simulate
from topologies import Port

FABRIC = {
    "name": "lab",
    "racks": 4,
    "fixed": {"kind": "leaf-spine", "spines": 2, "gbps": 10},
    "optical": {"ports": 1, "gbps": 100, "dark_s": 0.01},
    "control": {"period_s": 0.1, "drain_s": 0},
}


def direct_session():
    session = requests.Session()
    session.trust_env = False
    return session


@dataclass
class Served:
    simulation: Simulation
    folder: Path

    def __post_init__(self):
        self.url, self.token_file = self.simulation.url.rstrip("/"), self.folder / "token"
        self.token = self.token_file.read_text().strip()
        self.fabric_file = self.folder / "fabric.yaml"

    def ask(self, method, path, body=None, **options):
        options.setdefault("headers", {"Authorization": f"Bearer {self.token}"})
        with direct_session() as session:
            return session.request(method, self.url + path, json=body, timeout=240, **options)

    def send(self, method, path, body=None):
        reply = self.ask(method, path, body)
        assert reply.ok, reply.text
        return reply.json() if reply.content else None

    def get(self, path):
        return self.send("GET", path)

    def circuits(self):
        return sorted(self.get("/v1/topology")["circuits"])

    def offer(self, *pairs, bytes_per_s=8e9):
        self.simulation.offered = {tuple(pair): bytes_per_s for pair in pairs}

    @contextmanager
    def cut(self, *ports):
        """No light leaves or reaches these ports meanwhile, whatever they are patched to."""
        simulation, dark = self.simulation, set(map(Port.parse, ports))
        network, connect = simulation.network, simulation.network.connect
        fixed = [
            path for path in network.paths.items() if path[0] not in network.fabric.circuit_ports
        ]
        wanted = list(network.paths.items())

        def connect_the_rest(paths):
            wanted[:] = {*paths, *fixed}
            connect(path for path in wanted if dark.isdisjoint(path))

        with simulation._changing():
            network.connect = connect_the_rest
            network.connect(wanted.copy())
        try:
            yield
        finally:
            with simulation._changing():
                del network.connect
                network.connect(wanted)


@contextmanager
def served(folder, **keys):
    (folder / "fabric.yaml").write_text(yaml.safe_dump(FABRIC | keys, sort_keys=False))
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XWEAVER_STATE_DIR", str(folder))
        with simulate(folder / "fabric.yaml") as simulation:
            yield Served(simulation, folder)


@dataclass
class Ran:
    code: int
    out: str
    err: str


def run_command(capsys, *words):
    """`xweaver WORDS...` in this process, which is several times quicker than in a new one."""
    with pytest.MonkeyPatch.context() as patch, pytest.raises(SystemExit) as stop:
        patch.setattr(sys, "argv", ["xweaver", *map(str, words)])
        main()
    return Ran(stop.value.code or 0, *capsys.readouterr())
