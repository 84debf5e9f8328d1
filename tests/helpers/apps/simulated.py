"""A controller on simulated switches, in a process that a test can pause. It ends with stdin."""

import sys
from pathlib import Path

from hybrid_dcn.simulation.live import simulate

with simulate(Path(sys.argv[1])) as simulation:
    print(simulation.url.rstrip("/"), flush=True)
    sys.stdin.read()
