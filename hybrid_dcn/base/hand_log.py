"""A log of the changes that were made by hand with `xweaver ocs`, past any controller.

It is `ocs.log` in the state folder, one JSON object a line. Controllers copy it into their history.
"""

from __future__ import annotations

import json
import time
from contextlib import suppress
from pathlib import Path

from hybrid_dcn.base.state_folder import state_folder

MOST_READ_BYTES = 1 << 20  # at a time


def path() -> Path:
    return state_folder() / "ocs.log"


def append(text: str, who: str) -> None:
    state_folder().mkdir(mode=0o700, parents=True, exist_ok=True)
    with path().open("a") as file:
        print(json.dumps({"time": time.time(), "text": text, "who": who}), file=file)


class Reader:
    """Keeps its place in a fabric's folder, so that a restart neither skips nor repeats a line."""

    def __init__(self, folder: Path) -> None:
        self._path, self._place = path(), folder / "ocs.log.read"
        self._offset = 0
        with suppress(OSError, ValueError):
            self._offset = int(self._place.read_text())
        self._confirmed = self._offset

    def read(self) -> list[tuple[float, str, str]]:
        """The time, text and author of each new line."""
        entries = []
        with suppress(OSError), self._path.open("rb") as file:
            if self._path.stat().st_size < self._offset:  # it has been rotated
                self._offset = 0
            file.seek(self._offset)
            for line in file.readlines(MOST_READ_BYTES):
                if line.endswith(b"\n"):
                    self._offset += len(line)
                    with suppress(ValueError, LookupError, TypeError):
                        entry = json.loads(line)
                        entries.append(
                            (float(entry["time"]), str(entry["text"]), str(entry["who"]))
                        )
        return entries

    def confirm(self) -> None:
        """What was read is now stored."""
        if self._offset != self._confirmed:
            with suppress(OSError):
                self._place.write_text(str(self._offset))
                self._confirmed = self._offset
