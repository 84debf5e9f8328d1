"""Files that are written whole or not at all, and damaged ones that are kept."""

from __future__ import annotations

import logging
import os
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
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


@contextmanager
def whole_file(path: Path) -> Iterator[Path]:
    """Gives a path to write to, which takes this one's place only if the block succeeds.

    A full disk or a kill thus leaves the old file or none, and never half a new one.
    """
    if path.exists() and not path.is_file():  # such as /dev/stdout, which cannot be replaced
        yield path
        return
    target = path.resolve()
    partial = target.with_name(f".partial-{target.name}")  # the suffix may choose the format
    try:
        yield partial
        with partial.open("rb") as file:
            os.fsync(file.fileno())
        if target.exists():
            shutil.copymode(target, partial)
        partial.replace(target)
    except OSError as error:
        if error.errno is None:
            raise
        raise OSError(error.errno, error.strerror, str(path)) from None
    finally:
        with suppress(OSError):
            partial.unlink()
