import numpy as np

from hybrid_dcn.control.large_flows import FlowTracker
from hybrid_dcn.domain.demand import BucketRates

POLL_S = 0.2


def planned_for(polls, held):
    """The buckets of one pair that count as flows, after polls in which those listed sent."""
    tracker = FlowTracker(racks=2, period_s=1)
    for nth, buckets in enumerate(polls, 1):
        ones, rates = np.ones(len(buckets), int), np.array([[0, len(buckets)], [0, 0]], float)
        counted = BucketRates(0 * ones, ones, np.array(buckets), 1.0 * ones)
        tracker.update(nth * POLL_S, 0.4, rates, counted)
        tracker.mark_held(np.full(len(buckets), held))
    flows = tracker.present()
    return flows.bucket[flows.expected].tolist()


def test_a_silent_flow_keeps_no_path_from_one_of_its_pair_that_is_held_back():
    stalls_and_ends = [[3, 7]] * 4 + [[7]] * 2 + [[3, 7]] * 4 + [[7]] * 2
    assert planned_for(stalls_and_ends, held=False) == [3, 7]
    assert planned_for(stalls_and_ends, held=True) == [7]
