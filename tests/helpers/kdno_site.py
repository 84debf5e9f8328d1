"""Four VMs with a steady forecast, in which `web` and `db` overload their server."""

import time

import numpy as np

from hybrid_dcn.domain.vm_series import SeriesKey
from hybrid_dcn.telemetry.snapshot import Snapshot
from topologies.telemetry import Levels

RATES = {SeriesKey("cpu", vm): 90 * (vm in ("web", "db")) for vm in ("web", "db", "log", "etl")}
RATES |= {SeriesKey("traffic", "log", "etl"): 5e9}
ADDRESSES = {"log": "10.0.1.1", "etl": "10.0.3.1"}
TELEMETRY = {"collectd": {"port": None}, "sflow": {"port": None}, "vms": ADDRESSES}
SECTION = {"driver": "openstack", "cloud": "lab", "cycle_s": 1, "learn": False, "pinned": ["db"]}
SECTION |= {"servers": {f"h{n}": {"rack": f"r{n}"} for n in range(4)}}


def steady_forecast():
    median, unused = np.tile([[*RATES.values()]], (6, 1)).T, [None] * 5
    return Snapshot(time.time(), 60, Levels(), list(RATES), median[:, 0], median, median, *unused)
