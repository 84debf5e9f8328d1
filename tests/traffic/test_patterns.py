import numpy as np
import pytest

from hybrid_dcn.traffic.patterns import MEAN_BYTES, PATTERNS, flow_bytes, generate


@pytest.mark.parametrize("racks", [2, 9])
@pytest.mark.parametrize("name", PATTERNS)
def test_every_pattern_is_seeded_and_sends_only_between_racks(name, racks):
    series = generate(name, racks, 3, seed=1, noise=0.2, drift=0.3)
    assert np.array_equal(series, generate(name, racks, 3, seed=1, noise=0.2, drift=0.3))
    assert not np.array_equal(series, generate(name, racks, 3, seed=2, noise=0.2, drift=0.3))
    assert series.min() == 0 < series.sum(axis=2).min()
    assert not series.diagonal(0, 1, 2).any()


def test_hot_spots_raise_that_percentage_of_pairs_by_that_factor():
    assert generate("hot-spots:3,25", 200).mean() == pytest.approx(1.5 * MEAN_BYTES, rel=0.02)


def test_an_all_reduce_sends_each_rack_to_one_other_and_experts_send_back():
    assert ((generate("all-reduce", 16)[0] > 0).sum(axis=1) == 1).all()
    tokens = generate("experts:4", 16)[0]
    assert np.allclose(tokens, tokens.T) and ((tokens > 0).sum(axis=1) == 3).all()


def test_most_data_mining_flows_are_small_and_most_bytes_are_in_large_ones():
    sizes = flow_bytes(np.random.default_rng(0), "data-mining", 100_000)
    assert np.mean(sizes < 10e3) > 0.75
    assert sizes[sizes > 35e6].sum() > 0.9 * sizes.sum()


def test_a_pattern_holds_and_drift_comes_round_in_a_day():
    first, same, other = generate("random", 4, 3, hold=2)
    assert np.array_equal(first, same) and not np.array_equal(first, other)
    morning, evening, next_morning = generate("random", 4, 3, hold=3, drift=0.5, period_s=43_200)
    assert np.allclose(morning, next_morning) and not np.allclose(morning, evening)


def test_the_papers_hot_spots_scale_the_mean_and_add_flows():
    def mean_gb(settings):
        return generate(f"paper-hot-spots:{settings}", 8, 400).sum() / 400 / 56 / 1e9

    means = [mean_gb(settings) for settings in ("1,0", "3,0", "1,25", "3,50")]
    assert means == pytest.approx([1, 3, 1 + 9 / 4, 3 + 9 / 2], rel=0.03)
