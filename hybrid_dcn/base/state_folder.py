"""Where the controller keeps its state, and the API's token."""

from __future__ import annotations

import errno
import fcntl
import logging
import os
import secrets
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import quote

from platformdirs import user_state_path

from hybrid_dcn.base.errors import InputError

if TYPE_CHECKING:
    from topologies import Fabric


log = logging.getLogger(__name__)

DISK_TROUBLE = errno.ENOSPC, errno.EDQUOT, errno.EROFS  # no mistake of the user's


def state_folder() -> Path:
    return Path(os.environ.get("XWEAVER_STATE_DIR") or user_state_path("xweaver"))


def fabric_folder(fabric: Fabric) -> Path:
    """Made if it is missing and the disk allows. Fabrics are told apart by name."""
    folder = state_folder() / f"fabric-{quote(fabric.name, safe='')[:200]}"
    try:
        state_folder().mkdir(mode=0o700, parents=True, exist_ok=True)
        folder.mkdir(mode=0o700, exist_ok=True)
    except OSError as error:
        if error.errno not in DISK_TROUBLE:
            raise InputError(f"{folder}: {error.strerror}; set XWEAVER_STATE_DIR") from None
    return folder


@contextmanager
def claim(folder: Path) -> Iterator[None]:
    """Keeps other processes from a fabric's folder. One that cannot be written needs no lock."""
    with ExitStack() as held:
        with suppress(OSError):
            lock = os.open(folder / "lock", os.O_RDONLY | os.O_CREAT, 0o600)
            held.callback(os.close, lock)
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise InputError(f"{folder}: another controller is running this fabric") from None
        yield


def token_file() -> Path:
    return state_folder() / "token"


def load_token() -> str:
    """Made on first use, readable by its owner alone. If it cannot be kept, nobody has it."""
    path, token = token_file(), ""
    try:
        with suppress(FileNotFoundError):
            token = path.read_text().strip()
            path.chmod(0o600)
        if not token:
            token = secrets.token_urlsafe(32)
            with open(path, "w", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
                print(token, file=file)
    except OSError as error:
        if error.errno not in (*DISK_TROUBLE, errno.ENOENT):
            raise InputError(f"{path}: {error.strerror}") from None
        log.warning("%s: %s", path, error.strerror)
    return token
