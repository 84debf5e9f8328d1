"""Trained weights on disk: safetensors, with a format version and what the weights fit.

Reading a checkpoint runs no code from it, and does not import torch.
"""

from __future__ import annotations

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from hybrid_dcn.base.errors import InputError
from hybrid_dcn.base.files import whole_file

if TYPE_CHECKING:
    import torch

FORMAT_VERSION = 1
_HEADER_KEY = "xweaver"

Module = TypeVar("Module", bound="torch.nn.Module")


@dataclass(frozen=True, eq=False)
class Checkpoint:
    """`settings`, `fits` and `notes` hold whatever JSON can."""

    kind: str  # which model this is, such as "scnn" or "lstm"
    tensors: Mapping[str, np.ndarray]
    settings: Mapping[str, Any] = field(default_factory=dict)  # how to build the module
    fits: Mapping[str, Any] = field(default_factory=dict)  # what it was made for; empty: anything
    notes: Mapping[str, Any] = field(default_factory=dict)  # how it was trained, and how it did
    source: str = "the model"  # for messages

    def require_fit(self, **actual: object) -> None:
        """Refuse a use that differs from `fits`. A key that either side lacks is not compared."""
        for key, value in json.loads(json.dumps(actual)).items():
            if self.fits.get(key, value) != value:
                raise InputError(
                    f"{self.source}: trained for {key} = {self.fits[key]}, but used with "
                    f"{key} = {value}; train a model for this case, or use the shipped one"
                )

    def require_shapes(self, shapes: Mapping[str, tuple[int, ...]]) -> None:
        """For a model that runs on `tensors` as they are."""
        for name, shape in shapes.items():
            if np.shape(self.tensors.get(name, ())) != shape:
                cause = f"it needs {name} of shape {shape}"
                raise InputError(f"{self.source}: not a usable {self.kind}: {cause}")

    def load_into(self, module: Module) -> Module:
        import torch

        try:
            module.load_state_dict({k: torch.tensor(v) for k, v in self.tensors.items()})
        except RuntimeError as mismatch:
            raise InputError(f"{self.source}: not a usable {self.kind}: {mismatch}") from None
        return module


def tensors_of(module: torch.nn.Module) -> dict[str, np.ndarray]:
    """A copy, which later training leaves alone."""
    return {name: value.cpu().numpy().copy() for name, value in module.state_dict().items()}


def save_checkpoint(path: Path, checkpoint: Checkpoint) -> None:
    header = {key: getattr(checkpoint, key) for key in ("kind", "settings", "fits", "notes")}
    text = json.dumps(header | {"format": FORMAT_VERSION}, sort_keys=True)
    tensors = {name: np.asarray(value, order="C") for name, value in checkpoint.tensors.items()}
    write_whole(path, save(tensors, {_HEADER_KEY: text}))


def write_whole(path: Path, content: bytes) -> None:
    """A kill at any moment leaves the old file or the new one."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with whole_file(path) as partial:
        partial.write_bytes(content)


def load_checkpoint(path: Path, *kinds: str) -> Checkpoint:
    """Read a checkpoint that must be of one of these kinds."""
    if not path.is_file():
        raise InputError(f"{path}: there is no such model file")
    try:
        with safe_open(path, "numpy") as file:
            header = json.loads((file.metadata() or {})[_HEADER_KEY])
            _check_header(path, header, kinds)
            tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        parts = {key: dict(header[key]) for key in ("settings", "fits", "notes")}
    except SafetensorError as damage:
        raise InputError(f"{path}: damaged, or not a safetensors file ({damage})") from None
    except (KeyError, TypeError, json.JSONDecodeError):
        raise InputError(f"{path}: a safetensors file, but not an xWeaver checkpoint") from None
    for name, tensor in tensors.items():
        if not np.isfinite(tensor).all():
            raise InputError(f"{path}: {name} holds values that are not finite")
    return Checkpoint(header["kind"], tensors, **parts, source=str(path))


def _check_header(path: Path, header: Mapping[str, Any], kinds: tuple[str, ...]) -> None:
    if header["format"] > FORMAT_VERSION:
        raise InputError(
            f"{path}: checkpoint format {header['format']}, but this xWeaver reads up to format "
            f"{FORMAT_VERSION}; upgrade it, or train again"
        )
    if header["kind"] not in kinds:
        raise InputError(
            f"{path}: holds a model of kind {header['kind']}, not {' or '.join(kinds)}"
        )
