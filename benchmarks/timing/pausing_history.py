"""Loaded beside the controller. No history is recorded while the state folder has `paused`."""

import os
from pathlib import Path

from hybrid_dcn.runtime.history.recorder import History

PAUSED = Path(os.environ["XWEAVER_STATE_DIR"], "paused")
usual_turn = History._turn


def turn(history):
    snapshots = history._runtime.snapshots
    if not PAUSED.exists():
        snapshots.on_change = history._snapshots.append
        usual_turn(history)
    else:
        snapshots.on_change = None


History._turn = turn
