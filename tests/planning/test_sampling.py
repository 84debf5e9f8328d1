from dataclasses import replace

import numpy as np
import pytest
from helpers.networks import hot, leaf_spine

from hybrid_dcn.domain.network import Network
from hybrid_dcn.planning.peers import follower, paper_routing
from hybrid_dcn.planning.score import bottleneck_s
from hybrid_dcn.report.entrants import cabled
from hybrid_dcn.report.findings import Findings
from hybrid_dcn.report.trace import Entrant, Run, Trace
from hybrid_dcn.runtime.replay import replay

FABRIC = leaf_spine(4)
LONG = np.repeat(hot(4, (0, 1))[None], 50_000, axis=0)


def findings(matrices, gains):
    """As if the mesh and no circuits had been slower than us by `gains` on each step."""
    trace = Trace.of(FABRIC, matrices, 60, whole=False)
    bound_s, slower = trace.bound_s[trace.scored], gains[trace.scored]
    other = Run("", "", bound_s * slower, slower.mean(), 0, 0, 0)
    others = dict.fromkeys(("mesh", "static", "spines"), other)
    return Findings(FABRIC, trace, Run("", "", bound_s, 1, 0, 0, 0), others)


def test_a_sample_spans_the_busy_periods_and_keeps_no_rhythm():
    matrices = LONG * (np.arange(len(LONG)) >= 10_000)[:, None, None]
    trace = Trace.of(FABRIC, matrices, 60, whole=False)
    quarters, _ = np.histogram(trace.scored, np.linspace(10_000, 50_000, 5))
    assert quarters / len(trace.scored) == pytest.approx([0.25] * 4, abs=0.05)
    assert len(np.unique(trace.scored)) == len(trace.scored)
    assert len({stretch.start % 20 for stretch in trace.stretches}) > 10
    assert Trace.of(FABRIC, matrices, 60, whole=True).replayed_steps == len(LONG)


def test_a_sampled_verdict_says_how_far_off_it_may_be():
    gains = np.random.default_rng(0).uniform(1, 1.2, 500).repeat(100)
    found = findings(LONG, gains)
    low, high = found.gain_range("mesh")
    assert low < found.gain("mesh") < high < low + 0.05
    assert f"likely {low:.2f}x to {high:.2f}x" in " ".join(found.verdict())
    level = gains - found.gain("mesh")
    assert "could change the verdict" in findings(LONG, 1.1 + level).verdict()[-1]
    assert "could change the verdict" not in findings(LONG, 2 + level).verdict()[-1]


def test_a_burst_outside_the_sample_is_not_called_light_load():
    gains, matrices = np.ones(len(LONG)), LONG.copy()
    light = findings(matrices, gains)
    assert "no link is ever more than 0.5% busy" in " ".join(light.verdict())
    matrices[light.trace.stretches[0].stop + 1] *= 100
    assert "no link is ever" not in " ".join(findings(matrices, gains).verdict())


def test_a_stretch_starts_from_the_periods_before_it():
    matrices = np.stack([hot(4, (0, 3))] * 3)
    (step,) = replay(FABRIC, matrices[2:], 60, follower(paper_routing), matrices[:2])
    assert step.bottleneck_s == bottleneck_s(step.plan, matrices[2]) == pytest.approx(0.08)


def test_slowdown_is_the_mean_over_the_busy_periods_after_the_first_two():
    matrices = np.stack([hot(4, (0, 3), size=size) for size in (1e9, 1e9, 1e9, 0, 1e9)])
    trace = Trace.of(FABRIC, matrices, 60, whole=False)
    assert trace.scored.tolist() == [2, 4]
    run = trace.run(Entrant("", "", FABRIC, follower(paper_routing, periods=2)))
    assert run.slowdown == pytest.approx(125 / 100)


def test_every_stretch_of_a_sample_is_shown_the_periods_before_it():
    seen, decide = [], follower(paper_routing)

    def watching(situation):
        seen.append(len(situation.history))
        return decide(situation)

    trace = replace(Trace.of(FABRIC, LONG, 60, whole=False), stretches=(range(100, 103),))
    trace.run(Entrant("", "", FABRIC, watching))
    assert seen == [8, 9, 10]


def test_the_spines_peer_has_the_same_ports_at_the_same_rates():
    fabric = leaf_spine(4, ports=3)
    spines = Network.of(cabled(fabric))
    assert not spines.optics
    assert spines.fixed[:4].sum(axis=1).tolist() == [325] * 4
