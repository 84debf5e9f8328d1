"""Further features under ECMP, where a circuit takes every path that it shortens.

It relieves the fixed links at its ends of their racks' own traffic, but brings the neighbours'
traffic through them. On a large fat-tree the two nearly cancel, and the difference is all the gain.
"""

from __future__ import annotations

import numpy as np

from hybrid_dcn.base.compiling import compiled
from hybrid_dcn.planning.proposal.scene import Scene, shift_of, thin_of

TRANSIT_FEATURES = 6


@compiled(error_model="numpy", fastmath=True)
def describe_transit(
    scene: Scene, racks: np.ndarray, partners: np.ndarray, features: np.ndarray
) -> None:
    """How near each end's fixed links, before and after, and the circuit are to the bottleneck."""
    thin = thin_of(scene)
    use = scene.on_fixed / thin
    worst = max(use.max(), 1.0)
    spread = 1.02 * worst - use.mean()
    for place, a in enumerate(racks):
        for choice in range(len(partners)):
            b = racks[partners[choice, place]]
            out_a, in_a, out_b, in_b, drawn = shift_of(scene, a, b)
            before_a = _strain(use[0, a], worst, spread) + _strain(use[1, a], worst, spread)
            before_b = _strain(use[0, b], worst, spread) + _strain(use[1, b], worst, spread)
            after_a = _strain(use[0, a] + out_a / thin[a], worst, spread)
            after_a += _strain(use[1, a] + in_a / thin[a], worst, spread)
            after_b = _strain(use[0, b] + out_b / thin[b], worst, spread)
            after_b += _strain(use[1, b] + in_b / thin[b], worst, spread)
            circuit = _strain(drawn / (1 + scene.lit[a, b]), worst, spread)
            gain = before_a + before_b - after_a - after_b - circuit
            values = before_a, before_b, after_a, after_b, circuit, 2 * gain / (0.3 + abs(gain))
            for nth, value in enumerate(values):
                features[choice, place, nth] = value


@compiled(inline="always", fastmath=True)
def _strain(use: float, worst: float, spread: float) -> float:
    """0 at the racks' mean use and 1 at the bottleneck, however close together those are."""
    return min(max(1 + (use - worst) / spread, 0.0), 1.4) ** 3
