"""A distributed training job, and the traffic between racks of each of its collectives.

The volumes are those of a transformer in Megatron-LM's layout (Narayanan et al., 2021). With `A`
as the bytes of one microbatch's activations, each GPU sends:

- tensor: two ring all-reduces of `A` in each layer's forward pass, and two in its backward pass;
- expert: as many all-to-alls, each of its share of `A` times `top_k`, spread evenly;
- pipeline: its share of `A` to each neighbouring stage, once a microbatch;
- data: one ring all-reduce of its gradients, once an iteration.
"""

from __future__ import annotations

from collections import Counter
from itertools import pairwise
from typing import Annotated, Literal, Self

import numpy as np
from pydantic import Field, model_validator

from hybrid_dcn.base.errors import InputError
from topologies import Fabric
from topologies.base import Strict

Axis = Literal["tensor", "data", "pipeline"]
Count = Annotated[int, Field(ge=1, le=4096)]
Size = Annotated[int, Field(ge=1, le=1 << 24)]
Amount = Annotated[float, Field(ge=0, le=1e15)]
AXES: tuple[Axis, Axis, Axis] = ("tensor", "data", "pipeline")
MOST_GPUS = 1 << 20


class TrainingJob(Strict):
    """Its fields are the keys of a job file."""

    data: Count = 1
    tensor: Count = 1
    pipeline: Count = 1
    expert: Count = 1  # groups of this many data-parallel ranks share out the experts
    gpus_per_rack: Count
    racks: tuple[str, ...] = ()  # in the order that ranks fill them; default: the fabric's first
    order: tuple[Axis, Axis, Axis] = AXES  # the first varies fastest among the ranks
    layers: Count
    hidden: Size
    sequence: Size
    microbatch: Count = 1  # sequences
    microbatches: Count = 1  # of each pipeline, in an iteration
    parameters: Amount  # without the experts'
    expert_parameters: Amount = 0
    top_k: Count = 2
    value_bytes: float = Field(2, gt=0, le=8)
    compute_s: Amount = 0  # of each GPU in an iteration, without the pipeline's idle time

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.data % self.expert:
            raise ValueError(f"expert ({self.expert}) must divide data ({self.data})")
        if self.layers < self.pipeline:
            raise ValueError(f"{self.layers} layers cannot fill {self.pipeline} pipeline stages")
        if set(self.order) != set(AXES):
            raise ValueError("order must name tensor, data and pipeline once each")
        if self.gpus > MOST_GPUS:
            raise ValueError(f"that is {self.gpus:,} GPUs, and the limit is {MOST_GPUS:,}")
        return self

    @property
    def gpus(self) -> int:
        return self.data * self.tensor * self.pipeline

    @property
    def slots(self) -> int:
        """Microbatch times in an iteration, with those in which the pipeline fills and empties."""
        return self.microbatches + self.pipeline - 1

    def phases(self, fabric: Fabric) -> dict[str, np.ndarray]:
        """The bytes between racks each time that a phase runs. Those with none are left out."""
        rack, racks = self._rack_of_ranks(fabric), len(fabric.racks)
        activations = self.microbatch * self.sequence * self.hidden * self.value_bytes
        share, shards = activations / self.tensor, self.tensor * self.pipeline
        grouped = rack.reshape(self.tensor, -1, self.expert, self.pipeline)

        def sent(source: np.ndarray, target: np.ndarray, size: float) -> np.ndarray:
            pairs = np.bincount((source * racks + target).ravel(), minlength=racks**2)
            return np.asarray(pairs.reshape(racks, racks) * size * (1 - np.eye(racks)))

        def all_reduce(ranks: np.ndarray, axis: int, size: float) -> np.ndarray:
            members = ranks.shape[axis]
            return sent(ranks, np.roll(ranks, -1, axis), size * 2 * (members - 1) / members)

        all_to_all = np.zeros((racks, racks))
        for shift in range(1, self.expert):
            size = share * self.top_k / self.expert
            all_to_all += sent(grouped, np.roll(grouped, shift, 2), size)
        forward = sent(rack[..., :-1], rack[..., 1:], share)
        gradients = all_reduce(rack, 1, self.parameters * self.value_bytes / shards)
        expert_bytes = self.expert_parameters * self.value_bytes / (shards * self.expert)
        found = {
            "tensor": 2 * all_reduce(rack, 0, activations),
            "expert": 2 * all_to_all,
            "pipeline": forward + forward.T,
            "data": gradients + all_reduce(grouped, 1, expert_bytes),
        }
        return {name: matrix for name, matrix in found.items() if matrix.any()}

    def successions(self, phases: list[str]) -> Counter[tuple[str, str]]:
        """How often in an iteration each of these phases is followed by each other, or itself."""
        layer_passes = 2 * -(-self.layers // self.pipeline)
        slot = [
            name for name in [*["tensor", "expert"] * layer_passes, "pipeline"] if name in phases
        ]
        last = ["data"] if "data" in phases else []
        counts = Counter(pairwise([*slot, *last, *(slot or last)[:1]]))
        for succession in pairwise([*slot, *slot[:1]]):
            counts[succession] += self.slots - 1
        return +counts

    def _rack_of_ranks(self, fabric: Fabric) -> np.ndarray:
        """[tensor, data, pipeline]: the index of each GPU's rack."""
        names, needed = self.racks or tuple(fabric.racks), -(-self.gpus // self.gpus_per_rack)
        for name, count in Counter(names).items():
            if name not in fabric.racks or count > 1:
                cause = "is named twice" if count > 1 else "is not one of the fabric's racks"
                raise InputError(f"racks: {name!r} {cause}")
        if needed > len(names):
            raise InputError(f"{self.gpus} GPUs need {needed} racks, and there are {len(names)}")
        indices = np.array([fabric.index[name] for name in names[:needed]])
        slowest_first = self.order[::-1]
        ranks = indices.repeat(self.gpus_per_rack)[: self.gpus]
        ranks = ranks.reshape([getattr(self, axis) for axis in slowest_first])
        return ranks.transpose([slowest_first.index(axis) for axis in AXES])
