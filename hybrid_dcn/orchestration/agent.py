"""Loading an agent, of either kind: the shipped edit agent, or the paper's DDPG."""

from __future__ import annotations

import zlib
from collections.abc import Callable
from functools import partial
from pathlib import Path

import models
from hybrid_dcn.base.checkpoint import Checkpoint, load_checkpoint
from hybrid_dcn.base.errors import InputError
from hybrid_dcn.orchestration import edit_agent
from hybrid_dcn.orchestration.options import FEATURES
from hybrid_dcn.orchestration.problem import Action, Problem
from models.edits import weight_shapes

EDITS, PAPER = "ddpg", "paper-ddpg"  # the kinds of checkpoint; stored files fix the first name
AGENT_FILE = "ddpg.safetensors"
SHIPPED = Path(models.__file__).with_name(AGENT_FILE)

Agent = Callable[[Problem], Action]


def load_agent(model: Path | None) -> Checkpoint:
    """From a folder that `xweaver train-agent` wrote, or the file in it; or the shipped one."""
    path = SHIPPED if model is None else model / AGENT_FILE if model.is_dir() else model
    checkpoint = load_checkpoint(path, EDITS, PAPER)
    shapes = weight_shapes(FEATURES).items()
    expected = {f"{part}.{name}": shape for part in ("actor", "critic") for name, shape in shapes}
    found = {name: tensor.shape for name, tensor in checkpoint.tensors.items()}
    if checkpoint.kind == EDITS and found != expected:
        raise InputError(f"{path}: made for another version of the agent; train it again")
    return checkpoint


def agent_of(checkpoint: Checkpoint, device: str | None = None) -> Agent:
    """A torch module on `device`. With none, the edit agent runs under NumPy, which starts sooner.

    No agent adds noise here: only training in simulation explores.
    """
    if checkpoint.kind == PAPER:
        from hybrid_dcn.orchestration import ddpg
        from models.ddpg import Ddpg

        return partial(ddpg.act, checkpoint.load_into(Ddpg()).to(device or "cpu").actor)
    if device is None:
        return partial(edit_agent.act, edit_agent.numpy_scorer(checkpoint.tensors))
    from models.edit_agent import EditActorCritic, EditSettings

    module = checkpoint.load_into(EditActorCritic(EditSettings(FEATURES)))
    return partial(edit_agent.act, module.to(device).scores)


def learned_file(state_folder: Path, model: Path | None) -> Path:
    """Where the live learner keeps what it has made of this model. Another model starts afresh."""
    checkpoint = load_agent(model)
    first = "actor.first" if checkpoint.kind == EDITS else min(checkpoint.tensors)
    return state_folder / f"ddpg-{zlib.crc32(checkpoint.tensors[first].tobytes()):08x}.safetensors"
