from itertools import combinations

import pytest
from helpers.live import await_rest, change_states, live
from helpers.networks import connected_pins, no_spines
from helpers.waiting import eventually

pytestmark = pytest.mark.emulation


def test_no_probe_is_lost_over_ten_changes():
    optical = {"ports": 4, "switches": 2, "gbps": 100, "dark_s": 0.05}
    fabric = no_spines(6, 4, optical=optical, control={"period_s": 0.5})
    with live(fabric) as (controller, _, traffic):

        def lit():
            return sorted(map(tuple, controller.request("/v1/topology")["circuits"]))

        traffic.probe(list(combinations(fabric.racks, 2)))
        for pins in connected_pins(fabric, 10):
            controller.request("/v1/topology", "PUT", {"circuits": pins})
            eventually(lambda pins=pins: lit() == sorted(pins))
            await_rest(controller)
            if change_states(controller).count("done") > 10:  # the first lit the fabric
                break
        sent, lost = traffic.end_probes()
        print(f"{change_states(controller)}: {lost.total()} of {sent} probes lost")
        assert change_states(controller).count("done") > 10
        assert lost.total() == 0
