"""Every feature's time and peak memory, through each interface, with a lead over each real peer.

A deadline, a floor or a time from another machine is printed for reference, with no lead.

Usage: bench_timing.py [AREA ...]
"""

import sys
from importlib import import_module
from pathlib import Path
from tempfile import TemporaryDirectory

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

AREAS = "cli", "planning", "learning", "kdno", "optics", "api", "controller"
LINE = "{:30} {:7} {:26} {:>9} {:>8}  {:34} {:>9} {:>7}"


def duration(seconds):
    return f"{seconds * 1e3:.3g} ms" if seconds < 0.9995 else f"{seconds:.3g} s"


def main():
    print(
        LINE.format("feature", "through", "size", "time", "peak MB", "against", "its time", "lead")
    )
    for area in sys.argv[1:] or AREAS:
        with TemporaryDirectory() as folder:
            for row in import_module(f"timing.{area}").rows(Path(folder)):
                ours = duration(row.cost.seconds), round(row.cost.peak_mb)
                lead = f"{row.against_s / row.cost.seconds:,.1f}x" if row.peer else ""
                theirs = (row.against, duration(row.against_s), lead) if row.against else [""] * 3
                print(LINE.format(*row[:3], *ours, *theirs).rstrip(), flush=True)


if __name__ == "__main__":
    main()
