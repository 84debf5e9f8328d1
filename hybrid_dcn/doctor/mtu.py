"""Links that lose large packets. Small ones get through, so nothing else shows the fault."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from statistics import median_high

from hybrid_dcn.base.errors import InputError, RunError
from hybrid_dcn.base.text import some
from hybrid_dcn.client import Client
from hybrid_dcn.doctor.finding import Finding
from topologies import Fabric

ETHERNET_MTU = 1500
WAIT_S = 70


def examine(fabric: Fabric, client: Client) -> Iterator[Finding]:
    """With no `mtu` in the file, the hosts are taken to use what most of the links carry."""
    if fabric.dataplane != "openflow":
        return
    try:
        answer = client.send("GET", "/v1/mtu", timeout_s=WAIT_S)
    except (InputError, RunError) as error:
        yield Finding("warning", "the links' MTUs were not measured", str(error))
        return
    if not (links := answer["links"]):
        return
    by_mtu = defaultdict(list)
    for link in links:
        by_mtu[link["mtu"]].append((link["a"], link["b"]))
    needed = answer["wanted"] or max(ETHERNET_MTU, median_high(link["mtu"] for link in links))
    remedy = "raise the MTU of the ports at both ends, or give the hosts' own as `mtu` in the file"
    for mtu, pairs in sorted(by_mtu.items()):
        if mtu < needed:
            text = f"small MTU: {some(pairs)} carried {mtu} bytes, but not {needed}"
            yield Finding("fault", text, remedy)
        elif mtu < max(by_mtu):
            text = f"uneven MTU: {some(pairs)} carried {mtu} bytes, and others {max(by_mtu)}"
            yield Finding("warning", text, remedy)
    if len(by_mtu) == 1 and needed in by_mtu:
        yield Finding("ok", f"{len(links)} links and circuits carry an MTU of {needed}")
