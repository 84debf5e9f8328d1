"""The size-free FPNN's forward pass. It takes NumPy arrays as well as torch tensors.

Training and the controller run it under torch. One-shot commands run it under NumPy, which spares
them torch's import.
"""

from __future__ import annotations

from collections.abc import Mapping
from types import ModuleType
from typing import Any, NamedTuple

Array = Any  # of NumPy or of torch
WIDTH = 32


class Shortlist(NamedTuple):
    """For each rack that has a free port, a few partners that it could be joined to."""

    racks: Array  # [open racks] their numbers in the fabric
    partners: Array  # [choices, open racks] places in `racks`
    rack_features: Array  # [open racks, features]
    link_features: Array  # [choices, open racks, features]


def weight_shapes(rack_features: int, link_features: int) -> dict[str, tuple[int, ...]]:
    inputs = {"first": link_features, "first_near": rack_features, "first_far": rack_features}
    inputs |= dict.fromkeys(("second", "second_near", "second_far"), WIDTH)
    layers = {name: (size, WIDTH) for name, size in inputs.items()}
    return {**layers, "opinion": (WIDTH,), "direct": (link_features,)}


def link_logits(xp: ModuleType, weights: Mapping[str, Array], shortlist: Shortlist) -> Array:
    """[choices, open racks]: how much each circuit is wanted. `xp` is numpy or torch.

    Every rack and link shares the same weights, so renumbering racks only renumbers the result.
    """
    racks, partners, rack_features, link_features = shortlist

    def layer(name: str, links: Array, ends: Array) -> Array:
        near, far = ends @ weights[f"{name}_near"], ends @ weights[f"{name}_far"]
        total = links.reshape(-1, links.shape[-1]) @ weights[name]
        return (total.reshape(*partners.shape, -1) + near + far[partners]).clip(0)

    first = layer("first", link_features, rack_features)
    second = layer("second", first, xp.amax(first, 0))  # each link meets its rivals at both ends
    # The CRF's terms: the network's opinion, then the neighbouring-link and the user's features.
    logits = second @ weights["opinion"] + link_features @ weights["direct"]
    if "own" in weights:
        logits = logits + weights["own_links"][racks, racks[partners]] @ weights["own"]
    return logits
