"""How long each REST read takes on 256 simulated racks, over HTTP."""

import os
import statistics
import tempfile
import time
from pathlib import Path

from hybrid_dcn import Client, make_fabric, save_fabric
from hybrid_dcn.simulation.live import simulate

RACKS = 256
ROUNDS = 100
READS = (
    "/healthz /metrics /v1/status /v1/topology /v1/topology/node-link /v1/topology/graphml "
    "/v1/links /v1/ports /v1/demand /v1/plan /v1/path?src=r0&dst=r77 /v1/hosts /v1/devices "
    "/v1/changes"
)


def time_reads(client: Client) -> dict[str, list[float]]:
    took_ms: dict[str, list[float]] = {path: [] for path in READS.split()}
    for _ in range(ROUNDS):
        for path, times in took_ms.items():
            started = time.perf_counter()
            client.text(path)
            times.append((time.perf_counter() - started) * 1e3)
    return took_ms


def main() -> None:
    fixed, optical = {"kind": "leaf-spine", "spines": 8, "gbps": 10}, {"ports": 2, "gbps": 100}
    # The simulated switches share this process. A long period keeps their work out of the times.
    spec = {"racks": RACKS, "fixed": fixed, "optical": optical, "control": {"period_s": 600}}
    with tempfile.TemporaryDirectory() as folder:
        os.environ["XWEAVER_STATE_DIR"] = folder
        save_fabric(make_fabric(spec), Path(folder, "fabric.yaml"))
        with simulate(Path(folder, "fabric.yaml")) as simulation:
            hosts = simulation.runtime.controller.forwarder.hosts
            simulation.wait_until(lambda: len(hosts.known) == RACKS, timeout_s=200)
            took_ms = time_reads(Client(simulation.url))
    print(f"{'GET':<28}{'median ms':>10}{'99% ms':>10}")
    for path, times in took_ms.items():
        slow = statistics.quantiles(times, n=100, method="inclusive")[-1]
        print(f"{path:<28}{statistics.median(times):>10.1f}{slow:>10.1f}")


if __name__ == "__main__":
    main()
