"""Traffic-topology-score samples: simulated, or from the operator's own measurements."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Annotated, NamedTuple

import numpy as np
from pydantic import BaseModel, Field, ValidationError

from hybrid_dcn.base.errors import InputError
from hybrid_dcn.domain.network import Network
from hybrid_dcn.planning.decode import Draft, Topology, decode
from hybrid_dcn.planning.ecmp import pack
from hybrid_dcn.training.run import Arrays, Run
from hybrid_dcn.training.scoring import Score, score_table
from hybrid_dcn.training.workers import spread

TOPOLOGIES_A_MATRIX = 10
BLOCK = 20  # consecutive matrices that share their topologies, so that the SCNN sees each once
JOB_MATRICES = 100  # a job takes a multiple of this many, which is a multiple of BLOCK
MAX_JOBS = 100
MIN_MEASUREMENTS = 20


class Scored(NamedTuple):
    """Several scored topologies for each matrix. Lower scores are better."""

    demands: np.ndarray  # [matrices, racks, racks] float32
    topologies: np.ndarray  # [matrices, or 1 if all have the same, choices, circuits, 3], packed
    scores: np.ndarray  # [matrices, choices]
    chosen: np.ndarray | None = None  # [matrices] each one's label; None: those that score best

    def rows(self, which: np.ndarray | slice) -> Scored:
        shared = len(self.topologies) == 1
        topologies = self.topologies if shared else self.topologies[which]
        chosen = None if self.chosen is None else self.chosen[which]
        return Scored(self.demands[which], topologies, self.scores[which], chosen)


def padded(network: Network, topologies: Sequence[Topology]) -> np.ndarray:
    """Packed with room for every circuit that the network could light, so that they stack."""
    room = len(network.pinned) + int(Draft(network).free.sum()) // 2
    packed = pack(topologies).astype(np.int16)
    return np.pad(packed, ((0, 0), (0, room - packed.shape[1]), (0, 0)), constant_values=-1)


def in_jobs(
    stage: str, job: Callable[[np.ndarray, int], Arrays], demands: np.ndarray, run: Run
) -> Arrays:
    """`job(matrices, seed)` over all the matrices. The result is the same on any workers."""
    size = JOB_MATRICES * -(-len(demands) // (JOB_MATRICES * MAX_JOBS))
    parts = np.split(demands, range(size, len(demands), size))
    jobs = [partial(job, part, run.seed * MAX_JOBS + nth) for nth, part in enumerate(parts)]
    return spread(stage, jobs, run)


def simulate(
    stage: str, network: Network, demands: np.ndarray, score: Score, count: int, run: Run
) -> Scored:
    """About `count` samples, of random topologies on these matrices in turn."""
    demands = demands[np.arange(-(-count // TOPOLOGIES_A_MATRIX)) % len(demands)]
    return Scored(demands, **in_jobs(stage, partial(_simulate, network, score), demands, run))


def _simulate(network: Network, score: Score, demands: np.ndarray, seed: int) -> Arrays:
    rng, racks = np.random.default_rng(seed), network.racks
    packed, scores = [], []
    for block in np.split(demands, range(BLOCK, len(demands), BLOCK)):
        drawn = [decode(network, each) for each in rng.random((TOPOLOGIES_A_MATRIX, racks, racks))]
        packed += [padded(network, drawn)] * len(block)
        scores.append(score_table(score, network, block, drawn))
    return {"topologies": np.array(packed), "scores": np.concatenate(scores)}


class _Measurement(BaseModel, coerce_numbers_to_str=True):
    matrix: Annotated[int, Field(ge=0)]
    circuits: list[tuple[str, str]]
    score: Annotated[float, Field(gt=1e-30, lt=1e30, allow_inf_nan=False)]


def read_measurements(path: Path, network: Network, demands: np.ndarray) -> Scored:
    """Lines like {"matrix": 0, "circuits": [["r0", "r5"]], "score": 41.2}.

    They come back in the matrices' order, so that the last are the newest in any file.
    """
    if not path.is_file():
        raise InputError(f"{path}: no such file")
    rows = []
    with path.open(encoding="utf-8-sig", errors="replace") as lines:
        for number, line in enumerate(lines, 1):
            try:
                if line.strip():
                    rows.append(_measured(line, network, demands))
            except InputError as mistake:
                raise InputError(f"{path}, line {number}: {mistake}") from None
    if len(rows) < MIN_MEASUREMENTS:
        cause = f"{len(rows)} measurements are too few; give at least {MIN_MEASUREMENTS}"
        raise InputError(f"{path}: {cause}")
    matrices, topologies, scores = zip(*sorted(rows), strict=True)
    packed = padded(network, topologies)[:, None]
    return Scored(demands[list(matrices)], packed, np.array(scores, np.float32)[:, None])


def _measured(line: str, network: Network, demands: np.ndarray) -> tuple[int, Topology, float]:
    try:
        row = _Measurement.model_validate_json(line)
    except ValidationError as invalid:
        error = invalid.errors()[0]
        raise InputError(": ".join([*map(str, error["loc"][:1]), error["msg"]])) from None
    if row.matrix >= len(demands):
        raise InputError(f"the traffic has matrices 0 to {len(demands) - 1}, and no {row.matrix}")
    if not demands[row.matrix].any():
        raise InputError(f"matrix {row.matrix} has no bytes between racks; they count from 0")
    racks = {name: rack for rack, name in enumerate(network.names[: network.racks])}
    if unknown := [name for pair in row.circuits for name in pair if name not in racks]:
        raise InputError(f"the fabric has no rack {unknown[0]!r}")
    ends = np.array([[racks[name] for name in pair] for pair in row.circuits]).reshape(-1, 2)
    wiring = Draft(network)
    if len(wiring.take(*ends.T)) < len(ends):
        raise InputError("the fabric cannot light these circuits together")
    return row.matrix, wiring.circuits(), row.score
