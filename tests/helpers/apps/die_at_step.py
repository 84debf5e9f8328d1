"""Loaded beside the controller: `kill -9` at the step of a change that the file `die-at` names."""

import os
import signal
from pathlib import Path

from hybrid_dcn.base.tasks import YIELD_TURN, Until
from hybrid_dcn.control.controller import Controller
from hybrid_dcn.domain.requests import Record

ORDER = Path(os.environ["XWEAVER_STATE_DIR"], "die-at")
serve, steps = Controller._serve, []


def die_soon(controller):
    yield YIELD_TURN  # let the step's first messages out
    yield Until(deadline=controller.clock.now + 0.002)
    os.kill(os.getpid(), signal.SIGKILL)


def serve_or_die(controller, request):
    if isinstance(request, Record) and request.entry.state == "started":
        steps.clear()
    if steps or isinstance(request, Record):
        steps.append(request)
    if ORDER.exists() and steps and len(steps) - 1 == int(ORDER.read_text()):
        ORDER.unlink()
        controller.scheduler.spawn(die_soon(controller))
    if isinstance(request, Record) and request.entry.state != "started":
        steps.clear()
    return serve(controller, request)


Controller._serve = serve_or_die
