"""Loading the user's own function, named as FILE.py:FUNCTION."""

from __future__ import annotations

import importlib.util
import sys
import traceback
from collections.abc import Callable
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

from hybrid_dcn.base.errors import InputError


def is_plugin(name: str) -> bool:
    return ".py:" in name


def load_function(name: str) -> Callable[..., Any]:
    """What the function prints goes to standard error, and what it raises names its line."""
    file, _, function_name = name.rpartition(":")
    path = Path(file).expanduser().resolve()
    spec = importlib.util.spec_from_file_location(f"xweaver_plugin_{path.stem}", path)
    if not path.is_file() or spec is None or spec.loader is None:
        raise InputError(f"{file}: no such file")
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    _guarded(spec.loader.exec_module, path)(module)
    function = getattr(module, function_name, None)
    if not callable(function):
        raise InputError(f"{file}: there is no function called {function_name!r}")
    return _guarded(function, path)


def _guarded(function: Callable[..., Any], path: Path) -> Callable[..., Any]:
    def call(*args: Any) -> Any:
        try:
            with redirect_stdout(sys.stderr):
                return function(*args)
        except Exception as error:
            frames = traceback.extract_tb(error.__traceback__)
            lines = [frame.lineno for frame in frames if frame.filename == str(path)]
            place = f"{path}, line {lines[-1]}" if lines else str(path)
            raise InputError(f"{place}: {type(error).__name__}: {error}") from error

    return call
