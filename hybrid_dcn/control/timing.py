"""How long the last poll took, and each step of the last change that was done."""

from __future__ import annotations

from collections import defaultdict

from hybrid_dcn.domain import requests

_STEPS = {
    requests.Decide: "decide",
    requests.Record: "log",
    requests.Install: "drain routes",
    requests.Drain: "drain wait",
    requests.SwitchOptics: "switch",
    requests.Probe: "probe",
}


class StepTimes:
    def __init__(self) -> None:
        self.seconds: dict[str, float] = {}  # replaced whole, since other threads read it
        self._so_far: defaultdict[str, float] = defaultdict(float)

    def note_poll(self, seconds: float) -> None:
        self.seconds = self.seconds | {"poll": seconds}

    def note(self, request: requests.Request, seconds: float, waited_s: float) -> None:
        """`waited_s` of the `seconds` went on letting links empty before they reversed."""
        step = _STEPS.get(type(request))
        if step == "decide":
            self._so_far.clear()
        elif step == "drain routes" and "switch" in self._so_far:
            step = "install"
        if _ends_a_change(request):
            self.seconds = self.seconds | self._so_far
        elif step:
            self._so_far[step] += seconds - waited_s
            self._so_far["drain wait"] += waited_s


def _ends_a_change(request: requests.Request) -> bool:
    entry = request.entry if isinstance(request, requests.Record) else None
    return isinstance(entry, requests.Change) and entry.state == "done"
