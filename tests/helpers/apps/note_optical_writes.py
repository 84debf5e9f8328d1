"""Loaded beside the controller, this notes the time of each command that changes the optics."""

import os
import time
from pathlib import Path

from ocs_drivers.polatis.tl1 import PolatisTl1

NOTES = Path(os.environ["XWEAVER_STATE_DIR"], "optical-writes")
NOTES.touch()
change = PolatisTl1.change


def noted_change(driver, remove, add):
    with NOTES.open("a") as notes:
        print(time.monotonic(), file=notes)
    change(driver, remove, add)


PolatisTl1.change = noted_change
