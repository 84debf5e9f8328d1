"""Answers that are slow to get, served at once from the last time that they were got."""

from __future__ import annotations

import logging
import math
import threading
import time
from collections.abc import Callable
from typing import Generic, TypeVar

from hybrid_dcn.base.errors import InputError, RunError

log = logging.getLogger(__name__)

REST_PER_WORK = 4  # so that refreshing takes at most a fifth of the time
_Value = TypeVar("_Value")


class BackgroundCache(Generic[_Value]):
    """Refreshed in the background, and only while somebody keeps asking."""

    def __init__(self, fetch: Callable[[], _Value], rest_s: float) -> None:
        self._fetch, self._rest_s = fetch, rest_s
        self._value: _Value | None = None
        self._due_at = self._lapses_at = -math.inf
        self._refreshing = threading.Lock()

    def get(self) -> _Value | None:
        """None until there is a recent answer."""
        now = time.monotonic()
        if now >= self._due_at and self._refreshing.acquire(blocking=False):
            threading.Thread(target=self._refresh, daemon=True).start()
        return self._value if now < self._lapses_at else None

    def _refresh(self) -> None:
        started, first = time.monotonic(), math.isinf(self._due_at)
        try:
            self._value = self._fetch()
        except (InputError, RunError) as error:
            log.warning("a reading for the REST API failed: %s", error)
            self._value = None
        finally:
            now = time.monotonic()
            work_s = now - started
            rest_s = max(self._rest_s, 0 if first else REST_PER_WORK * work_s)
            self._due_at, self._lapses_at = now + rest_s, now + 2 * (rest_s + work_s) + 10
            self._refreshing.release()
