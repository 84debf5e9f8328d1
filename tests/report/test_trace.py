from dataclasses import replace

import numpy as np
import pytest
from helpers.networks import fat_tree, hot, leaf_spine, ring
from hypothesis import given
from hypothesis import strategies as st

from hybrid_dcn.domain.network import Network
from hybrid_dcn.planning.peers import follower, paper_routing
from hybrid_dcn.planning.score import bottleneck_s
from hybrid_dcn.report.entrants import cabled
from hybrid_dcn.report.rack_order import in_canonical_order
from hybrid_dcn.report.trace import Entrant, Trace
from hybrid_dcn.runtime.replay import replay
from topologies import make_fabric

FABRIC = leaf_spine(4)
LONG = np.repeat(hot(4, (0, 1))[None], 50_000, axis=0)


def test_a_sample_spans_the_busy_periods_and_keeps_no_rhythm():
    matrices = LONG * (np.arange(len(LONG)) >= 10_000)[:, None, None]
    trace = Trace.of(FABRIC, matrices, 60, whole=False)
    quarters, _ = np.histogram(trace.scored, np.linspace(10_000, 50_000, 5))
    assert quarters / len(trace.scored) == pytest.approx([0.25] * 4, abs=0.05)
    assert len(np.unique(trace.scored)) == len(trace.scored)
    assert len({stretch.start % 20 for stretch in trace.stretches}) > 10
    assert Trace.of(FABRIC, matrices, 60, whole=True).replayed_steps == len(LONG)


def test_a_stretch_starts_from_the_periods_before_it():
    matrices = np.stack([hot(4, (0, 3))] * 3)
    (step,) = replay(FABRIC, matrices[2:], 60, follower(paper_routing), matrices[:2])
    assert step.bottleneck_s == bottleneck_s(step.plan, matrices[2]) == pytest.approx(0.08)


def test_slowdown_is_taken_over_the_busy_periods_after_the_first_two():
    matrices = np.stack([hot(4, (0, 3), size=size) for size in (1e9, 1e9, 1e9, 0, 1e9)])
    trace = Trace.of(FABRIC, matrices, 60, whole=False)
    assert trace.scored.tolist() == [2, 4]
    run = trace.run(Entrant("", "", FABRIC, follower(paper_routing, periods=2)))
    assert run.slowdown == pytest.approx(125 / 100)


def test_periods_weigh_as_their_load_and_quiet_ones_not_at_all():
    sizes = [1, 1, *[100] * 5, 300, 20, 30]
    trace = Trace.of(FABRIC, np.stack([hot(4, (0, 3), size=size) for size in sizes]), 60, False)
    assert trace.scored.tolist() == [2, 3, 4, 5, 6, 7, 9]
    slowdowns = np.array([1, 1, 1, 1, 1, 2, 1])
    assert trace.slowdown(slowdowns * trace.bound_s[trace.scored]) == pytest.approx(1130 / 830)


@given(st.integers(0, 9999), st.sampled_from([leaf_spine(8, spines=2), ring(8), fat_tree()]))
def test_reordered_racks_come_to_the_same_problem(seed, fabric):
    """Most of these matrices are symmetric in many ways, so that many racks tie."""
    rng, spec = np.random.default_rng(seed), fabric.to_spec()
    pairs = [rng.permutation(8).reshape(4, 2)[: seed % 5] for _ in range(seed % 3 + 1)]
    matrices, order = np.stack([hot(8, *each) for each in pairs]), rng.permutation(8)
    spec["racks"] = {f"r{rack}": spec["racks"][f"r{rack}"] for rack in order}
    problems = []
    for each, demand in ((fabric, matrices), (make_fabric(spec), matrices[:, order][..., order])):
        found, racks = in_canonical_order(each, demand)
        problems.append((Network.of(found).fixed.tolist(), demand[:, racks][..., racks].tolist()))
    assert problems[0] == problems[1]


def test_every_stretch_of_a_sample_is_shown_the_periods_before_it():
    seen, decide = [], follower(paper_routing)

    def watching(situation):
        seen.append(len(situation.history))
        return decide(situation)

    trace = replace(Trace.of(FABRIC, LONG, 60, whole=False), stretches=(range(100, 103),))
    trace.run(Entrant("", "", FABRIC, watching))
    assert seen == [32, 32, 32]


def test_the_spines_peer_has_the_same_ports_at_the_same_rates():
    fabric = leaf_spine(4, ports=3)
    spines = Network.of(cabled(fabric))
    assert not spines.optics
    assert spines.fixed[:4].sum(axis=1).tolist() == [325] * 4
