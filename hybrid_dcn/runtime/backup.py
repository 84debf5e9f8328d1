"""A fabric's state folder as one zip file, made while its controller runs, and put back."""

from __future__ import annotations

import shutil
import sqlite3
import tempfile
import zipfile
import zlib
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

from hybrid_dcn.base.errors import InputError, RunError
from hybrid_dcn.base.files import set_aside, whole_file
from hybrid_dcn.base.state_folder import claim
from hybrid_dcn.runtime import state_file
from hybrid_dcn.runtime.store import FILE_NAME

# Locks, SQLite's side files, what was set aside, and matrices that are soon recorded again.
LEFT_OUT = "lock", "*-wal", "*-shm", ".partial-*", "*.damaged-*", "*.replaced-*", "matrices"


class Contents(NamedTuple):
    files: list[str]
    intents: int
    changes: int


def back_up(folder: Path, archive: Path) -> Contents:
    """A plain copy of a live database lacks what is still in its log, so SQLite copies each."""
    if not (folder / FILE_NAME).is_file():
        cause = "give the controller's fabric file and XWEAVER_STATE_DIR, as its user"
        raise InputError(f"{folder}: there is no state here; {cause}")
    with whole_file(archive) as partial:
        partial.touch(0o600)
        with tempfile.TemporaryDirectory(
            dir=partial.parent if partial != archive else None
        ) as scratch:
            copy = Path(scratch, "state")
            shutil.copytree(
                folder, copy, ignore=shutil.ignore_patterns(*LEFT_OUT), copy_function=_copy
            )
            contents = _contents(copy)
            with zipfile.ZipFile(
                partial, "w", zipfile.ZIP_DEFLATED, strict_timestamps=False
            ) as out:
                for name in contents.files:
                    out.write(copy / name, name)
    return contents


def restore(folder: Path, archive: Path) -> tuple[Contents, Path | None]:
    """Also returns where the state that was there has been kept."""
    with claim(folder), tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
        copy = Path(scratch, "state")
        copy.mkdir(0o700)
        try:
            with zipfile.ZipFile(archive) as source:
                source.getinfo(FILE_NAME)
                if (
                    sum(entry.file_size for entry in source.infolist())
                    > shutil.disk_usage(copy).free
                ):
                    raise RunError(f"{archive}: there is no room for it under {folder.parent}")
                source.extractall(copy)
            state_file.open_file(copy / FILE_NAME).close()
        except FileNotFoundError:
            raise InputError(f"{archive}: there is no such file") from None
        except (zipfile.BadZipFile, zlib.error, EOFError, KeyError, InputError) as error:
            cause = str(error).replace(f"{copy}/", "")
            raise InputError(
                f"{archive}: not a whole file from `xweaver backup`: {cause}"
            ) from None
        contents = _contents(copy)
        holds_any = any(path.name != "lock" for path in folder.iterdir())
        kept = set_aside(folder, "replaced") if holds_any else None
        shutil.rmtree(folder, ignore_errors=True)
        copy.rename(folder)
    return contents, kept


def _copy(source: str, target: str) -> None:
    if not source.endswith(".sqlite"):
        shutil.copyfile(source, target)
        return
    try:
        with (
            closing(sqlite3.connect(source)) as live,
            closing(sqlite3.connect(target)) as copy,
        ):
            live.backup(copy)
    except sqlite3.Error as error:
        raise RunError(f"{source}: {error}") from None


def _contents(folder: Path) -> Contents:
    count = "SELECT (SELECT count(*) FROM intents), (SELECT count(*) FROM changes)"
    with closing(sqlite3.connect(folder / FILE_NAME)) as db:
        intents, changes = db.execute(count).fetchone()
    files = sorted(str(path.relative_to(folder)) for path in folder.rglob("*") if path.is_file())
    return Contents(files, intents, changes)
