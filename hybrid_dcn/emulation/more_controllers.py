"""Connects the switches of a running emulation to a further controller."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from hybrid_dcn.emulation.namespaces import OVS_FOLDER
from hybrid_dcn.emulation.profiles import Profile
from hybrid_dcn.emulation.relay import relay
from hybrid_dcn.emulation.testbed import Testbed


@contextmanager
def also_connect(
    testbed: Testbed,
    controller: tuple[str, int],
    nth: int = 2,
    profiles: Mapping[str, Profile] | None = None,
) -> Iterator[None]:
    layout, socket = testbed.layout, f"{OVS_FOLDER}/controller-{nth}.sock"
    limits = {layout.fabric.nodes[name].dpid or 0: p for name, p in (profiles or {}).items()}
    command = ["ovs-vsctl"]
    for bridge in (layout.names[name] for name, s in layout.fabric.nodes.items() if s.managed):
        command += ["--", f"--id=@{bridge}", "create", "controller", "max_backoff=1000"]
        command += [f'target="unix:{socket}"', "connection_mode=out-of-band"]
        command += ["--", "add", "bridge", bridge, "controller", f"@{bridge}"]
    with relay(testbed.namespaces.path(socket), controller, limits):
        testbed.run(*command)
        yield
