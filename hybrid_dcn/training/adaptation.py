"""Keeping the model suited to live traffic: record, notice drift, fine-tune, promote, roll back."""

from __future__ import annotations

import hashlib
import logging
import os
import shutil
import threading
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np
from pydantic import BaseModel, ValidationError

from hybrid_dcn.base.checkpoint import Checkpoint, save_checkpoint, write_whole
from hybrid_dcn.base.errors import InputError, RunError
from hybrid_dcn.base.files import set_aside
from hybrid_dcn.base.worker import Worker
from hybrid_dcn.domain.network import Network
from hybrid_dcn.planning.problem import deliverable
from hybrid_dcn.planning.proposal.folder import FPNN_FILE, identity, load_fpnn
from hybrid_dcn.planning.registry import uses_model
from hybrid_dcn.training.challenger import Challenge, Challenger
from hybrid_dcn.training.recording import Recording, has_drifted
from hybrid_dcn.training.scoring import Exact
from topologies import Control

log = logging.getLogger(__name__)

WINDOW = 128  # matrices between two looks for drift
WINDOW_CELLS = 2**24  # fewer on fabrics where they would take over 64 MB
LEAST_WINDOW = 16
KEPT_MODELS = 8
KEPT_EVENTS = 50
TUNING_TIMEOUT_S = 6 * 3600
NICENESS = 19


Outcome = Literal["promoted", "rejected", "failed", "rolled back"]


class Event(BaseModel):
    time: datetime
    what: Outcome
    detail: str


class _State(BaseModel):
    format: Literal[1] = 1
    models: list[int] = []  # those promoted; the last is in force
    promotions: int = 0
    known_traits: list[float] | None = None  # of the traffic last tuned for
    events: list[Event] = []


class _Tuning(NamedTuple):
    thread: threading.Thread
    worker: Worker[Challenger]
    stopped: threading.Event


class Adapter:
    """Call it from one thread. No method waits for the training."""

    def __init__(
        self,
        folder: Path,
        network: Network,
        control: Control,
        window: int | None = None,
        steps: int | None = None,
    ) -> None:
        """`network` is the whole fabric. A model adapted under other settings is set aside."""
        self._control, self._steps = control, steps
        self._base = Path(control.model) if control.model else None
        self._window = window or int(
            np.clip(WINDOW_CELLS // network.racks**2, LEAST_WINDOW, WINDOW)
        )
        base = load_fpnn(self._base, control.routing) if self._base else None
        self._adapts = uses_model(control.planner) and _same_objective(base, control)
        self._folder = folder / _digest(network, control, base)
        for stale in set(folder.glob("*/matrices")) - {self._folder / "matrices"}:
            shutil.rmtree(stale, ignore_errors=True)
        self._recording = Recording(self._folder / "matrices", self._window)
        self._state = _read_state(self._folder / "state.json")
        self._lock = threading.Lock()
        self._tuning: _Tuning | None = None

    @property
    def model(self) -> Path | None:
        """The model folder in force; None stands for the shipped weights."""
        with self._lock:
            return self._model_folder(self._state.models[-1]) if self._state.models else self._base

    @property
    def tuning(self) -> bool:
        return self._tuning is not None and self._tuning.thread.is_alive()

    def observe(self, network: Network, demand: np.ndarray) -> None:
        """One measured matrix, in bytes. A full disk or a damaged record only stops adaptation."""
        demand = deliverable(network, demand)
        if not self._adapts or not demand.any():
            return
        try:
            self._recording.add(demand)
            if self._recording.count % self._window == 0 and not self.tuning:
                self._tune_if_drifted(network)
        except (OSError, InputError) as failure:
            self._note("failed", str(failure))

    def roll_back(self) -> Path | None:
        """To the model before the last promotion. Only new drift starts another challenge."""
        if not self._state.models:
            raise InputError("no adapted model is in force, so there is nothing to roll back")
        self._stop_tuning()
        with self._lock:
            *earlier, dropped = self._state.models
            self._save(models=earlier)
        self._note("rolled back", f"model {dropped} is no longer in force")
        return self.model

    def discard_model(self, why: str) -> bool:
        """Set the damaged model in force aside, and use the one before. False if not ours."""
        with self._lock:
            if not self._state.models:
                return False
            *earlier, damaged = self._state.models
            self._state = self._state.model_copy(update={"models": earlier})
            with suppress(
                OSError
            ):  # on a disk that takes no writes, the next start does this again
                set_aside(self._model_folder(damaged))
                self._save()
        self._note("failed", f"model {damaged} is damaged, and no longer in force: {why}")
        return True

    def status(self) -> dict[str, Any]:
        """As JSON data."""
        model = self.model
        return {
            "model": model and str(model),
            "adapted": model != self._base,
            "tuning": self.tuning,
            "matrices_recorded": min(self._recording.count, self._window),
            "next_look_in_matrices": self._window - self._recording.count % self._window,
            "events": self._state.model_dump(mode="json")["events"],
        }

    def close(self) -> None:
        self._stop_tuning()

    def _tune_if_drifted(self, network: Network) -> None:
        traits, known = self._recording.newest(self._window, "traits"), self._state.known_traits
        if known is None or has_drifted(traits, known):
            self._start_tuning(network, traits.mean(axis=0).tolist())

    def _start_tuning(self, network: Network, traits: list[float]) -> None:
        score = Exact(self._control.routing, self._control.objective)
        job = network, self._recording.newest(self._window), self.model, score, self._steps
        worker = Worker(Challenger, os.getpid(), NICENESS)
        stopped = threading.Event()

        def tune() -> None:
            try:
                challenge = worker.remote(TUNING_TIMEOUT_S).challenge(*job)
                if not stopped.is_set():
                    self._settle(challenge, traits)
            except (RunError, InputError, OSError) as failure:
                if not stopped.is_set():
                    self._note("failed", str(failure))
            finally:
                worker.close()

        self._tuning = _Tuning(threading.Thread(target=tune, daemon=True), worker, stopped)
        self._tuning.thread.start()

    def _settle(self, challenge: Challenge, traits: list[float]) -> None:
        with self._lock:
            if challenge.won:
                number = self._state.promotions + 1
                save_checkpoint(self._model_folder(number) / FPNN_FILE, challenge.model)
                self._save(models=[*self._state.models, number][-KEPT_MODELS:], promotions=number)
                kept = set(map(self._model_folder, self._state.models))
                for unused in set(self._folder.glob("model-*")) - kept:
                    shutil.rmtree(unused)
            self._save(known_traits=traits)
        detail = f"{challenge.gain:.3f}x the model in force, on traffic that it did not train on"
        self._note("promoted" if challenge.won else "rejected", detail)

    def _stop_tuning(self) -> None:
        tuning, self._tuning = self._tuning, None
        if tuning:
            tuning.stopped.set()
            tuning.worker.close()
            tuning.thread.join(timeout=10)

    def _note(self, what: Outcome, detail: str) -> None:
        """It reaches the disk with the next change of state, should the disk be the trouble."""
        with self._lock:
            events = self._state.events
            if what == "failed" and events and events[-1].what == what:
                events.pop()
            else:
                log.info("adaptation: %s: %s", what, detail)
            events.append(Event(time=datetime.now(UTC), what=what, detail=detail))
            del events[:-KEPT_EVENTS]
            if what != "failed":
                self._save()

    def _save(self, **changes: object) -> None:
        state = self._state.model_copy(update=changes)
        write_whole(self._folder / "state.json", state.model_dump_json().encode())
        self._state = state

    def _model_folder(self, number: int) -> Path:
        return self._folder / f"model-{number}"


def _same_objective(base: Checkpoint | None, control: Control) -> bool:
    """Otherwise a challenger would replace the user's model for winning at something else."""
    objective = base.settings.get("objective", control.objective) if base else control.objective
    if objective != control.objective:
        log.info("adaptation is off: the model is for %s, not %s", objective, control.objective)
    return objective == control.objective


def _digest(network: Network, control: Control, base: Checkpoint | None) -> str:
    digest = hashlib.sha256(repr((identity(network), control.routing, control.objective)).encode())
    if base:
        digest.update(Path(base.source).read_bytes())
    return digest.hexdigest()[:12]


def _read_state(path: Path) -> _State:
    try:
        return _State.model_validate_json(path.read_bytes()) if path.exists() else _State()
    except (ValidationError, OSError):
        with suppress(OSError):
            set_aside(path.parent)
        return _State()
