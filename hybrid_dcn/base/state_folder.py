"""Where the controller keeps its state, and the API's token."""

from __future__ import annotations

import os
import secrets
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import quote

from platformdirs import user_state_path

from hybrid_dcn.base.errors import InputError

if TYPE_CHECKING:
    from topologies import Fabric


def state_folder() -> Path:
    return Path(os.environ.get("XWEAVER_STATE_DIR") or user_state_path("xweaver"))


def fabric_folder(fabric: Fabric) -> Path:
    """Made if it is missing. Fabrics are told apart by name."""
    folder = state_folder() / f"fabric-{quote(fabric.name, safe='')[:200]}"
    try:
        state_folder().mkdir(mode=0o700, parents=True, exist_ok=True)
        folder.mkdir(mode=0o700, exist_ok=True)
    except OSError as error:
        raise InputError(f"{folder}: {error.strerror}; set XWEAVER_STATE_DIR") from None
    return folder


def token_file() -> Path:
    return state_folder() / "token"


def load_token() -> str:
    """Made on first use, readable by its owner alone."""
    path = token_file()
    with open(path, "a+", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
        os.fchmod(file.fileno(), 0o600)
        file.seek(0)
        token = file.read().strip()
        if not token:
            token = secrets.token_urlsafe(32)
            print(token, file=file)
    return token
