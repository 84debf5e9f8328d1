"""What `xweaver train` is asked to do."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Literal

if TYPE_CHECKING:
    from topologies.fabric import Routing

FpnnKind = Literal["auto", "paper", "size-free"]
LabelMethod = Literal["auto", "brute-force", "search"]
ScorerKind = Literal["exact", "scnn"]


@dataclass(frozen=True)
class Recipe:
    """A count that is None is chosen to suit the fabric and the traffic."""

    routing: Routing = "weighted"
    objective: str = "bottleneck"
    fpnn: FpnnKind = "auto"
    labels: LabelMethod = "auto"
    scorer: ScorerKind = "exact"
    beam: tuple[int, int, int] = (16, 10, 40)  # Algorithm 1's (B, W, D); the paper gives none
    samples: int | None = None
    steps: int | None = None
    measured: Path | None = None  # scores to learn in place of `objective`
    features: tuple[str, ...] = ()  # the user's CRF features, as FILE.py:FUNCTION

    @property
    def goal(self) -> str:
        """What the model is trained to lower."""
        return "measured scores" if self.measured else self.objective
