"""The matrices that the controller has measured, and whether their kind has changed."""

from __future__ import annotations

from pathlib import Path

import numpy as np

from hybrid_dcn.base.checkpoint import Checkpoint, load_checkpoint, save_checkpoint

LEAST_DRIFT = 0.05
STANDARD_ERRORS = 4


class Recording:
    """The newest `most` matrices, a file each, numbered on from before a restart."""

    def __init__(self, folder: Path, most: int) -> None:
        self._folder, self._most = folder, most
        numbers = (path.stem for path in folder.glob("*.safetensors"))
        self.count = max((int(number) + 1 for number in numbers if number.isdecimal()), default=0)

    def add(self, demand: np.ndarray) -> None:
        tensors = {"bytes": demand.astype(np.float32), "traits": traits(demand)}
        save_checkpoint(self._file(self.count), Checkpoint("matrix", tensors))
        self._file(self.count - self._most).unlink(missing_ok=True)
        self.count += 1

    def newest(self, count: int, part: str = "bytes") -> np.ndarray:
        """Oldest first. `part` is "bytes" or "traits"."""
        files = map(self._file, range(self.count - count, self.count))
        return np.array([load_checkpoint(file, "matrix").tensors[part] for file in files])

    def _file(self, number: int) -> Path:
        return self._folder / f"{number:09}.safetensors"


def traits(demand: np.ndarray) -> np.ndarray:
    """The shape of a matrix, as numbers from 0 to 1.

    Volume and rack numbers are left out: a hot spot that moves or grows is nothing new to a model
    that sees neither.
    """
    shares = demand / demand.sum()
    racks = len(shares)
    sent, received = shares.sum(axis=1), shares.sum(axis=0)
    return np.array(
        [
            -np.log(np.square(shares).sum()) / np.log(racks**2),  # spread over the pairs
            -np.log(np.square(sent).sum()) / np.log(racks),  # over the senders
            -np.log(np.square(received).sum()) / np.log(racks),  # over the receivers
            shares.max(axis=1).sum(),  # what goes to each rack's main partner
            np.minimum(shares, shares.T).sum(),  # what is answered in kind
        ]
    )


def has_drifted(recent: np.ndarray, known: list[float]) -> bool:
    """Whether these matrices' traits differ from the known mean by more than chance."""
    chance = STANDARD_ERRORS * recent.std(axis=0) / np.sqrt(len(recent))
    return bool((np.abs(recent.mean(axis=0) - known) > np.maximum(chance, LEAST_DRIFT)).any())
