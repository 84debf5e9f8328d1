"""The edit agent's network. It takes NumPy arrays as well as torch tensors."""

from __future__ import annotations

from collections.abc import Mapping
from types import ModuleType

from models.links import Array

WIDTH = 48
LAYERS = ("first", "second", "rivals", "score", "direct")


def weight_shapes(features: int) -> dict[str, tuple[int, ...]]:
    shapes = (features, WIDTH), (WIDTH, WIDTH), (WIDTH, WIDTH), (WIDTH,), (features,)
    return dict(zip(LAYERS, shapes, strict=True))


def edit_scores(xp: ModuleType, weights: Mapping[str, Array], rows: Array) -> Array:
    """[..., edits, features] to [..., edits]. `xp` is numpy or torch.

    Each edit is seen beside the strongest features of all the edits on offer, so neither their
    order nor their number matters.
    """
    first = (rows @ weights["first"]).clip(0)
    rivals = xp.amax(first, -2) @ weights["rivals"]
    second = (first @ weights["second"] + rivals[..., None, :]).clip(0)
    return second @ weights["score"] + rows @ weights["direct"]
