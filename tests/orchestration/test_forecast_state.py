import numpy as np

from hybrid_dcn.domain.vm_series import SeriesKey
from hybrid_dcn.orchestration import hadoop
from hybrid_dcn.orchestration.drivers.base import Guest
from hybrid_dcn.orchestration.forecast_state import LATER_WEIGHT, SeriesForecasts, state_for

BUSY, TRAFFIC = SeriesKey("cpu", "busy"), SeriesKey("traffic", "busy", "silent")


def state_of(inventory, rates, **settings):
    """The upper quantile is twice the median."""
    fabric, median = hadoop.testbed_fabric({}, **settings), np.array([*rates.values()])
    forecasts = SeriesForecasts(list(rates), *(k * median.reshape(len(rates), -1) for k in (1, 2)))
    return state_for(fabric.orchestration, fabric.telemetry, inventory, forecasts, {"busy": 5})


def test_the_peak_is_taken_over_the_cycle_and_a_missing_forecast_is_left_out():
    inventory = hadoop.inventory_of({"busy": "h0", "silent": "h1"})
    state = state_of(inventory, {BUSY: [5, 30, 99], TRAFFIC: [np.nan] * 3})
    busy = state.vms["busy"]
    assert (busy.cpu_load, busy.cpu_ahead, busy.io_ahead) == (1, ((0, 1), (1, 2), (2, 2)), ())
    assert (state.weights_ahead, state.traffic) == ((1, 1, LATER_WEIGHT), ())


def test_forecasts_become_loads_and_a_vm_without_one_moves_only_for_maintenance():
    inventory = hadoop.inventory_of({"busy": "h0", "silent": "h1", "evicted": "h2"})
    rates = {BUSY: 70, TRAFFIC: 1e6, SeriesKey("traffic", "busy", "outsider"): 1e9}
    state = state_of(inventory, rates, maintenance=["h2"])
    assert (state.vms["busy"].cpu_load, state.vms["busy"].moved_s_ago) == (2, 5)
    assert [(flow.bytes, flow.bytes_ahead) for flow in state.traffic] == [(6e7, ((6e7, 12e7),))]
    assert state.pinned == ("silent",)


def test_a_vm_that_has_stopped_has_no_load_whatever_was_forecast():
    inventory = hadoop.inventory_of({"busy": "h0", "silent": "h1"})
    inventory.vms["busy"].stopped = True
    state = state_of(inventory, {BUSY: 70, TRAFFIC: 1e6})
    assert (state.vms["busy"].cpu_load, state.traffic) == (0, ())


def test_a_server_that_its_owner_overcommitted_is_not_emptied():
    inventory = hadoop.inventory_of({})
    inventory.vms["busy"] = Guest(ram=100, cpu=2, disk=0, server="h0")
    servers = state_of(inventory, {BUSY: 0}).servers
    assert (servers["h0"].ram, servers["h1"].ram) == (100, 40)
