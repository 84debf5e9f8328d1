"""Numba's `njit`, with a cache that is always there and never stale."""

from __future__ import annotations

import os
import re
import stat
import tempfile
import zlib
from collections.abc import Callable, Iterator
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

import numba
import numpy as np
from numba.extending import is_jitted

Function = TypeVar("Function", bound=Callable[..., Any])
_HOLDS_COMPILED_CODE = re.compile(rb"compiled\(|@kernel|@intrinsic")


def compiled(**options: Any) -> Callable[[Function], Function]:
    """Numba caches beside the source or, in a read-only install, in the user's cache folder."""

    def decorate(function: Function) -> Function:
        # Numba names its cache files after this. By itself it would not notice a change to a
        # function, constant or tuple that comes from another file.
        sources = _sources_checksum(Path(function.__code__.co_filename).parent)
        constants = repr(sorted(_constants(function.__globals__, set())))
        function.__qualname__ += f"_{zlib.crc32(constants.encode(), sources):08x}"
        jit = numba.njit(cache=True, **options)
        try:
            return jit(function)
        except RuntimeError:  # neither can be written, as for a service's user with no home
            numba.config.CACHE_DIR = _private_folder()
            return jit(function)

    return decorate


@cache
def _sources_checksum(package: Path) -> int:
    """Of the package's files that hold compiled code."""
    sources = (path.read_bytes() for path in sorted(package.glob("*.py")))
    return zlib.crc32(b"".join(filter(_HOLDS_COMPILED_CODE.search, sources)))


def _constants(namespace: dict[str, Any], seen: set[str]) -> Iterator[tuple[str, str, str]]:
    """What Numba would freeze into this module's kernels, and into those that it has imported."""
    module = namespace["__name__"]
    seen.add(module)
    for name, value in namespace.items():
        if isinstance(value, int | float | np.generic | np.dtype):
            yield module, name, repr(value)
        elif isinstance(value, np.ndarray | tuple) and name.isupper():
            yield module, name, repr(np.asarray(value, object).tolist())
        elif isinstance(value, type) and issubclass(value, tuple):
            yield module, name, repr(getattr(value, "_fields", ()))
        elif is_jitted(value) and value.py_func.__module__ not in seen:
            yield from _constants(value.py_func.__globals__, seen)


def _private_folder() -> str:
    """A cache holds machine code, so nobody else may be able to write to it."""
    folder = Path(tempfile.gettempdir(), f"xweaver-compiled-{os.geteuid()}")
    folder.mkdir(0o700, exist_ok=True)
    found = folder.lstat()
    if not stat.S_ISDIR(found.st_mode) or found.st_uid != os.geteuid() or found.st_mode & 0o077:
        raise PermissionError(f"{folder} is not private; set NUMBA_CACHE_DIR to a folder that is")
    return str(folder)
