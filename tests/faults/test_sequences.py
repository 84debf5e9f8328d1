import logging

import pytest
from helpers.chaos import SEQUENCES_A_PLANT, run_sequences

from hybrid_dcn.control import change
from hybrid_dcn.dataplane.openflow import updates
from hybrid_dcn.dataplane.order import Round

BATCHES = 10


@pytest.fixture(autouse=True)
def quiet(caplog):
    caplog.set_level(logging.CRITICAL)


@pytest.mark.timeout(1800)
@pytest.mark.parametrize("batch", range(BATCHES))
def test_no_fault_sequence_breaks_an_invariant(batch, long):
    plants = (10_000 if long else 250) // SEQUENCES_A_PLANT
    moves = 0
    for seed in range(batch, plants, BATCHES):
        print("seed", seed)
        moves += run_sequences(seed).moves
    assert moves > plants / BATCHES * 2


def test_the_suite_notices_a_broken_drain(monkeypatch):
    def no_drain(*_):
        yield from ()
        return True

    monkeypatch.setattr(change, "drain", no_drain)
    with pytest.raises(AssertionError, match="with a route into it"):
        for seed in range(5):
            run_sequences(seed)


def test_the_suite_notices_a_broken_order(monkeypatch):
    def all_at_once(*arguments):
        rounds = safe_rounds(*arguments)
        return [Round(sum(step.rows for step in rounds) > 0, wait_first=False)]

    safe_rounds = updates.safe_rounds
    monkeypatch.setattr(updates, "safe_rounds", all_at_once)
    with pytest.raises(AssertionError, match=r"a loop|gets 0"):
        for seed in range(20):
            run_sequences(seed)
