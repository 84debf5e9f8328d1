"""Loading the user's own code, named as FILE.py:NAME."""

from __future__ import annotations

import importlib.util
import sys
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from typing import Any

from hybrid_dcn.base.errors import InputError


def is_plugin(name: str) -> bool:
    return ".py:" in name


def load_object(name: str) -> object:
    """Whatever the file has under that name."""
    file, _, attribute = name.rpartition(":")
    path = _path_of(name)
    spec = importlib.util.spec_from_file_location(f"xweaver_plugin_{path.stem}", path)
    if not path.is_file() or spec is None or spec.loader is None:
        raise InputError(f"{file}: no such file")
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    with running(name):
        spec.loader.exec_module(module)
    found = getattr(module, attribute, None)
    if not (callable(found) or hasattr(found, "plan")):
        raise InputError(f"{file}: there is no function called {attribute!r}")
    return found


def load_function(name: str) -> Callable[..., Any]:
    function = load_object(name)
    if hasattr(function, "plan") or not callable(function):
        raise InputError(f"{name} is a planner with state, which only a replay can run")
    return running(name)(function)


@contextmanager
def running(name: str) -> Iterator[None]:
    """What the user's code prints goes to standard error, and what it raises names its line."""
    try:
        with redirect_stdout(sys.stderr):
            yield
    except Exception as error:
        path, frames = _path_of(name), traceback.extract_tb(error.__traceback__)
        lines = [frame.lineno for frame in frames if frame.filename == str(path)]
        place = f"{path}, line {lines[-1]}" if lines else str(path)
        raise InputError(f"{place}: {type(error).__name__}: {error}") from error


def _path_of(name: str) -> Path:
    return Path(name.rpartition(":")[0]).expanduser().resolve()
