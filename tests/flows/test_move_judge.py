import numpy as np
import pytest

from hybrid_dcn.control.move_judge import MoveJudge
from hybrid_dcn.domain.requests import Change


def traffic(hot, rate):
    """One pair stands out from a background that never changes."""
    rates = np.ones((4, 4))
    rates[hot] = rate
    return rates


def judged(rate_after, busy_after):
    judge = MoveJudge(period_s=1)
    judge.observe(1, 1, traffic((0, 1), 20), busy=True)
    judge.note(1, Change(1, "", "", (), (), expected_gain=2))
    judge.note(1.4, Change(1, "", "", (), (), 2, "done"))
    for now in 2, 3:
        judge.observe(now, 1, traffic((0, 1), rate_after), busy_after)
    return judge


@pytest.mark.parametrize(("rate_after", "busy_after"), [(40, True), (20, False)])
def test_a_move_pays_if_it_speeds_traffic_up_or_ends_the_congestion(rate_after, busy_after):
    judge = judged(rate_after, busy_after)
    judge.observe(4, 1, traffic((0, 1), 20), busy=True)
    assert judge.least_gain(4) == 1


def test_a_move_in_vain_bars_others_for_the_same_traffic_alone_and_for_a_while():
    judge = judged(20, busy_after=True)
    assert (judge.least_gain(3), judge.least_gain(70)) == (3, 1)
    judge.observe(4, 1, traffic((2, 3), 20), busy=True)
    assert judge.least_gain(4) == 1
