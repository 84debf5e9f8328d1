"""The planner and the adapting of its model, in the worker process. The FPNN runs under torch."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from hybrid_dcn.base.errors import InputError
from hybrid_dcn.domain.decision import Decision, Situation
from hybrid_dcn.domain.intent import Intent, network_for
from hybrid_dcn.domain.plan import Plan
from hybrid_dcn.planning.flows.policy import FlowPolicy
from hybrid_dcn.planning.history import History
from hybrid_dcn.planning.policy import Policy
from hybrid_dcn.planning.registry import planner_spec
from hybrid_dcn.planning.score import bottleneck_s
from hybrid_dcn.training.adaptation import Adapter
from topologies import Fabric, Port


class PlanningWorker:
    """Adapted models and the traffic history are kept under `state_folder`."""

    def __init__(self, fabric: Fabric, state_folder: Path) -> None:
        self._fabric, self._network = fabric, network_for(fabric, Intent(), ())
        self._adapter = Adapter(state_folder / "adaptation", self._network, fabric.control)
        self._history = History(state_folder / "traffic-history.npz")
        self._spec = planner_spec(fabric.control.planner)
        if self._spec.uses_model:
            from hybrid_dcn.training.run import inference_device  # imports torch

            self._spec = replace(self._spec, device=inference_device())
        self._load_model()

    def decide(self, situation: Situation) -> Decision:
        if self._adapter.model != self._model:
            self._load_model()
        return self._policy.decide(situation)

    def compare(self, old: Plan, new: Plan, demand: np.ndarray) -> float | None:
        before_s, after_s = bottleneck_s(old, demand), bottleneck_s(new, demand)
        return before_s / after_s if after_s else None

    def learn(self, demand: np.ndarray, down: frozenset[Port]) -> dict[str, Any]:
        network = network_for(self._fabric, Intent(), down) if down else self._network
        self._adapter.observe(network, demand)
        return self._adapter.status()

    def model_status(self) -> dict[str, Any]:
        return self._adapter.status()

    def roll_back_model(self) -> dict[str, Any]:
        self._adapter.roll_back()
        return self._adapter.status()

    def close(self) -> None:
        self._history.save()
        self._adapter.close()

    def _load_model(self) -> None:
        while True:
            try:
                return self._load_policy()
            except InputError as mistake:
                its_fault = self._model and str(self._model) in str(mistake)
                if not (its_fault and self._adapter.discard_model(str(mistake))):
                    raise

    def _load_policy(self) -> None:
        self._model = self._adapter.model
        model = {"model": self._model and str(self._model)}
        control = self._fabric.control.model_copy(update=model)
        self._policy = FlowPolicy(control, Policy(control, self._spec, history=self._history))
        self._policy.warm_up(self._network)
