"""What the switches were found to allow, in the terms that planning needs."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from hybrid_dcn.domain.network import Network


@dataclass(frozen=True, eq=False)
class SwitchLimits:
    """The defaults add nothing to what the fabric file says."""

    slots: np.ndarray | None = None  # [nodes] the most buckets in a group
    no_entry: tuple[int, ...] = ()  # racks that cannot split entering traffic in its own way
    install_s: float = 0.0  # for the slowest switch to take a whole new plan
    drain_s: float = 0.0  # for stale port counters to show that a circuit is empty
    measure_s: float = 0.0  # between the slowest rack's new rates

    def fit(self, network: Network) -> Network:
        slots = network.slots if self.slots is None else np.minimum(network.slots, self.slots)
        return replace(network, slots=slots, no_entry=self.no_entry or network.no_entry)

    def change_s(self, until_lit_s: float) -> float:
        """How long a circuit that moves carries nothing, given the time seen up to its light."""
        return max(until_lit_s, self.install_s + self.drain_s) + self.install_s
