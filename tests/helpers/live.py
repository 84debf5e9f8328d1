"""A real controller with a real emulation, for tests."""

import re
from contextlib import contextmanager
from pathlib import Path

from helpers.waiting import eventually

from hybrid_dcn.emulation.layout import Layout
from hybrid_dcn.emulation.own_controller import own_controller
from hybrid_dcn.emulation.testbed import emulate
from hybrid_dcn.emulation.traffic import traffic_on
from topologies import make_fabric

APPS = Path(__file__).parent / "apps"
# Half of the usual rates, so that a busy machine still keeps up.
TOTAL_MBPS = 160
POOR = {"tables": 1, "fast_failover": False, "max_buckets": 32, "weights": False}


def lab(racks=4, control=(), **keys):
    fixed = {"kind": "leaf-spine", "spines": 2, "gbps": 10}
    spec = {"racks": racks, "mode": "auto", "fixed": fixed, "optical": {"ports": 1, "gbps": 100}}
    return make_fabric(spec | {"control": {"period_s": 0.5, **dict(control)}} | keys)


def circuits(controller):
    return {frozenset(pair) for pair in controller.request("/v1/topology")["circuits"]}


def await_circuits(controller, pairs):
    eventually(lambda: circuits(controller) >= set(map(frozenset, pairs)))


def pin(controller, pairs):
    controller.request("/v1/topology", "PUT", {"circuits": pairs})
    await_circuits(controller, pairs)


def is_healthy(controller):
    return controller.request("/healthz")["problems"] == []


def change_states(controller):
    """Newest first."""
    return [change["state"] for change in controller.request("/v1/changes")["changes"]]


def await_rest(controller):
    eventually(lambda: "\nxweaver_at_rest 1" in controller.request("/metrics"))


def await_polls(controller, count=2):
    """With 2, until a poll that began after this call has ended."""

    def polls():
        return float(
            re.search(r"^xweaver_polls_total (.+)", controller.request("/metrics"), re.M)[1]
        )

    goal = polls() + count
    eventually(lambda: polls() >= goal)


@contextmanager
def checked_controller(fabric, arguments=(), **variables):
    """Both frameworks log a handler's exception and carry on, so the log is the only witness."""
    with own_controller(fabric, arguments, variables) as controller:
        try:
            yield controller
        except BaseException:
            print(controller.log)
            raise
        assert "Traceback" not in controller.log, controller.log
        assert "Exception occurred" not in controller.log


@contextmanager
def live(fabric, arguments=(), profiles=None, **variables):
    mbps = TOTAL_MBPS * min(len(fabric.racks) / 8, 1)
    with (
        checked_controller(fabric, arguments, **variables) as controller,
        emulate(Layout(controller.fabric, mbps), controller.openflow, profiles) as testbed,
    ):
        controller.wait_ready()
        with traffic_on(testbed) as traffic:
            eventually(traffic.all_reachable)
            yield controller, testbed, traffic
