"""Files that are written whole or not at all, and damaged ones that are kept."""

from __future__ import annotations

import logging
import time
from pathlib import Path

log = logging.getLogger(__name__)

DAMAGED = "damaged"


def set_aside(path: Path, label: str = DAMAGED) -> Path:
    """Rename a file or a folder to `NAME.LABEL-TIME`, with SQLite's side files if it has any."""
    kept = path.with_name(f"{path.name}.{label}-{time.strftime('%Y%m%dT%H%M%S')}")
    while kept.exists():
        kept = kept.with_name(f"{kept.name}+")
    for side in ("-wal", "-shm", ""):
        if (found := Path(f"{path}{side}")).exists():
            found.rename(f"{kept}{side}")
    log.warning("%s is set aside as %s", path, kept.name)
    return kept


def damaged_files(folder: Path) -> list[Path]:
    """What was set aside as damaged anywhere under the folder, and is still there."""
    found = folder.rglob(f"*.{DAMAGED}-*")
    return sorted(path for path in found if not path.name.endswith(("-wal", "-shm")))
