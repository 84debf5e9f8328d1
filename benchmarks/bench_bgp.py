"""How long new weights take to reach every router of a BGP fabric: python bench_bgp.py [RACKS]

The data plane, the speaker's process and the TCP sessions are real. The routers only read. The
time runs from the plan in memory until the last router has its last byte.
"""

import queue
import sys
import time
from contextlib import ExitStack, closing
from dataclasses import replace
from pathlib import Path

import numpy as np

from hybrid_dcn.base.clock import Clock
from hybrid_dcn.domain.network import Circuit, Network
from hybrid_dcn.domain.requests import Install
from hybrid_dcn.domain.routers import Routers
from hybrid_dcn.domain.wiring import rewire
from hybrid_dcn.emulation.own_controller import free_port
from hybrid_dcn.planning.ecmp import ecmp_plan
from hybrid_dcn.runtime.bgp_speaker import BgpSpeaker
from topologies import make_fabric

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from helpers import bgp_wire as wire
from helpers.model_routers import make_plane

STRIDES = 1, 17  # each rack has circuits to those this far before and after it


def weighted(plan, racks, share, rng):
    """This share of the rack pairs is split over the spines and each circuit that leads nearer."""
    optical, weights = (plan.tail < racks) & (plan.head < racks), plan.weights.copy()
    apart = abs(np.arange(racks)[:, None] - np.arange(racks))
    apart = np.minimum(apart, racks - apart)
    tail, head = plan.tail[optical], plan.head[optical]
    steered = np.random.default_rng(0).random((racks, racks)) < share
    nearer = (apart[head] < apart[tail]) & steered[tail]
    weights[optical] = nearer * rng.integers(2, 30, nearer.shape)
    return replace(plan, routing="weighted", weights=weights)


def main(racks):
    fixed, optical = {"kind": "leaf-spine", "spines": 4, "gbps": 25}, {"ports": 4, "gbps": 100}
    spec = {"racks": racks, "fixed": fixed, "optical": optical, "dataplane": "bgp"}
    fabric, events = make_fabric(spec | {"bgp": {"emulation_port": free_port()}}), queue.Queue()
    circuits = [Circuit(*sorted((a, (a + n) % racks))) for a in range(racks) for n in STRIDES]
    wires, even = rewire(fabric, frozenset(), circuits, ()), ecmp_plan(Network.of(fabric), circuits)
    plane, scheduler = make_plane(fabric, clock := Clock(0.0))
    with ExitStack() as stack:
        speaker = stack.enter_context(closing(BgpSpeaker(fabric, events.put)))
        speaker.start()
        began, routers, streams = time.perf_counter(), Routers(fabric), {}
        listeners = {
            n: stack.enter_context(wire.listen(*routers.endpoint(n))) for n in fabric.racks
        }
        scheduler.run()
        speaker.send(*plane.take_commands())
        own = wire.routes(rack.subnet for rack in fabric.racks.values())
        for name in fabric.racks:
            router = stack.enter_context(wire.answer(listeners[name]))
            ends = [pair for each in wires for pair in (each, each[::-1]) if pair[0].switch == name]
            markers = (wire.routes([plane.steering.addresses.marker(b)], a.number) for a, b in ends)
            router.sendall(wire.greeting() + own + b"".join(markers) + wire.end_of_ribs())
            streams[name] = router.makefile("rb")
        while not all(router.synced for router in plane.routers.values()):
            plane.handle(events.get(timeout=60))
        for stream in streams.values():
            assert [wire.read(stream)[0] for _ in range(2)] == [1, 4]
        print(f"{racks} routers listed their routes in {time.perf_counter() - began:.2f} s")

        def install(plan):
            """The seconds that it took, and the paths that were sent."""
            began = time.perf_counter()
            scheduler.spawn(plane.install(Install(plan, wires)))
            scheduler.run()
            updates = plane.take_commands()
            for update in updates:
                speaker.send(replace(update, end_of_rib=True))  # so that its end can be seen
            for update in updates:
                data = b""
                while not data.endswith(wire.end_of_ribs()):
                    data += streams[update.router].read1()
            took_s = time.perf_counter() - began
            for router in plane.routers.values():  # as FRR would, now that it has chosen ours
                router.own -= router.routes.keys()
            clock.now += 1
            scheduler.run()
            return took_s, sum(len(update.announce) for update in updates)

        rng = np.random.default_rng(1)
        for share in 0.05, 1:
            install(weighted(even, racks, share, rng))
            runs = sorted(install(weighted(even, racks, share, rng)) for _ in range(3))
            print(f"New weights, {share:.0%} of pairs: {runs[1][0]:.2f} s, {runs[1][1]:,} paths")


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 256)
