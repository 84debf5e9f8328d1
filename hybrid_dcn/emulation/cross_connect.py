"""Layer 1 of an emulated optical switch: lit paths copy frames, and dark ports lose carrier."""

from __future__ import annotations

from hybrid_dcn.emulation.layout import Layout
from hybrid_dcn.emulation.namespaces import Namespaces
from hybrid_dcn.emulation.optics import LightPaths, lit_ports
from topologies import Ocs


class CrossConnect:
    def __init__(self, ocs: Ocs, layout: Layout, namespaces: Namespaces) -> None:
        self._ocs, self._ends, self._namespaces = ocs, layout.fibre_ends, namespaces
        self._lit: set[tuple[str, str]] = set()

    def show(self, paths: LightPaths) -> None:
        """Connects exactly these paths. A rack's port has carrier while light reaches it."""
        lit = {(self._ends[a], self._ends[b]) for a, b in lit_ports(self._ocs, paths)}
        lost, gained, self._lit = self._lit - lit, lit - self._lit, lit
        self._batch("ip", [f"link set {sink} down" for _, sink in lost])
        filters = [f"filter del dev {source} ingress" for source, _ in lost]
        redirect = "u32 match u32 0 0 action mirred egress redirect dev"
        filters += [f"filter add dev {a} ingress protocol all {redirect} {b}" for a, b in gained]
        self._batch("tc", filters)
        self._batch("ip", [f"link set {sink} up" for _, sink in gained])

    def _batch(self, tool: str, lines: list[str]) -> None:
        if lines:
            self._namespaces.run(tool, "-batch", "-", script="\n".join(lines) + "\n")
